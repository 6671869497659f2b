"""A scalar or vector with Python's operators, so that a formula reads as one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.ir import ops
from tilewright.ir.builder import Builder, as_value
from tilewright.ir.kinds import OpKind
from tilewright.ir.types import Type, integer_type
from tilewright.ir.values import Constant, Value


def _operator(kind: OpKind) -> Callable[[Lanes, Lanes | float], Lanes]:
    return lambda self, other: self.holding(self.builder.binary(kind, self.value, self.like(other).value))


def _reflected(kind: OpKind) -> Callable[[Lanes, float], Lanes]:
    return lambda self, other: self.holding(self.builder.binary(kind, other, self.value))


@dataclass(frozen=True, eq=False)
class Lanes:
    """Each operator builds one operation. A Python number takes the type of the value beside it."""

    builder: Builder
    value: Value

    __add__, __sub__, __mul__, __truediv__ = map(_operator, (ops.ADD, ops.SUB, ops.MUL, ops.DIV))
    __and__, __or__, __xor__ = map(_operator, (ops.AND, ops.OR, ops.XOR))
    __lshift__, __rshift__ = map(_operator, (ops.SHL, ops.SHR))
    __rsub__, __rtruediv__ = map(_reflected, (ops.SUB, ops.DIV))
    equals, differs, __lt__, __le__, __gt__, __ge__ = map(_operator, ops.COMPARISONS)

    def __neg__(self) -> Lanes:
        return self.holding(self.builder.unary(ops.NEG, self.value))

    def __abs__(self) -> Lanes:
        return self.holding(self.builder.unary(ops.ABS, self.value))

    @property
    def element(self) -> Type:
        return self.value.type.element

    @property
    def bits(self) -> Lanes:
        """The same bits as unsigned integers."""
        return self.bitcast(integer_type(self.element.bits, signed=False))

    @property
    def has_sign_bit(self) -> Lanes:
        return self.bitcast(integer_type(self.element.bits)) < 0

    @property
    def sign_bit(self) -> Lanes:
        return self.bits & (1 << self.element.bits - 1)

    def holding(self, value: Value) -> Lanes:
        return Lanes(self.builder, value)

    def like(self, number: Lanes | float) -> Lanes:
        return number if isinstance(number, Lanes) else self.holding(as_value(number, self.value.type))

    def constant(self, element: Type, number: float) -> Lanes:
        """A number in as many lanes as this value has."""
        return self.holding(Constant(self.value.type.with_element(element), number))

    def cast(self, element: Type, **attrs: Any) -> Lanes:
        return self.holding(self.builder.cast(self.value, element, **attrs))

    def bitcast(self, element: Type) -> Lanes:
        return self.holding(self.builder.bitcast(self.value, element))

    def math(self, name: str, *others: Lanes) -> Lanes:
        return self.holding(self.builder.math(name, self.value, *(other.value for other in others)))

    def fma(self, factor: Lanes | float, addend: Lanes | float) -> Lanes:
        return self.holding(self.builder.fma(self.value, self.like(factor).value, self.like(addend).value))

    def polynomial(self, coefficients: Sequence[float]) -> Lanes:
        """By Horner's rule. The constant term comes first."""
        total = self.like(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = total.fma(self, coefficient)
        return total

    def unless(self, condition: Lanes, instead: Lanes | float) -> Lanes:
        return self.holding(self.builder.select(condition.value, self.like(instead).value, self.value))

    # Unlike `min` and `max`, these keep a NaN, and each is one instruction on x86.
    def at_most(self, limit: float) -> Lanes:
        return self.unless(self.like(limit) < self, limit)

    def at_least(self, limit: float) -> Lanes:
        return self.unless(self.like(limit) > self, limit)

    def with_sign_flipped(self, sign_bit: Lanes) -> Lanes:
        return (self.bits ^ sign_bit).bitcast(self.element)
