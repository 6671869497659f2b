"""NVIDIA GPUs as devices: real ones through the CUDA driver, and simulated ones."""
