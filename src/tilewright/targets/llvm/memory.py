"""Addresses, loads, stores and atomics."""

from __future__ import annotations

from collections.abc import Callable

from tilewright.ir import ops
from tilewright.ir.graph import Operation
from tilewright.ir.kinds import OpKind
from tilewright.ir.types import Type, integer_type
from tilewright.ir.values import Constant, Value, literal
from tilewright.targets.llvm.dialect import Handler
from tilewright.targets.llvm.writer import FLOAT_NAMES, Writer

_ORDERINGS = {"relaxed": "monotonic", "acquire": "acquire", "release": "release", "acq_rel": "acq_rel"}
_FAILURE_ORDERINGS = {"relaxed": "monotonic", "acquire": "acquire", "release": "monotonic", "acq_rel": "acquire"}


def addptr(w: Writer, op: Operation, unit: Type | None = None) -> str:
    """`unit` is a type of the pointee's size, to name in its place."""
    pointer, offset = op.operands
    index = w.typed(offset)
    if not offset.type.is_signed and offset.type.bits < pointer.type.bits:  # LLVM would extend the sign
        wide = w.type(offset.type.with_element(integer_type(pointer.type.bits)))
        index = f"{wide} {w.value(f'zext {index} to {wide}')}"
    return w.value(f"getelementptr {w.type(unit or pointer.type.pointee)}, {w.typed(pointer)}, {index}")


def guarded(w: Writer, mask: Value, access: Callable[[], str | None], other: Value | None = None) -> str | None:
    """Write `access` so that it runs only if the scalar `mask` holds. The result is `other` if it doesn't."""
    if literal(mask) == 1:
        return access()
    before, inside, after = w.label, w.fresh("on"), w.fresh("after")
    w.effect(f"br {w.typed(mask)}, label %{inside}, label %{after}")
    w.begin_block(inside)
    result, inside = access(), w.label
    w.effect(f"br label %{after}")
    w.begin_block(after)
    if other is None:
        return None
    return w.value(f"phi {w.type(other.type)} [{result}, %{inside}], [{w.operand(other)}, %{before}]")


def _alignment(op: Operation, type: Type) -> int:
    return int(op.attrs.get("align", type.element_bytes))


def _modifiers(w: Writer, op: Operation, type: Type) -> tuple[str, str]:
    streaming = f", !nontemporal {w.metadata.node('!{i32 1}')}" if op.attrs.get("nontemporal") else ""
    return "volatile " if op.attrs.get("volatile") else "", f", align {_alignment(op, type)}{streaming}"


def _is_whole(pointer: Value, mask: Value) -> bool:
    return not pointer.type.shape and (not mask.type.shape or literal(mask) == 1)


def _argument(w: Writer, value: Value) -> tuple[str, str]:
    return w.type(value.type), w.operand(value)


# The masked intrinsics take their alignment as an operand, the form that every LLVM we support reads.
def load(w: Writer, op: Operation) -> str | None:
    pointer, mask, other = op.operands
    type = other.type
    if _is_whole(pointer, mask):
        prefix, suffix = _modifiers(w, op, type)
        return guarded(w, mask, lambda: w.value(f"load {prefix}{w.type(type)}, {w.typed(pointer)}{suffix}"), other)
    name = f"llvm.masked.{'gather' if pointer.type.shape else 'load'}.{w.mangle(type)}.{w.mangle(pointer.type)}"
    alignment = "i32", str(_alignment(op, type))
    return w.call(name, w.type(type), _argument(w, pointer), alignment, _argument(w, mask), _argument(w, other))


def store(w: Writer, op: Operation) -> None:
    pointer, value, mask = op.operands
    type = value.type
    if _is_whole(pointer, mask):
        prefix, suffix = _modifiers(w, op, type)
        guarded(w, mask, lambda: w.effect(f"store {prefix}{w.typed(value)}, {w.typed(pointer)}{suffix}"))
        return
    name = f"llvm.masked.{'scatter' if pointer.type.shape else 'store'}.{w.mangle(type)}.{w.mangle(pointer.type)}"
    alignment = "i32", str(_alignment(op, type))
    w.call(name, "void", _argument(w, value), _argument(w, pointer), alignment, _argument(w, mask))


def atomic(w: Writer, op: Operation) -> str | None:
    pointer, value, mask = op.operands
    type, name = value.type, op.attrs["op"]
    held = computed = w.type(type)
    if type.is_float and name != "xchg":
        name, computed = f"f{name}", FLOAT_NAMES[type]
    elif name in ("min", "max") and not type.is_signed:
        name = f"u{name}"

    def update() -> str:
        operand = w.reinterpret(w.operand(value), held, computed)
        old = w.value(f"atomicrmw {name} {w.typed(pointer)}, {computed} {operand} {_ORDERINGS[op.attrs['sem']]}")
        return w.reinterpret(old, computed, held)

    return guarded(w, mask, update, Constant(type, 0))


def compare_and_swap(w: Writer, op: Operation) -> str | None:
    pointer, expected, value, mask = op.operands
    held, bits, sem = w.type(value.type), f"i{value.type.bits}", op.attrs["sem"]

    def swap() -> str:
        old, new = (w.reinterpret(w.operand(operand), held, bits) for operand in (expected, value))
        ordering = f"{_ORDERINGS[sem]} {_FAILURE_ORDERINGS[sem]}"
        pair = w.value(f"cmpxchg {w.typed(pointer)}, {bits} {old}, {bits} {new} {ordering}")
        return w.reinterpret(w.value(f"extractvalue {{{bits}, i1}} {pair}, 0"), bits, held)

    return guarded(w, mask, swap, Constant(value.type, 0))


def _alloca(w: Writer, op: Operation) -> str:
    name, element = w.fresh(), op.result.type.pointee
    w.allocas.append(f"  {name} = alloca [{op.attrs['count']} x {w.type(element)}], align {_alignment(op, element)}")
    return name


def _symbol(w: Writer, op: Operation) -> str:
    name = op.attrs["name"]
    if name not in w.globals:
        w.globals[name] = w.dialect.define_symbol(w, name, op.result.type)
    return w.global_name(name)


HANDLERS: dict[OpKind, Handler] = {
    ops.ADDPTR: addptr,
    ops.LOAD: load,
    ops.STORE: store,
    ops.ATOMIC: atomic,
    ops.CAS: compare_and_swap,
    ops.ALLOCA: _alloca,
    ops.SYMBOL: _symbol,
}
