"""PyTorch's `xpu` tensors: Intel's GPUs, through the SYCL queues that PyTorch has made."""
