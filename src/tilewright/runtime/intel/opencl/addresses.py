"""Finds accesses through addresses that do not follow from a kernel's pointer arguments.

When arrays are copied to a device, the arguments point at the copies, and so does whatever is computed from them, even
by way of an integer. Call such a value *anchored*. An address that was loaded from an array, or passed as a number,
still points at the host's memory, which the device cannot reach.
"""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.analysis.index.origins import Origins
from tilewright.ir import ops
from tilewright.ir.graph import Function, Operation
from tilewright.ir.values import Constant, Value

_ACCESSES = (ops.LOAD, ops.STORE, ops.ATOMIC, ops.CAS)
_ANCHORED_BY_ONE = (ops.ADD, ops.AND, ops.OR, ops.XOR, ops.MUL)  # an offset, or rounding to an alignment
_ANCHORED_BY_FIRST = (ops.ADDPTR, ops.SUB, ops.DIV, ops.SHL, ops.SHR, ops.GATHER, ops.HINT)


def first_unanchored_access(kernel: Function) -> Operation | None:
    sources: dict[Value, list[Value]] = {}
    for op in kernel.ops():
        if op.kind is ops.JUMP:
            for argument, value in zip(op.successors[0].arguments, op.operands, strict=True):
                sources.setdefault(argument, []).append(value)
        elif op.kind not in _ACCESSES:
            sources |= dict.fromkeys(op.results, _address_operands(op))
    # Start from every value that is wide enough, and strike out the unanchored, so that a loop's pointers can stay.
    anchored = {value for value in sources if sources[value] and (value.type.is_pointer or value.type.bits == 64)}
    anchored |= {parameter for parameter in kernel.parameters if parameter.type.is_pointer}
    while struck := {value for value in anchored & sources.keys() if not _follows(value, sources[value], anchored)}:
        anchored -= struck
    return next((op for op in kernel.ops(*_ACCESSES) if op.operands[0] not in anchored), None)


def _address_operands(op: Operation) -> list[Value]:
    return op.operands[:1] if op.kind in _ANCHORED_BY_FIRST else op.operands[op.kind is ops.SELECT :]


def _follows(value: Value, sources: Sequence[Value], anchored: set[Value]) -> bool:
    if not anchored.intersection(sources):
        return False
    return bool(value.op and value.op.kind in _ANCHORED_BY_ONE) or all(s in anchored or _is_null(s) for s in sources)


def _is_null(value: Value) -> bool:
    """A choice between an array and nothing can only rightly reach that array."""
    return isinstance(value, Constant) and not value.value


def exposed_parameters(kernel: Function) -> set[int]:
    """Those whose addresses become integers. One array can then be reached from another, by their distance."""
    origins = Origins(kernel)
    casts = [op for op in kernel.ops(ops.CAST, ops.BITCAST) if not op.result.type.is_pointer]
    return {index for op in casts if op.operands[0].type.is_pointer for index in origins.of(op.operands[0])}
