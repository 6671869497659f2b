"""DPAS, the matrix engine's instruction. The fragments are those of SPV_INTEL_subgroup_matrix_multiply_accumulate.

It takes 8 rows, 32 bytes of k, and a column for each lane. A lane has its column of the right operand in words, and its
column of the result. The left operand's rows are dealt out along k, so a lane of 16 gets two bytes of each.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from tilewright.analysis.index_bits import log2
from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.match import made_by
from tilewright.ir.types import BF16, F16, F32, I8, I16, I32, U8, Type
from tilewright.ir.values import Value, literal
from tilewright.targets.gpu.machine import Fragment, MatrixInstruction
from tilewright.targets.intel.builtins import builtin

ROWS, _DEPTH_BYTES = 8, 32
_DROPPED_BY_TF32 = 13  # bits of an f32
# The Matrix Multiply Accumulate Operands for a left operand of each type. Those for a right one are twice as much.
_FLAGS: dict[Type, int] = {I8: 0x11, U8: 0x10, F32: 0x100, F16: 0x400, BF16: 0x1000}
_PAIRS = {
    f"dpas.{a}.{b}": (a, b) for a, b in [(F16,) * 2, (BF16,) * 2, (F32,) * 2, *itertools.product((I8, U8), (I8, U8))]
}


def matrix_instructions(lanes: int) -> dict[tuple[Type, Type, Type, str | None], MatrixInstruction]:
    found: dict[tuple[Type, Type, Type, str | None], MatrixInstruction] = {}
    for name, (a, b) in _PAIRS.items():
        if a is not F32:
            found[a, b, F32 if a.is_float else I32, None] = _dpas(name, a, lanes)
        elif lanes == 16:
            found[a, b, F32, "tf32"] = tf32 = _dpas(name, a, lanes)._replace(dropped_bits=_DROPPED_BY_TF32)
            found[a, b, F32, "tf32x3"] = tf32._replace(compensated=True)
    return found


def _dpas(name: str, type: Type, lanes: int) -> MatrixInstruction:
    """There are fewer f32s in a row than lanes, so the lanes take two rows at a time."""
    depth = _DEPTH_BYTES // type.element_bytes
    m, n, k = (
        [f"{axis}{bit}" for bit in range(log2(size))] for axis, size in zip("mnk", (ROWS, lanes, depth), strict=True)
    )
    packed = max(len(k) - len(n), 0)
    order = [*k, *m]
    a = Fragment((*order[:packed], *order[packed + len(n) :]), tuple(order[packed : packed + len(n)]))
    b, c = Fragment(tuple(k), tuple(n)), Fragment(tuple(m), tuple(n))
    return MatrixInstruction(name, ROWS, lanes, depth, a, b, c, left_bytes=type.element_bytes << packed)


def operand(b: Builder, instruction: MatrixInstruction, registers: Sequence[Value]) -> Sequence[Value]:
    is_tf32 = _PAIRS[instruction.name][0] is F32
    return [_vector(b, registers, F32 if is_tf32 else I32 if registers[0].type.bits == 32 else I16)]


def multiply(
    b: Builder, instruction: MatrixInstruction, left: Sequence[Value], right: Sequence[Value], c: Sequence[Value]
) -> Sequence[Value]:
    types = _PAIRS[instruction.name]
    total, flags = _vector(b, c, c[0].type) if c[1:] else c[0], _FLAGS[types[0]] | 2 * _FLAGS[types[1]]
    operands: tuple[Value | int, ...] = instruction.k, *left, *right, total, flags
    return builtin(b, "SubgroupMatrixMultiplyAccumulateINTEL", operands, total.type, pure=True, convergent=True)


def _vector(b: Builder, scalars: Sequence[Value], element: Type) -> Value:
    """From the one or two vectors that they came from, as after a load, if they did. LLVM's time goes with the text."""
    plain = list(map(_same_bits, scalars))
    extracts = [op for each in plain if (op := made_by(each, ops.EXTRACT)) and each.type.bits == element.bits]
    wholes = list(dict.fromkeys(op.operands[0] for op in extracts))
    if len(extracts) == len(scalars) and len(wholes) <= 2 and wholes[0].type is wholes[-1].type:
        size = wholes[0].type.size
        lanes = [literal(op.operands[1]) + size * wholes.index(op.operands[0]) for op in extracts]
        return b.bitcast(wholes[0] if lanes == list(range(size)) else b.shuffle(wholes[0], wholes[-1], lanes), element)
    return b.bitcast(b.vector(plain if all(each.type is element for each in plain) else scalars), element)


def _same_bits(value: Value) -> Value:
    """Looks through bitcasts, and through an integer's widening and narrowing again."""
    bits = value.type.bits
    while (op := made_by(value, ops.BITCAST, ops.CAST)) and not (source := op.operands[0]).type.shape:
        if source.type.bits < bits or (op.kind is ops.CAST and not (source.type.is_integer and value.type.is_integer)):
            break
        value = source
    return value
