"""Finds what a compiled kernel depends on besides its run-time arguments, without compiling it."""

from __future__ import annotations

import builtins
import enum
import functools
import hashlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from tilewright.language.constants import ConstexprFunction, constexpr
from tilewright.language.dtypes import dtype

MISSING: Any = object()
_MOST_TABLE_ENTRIES = 1 << 16
_LITERALS = (type(None), bool, int, float, complex, str, bytes, range, slice, dtype)


class Tracked:
    """Something that describes its own dependencies."""

    def track(self, dependencies: Dependencies) -> str:
        raise NotImplementedError


def read_cell(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _is_fixed(module: str | None) -> bool:
    """Our own code is covered by the compiler's version, and the standard library doesn't change."""
    package = (module or "").partition(".")[0]
    return package == "tilewright" or package in sys.stdlib_module_names


def _code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_objects(constant)


def _contents(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, Mapping) else list(container)


class Dependencies:
    """A digest of compile-time values that is the same in every process, and a cheap test that it still holds.

    The values may be kernels, whose callees and captured variables are followed, or anything given as a constexpr.
    """

    def __init__(self, *values: Any) -> None:
        self._bindings: dict[tuple[int, str], tuple[dict[str, Any], str, Any]] = {}
        self._cells: list[tuple[CellType, Any]] = []
        self._containers: list[tuple[Any, list[Any]]] = []
        self._seen: dict[int, tuple[int, Any]] = {}
        self.digest = hashlib.sha256(self.describe(values).encode(errors="backslashreplace")).hexdigest()

    def is_stale(self) -> bool:
        """Whether a captured name has been bound anew, or a captured list or dictionary changed."""
        for namespace, name, value in self._bindings.values():
            if namespace.get(name, MISSING) is not value:
                return True
        for cell, value in self._cells:
            if read_cell(cell) is not value:
                return True
        return any([*map(id, _contents(container))] != [*map(id, items)] for container, items in self._containers)

    def bindings(self) -> list[tuple[Any, Any, Any]] | None:
        """What `is_stale` compares: (dictionary, name, value) or (cell, MISSING, value). None if there is more."""
        cells = [(cell, MISSING, value) for cell, value in self._cells]
        return None if self._containers else [*self._bindings.values(), *cells]

    def watch(self, namespace: Any, name: str) -> Any:
        """Read a variable of a dictionary or a closure, and remember what it held."""
        if isinstance(namespace, CellType):
            self._cells.append((namespace, value := read_cell(namespace)))
        else:
            value = namespace.get(name, MISSING)
            self._bindings[id(namespace), name] = namespace, name, value
        return value

    def follow(self, namespace: Any, name: str, attributes: Sequence[str] = ()) -> str:
        """Describe what a dotted name means, as far as it leads through modules."""
        value = read_cell(namespace) if isinstance(namespace, CellType) else namespace.get(name, MISSING)
        if value is MISSING and hasattr(builtins, name):
            return name
        if isinstance(value, type) and attributes and not issubclass(value, enum.Enum):
            for members in map(vars, value.__mro__):  # a class that holds settings
                if isinstance(members.get(attributes[0]), (*_LITERALS, constexpr, tuple)):
                    self._containers.append((members, _contents(members)))
        if not isinstance(value, ModuleType):
            return self.describe(self.watch(namespace, name))
        if not attributes or _is_fixed(value.__name__):
            return value.__name__
        if attributes[0] not in vars(value):  # a module may make its attributes on demand
            return self.describe(getattr(value, attributes[0], MISSING))
        return self.follow(vars(value), attributes[0], attributes[1:])

    def describe(self, value: Any) -> str:
        if isinstance(value, enum.Enum):
            return f"{type(value).__qualname__}.{value.name}={self.describe(value.value)}"
        if isinstance(value, _LITERALS):
            return repr(value)
        if isinstance(value, constexpr):
            return self.describe(value.value)
        if isinstance(value, tuple):
            methods = self.describe(type(value)) if hasattr(value, "_fields") else ""
            return f"{methods}({', '.join(map(self.describe, value))})"
        if value is MISSING:
            return "?"
        if id(value) in self._seen:
            return f"#{self._seen[id(value)][0]}"
        self._seen[id(value)] = len(self._seen), value
        return f"<{self._describe_object(value)}>"

    def _describe_object(self, value: Any) -> str:
        if isinstance(value, Tracked):
            return value.track(self)
        if isinstance(value, list | dict | set | frozenset):
            self._containers.append((value, items := _contents(value)))
            return self.describe(tuple(sorted(items, key=repr) if isinstance(value, set | frozenset) else items))
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, ConstexprFunction):
            return self.describe(value.fn)
        if isinstance(value, MethodType | staticmethod | classmethod):
            return self.describe((value.__func__, getattr(value, "__self__", None)))
        if isinstance(value, property):
            return self.describe(value.fget)
        if isinstance(value, functools.partial):
            return self.describe((value.func, value.args, value.keywords))
        if isinstance(value, FunctionType | type) and not _is_fixed(value.__module__):
            return self._describe_class(value) if isinstance(value, type) else self._describe_function(value)
        if hasattr(value, "__qualname__"):
            return f"{getattr(value, '__module__', '')}.{value.__qualname__}"
        if isinstance(getattr(value, "fn", None), Tracked):  # a kernel under an autotuner
            return self.describe(value.fn)
        return self._describe_instance(value)

    def _describe_instance(self, value: Any) -> str:
        if hasattr(value, "__dlpack__"):  # only a Python function that the kernel calls can read it
            is_table = type(value).__module__ == "numpy" and value.size <= _MOST_TABLE_ENTRIES
            return repr(value.tolist()) if is_table else "array"
        slots = [name for base in type(value).__mro__ for name in getattr(base, "__slots__", ())]
        state = getattr(value, "__dict__", None) or tuple(getattr(value, name, MISSING) for name in slots)
        return self.describe((type(value), state or repr(value).partition(" at 0x")[0]))

    def _describe_class(self, cls: type) -> str:
        code = FunctionType | ConstexprFunction | Tracked
        members = [(name, value) for name, value in vars(cls).items() if name[:2] != "__" or isinstance(value, code)]
        return self.describe((cls.__qualname__, cls.__bases__, *members))

    def _describe_function(self, function: FunctionType) -> str:
        parts = [self.describe((function.__defaults__, function.__kwdefaults__))]
        parts += [self.follow(cell, "") for cell in function.__closure__ or ()]
        for code in _code_objects(function.__code__):
            constants = tuple(constant for constant in code.co_consts if not isinstance(constant, CodeType))
            parts += [code.co_code.hex(), self.describe((constants, code.co_names))]
            for name in code.co_names:
                if isinstance(module := function.__globals__.get(name), ModuleType):
                    read = [attribute for attribute in code.co_names if attribute in vars(module)]
                    parts += [self.follow(function.__globals__, name, [attribute]) for attribute in read]
                elif name in function.__globals__:
                    parts.append(self.follow(function.__globals__, name))
        return "\0".join(parts)
