"""What the compiler is told about each argument of a launch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

from tilewright.ir.types import Type


@dataclass(frozen=True, slots=True)
class Dynamic:
    """A run-time value, and one parameter of the compiled kernel.

    An integer that `is_one` stays a parameter but is a constant in the kernel. An array of booleans is
    `PointerType(I1)` here and `ptr<u8>` in the IR. A pointer's `divisibility` is that of its address, in bytes.
    """

    type: Type
    divisibility: int = 1
    is_one: bool = False
    disjoint: bool = False


@dataclass(frozen=True, slots=True)
class Static:
    """A value that is known at compile time and takes no parameter: a constexpr, None, a dtype or a kernel."""

    value: Any


@dataclass(frozen=True, slots=True)
class Descriptor:
    """A tensor descriptor made on the host. Its parameters are the base, then the sizes, then the strides."""

    base: Dynamic
    shape: tuple[Dynamic | Static, ...]
    strides: tuple[Dynamic | Static, ...]
    block_shape: tuple[int, ...]
    padding: str = "zero"


# A tuple argument is a tuple of specs, and a named tuple is the same named tuple class holding specs.
Spec: TypeAlias = "Dynamic | Static | Descriptor | tuple[Spec, ...]"
