"""Lane IR to LLVM text, for every target."""
