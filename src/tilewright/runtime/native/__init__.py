"""The runtime's own machine code, which is kept as LLVM text: how it is built and loaded, and the launcher."""
