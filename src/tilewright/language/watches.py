"""Notes of what Python's variables held, to tell later whether a compiled kernel or a launch's plan is stale."""

from __future__ import annotations

import enum
import itertools
import operator
import os
from collections.abc import Mapping
from types import CellType
from typing import Any, NamedTuple

MISSING: Any = object()
# The dictionary behind `os.environ`: twenty times as quick to read, and the native launcher can watch it.
ENVIRONMENT: dict[Any, Any] = os.environ._data  # type: ignore[attr-defined]


class Kind(enum.IntEnum):
    """What must still be the watch's value. The native launcher knows all but the last two."""

    ITEM = 0  # holder[key], of a dictionary
    CELL = 1
    ATTRIBUTE = 2
    DICTIONARY = 3  # its keys and values
    LIST = 4  # its items
    SET = 5  # its members
    ASSIGNMENT = 6  # no check: the launcher sets holder[key], as Python would have
    COLLECTION = 7  # what any other mapping or collection holds
    TABLE = 8  # an array's elements


class Watch(NamedTuple):
    kind: Kind
    holder: Any
    key: Any
    value: Any

    @property
    def is_native(self) -> bool:
        return self.kind < Kind.COLLECTION and (self.kind is not Kind.ITEM or isinstance(self.holder, dict))

    def holds(self) -> bool:
        kind, holder, key, value = self
        if kind is Kind.ITEM:
            return holder.get(key, MISSING) is value
        if kind is Kind.CELL:
            return read_cell(holder) is value
        if kind is Kind.ATTRIBUTE:
            return getattr(holder, key, MISSING) is value
        if kind is Kind.SET:
            return holder == value
        if kind is Kind.TABLE:
            return _elements(holder) == value
        if kind is Kind.ASSIGNMENT:
            return True
        contents = _contents(holder)
        return len(contents) == len(value) and all(map(operator.is_, contents, value))


def watch_item(mapping: Mapping[Any, Any], key: Any) -> Watch:
    return Watch(Kind.ITEM, mapping, key, mapping.get(key, MISSING))


def watch_cell(cell: CellType) -> Watch:
    return Watch(Kind.CELL, cell, None, read_cell(cell))


def watch_attribute(owner: Any, name: str) -> Watch:
    return Watch(Kind.ATTRIBUTE, owner, name, getattr(owner, name, MISSING))


def watch_contents(container: Any) -> Watch:
    if type(container) in (set, frozenset):
        return Watch(Kind.SET, container, None, frozenset(container))
    kind = Kind.DICTIONARY if type(container) is dict else Kind.LIST if type(container) is list else Kind.COLLECTION
    return Watch(kind, container, None, _contents(container))


def watch_table(array: Any) -> Watch:
    return Watch(Kind.TABLE, array, None, _elements(array))


def read_cell(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _contents(container: Any) -> tuple[Any, ...]:
    return tuple(itertools.chain(*container.items()) if isinstance(container, Mapping) else container)


def _elements(array: Any) -> bytes | str:
    return array.tobytes() if hasattr(array, "tobytes") else repr(array.tolist())
