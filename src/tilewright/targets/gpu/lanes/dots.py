"""Dots, one step of k at a time, so that few of the operands' registers are live together."""

from __future__ import annotations

from tilewright.analysis.index_bits import log2, span
from tilewright.ir import ops
from tilewright.ir.graph import Operation
from tilewright.ir.kinds import OpKind
from tilewright.ir.values import Value
from tilewright.targets.gpu.lanes.expansion import Element, Expansion, Handler
from tilewright.targets.gpu.lanes.packing import to_words


def _dot(x: Expansion, op: Operation) -> None:
    instruction, layouts, named = x.plan.dots[op]
    type, b = op.result.type.element, x.b
    fragments = (instruction.a, instruction.b, instruction.c) if instruction else ()
    within = [span(bits[name] for name in each.registers) for each, bits in zip(fragments, named, strict=False)] or [
        [0]
    ] * 3
    steps = [name for name in named[0] if name[0] == "k"][log2(instruction.k) if instruction else 0 :]
    pieces = [name for name, bit in named[2].items() if bit in layouts[2].registers and bit not in within[2]]
    pieces.sort(key=lambda name: name[0] != "n")

    def offsets(names: list[str]) -> list[tuple[int, ...]]:
        """Where each combination of these bits lies in the three operands."""
        return list(zip(*(span(bits.get(name, 0) for name in names) for bits in named), strict=True))

    fetched: dict[tuple[int, int], list[Value]] = {}

    def fragment(side: int, first: int) -> list[Value]:
        if (side, first) not in fetched:
            tile, element = op.operands[side], op.operands[side].type.element
            elements = x.elements(tile, layouts[side].threads, [first ^ offset for offset in within[side]])
            fetched[side, first] = (
                to_words(x, elements, element) if instruction else [b.cast(x.scalar(elements[0], element), type)]
            )
        return fetched[side, first]

    places = offsets(pieces)
    totals = {c: x.scalars(op.operands[2], layouts[2].threads, [c ^ each for each in within[2]]) for _, _, c in places}
    for left_step, right_step, _ in offsets(steps):
        for left_place, right_place, c in places:
            left, right = fragment(0, left_place ^ left_step), fragment(1, right_place ^ right_step)
            if instruction:
                totals[c] = list(x.machine.multiply(b, instruction, left, right, totals[c]))
            elif type.is_float:
                totals[c] = [b.fma(left[0], right[0], totals[c][0])]
            else:
                totals[c] = [b.add(b.mul(left[0], right[0]), totals[c][0])]
    results: dict[int, Element] = {}
    for c, values in totals.items():
        results.update(zip((c ^ offset for offset in within[2]), values, strict=True))
    x.define(op.result, results)


HANDLERS: dict[OpKind, Handler] = {ops.DOT: _dot}
