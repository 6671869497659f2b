"""Launching SPIR-V kernels."""
