"""Whether a store may share a loop with loads, although a tile must be loaded whole before it is stored over.

It may if it touches none of their bytes, or if it writes each element just where that element was loaded. Where neither
can be proved, the kernel compares the tiles' extents when it runs.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from tilewright.analysis.addresses import Addresses, NoWrap
from tilewright.ir import ops
from tilewright.ir.graph import Operation
from tilewright.ir.match import is_uniform
from tilewright.ir.types import I1, I64, U64
from tilewright.ir.values import Argument, Constant, Value
from tilewright.targets.cpu.evaluate import Evaluator, Index
from tilewright.targets.cpu.steps import squeeze, vector_axis
from tilewright.targets.cpu.survey import Surveyor, evaluate_polynomial

_HIGHEST_RANK = 3  # the edges to check double with each axis


def root_of(pointer: Value) -> Value:
    """The pointer that this one was most likely computed from. It guides choices between correct plans, no more."""
    seen = set()
    while pointer not in seen:
        seen.add(pointer)
        if isinstance(pointer, Argument) and pointer.block.incoming:
            pointer = pointer.block.incoming[0].all_operands[pointer.index]
        elif pointer.op and pointer.op.kind is not ops.LOAD:
            pointer = next((operand for operand in pointer.op.operands if operand.type.is_pointer), pointer)
    return pointer


def is_in_place(store: Operation, load: Operation, addresses: Addresses) -> bool:
    """Whether both go through one row of pointers that are all different."""
    pointer = store.operands[0]
    if pointer is not load.operands[0] or len(squeeze(pointer.type)) > 1:
        return False
    stride = addresses.stride(pointer, vector_axis(pointer.type))
    if not stride or stride.step.constant != 1:
        return False
    # Offsets that wrap around move further than any tile reaches, unless they are narrow.
    return all(isinstance(condition, NoWrap) and condition.value.type.bits >= 32 for condition in stride.conditions)


def has_extent(access: Operation, addresses: Addresses) -> bool:
    pointer = access.operands[0]
    if pointer.type.shape and pointer.type.size == 1:
        return is_uniform(pointer)  # its strides say nothing, so it may depend on a load of its own nest
    axes = range(len(pointer.type.shape))
    return len(squeeze(pointer.type)) <= _HIGHEST_RANK and all(addresses.stride(pointer, axis) for axis in axes)


class Extent(NamedTuple):
    is_known: Value
    first: Value  # the address of element zero
    steps: list[Value]  # in bytes, for the axes longer than one
    low: Value
    high: Value


def check_overlap(evaluator: Evaluator, store: Operation, loads: Sequence[Operation]) -> tuple[Value, Value]:
    """Whether fusing is safe this time, and whether that is because the store is apart from all the loads."""
    b, type = evaluator.b, store.operands[0].type
    written = extent_of(evaluator, store)
    is_one_to_one: Value = Constant(I1, 1)
    sizes = squeeze(type)
    for outer, inner, size in zip(written.steps, written.steps[1:], sizes[1:], strict=False):
        is_one_to_one = b.and_(is_one_to_one, b.ge(outer, b.mul(inner, size)))
    safe, apart = [written.is_known], []
    for load in loads:
        read = extent_of(evaluator, load)
        apart.append(b.or_(b.le(written.high, read.low), b.le(read.high, written.low)))
        is_same: Value = Constant(I1, 0)
        if load.result.type.element_bytes == type.pointee.element_bytes:
            pairs = zip((written.first, *written.steps), (read.first, *read.steps), strict=True)
            is_same = b.all_of([is_one_to_one, *itertools.starmap(b.eq, pairs)])
        safe += [read.is_known, b.or_(apart[-1], is_same)]
    return b.all_of(safe), b.all_of(apart)


def extent_of(evaluator: Evaluator, access: Operation) -> Extent:
    """Conditions are linear inequalities, so those that hold along every edge of the tile hold inside it."""
    b, frame, pointer = evaluator.b, evaluator.frame, access.operands[0]
    shape, size = pointer.type.shape, pointer.type.pointee.element_bytes
    zeros = (0,) * len(shape)
    low = first = b.cast(evaluator.at(pointer, Index(zeros, zeros)), I64)
    high = b.add(first, size)
    known, steps = [], []
    for axis, length in enumerate(shape):
        if length == 1:
            continue
        stride = frame.plan.addresses.stride(pointer, axis)
        assert stride is not None
        surveyor = Surveyor(evaluator, 0, length)
        for corner in itertools.product(*({0, (n - 1) * (k != axis)} for k, n in enumerate(shape))):
            known.append(b.ge(surveyor.holds_until(stride.conditions, Index(corner, zeros)), length))
        step = evaluate_polynomial(frame, stride.step)
        known.append(b.lt(b.cast(b.add(step, 1 << 36), U64), 1 << 37))  # so that the sums below cannot overflow
        steps.append(b.mul(step, size))
        reach = b.mul(steps[-1], length - 1)
        low, high = b.add(low, b.min(reach, 0)), b.add(high, b.max(reach, 0))
    return Extent(b.all_of(known), first, steps, low, high)
