"""Where trees start: chains of inserts, and scalar work on the lanes of a vector that never becomes one again."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from tilewright.ir import ops
from tilewright.ir.graph import Operation
from tilewright.ir.match import made_by
from tilewright.ir.values import Value, literal

Bundle = tuple[Value, ...]


def insert_chains(everything: Sequence[Operation]) -> Iterator[list[Operation]]:
    """For each vector whose every lane is written by a chain of inserts: the last insert of each lane, by lane."""
    for op in everything:
        if op.kind is ops.INSERT and any(user.kind is not ops.INSERT or index for user, index in op.result.uses):
            size = op.result.type.size
            by_lane: dict[int, Operation] = {}
            link: Operation | None = op
            while link and len(by_lane) < size and (lane := literal(link.all_operands[2])) in range(size):
                by_lane.setdefault(lane, link)
                link = made_by(link.all_operands[0], ops.INSERT)
            if len(by_lane) == size:
                yield [by_lane[lane] for lane in range(size)]


def unpacked_vectors(everything: Sequence[Operation], lanes: Callable[[Value], int]) -> Iterator[Bundle]:
    """The results of extracts that read a whole run of `lanes(vector)` lanes."""
    extracts: dict[Value, dict[int, Value]] = {}
    for op in everything:
        if op.kind is ops.EXTRACT and (lane := literal(op.all_operands[1])) is not None:
            extracts.setdefault(op.all_operands[0], {}).setdefault(lane, op.result)
    for vector, by_lane in extracts.items():
        width = lanes(vector)
        for start in range(0, vector.type.size, width) if width > 1 else ():
            if all(lane in by_lane for lane in range(start, start + width)):
                yield tuple(by_lane[lane] for lane in range(start, start + width))


def alike_users(bundle: Bundle) -> Iterator[Bundle]:
    """What the lanes become when each is used in the same way: results of operations, or block arguments."""
    by_way: list[dict[object, list[Value]]] = []
    for value in bundle:
        by_way.append({})
        for user, index in value.uses:
            if user.kind is ops.JUMP and index < user.visible:
                by_way[-1].setdefault(user, []).append(user.successors[0].arguments[index])
            elif user.kind.is_elementwise:
                by_way[-1].setdefault((user.kind, user.block, index), []).append(user.result)
    for way in by_way[0]:
        yield from zip(*(ways.get(way, ()) for ways in by_way), strict=False)
