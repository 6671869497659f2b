"""The reference interpreter: runs IR in NumPy, and is the specification that passes and targets are tested against."""

from tilewright.debug.interpreter.machine import interpret
from tilewright.debug.interpreter.memory import Pointer

__all__ = ["Pointer", "interpret"]
