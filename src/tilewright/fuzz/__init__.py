"""The differential fuzzer: random kernels, as source, on which a target must agree with the reference interpreter."""
