"""Addresses, atomics, fences and barriers."""

from __future__ import annotations

from tilewright.ir import ops
from tilewright.ir.graph import Operation
from tilewright.ir.kinds import OpKind
from tilewright.ir.types import F64, I32, I64
from tilewright.ir.values import Constant
from tilewright.targets.intel.builtins import SCOPES, mangled
from tilewright.targets.intel.fences import FENCE, ORDERS_GLOBAL
from tilewright.targets.llvm import memory
from tilewright.targets.llvm.dialect import Handler
from tilewright.targets.llvm.writer import Writer

# SPIR-V's memory semantics.
_ACQUIRE, _ACQUIRE_RELEASE, _LOCAL_MEMORY, _GLOBAL_MEMORY = 0x2, 0x8, 0x100, 0x200
_ORDERS = {"relaxed": 0, "acquire": _ACQUIRE, "release": 0x4, "acq_rel": _ACQUIRE_RELEASE}
_UPDATES = {"add": "IAdd", "and": "And", "or": "Or", "xor": "Xor", "xchg": "Exchange"}


def _synchronize(w: Writer, name: str, *operands: int) -> None:
    w.call(mangled(f"__spirv_{name}", [I32] * len(operands)), "void", *(("i32", str(each)) for each in operands))


def _barrier(w: Writer, op: Operation) -> None:
    semantics = _ACQUIRE_RELEASE | _LOCAL_MEMORY | _GLOBAL_MEMORY * (ORDERS_GLOBAL in op.attrs)
    _synchronize(w, "ControlBarrier", SCOPES["cta"], SCOPES["cta"], semantics)


def _fence(w: Writer, op: Operation) -> None:
    _synchronize(w, "MemoryBarrier", SCOPES[op.attrs["scope"]], _ORDERS[op.attrs["sem"]] | _GLOBAL_MEMORY)


def _addptr(w: Writer, op: Operation) -> str:
    """Doubles are counted as integers, or the module would declare a type that the device may lack."""
    return memory.addptr(w, op, I64 if op.result.type.pointee is F64 else None)


def _atomic(w: Writer, op: Operation) -> str | None:
    """Only the forms that the device has: `expand_atomics` has rewritten the others."""
    pointer, *values, mask = op.operands
    type, update = op.result.type, op.attrs.get("op")
    is_float_sum = type.is_float and update == "add"
    held, moved = w.type(type), w.type(type) if is_float_sum else f"i{type.bits}"
    is_local = pointer.type.space == "shared"
    order = _ORDERS[op.attrs["sem"]]
    numbers = [SCOPES[op.attrs["scope"]], order and order | (_LOCAL_MEMORY if is_local else _GLOBAL_MEMORY)]
    if update is None:
        name = "CompareExchange"
        numbers.append(_ACQUIRE | _GLOBAL_MEMORY if order in (_ACQUIRE, _ACQUIRE_RELEASE) else 0)  # if it fails
    else:
        name = "FAddEXT" if is_float_sum else _UPDATES.get(update) or ("S" if type.is_signed else "U") + update.title()

    def run() -> str:
        arguments = [(w.type(pointer.type), w.operand(pointer)), *(("i32", str(each)) for each in numbers)]
        arguments += [(moved, w.reinterpret(w.operand(value), held, moved)) for value in reversed(values)]
        letter = {"i32": "i", "i64": "l", "float": "f", "double": "d"}[moved]
        types = f"PU3AS{w.dialect.address_spaces[pointer.type.space]}{letter}{'i' * len(numbers)}{letter * len(values)}"
        callee = mangled(f"__spirv_Atomic{name}", ()).removesuffix("v") + types
        return w.reinterpret(w.call(callee, moved, *arguments), moved, held)

    return memory.guarded(w, mask, run, Constant(type, 0))


HANDLERS: dict[OpKind, Handler] = {
    ops.BARRIER: _barrier,
    FENCE: _fence,
    ops.ADDPTR: _addptr,
    ops.ATOMIC: _atomic,
    ops.CAS: _atomic,
}
