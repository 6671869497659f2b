"""The NVIDIA back end: lane IR to PTX through LLVM, then to a cubin through ptxas."""
