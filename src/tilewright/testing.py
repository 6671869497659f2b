"""Timing kernels."""

from tilewright.runtime.timing import do_bench

__all__ = ["do_bench"]
