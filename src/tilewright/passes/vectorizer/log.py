"""The vectorizer's account of each seed: its tree of slices, and why it was accepted or refused."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilewright.errors import Location
from tilewright.ir.graph import Function
from tilewright.ir.printer import Names
from tilewright.passes.vectorizer.slices import Form, Slice, Tree

_DEEPEST_INDENT = 24


class Entry(NamedTuple):
    seed: str
    location: Location | None
    accepted: bool
    reason: str
    tree: tuple[str, ...]  # a line for each slice, indented below its user

    def __str__(self) -> str:
        place = f" at line {self.location.line}" if self.location else ""
        verdict = f"{self.seed}{place}: {'accepted' if self.accepted else 'refused'}, {self.reason}"
        return "\n".join([verdict, *self.tree])


def entries(function: Function, trees: Sequence[Tree]) -> Iterator[Entry]:
    """Call it before the function changes: values go by the names that they have before the pass."""
    names = Names(function)
    for tree in trees:
        seed = f"{tree.root.type} from {tree.origin}"
        yield Entry(seed, tree.anchor.location, tree.accepted, tree.reason, tuple(_lines(tree, names)))


def _lines(tree: Tree, names: Names) -> Iterator[str]:
    unshown = set(tree.slices)
    stack = [(tree.root, 1)]
    while stack:
        slice, depth = stack.pop()
        remark = slice.reason if slice in unshown else "shared"
        yield "  " * min(depth, _DEEPEST_INDENT) + _describe(slice, names) + (f": {remark}" if remark else "")
        if slice in unshown:
            unshown.remove(slice)
            stack += [(operand, depth + 1) for operand in reversed(slice.operands)]


def _describe(slice: Slice, names: Names) -> str:
    lanes = [names.of(value) for value in slice.lanes]
    shown = lanes[:1] if slice.form is Form.SPLAT or len(set(lanes)) == 1 else lanes
    return f"{slice.kind if slice.form is Form.OPERATION else slice.form.value} [{', '.join(shown)}]"
