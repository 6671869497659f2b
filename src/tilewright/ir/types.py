"""Types of IR values. Types are interned, so `is` compares them."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields
from typing import Any, Literal


class _Interned(type):
    def __init__(cls, *args: Any) -> None:
        super().__init__(*args)
        cls._instances: dict[tuple[Any, ...], Any] = {}

    def __call__(cls, *args: Any) -> Any:
        instance = cls._instances.get(args)
        if instance is None:
            made = super().__call__(*args)
            # Keyed again by every field, so that leaving out a default gives the same instance.
            instance = cls._instances[args] = cls._instances.setdefault(made.__reduce__()[1], made)
        return instance


@dataclass(frozen=True, eq=False, repr=False)
class Type(metaclass=_Interned):
    """The predicates of a tile or vector type speak of its elements."""

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    @property
    def element(self) -> Type:
        return self

    @property
    def kind(self) -> str:
        return "opaque"

    @property
    def bits(self) -> int:
        return 0

    @property
    def pointee(self) -> Type:
        raise TypeError(f"{self} is not a pointer")

    @property
    def size(self) -> int:
        """How many elements a value holds."""
        return math.prod(self.shape)

    @property
    def element_bytes(self) -> int:
        return (self.bits + 7) // 8

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        """True for booleans too: they are unsigned integers of one bit."""
        return self.kind in ("signed", "unsigned")

    @property
    def is_signed(self) -> bool:
        return self.kind == "signed"

    @property
    def is_pointer(self) -> bool:
        return self.kind == "pointer"

    def with_element(self, element: Type) -> Type:
        """The type of the same shape that holds `element`."""
        return element

    def __repr__(self) -> str:
        return str(self)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return type(self), tuple(getattr(self, field.name) for field in fields(self))


@dataclass(frozen=True, eq=False, repr=False)
class ScalarType(Type):
    name: str
    _kind: Literal["signed", "unsigned", "float"]
    _bits: int

    @property
    def kind(self) -> str:
        return self._kind

    @property
    def bits(self) -> int:
        return self._bits

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False, repr=False)
class PointerType(Type):
    """An address. The space is `global`, a GPU's `shared`, or `local` for a thread's stack."""

    _pointee: Type
    space: str = "global"

    @property
    def kind(self) -> str:
        return "pointer"

    @property
    def bits(self) -> int:
        return 32 if self.space == "shared" else 64

    @property
    def pointee(self) -> Type:
        return self._pointee

    def __str__(self) -> str:
        return f"ptr<{self._pointee}>" if self.space == "global" else f"ptr<{self._pointee}, {self.space}>"


@dataclass(frozen=True, eq=False, repr=False)
class _Shaped(Type):
    _shape: tuple[int, ...]
    _element: Type

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def element(self) -> Type:
        return self._element

    @property
    def kind(self) -> str:
        return self._element.kind

    @property
    def bits(self) -> int:
        return self._element.bits

    @property
    def pointee(self) -> Type:
        return self._element.pointee

    def with_element(self, element: Type) -> Type:
        return type(self)(self._shape, element)


class TileType(_Shaped):
    """A whole tile, of rank one or more, in tile IR. Its sizes need not be powers of two."""

    def __str__(self) -> str:
        return f"{self._element}[{', '.join(map(str, self._shape))}]"


class VectorType(_Shaped):
    """A short vector that one thread holds, in lane IR. Its shape has one entry."""

    def __str__(self) -> str:
        return f"<{self._shape[0]} x {self._element}>"


@dataclass(frozen=True, eq=False, repr=False)
class OpaqueType(Type):
    """A value that only certain operations understand, such as a token or a shared buffer: `!name<parameters>`."""

    name: str
    parameters: tuple[Type | int | str, ...] = ()

    def __str__(self) -> str:
        return f"!{self.name}<{', '.join(map(str, self.parameters))}>" if self.parameters else f"!{self.name}"


def tile_of(shape: tuple[int, ...], element: Type) -> Type:
    """A tile, or the bare element for the empty shape."""
    return TileType(shape, element) if shape else element


def vector_of(lanes: int, element: Type) -> Type:
    """A vector, or the bare element for one lane."""
    return VectorType((lanes,), element) if lanes > 1 else element


def integer_type(bits: int, signed: bool = True) -> ScalarType:
    return I1 if bits == 1 else SCALAR_TYPES[f"{'i' if signed else 'u'}{bits}"]


def integer_range(of: Type) -> tuple[int, int]:
    """The least and the greatest value of an integer type."""
    return (-(1 << of.bits - 1), (1 << of.bits - 1) - 1) if of.is_signed else (0, (1 << of.bits) - 1)


def wrap_integer(value: int, of: Type) -> int:
    """`value` modulo the type's width."""
    value &= (1 << of.bits) - 1
    return value - (1 << of.bits) if of.is_signed and value >> of.bits - 1 else value


I1 = ScalarType("i1", "unsigned", 1)
I8, I16, I32, I64 = (ScalarType(f"i{bits}", "signed", bits) for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (ScalarType(f"u{bits}", "unsigned", bits) for bits in (8, 16, 32, 64))
F16, F32, F64 = (ScalarType(f"f{bits}", "float", bits) for bits in (16, 32, 64))
BF16 = ScalarType("bf16", "float", 16)
F8E4M3 = ScalarType("f8e4m3", "float", 8)
F8E5M2 = ScalarType("f8e5m2", "float", 8)
TOKEN = OpaqueType("token")

SCALAR_TYPES = {t.name: t for t in (I1, I8, I16, I32, I64, U8, U16, U32, U64, F8E4M3, F8E5M2, F16, BF16, F32, F64)}
