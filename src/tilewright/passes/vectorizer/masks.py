"""Finds masks that are bounds checks on consecutive indices. They all hold if the two outermost do."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tilewright.ir import ops
from tilewright.ir.graph import Operation
from tilewright.ir.match import made_by
from tilewright.ir.values import Value
from tilewright.passes.vectorizer.addresses import split_constant


class Bounds(NamedTuple):
    masks: tuple[Value, ...]  # the outermost
    indices: tuple[Value, ...]  # what they test, least first; none if there is one mask


def mask_index(access: Operation) -> int:
    return 1 if access.kind is ops.LOAD else 2


def bounds_of(accesses: Sequence[Operation]) -> Bounds | None:
    masks = list(dict.fromkeys(access.all_operands[mask_index(access)] for access in accesses))
    if len(masks) == 1:
        return Bounds((masks[0],), ())
    tests = [test for mask in masks if (test := made_by(mask, ops.LT, ops.LE, ops.GT, ops.GE))]
    if len(tests) < len(masks) or len({(test.kind, test.all_operands[0].type) for test in tests}) > 1:
        return None
    if not tests[0].all_operands[0].type.is_integer:
        return None
    for moving, fixed in ((0, 1), (1, 0)):
        parts = [split_constant(test.all_operands[moving]) for test in tests]
        limits = {split_constant(test.all_operands[fixed]) for test in tests}
        if len(limits) == 1 and len({terms for terms, _ in parts}) == 1:
            constants = [constant for _, constant in parts]
            ends = [tests[constants.index(pick(constants))] for pick in (min, max)]
            return Bounds(tuple(test.result for test in ends), tuple(test.all_operands[moving] for test in ends))
    return None
