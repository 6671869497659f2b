"""From lane IR to SPIR-V, through LLVM."""
