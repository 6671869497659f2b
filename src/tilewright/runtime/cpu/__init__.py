"""The CPU as a device: its driver, its loaded kernels and its thread pool."""
