"""A compiler for tile kernels in Triton's language."""
