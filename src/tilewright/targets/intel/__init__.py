"""Intel's GPUs, and any OpenCL device that takes SPIR-V. docs/intel.md is the guide."""
