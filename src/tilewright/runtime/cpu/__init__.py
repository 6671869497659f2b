"""The CPU as a device: loading machine code, the thread pool and the native launcher."""
