"""What a child process finds on the `PYTHONPATH` that it inherits. It puts the alias in its own place."""

import importlib
import sys

from tilewright.compat import install_as_triton

del sys.modules["triton"]
install_as_triton()
importlib.import_module("triton")
