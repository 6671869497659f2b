"""Finds what a compiled kernel depends on besides its run-time arguments, without compiling it."""

from __future__ import annotations

import builtins
import dis
import enum
import functools
import hashlib
import math
import os
import re
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from types import CellType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

from tilewright.language.constants import ConstexprFunction, constexpr
from tilewright.language.dtypes import dtype
from tilewright.language.watches import (
    ENVIRONMENT,
    MISSING,
    Watch,
    read_cell,
    watch_attribute,
    watch_cell,
    watch_contents,
    watch_item,
    watch_table,
)

_THIS_PROCESS = os.urandom(8).hex()
_INSTALLED = re.compile(r"[/\\](site|dist)-packages[/\\]")
_MOST_TABLE_ENTRIES = 1 << 16
_LITERALS = (type(None), bool, int, float, complex, str, bytes, range, slice, dtype)


class Tracked:
    """Something that describes its own dependencies."""

    def track(self, dependencies: Dependencies) -> str:
        raise NotImplementedError


def _is_fixed(module: str | None) -> bool:
    """Our own code is covered by the compiler's version, and the standard library doesn't change."""
    return _package(module) == "tilewright" or _package(module) in sys.stdlib_module_names


def _package(module: str | None) -> str:
    return (module or "").partition(".")[0]


def _peek(value: Any, name: str) -> Any:
    """An attribute or None, whatever the object's `__getattr__` raises."""
    try:
        return getattr(value, name)
    except Exception:
        return None


def _code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_objects(constant)


@functools.lru_cache(maxsize=1024)
def _globals_read(code: CodeType) -> list[str]:
    return sorted({step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")})


class Dependencies:
    """A digest of compile-time values that is the same in every process, and a cheap test that it still holds.

    The values may be kernels, whose callees and captured variables are followed, or anything given as a constexpr.
    """

    def __init__(self, *values: Any) -> None:
        self._watches: dict[tuple[Any, ...], Watch] = {}
        self._seen: dict[int, tuple[int, Any]] = {}
        self._own_packages: set[str] = set()  # those of the kernels met so far
        text = self.describe(values)
        text += self._describe_environment(text)
        self.watches = list(self._watches.values())
        self.digest = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()

    def is_stale(self) -> bool:
        """Whether a captured name has been bound anew, or a captured object changed."""
        return not all(map(Watch.holds, self.watches))

    def watch(self, namespace: Any, name: Any) -> Any:
        """Read a variable of a dictionary or a closure, and remember what it held."""
        return self._keep(watch_cell(namespace) if isinstance(namespace, CellType) else watch_item(namespace, name))

    def _keep(self, watch: Watch) -> Any:
        self._watches[watch.kind, id(watch.holder), watch.key] = watch
        return watch.value

    def follow(self, namespace: Any, name: str, attributes: Sequence[str] = ()) -> str:
        """Describe what a dotted name means, as far as it leads through modules."""
        value = read_cell(namespace) if isinstance(namespace, CellType) else namespace.get(name, MISSING)
        if value is MISSING and hasattr(builtins, name):
            return name
        if isinstance(value, ModuleType) and _is_fixed(value.__name__):
            return value.__name__
        self.watch(namespace, name)
        if not (isinstance(value, ModuleType) and attributes):
            return self.describe(value)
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
        if isinstance(value, Tracked | ConstexprFunction):
            self._own_packages.add(_package(getattr(value, "fn", value).__module__))
        if isinstance(value, Tracked):
            return value.track(self)
        if isinstance(value, set | frozenset):
            return "set" + self.describe(tuple(sorted(self._keep(watch_contents(value)), key=repr)))
        if isinstance(value, list | dict | MappingProxyType | deque):
            return type(value).__name__ + self.describe(self._keep(watch_contents(value)))
        if isinstance(value, ModuleType):
            return self._describe_module(value)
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
        if isinstance(_peek(value, "__wrapped__"), FunctionType):  # as under `functools.cache`
            return self.describe(value.__wrapped__)
        if isinstance(_peek(value, "__qualname__"), str):
            return f"{_peek(value, '__module__') or ''}.{value.__qualname__}"
        if isinstance(_peek(value, "fn"), Tracked):  # a kernel under an autotuner
            return self.describe(value.fn)
        return self._describe_instance(value)

    def _library_of(self, value: FunctionType | type) -> str:
        """The name and version of the installed package that holds it, unless that package has one of the kernels."""
        package = _package(value.__module__)
        attributes = getattr(sys.modules.get(package), "__dict__", {})
        is_library = package not in self._own_packages and _INSTALLED.search(attributes.get("__file__") or "")
        return f"{package} {attributes.get('__version__')}" if is_library else ""

    def _describe_module(self, module: ModuleType) -> str:
        """A module that is passed around whole: any of its kernels and public constants may be read."""
        members = {} if _is_fixed(module.__name__) else vars(module)
        names = [
            name
            for name, value in members.items()
            if isinstance(value, Tracked | ConstexprFunction | constexpr)
            or (name[0] != "_" and isinstance(value, (*_LITERALS, tuple)))
        ]
        return module.__name__ + self.describe(tuple((name, self.watch(members, name)) for name in names))

    def _describe_instance(self, value: Any) -> str:
        if hasattr(type(value), "__dlpack__"):
            return self._describe_array(value)
        slots = [name for base in type(value).__mro__ for name in getattr(base, "__slots__", ()) if name[:2] != "__"]
        state = getattr(value, "__dict__", None), *(self._keep(watch_attribute(value, name)) for name in slots)
        text = "" if state[0] or slots else repr(value).partition(" at 0x")[0]
        return self.describe((type(value), state, text))

    def _describe_array(self, array: Any) -> str:
        """Only a Python function that the kernel calls can read its elements. A large one is known by its identity."""
        shape = getattr(array, "shape", None)
        is_on_host = str(getattr(array, "device", "cpu")) == "cpu" and hasattr(array, "tolist")
        if is_on_host and shape is not None and math.prod(shape) <= _MOST_TABLE_ENTRIES:
            return f"{array.dtype}{shape}{self._keep(watch_table(array))!r}"
        return f"array {id(array)} of {_THIS_PROCESS} {os.getpid()}"

    def _describe_class(self, cls: type) -> str:
        if library := self._library_of(cls):
            return f"{library} {cls.__module__}.{cls.__qualname__}"
        for name in {name for base in cls.__mro__ if not _is_fixed(base.__module__) for name in vars(base)}:
            if name[:2] != "__" and (watch := watch_attribute(cls, name)).holds():  # a class method is new each time
                self._keep(watch)
        code = FunctionType | ConstexprFunction | Tracked
        members = [(name, value) for name, value in vars(cls).items() if name[:2] != "__" or isinstance(value, code)]
        return self.describe((cls.__qualname__, cls.__bases__, *members))

    def _describe_environment(self, text: str) -> str:
        """Code that reads the environment may depend on any variable that is named in its text or its constants."""
        if "environ" not in text and "getenv" not in text:
            return ""
        names = sorted(set(re.findall(r"""(?<=['"])\w+(?=['"])""", text)))
        values = [(name, self.watch(ENVIRONMENT, os.environ.encodekey(name))) for name in names]
        return repr([(name, value) for name, value in values if value is not MISSING])

    def _describe_function(self, function: FunctionType) -> str:
        library = self._library_of(function)  # whose globals lead to all of the library, and beyond
        parts = [library, self.describe((function.__defaults__, function.__kwdefaults__))]
        parts += [self.follow(cell, "") for cell in function.__closure__ or ()]
        for code in _code_objects(function.__code__):
            constants = tuple(constant for constant in code.co_consts if not isinstance(constant, CodeType))
            parts += [code.co_code.hex(), self.describe((constants, code.co_names))]
            for name in () if library else _globals_read(code):
                if isinstance(module := function.__globals__.get(name), ModuleType):
                    read = [attribute for attribute in code.co_names if attribute in vars(module)]
                    parts += [self.follow(function.__globals__, name, [attribute]) for attribute in read]
                    parts += [] if read else [self.follow(function.__globals__, name)]
                elif name in function.__globals__:
                    parts.append(self.follow(function.__globals__, name))
        return "\0".join(parts)
