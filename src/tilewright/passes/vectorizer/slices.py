"""The plan: slices, which each stand for one vector, and the trees that they form."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

from tilewright.ir.graph import Operation
from tilewright.ir.kinds import OpKind
from tilewright.ir.types import Type, vector_of
from tilewright.ir.values import Value


class Form(enum.Enum):
    """How a slice's vector is made. The first four take the place of their scalars."""

    OPERATION = "operation"
    ARGUMENT = "block argument"  # with an operand for each jump to the block
    LOAD = "load"  # with the operands mask and fill
    STORE = "store"  # with the operands value and mask
    SHUFFLE = "shuffle"  # of its operands' lanes
    EXISTING = "vector"  # that the function has already
    CONSTANT = "constant"
    SPLAT = "splat"
    PACK = "pack"  # of scalars that stay as they are


class Claim(enum.Enum):
    UNWRAPPED = "no narrow offset wraps among the accesses"
    APART = "the two accesses do not overlap"
    UNMASKED = "all the accesses' masks hold"


class Assumption(NamedTuple):
    """What only a run-time test can tell."""

    accesses: tuple[Operation, ...]
    claim: Claim


class Slice:
    """One scalar for each lane. The same slice serves every tree that needs those scalars in that order."""

    def __init__(self, lanes: Sequence[Value], type: Type | None = None) -> None:
        self.lanes = tuple(lanes)
        self.type = type or vector_of(len(lanes), lanes[0].type)
        self.form = Form.PACK
        self.reason = ""  # why it is only packed
        self.operands: list[Slice] = []
        self.ops: list[Operation] = []  # the scalar operations that it replaces
        self.kind: OpKind | None = None
        self.attrs: dict[str, Any] = {}
        self.picks: list[tuple[int, int]] = []  # of a shuffle: for each lane an operand, and a lane of that
        self.drops_masks = False
        self.assumptions: list[Assumption] = []
        self.slot = 0
        self.is_accepted = False

    @property
    def replaced(self) -> list[tuple[int, Value]]:
        """The scalars that the vector stands in for, each with its lane."""
        if self.form is Form.ARGUMENT:
            return list(enumerate(self.lanes))
        if self.form is Form.STORE or not self.ops:
            return []
        return [(lane, value) for lane, value in enumerate(self.lanes) if value.op in self.ops]

    def give_up(self, reason: str) -> None:
        self.form, self.reason, self.operands, self.ops, self.assumptions = Form.PACK, reason, [], [], []


class Tree:
    """One attempt. `inserts` are the operations that assemble its root, if that is where it started."""

    def __init__(self, origin: str, root: Slice, anchor: Operation, inserts: Sequence[Operation] = ()) -> None:
        self.origin = origin
        self.root = root
        self.anchor = anchor  # for its source line
        self.inserts = inserts
        self.slices: list[Slice] = []  # those that no earlier tree has, operands first
        self.accepted = False
        self.reason = ""

    @property
    def assumptions(self) -> list[Assumption]:
        return [assumption for slice in self.slices for assumption in slice.assumptions]

    def collect(self) -> None:
        """Find `slices` anew. What a block argument is passed comes after it, since that may depend on it."""
        self.slices = []
        seen: set[Slice] = set()
        starts = [self.root]
        for start in starts:
            stack = [(start, False)]
            while stack:
                slice, is_done = stack.pop()
                if is_done:
                    self.slices.append(slice)
                elif slice not in seen and not slice.is_accepted:
                    seen.add(slice)
                    stack.append((slice, True))
                    if slice.form is Form.ARGUMENT:
                        starts += slice.operands
                    else:
                        stack += [(operand, False) for operand in slice.operands]
