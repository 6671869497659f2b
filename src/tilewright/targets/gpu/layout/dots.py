"""Brings dots into forms that the machine has, and chooses the layouts of their operands.

A dot that has no matrix instruction, or is smaller than one, is done by fused multiply-adds in its accumulator's type.

    dot %a: f8e4m3, %b, %c: f16      ->      cast (dot (cast %a: f16), (cast %b: f16), (cast %c: f32)): f16

An instruction that drops low bits of f32 operands shrinks every product, and that bias compounds when one dot feeds
another. Such an operand is in registers anyway, so it is rounded to nearest. One from memory goes in as it is.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from tilewright.analysis.index.alignment import Alignment
from tilewright.analysis.index_bits import all_bits, apply, axis_bits, bit_view, log2
from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.cfg import reachable
from tilewright.ir.graph import Function, Operation
from tilewright.ir.kinds import annotation, record
from tilewright.ir.match import made_by
from tilewright.ir.types import F16, F32, I32, Type
from tilewright.ir.values import Value
from tilewright.targets.gpu import ops as gpu
from tilewright.targets.gpu.layout.coalescing import describe_access
from tilewright.targets.gpu.linear_layout import Layout, inverse
from tilewright.targets.gpu.machine import Fragment, Machine, MatrixInstruction

_FRACTION_BITS = 23  # of an f32
_ARITHMETIC = (ops.ADD, ops.SUB, ops.MUL, ops.DIV, ops.NEG, ops.FMA, ops.MIN, ops.MAX, ops.MATH, ops.SELECT)


@record
class DotPlan(NamedTuple):
    instruction: str | None  # the name of one of the machine's; None for fused multiply-adds
    layouts: tuple[Layout, Layout, Layout]  # of a, b, and the accumulator
    bits: tuple[tuple[int, ...], ...]  # for each of those, the index bit that plays each part in `named_bits`

    @staticmethod
    def of(
        instruction: MatrixInstruction | None,
        fragments: Iterable[Fragment],
        warps: list[str],
        bits: tuple[dict[str, int], ...],
    ) -> DotPlan:
        a, b, c = (_place(fragment, warps, named) for fragment, named in zip(fragments, bits, strict=True))
        return DotPlan(
            instruction.name if instruction else None, (a, b, c), tuple(tuple(named.values()) for named in bits)
        )

    def named(self, op: Operation) -> list[dict[str, int]]:
        """For each operand, the index bit that has each name, such as "k3"."""
        return [dict(zip(names, bits, strict=True)) for names, bits in zip(named_bits(op), self.bits, strict=True)]


def _check_plan(op: Operation, plan: DotPlan) -> str | None:
    for operand, layout, bits in zip(op.operands[:3], plan.layouts, plan.bits, strict=True):
        if not layout.covers(operand.type.size) or sorted(bits) != all_bits(operand.type.size):
            return f"has a plan that doesn't cover its operand of {operand.type}"
    return None


# On a dot, and on any operation of a vendor's whose first three operands are a dot's.
DOT_PLAN = annotation("gpu.dot", _check_plan)


def legalize_dots(function: Function, machine: Machine) -> None:
    chained = set(reachable(function.ops(ops.DOT), _followers))
    for op in function.ops(ops.DOT):
        if (found := instruction_for(op, machine)) and found.dropped_bits and not found.compensated:
            for index, operand in enumerate(op.operands[:2]):
                if operand.op in chained:
                    op.set_operand(index, _plus_half_a_place(Builder.before(op), operand, found.dropped_bits))
    for op in function.ops(ops.DOT):
        b, (left, right, total) = Builder.before(op), op.operands
        if total.type.is_float and total.type.bits < 32:
            total = b.cast(total, F32)
        if left.type.is_float and left.type.bits == 8 and not instruction_for(op, machine):
            left, right = b.cast(left, F16), b.cast(right, F16)
        if [left, right, total] != op.operands:
            op.replace_with(
                b.cast(b.value(ops.DOT, (left, right, total), total.type, **op.attrs), op.result.type.element)
            )


def _followers(op: Operation) -> list[Operation]:
    return [user for user in op.result.users if user.kind is ops.PERMUTE or user.kind in _ARITHMETIC]


def _plus_half_a_place(b: Builder, value: Value, dropped_bits: int) -> Value:
    """Dropping the bits then rounds to nearest. An integer addition would be shorter, but could carry out of a NaN."""
    power = b.bitcast(b.and_(b.bitcast(value, I32), -1 << _FRACTION_BITS), F32)
    return b.fma(power, 2.0 ** (dropped_bits - _FRACTION_BITS - 1), value)


def instruction_for(op: Operation, machine: Machine) -> MatrixInstruction | None:
    a, b, c = (operand.type for operand in op.operands)
    precision = op.attrs.get("precision") if a.element is F32 else None
    total = F32 if c.is_float and c.bits < 32 else c.element
    found = machine.matrix_instructions.get((a.element, b.element, total, precision))
    return found if found and found.m <= c.shape[-2] and found.n <= c.shape[-1] and found.k <= a.shape[-1] else None


def named_bits(op: Operation) -> tuple[dict[str, int], ...]:
    """The batch is called "z"."""
    return tuple(map(name_bits, (operand.type.shape for operand in op.operands[:3]), ("zmk", "zkn", "zmn")))


def name_bits(shape: tuple[int, ...], axes: str) -> dict[str, int]:
    lines = zip(axes[-len(shape) :], (axis_bits(shape, axis) for axis in range(len(shape))), strict=True)
    return {f"{letter}{k}": bit for letter, bits in lines for k, bit in enumerate(bits)}


def plan_dot(op: Operation, machine: Machine, thread_bits: int, is_chained: bool, alignment: Alignment) -> DotPlan:
    """A dot that feeds or is fed by another keeps whole rows in a warp, so that no other warp needs its results."""
    bits, instruction = named_bits(op), instruction_for(op, machine)
    if instruction:
        fragments = instruction.a, instruction.b, instruction.c
        taken = log2(instruction.m), log2(instruction.n)
    else:
        fragments, taken = _scalar_fragments(bits[2], machine.lane_bits, thread_bits)
    warps = _split_among_warps(bits[2], taken, thread_bits - machine.lane_bits, is_chained)
    if instruction and not is_chained and gpu.IS_RARE not in op.attrs:  # a rare one shares its accumulator's layout
        _suit_sources(op, instruction, bits, warps, alignment, machine)
    return DotPlan.of(instruction, fragments, warps, bits)


def _suit_sources(
    op: Operation,
    instruction: MatrixInstruction,
    bits: tuple[dict[str, int], ...],
    warps: list[str],
    alignment: Alignment,
    machine: Machine,
) -> None:
    """A dot is the same whatever the order of k, or of its columns. Reorder them so that operands load in vectors."""

    def rename(letter: str, order: list[int]) -> None:
        for named in bits:
            if f"{letter}0" in named:
                named.update({f"{letter}{new}": named[f"{letter}{old}"] for new, old in enumerate(order)})

    sources = [source_of(operand, alignment, machine) for operand in op.operands[:2]]
    along_k = {type.bits for (type, adjacent), named in zip(sources, bits, strict=False) if adjacent == named["k0"]}
    if op.operands[0].type.bits == 16 and along_k == {8}:
        # The bits of k that count a thread's registers become the lowest, so that its halves come from adjacent bytes.
        ranked = [name for name in (*instruction.a.registers, *instruction.a.lanes) if name[0] == "k"]
        rename("k", [ranked.index(f"k{bit}") for bit in range(len(ranked))])
    right, adjacent = sources[1]
    if right.bits == 8 and adjacent == bits[1]["n0"]:  # bytes cannot be transposed as they are loaded
        own = log2(instruction.n)
        repeats = sum(name[0] == "n" and name not in warps for name in bits[1]) - own
        run = min(repeats, log2(machine.widest_access))
        rename("n", [*range(run, run + own), *range(run)])


def source_of(operand: Value, alignment: Alignment, machine: Machine) -> tuple[Type, int]:
    """The type in memory of the tile that an operand is made from, and the index bit along which it is adjacent."""
    views: list[tuple[int, ...]] = []
    while op := operand.op:
        if op.kind in (ops.PERMUTE, ops.RESHAPE) and (view := bit_view(op)):
            views.append(inverse(view.sources, operand.type.size))
            operand = op.operands[0]
        elif op.kind is ops.CAST:
            operand = op.operands[0]
        elif op.kind.is_elementwise and (
            inner := made_by(op.operands[op.kind is ops.SELECT], ops.CAST, gpu.SHARED_LOAD)
        ):
            operand = inner.result
        else:
            break
    bit = 0
    if op and op.kind is gpu.SHARED_LOAD and (ring := op.operands[0].op):
        bit = sum(ring.attrs["run"][:1])
    elif op and op.kind is ops.LOAD and operand.type.size > 1:
        bit = describe_access(op, alignment, machine).order[0]
    for columns in reversed(views):
        bit = apply(columns, bit)
    return operand.type.element, bit


def _place(fragment: Fragment, warps: list[str], named: dict[str, int]) -> Layout:
    """The registers after the fragment's own leave k for last, which is the order in which they are used."""
    threads = (named.get(name, 0) for name in (*fragment.lanes, *warps))
    later = sorted(named, key=lambda name: (name[0] == "k", named[name]))
    return Layout.of(1 << len(named), threads, (named.get(name, 0) for name in (*fragment.registers, *later)))


def _scalar_fragments(
    named: dict[str, int], lane_bits: int, thread_bits: int
) -> tuple[tuple[Fragment, Fragment, Fragment], tuple[int, int]]:
    """Up to four columns for each thread, then lanes in a patch of eight across."""
    rows, columns = (sum(name[0] == letter for name in named) for letter in "mn")
    run = max(min(2, columns, (len(named) - thread_bits + 1) // 2), 0)
    across = min(columns - run, max(3, lane_bits - rows))
    down = min(rows, lane_bits - across)
    lanes = [f"n{run + k}" for k in range(across)] + [f"m{k}" for k in range(down)]
    lanes += [""] * (lane_bits - len(lanes))
    a, b = Fragment(("k0", "k1"), tuple(lanes)), Fragment(tuple(f"n{k}" for k in range(run)), tuple(lanes))
    return (a, b, b), (down, run + across)


def _split_among_warps(named: dict[str, int], taken: tuple[int, int], count: int, is_chained: bool) -> list[str]:
    """Batches first, then whichever of rows and columns leaves a warp nearer a square. Highest bits go first."""
    left = {letter: sum(name[0] == letter for name in named) for letter in "zmn"}
    least = {"z": 0, "m": taken[0], "n": taken[1]}
    warps: list[str] = []
    for _ in range(count):
        preferred = "zmn" if is_chained or left["m"] >= left["n"] else "znm"
        if letter := next((letter for letter in preferred if left[letter] > least[letter]), ""):
            left[letter] -= 1
        warps.append(letter and f"{letter}{left[letter]}")
    return warps[::-1]
