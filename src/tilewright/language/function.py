"""A Python function that is written in the kernel language."""

from __future__ import annotations

import ast
import hashlib
import inspect
import linecache
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import CellType, ModuleType
from typing import Any, NamedTuple

from tilewright.errors import CompilationError, Location
from tilewright.language.constants import constexpr, unwrap
from tilewright.language.context import compilation
from tilewright.language.dependencies import Dependencies, Tracked
from tilewright.language.dtypes import dtype, parse_dtype
from tilewright.language.lazy import cached_property
from tilewright.language.source import Source
from tilewright.language.watches import MISSING, read_cell


class KernelParam(NamedTuple):
    """One parameter of a kernel function."""

    num: int
    name: str
    default: Any  # `inspect.Parameter.empty` if there is none
    annotation: str
    declared_type: dtype | None  # from an annotation such as `tl.int64`, `float` or `"*fp16"`
    do_not_specialize: bool
    do_not_specialize_on_alignment: bool

    @property
    def has_default(self) -> bool:
        return self.default is not inspect.Parameter.empty

    @property
    def is_constexpr(self) -> bool:
        return "constexpr" in self.annotation

    @property
    def is_const(self) -> bool:
        return self.annotation.rpartition(".")[2] == "const" or self.annotation.startswith(("*k", "const_pointer"))


class KernelFunction(Tracked):
    """Holds a function's source, and knows what else its meaning depends on. Nothing is parsed until it is needed."""

    def __init__(
        self,
        fn: Callable[..., Any],
        do_not_specialize: Iterable[int | str] | None = None,
        do_not_specialize_on_alignment: Iterable[int | str] | None = None,
    ) -> None:
        self._python = inspect.unwrap(fn)
        if not inspect.isfunction(self._python):
            raise TypeError(f"a kernel must be a Python function, not {fn!r}")
        self.fn = fn
        self.do_not_specialize = list(do_not_specialize or ())
        self.do_not_specialize_on_alignment = list(do_not_specialize_on_alignment or ())
        self.__name__, self.__qualname__, self.__doc__ = fn.__name__, fn.__qualname__, fn.__doc__
        self.__module__ = fn.__module__
        self.__globals__: dict[str, Any] = self._python.__globals__
        # The lines are taken now, because the file may be edited before the first launch.
        linecache.checkcache(self._python.__code__.co_filename)
        self._file_lines = linecache.getlines(self._python.__code__.co_filename, self.__globals__)
        self._dependencies: Dependencies | None = None

    @cached_property
    def source(self) -> Source:
        code = self._python.__code__
        return Source.cut(code.co_filename, self._file_lines, code.co_firstlineno, code.co_name)

    @property
    def location(self) -> Location:
        """The line of the `def`."""
        code = self._python.__code__
        try:
            source = self.source
        except CompilationError:
            return Location(code.co_filename, code.co_firstlineno, 0, self.__name__)
        return Location(source.file, source.first_line, 0, self.__name__)

    @property
    def src(self) -> str:
        return self.source.text

    @src.setter
    def src(self, text: str) -> None:
        self._unsafe_update_src(text)

    def _unsafe_update_src(self, text: str) -> None:
        """Replace the function's text. Its parameters must stay as they are."""
        self.source = Source.rewritten(text, self.__name__, hashlib.sha256(text.encode()).hexdigest())
        self._dependencies = None

    def parse(self) -> ast.Module:
        return ast.parse(self.src)

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.fn)

    @cached_property
    def arg_names(self) -> list[str]:
        return list(self.signature.parameters)

    @cached_property
    def params(self) -> list[KernelParam]:
        return [self._describe(*numbered) for numbered in enumerate(self.signature.parameters.values())]

    def _describe(self, number: int, parameter: inspect.Parameter) -> KernelParam:
        annotation = "" if parameter.annotation is parameter.empty else parameter.annotation
        if isinstance(annotation, str):
            annotation = self.__globals__.get(annotation, annotation)
        text = annotation.__name__ if isinstance(annotation, type) else str(annotation).strip("'\"")
        listed = [
            number in names or parameter.name in names
            for names in (self.do_not_specialize, self.do_not_specialize_on_alignment)
        ]
        return KernelParam(number, parameter.name, parameter.default, text, parse_dtype(annotation), *listed)

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The value of each parameter in a call from a kernel."""
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            hint = f"it takes {', '.join(self.arg_names) or 'no arguments'}"
            raise CompilationError(f"the call of {self.__name__} is wrong: {error}", hint=hint) from None
        bound.apply_defaults()
        return {name: unwrap(value) for name, value in bound.arguments.items()}

    @property
    def dependencies(self) -> Dependencies:
        """What the function depends on as of now. A launch keeps this, and asks it whether it `is_stale`."""
        if self._dependencies is None or self._dependencies.is_stale():
            self._dependencies = Dependencies(self)
        return self._dependencies

    @property
    def cache_key(self) -> str:
        """A digest of the source and its position, of every callee's, and of the values that they capture."""
        return self.dependencies.digest

    @cached_property
    def _cells(self) -> dict[str, CellType]:
        return dict(zip(self._python.__code__.co_freevars, self._python.__closure__ or (), strict=True))

    def captured(self, name: str) -> Any:
        """The value of a name in the enclosing function or module, or `MISSING`."""
        value = read_cell(self._cells[name]) if name in self._cells else self.__globals__.get(name, MISSING)
        # `exp = exp(x)` may read a global function, but a local never falls back on data of the same name.
        if name in self.source.names[1] and not (callable(value) or isinstance(value, ModuleType | constexpr)):
            return MISSING
        return value

    def track(self, dependencies: Dependencies) -> str:
        source = self.source
        dependencies.watch(self.__dict__, "source")
        paths, assigned = source.names
        parts = [source.file, str(source.first_line), source.text, dependencies.describe(self._python.__defaults__)]
        parts += [dependencies.describe(self._python.__kwdefaults__), *(param.annotation for param in self.params)]
        for name, *attributes in paths:
            if name not in assigned or self.captured(name) is not MISSING:
                parts.append(dependencies.follow(self._cells.get(name, self.__globals__), name, attributes))
        return "\0".join(parts)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return compilation().call(self, args, kwargs)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.__module__}:{self.__qualname__})"
