"""Errors that libraries catch, and that Tilewright has no cause to raise."""

from tilewright.errors import CompilationError


class PTXASError(CompilationError):
    """When ptxas refuses a kernel, the error is `OutOfResources` or the compiler's own."""
