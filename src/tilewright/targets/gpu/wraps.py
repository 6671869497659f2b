"""Proves that the rows which `rows % M` wraps around reach nothing but stores that are masked by `rows < M`.

A unit that moves windows cannot wrap. With this proof it may give zeros there instead.
"""

from __future__ import annotations

from tilewright.analysis.index.strides import Addresses, Bound
from tilewright.analysis.views import view_of
from tilewright.ir import ops
from tilewright.ir.dominators import Dominators
from tilewright.ir.graph import Operation
from tilewright.ir.values import Value, identity
from tilewright.targets.gpu.windows import Wrap

Line = tuple[Value, int]  # a tile, and the axis along which its last elements are in doubt


def reaches_only_masked_stores(tile: Value, wrap: Wrap, addresses: Addresses, dominators: Dominators) -> bool:
    axis, indices, bound = wrap.axis, _under_views(wrap.indices), wrap.bound
    defining = [value.block for value in (indices, bound) if value.block]
    pending, seen = [(tile, axis)], {(tile, axis)}
    while pending:
        value, axis = pending.pop()
        # Around a loop that defines the indices anew, a store's mask would speak of other rows.
        if value.op is None and value.block and any(dominators.dominates(value.block, block) for block in defining):
            return False
        for user, place in value.uses:
            if user.kind in (ops.STORE, ops.ATOMIC):
                is_unread = not any(result.uses for result in user.results)
                if place != 1 or not is_unread or not _stops_at(user.operands[2], axis, indices, bound, addresses):
                    return False
            elif (lines := _passed_on(user, place, axis)) is None:
                return False
            else:
                pending += [line for line in lines if line not in seen]
                seen.update(lines)
    return True


def _passed_on(user: Operation, place: int, axis: int) -> list[Line] | None:
    """None if the doubt spreads to other elements."""
    if user.kind is ops.JUMP:
        return [(user.successors[0].arguments[place], axis)]
    if user.kind.is_elementwise:
        return [(user.result, axis)]
    if user.kind is ops.DOT:
        rank = len(user.result.type.shape)
        return None if (place, axis) in ((0, rank - 1), (1, rank - 2)) else [(user.result, axis)]
    if user.kind is ops.REDUCE and user.attrs["axis"] != axis:
        return [(result, axis - (user.attrs["axis"] < axis)) for result in user.results]
    moved = _moved_axes(user).get(axis)
    return None if moved is None else [(user.result, moved)]


def _moved_axes(op: Operation) -> dict[int, int]:
    """Where a view puts each axis that it keeps whole."""
    view = None if op.kind is ops.SLICE else view_of(op)
    if view is None:
        return {}
    old, new = op.operands[0].type.shape, op.result.type.shape
    return {each.axis: axis for axis, each in enumerate(view.axes) if each and old[each.axis] == new[axis]}


def _under_views(line: Value) -> Value:
    """The plainest tile that holds the same numbers. They vary along one axis only, so no view can reorder them."""
    while op := line.op:
        source = op.operands[0] if op.operands else line
        widens = (
            op.kind is ops.CAST and source.type.is_signed and line.type.is_signed and line.type.bits > source.type.bits
        )
        if not (widens or op.kind in (ops.HINT, ops.BROADCAST, ops.PERMUTE, ops.RESHAPE)):
            break
        line = source
    return line


def _stops_at(mask: Value, axis: int, indices: Value, bound: Value, addresses: Addresses) -> bool:
    """Whether the mask implies `indices < bound`. If they move along a line of their own length, it has them all."""
    return mask.type.shape[axis] == indices.type.size and any(
        identity(_under_views(high)) == identity(_under_views(bound))
        for part in addresses.mask_bounds(mask, axis).parts
        if isinstance(part, Bound) and not part.negated and _under_views(part.low) is indices
        if (high := addresses.scalar(part.high))
    )
