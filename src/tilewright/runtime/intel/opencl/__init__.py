"""The `opencl` target: kernels for Intel's GPUs, run through OpenCL on arrays in host memory."""
