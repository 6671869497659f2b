"""The tile operations that only GPUs have: shared buffers, asynchronous copies and changes of layout.

A buffer is always the direct result of an `alloc`, never a block's argument. An operation can use one in two ways.

As a visible operand, it is accessed as its `BufferOp` says. A buffer of several slots is a ring. Its reads carry the
token of a `wait` as a hidden operand, and touch only the slot that this token's copies filled. Its copies never touch a
slot that was read since the last `wait` on it. So reads and copies of one ring conflict only across a `wait`.

As a hidden operand, it is scratch: the operation first writes it, then has all threads meet at a barrier, and reads it
last. `gpu.convert`, `reduce`, `scan`, `gather`, `histogram`, `atomic`, `cas` and a volatile `load` may have scratch.
"""

from __future__ import annotations

import enum
from typing import Any

from tilewright.ir import ops, rules
from tilewright.ir.graph import Operation
from tilewright.ir.kinds import Effect, OpKind, annotation
from tilewright.ir.types import I1, I32, TOKEN, OpaqueType
from tilewright.ir.values import Constant, Value
from tilewright.targets.gpu.linear_layout import Swizzle, rank

BUFFER = OpaqueType("buffer")
SHARED_SYMBOL = "shared_memory"  # in lane IR, the `symbol` at which a program's shared memory starts
SHARED_ALIGNMENT = 1024  # of that symbol, in bytes


class BufferUse(enum.Enum):
    READ = enum.auto()
    WRITE = enum.auto()
    COPY = enum.auto()  # writes at any time until its group is waited for
    TURN = enum.auto()  # needs no barrier before it, but one before the next access


class BufferOp(OpKind):
    """A kind that does `use` to the buffers among its visible operands.

    One that runs on a unit which doesn't see ordinary writes names a `fence`: the operation that each thread must run
    between writing such a buffer and the next barrier.
    """

    def __init__(self, use: BufferUse, *arguments: Any, fence: OpKind | None = None, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.use, self.fence = use, fence


class WindowOp(OpKind):
    """A kind that reads or writes global memory, as its effects say, from the pointer that is its first operand."""


def check_swizzle(swizzle: Swizzle, room: int) -> str | None:
    """A column of 0 is a bit that is not stored."""
    columns = [column for column in swizzle if column]
    if rank(columns) < len(columns):
        return "has a swizzle that puts two elements in one place"
    return None if all(0 < column < room for column in columns) else f"has a swizzle that reaches past {room} bytes"


def slot_bytes(alloc: Operation) -> int:
    return int(alloc.attrs["bytes"] // max(alloc.attrs.get("slots", 1), 1))


def _gives_buffer(op: Operation) -> str | None:
    if op.attrs["align"] < 1 or op.attrs.get("offset", 0) % op.attrs["align"]:
        return "needs an offset that is a multiple of its alignment"
    return check_swizzle(op.attrs.get("swizzle", ()), slot_bytes(op)) if op.result.type is BUFFER else "gives a buffer"


def _names_slot(op: Operation) -> str | None:
    buffer, slot = op.operands[:2]
    is_allocated = buffer.op is not None and buffer.op.kind is ALLOC
    return None if is_allocated and slot.type is I32 else "needs the result of an alloc, then an i32 slot"


def _moves_tile(op: Operation) -> str | None:
    if complaint := _names_slot(op):
        return complaint
    alloc, tile = op.operands[0].definition, (op.results or op.operands)[-1].type
    swizzle = op.attrs.get("swizzle", alloc.attrs.get("swizzle"))
    if swizzle is not None and 1 << len(swizzle) != tile.size:
        return "needs a swizzle with a column for each bit of the tile's index"
    return check_swizzle(op.attrs.get("swizzle", ()), slot_bytes(alloc))


def _copies(op: Operation) -> str | None:
    pointer, mask = (operand.type for operand in op.operands[2:])
    fits = pointer.is_pointer and mask is pointer.with_element(I1)
    return _names_slot(op) or (None if fits else "needs pointers and a mask of one shape")


def _gives_token(op: Operation) -> str | None:
    return None if op.result.type is TOKEN else "gives a token"


# `bytes` of shared memory, all slots together, at a multiple of `align`. Allocation sets `offset`. The `run` of a
# ring is the index bits of the elements that its copies need side by side. The `swizzle` says where each element lies
# in a slot; a `shared_load` that sees the tile transposed has one of its own.
ALLOC = OpKind(
    "gpu.alloc", 0, 1, _gives_buffer, Effect.WRITE, ("bytes", "align"), ("slots", "offset", "guarded", "run", "swizzle")
)
SHARED_STORE = BufferOp(BufferUse.WRITE, "gpu.shared_store", 3, 0, _moves_tile, Effect.WRITE)  # buffer, slot, tile
SHARED_LOAD = BufferOp(BufferUse.READ, "gpu.shared_load", 2, 1, _moves_tile, Effect.READ, optional_attrs=("swizzle",))
# buffer, slot, pointers, mask: starts a copy from global memory, with zeros where the mask is false.
COPY_ASYNC = BufferOp(
    BufferUse.COPY, "gpu.copy_async", 4, 0, _copies, Effect.READ | Effect.WRITE, optional_attrs=("cache", "evict")
)
# Closes a group: the copies that were started since the last commit. Groups land in order.
COMMIT = OpKind("gpu.commit", 0, 1, _gives_token)
# Each thread waits for its own copies, until at most `pending` groups are in flight. The operands are the rings that
# turn here, and the hidden operand is the token of the group that must land; barrier placement works out `pending` from
# it. Other threads' copies are visible, and the slots that they have read are free, only after a barrier.
WAIT = BufferOp(BufferUse.TURN, "gpu.wait", None, 1, _gives_token, optional_attrs=("pending",))
# The same tile, spread over the threads in another way.
CONVERT = OpKind("gpu.convert", 1, 1, rules.unchanged, Effect.NONE)
# result[i] = operand[i ^ bits], where i is the row-major index. It may have scratch.
FLIP = OpKind("gpu.flip", 1, 1, rules.unchanged, Effect.NONE, ("bits",))

# Condition, `rank` coordinates, then values, all of one shape. Where the condition holds, prints one element's line.
PRINT_ELEMENT = OpKind("gpu.print_element", None, 0, rules.anything, Effect.ORDER, ("prefix", "rank"), ("hex",))


# On a load or store that a vendor's pass will hand to a unit of its own: that pass's plan. It is not pipelined.
OFFLOAD = annotation("gpu.offload", lambda op, _: None if op.kind in (ops.LOAD, ops.STORE) else "cannot be offloaded")
# On a dot that seldom runs, whose code should be short and hold few registers.
IS_RARE = annotation("gpu.is_rare", lambda op, _: None if op.kind is ops.DOT else "is no dot")


def is_zero_bits(value: object) -> bool:
    """Whether it is a constant 0 or 0.0, which hardware can fill in, and not -0.0."""
    return isinstance(value, Constant) and repr(value.value) in ("0", "0.0")


def buffers_of(op: Operation) -> list[Value]:
    return [operand for operand in op.operands if operand.type is BUFFER]


def scratch_of(op: Operation) -> Value | None:
    return next((operand for operand in op.hidden if operand.type is BUFFER), None)
