"""2-D block loads, stores and prefetches (SPV_INTEL_2d_block_io), from kernels that use plain pointers."""
