"""One compilation: the kernel's parameters, and the inlining of calls."""

from __future__ import annotations

import gc
import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from tilewright.errors import CompilationError, Location, TilewrightError
from tilewright.frontend.statements import Statements
from tilewright.ir.builder import Builder
from tilewright.ir.graph import Function, Module, Operation
from tilewright.ir.values import Constant
from tilewright.language.blocks import tensor_descriptor
from tilewright.language.constants import ConstexprFunction, like_tuple, unwrap
from tilewright.language.context import ACTIVE
from tilewright.language.dtypes import dtype_of, pointer_type
from tilewright.language.function import KernelFunction
from tilewright.language.limits import ITEMS_IN_A_STEP, MOST_NESTED_CALLS, MOST_STEPS, too_many_steps
from tilewright.language.signature import Descriptor, Dynamic, Spec, Static
from tilewright.language.tensors import known, tensor
from tilewright.options import Options

_PYTHON_FRAMES = 64 * MOST_NESTED_CALLS  # the walk is recursive


def build_module(function: KernelFunction, arguments: Mapping[str, Spec], options: Options) -> Module:
    """The tile IR of a kernel, given a spec for each of its parameters."""
    translation = Translation(function.__name__, options)
    with translation.active():
        source = function.source
        translation.builder.location = Location(source.file, source.first_line, 0, function.__name__)
        variables = {}
        for param in function.params:
            spec = arguments[param.name] if param.name in arguments else Static(param.default)
            variables[param.name] = translation.parameter(param.name, spec, param.is_const)
        Statements(translation, function, variables, None).run_kernel()
    return translation.module


class _CountingBuilder(Builder):
    steps = 0.0

    def step(self, count: float = 1) -> None:
        self.steps += count
        if self.steps > MOST_STEPS:
            raise too_many_steps("use `range` in place of `tl.static_range` or recursion")

    def op(self, *args: Any, **kwargs: Any) -> Operation:
        self.step()
        return super().op(*args, **kwargs)


class Translation:
    """What the frames of one compilation share, and what the language makes its operations through."""

    def __init__(self, name: str, options: Options) -> None:
        self.module = Module([Function(name)])
        self.builder = _CountingBuilder(self.module.kernel.entry)
        self.options = options
        self.combiners: dict[Any, Function] = {}
        self._depth = 0

    def count_items(self, count: int) -> None:
        self.builder.step(count / ITEMS_IN_A_STEP)

    @contextmanager
    def active(self) -> Iterator[None]:
        """Whatever goes wrong meanwhile is reported at the place in the kernel that was reached."""
        token, frames = ACTIVE.set(self), sys.getrecursionlimit()  # type: ignore[arg-type]
        sys.setrecursionlimit(frames + _PYTHON_FRAMES)
        collects = gc.isenabled()
        gc.disable()  # nothing that is made here is garbage yet, and looking for it takes a third of the time
        try:
            yield
        except TilewrightError as error:
            error.location = error.location or self.builder.location
            raise error.with_traceback(None) from error.__cause__
        except RecursionError:
            raise CompilationError("the kernel is nested too deeply", self.builder.location) from None
        except Exception as error:
            raise CompilationError(f"{type(error).__name__}: {error}", self.builder.location) from error
        finally:
            sys.setrecursionlimit(frames)
            ACTIVE.reset(token)
            if collects:
                gc.enable()

    def parameter(self, name: str, spec: Spec, is_const: bool = False) -> Any:
        if isinstance(spec, Static):
            return unwrap(spec.value)
        if isinstance(spec, Dynamic):
            return self._dynamic(name, spec, is_const)
        if isinstance(spec, Descriptor):
            base = self.parameter(name, spec.base, is_const)
            shape, strides = self.parameter(f"{name}.shape", spec.shape), self.parameter(f"{name}.stride", spec.strides)
            return tensor_descriptor(base, shape, strides, spec.block_shape, spec.padding)
        labels = getattr(spec, "_fields", range(len(spec)))
        items = zip(labels, spec, strict=True)
        return like_tuple(spec, [self.parameter(f"{name}.{label}", item, is_const) for label, item in items])

    def _dynamic(self, name: str, spec: Dynamic, is_const: bool) -> tensor:
        type = (
            pointer_type(dtype_of(spec.type.pointee), const=is_const) if spec.type.is_pointer else dtype_of(spec.type)
        )
        argument = self.module.kernel.entry.add_argument(type.ir, name)
        if spec.divisibility > 1:
            argument.facts["divisibility"] = spec.divisibility
        if spec.disjoint:
            argument.facts["disjoint"] = True
        return tensor(Constant(type.ir, 1) if spec.is_one else argument, type)

    def call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        while hasattr(type(function), "run") and not isinstance(function, KernelFunction) and hasattr(function, "fn"):
            function = function.fn  # a kernel under an autotuner or heuristics
        if hasattr(function, "__triton_builtin__"):
            from tilewright.language.extra.external import call_builtin

            return unwrap(call_builtin(function, args, kwargs))
        if isinstance(function, ConstexprFunction):
            args, kwargs = list(map(known, args)), {name: known(value) for name, value in kwargs.items()}
        if not isinstance(function, KernelFunction):
            return unwrap(_call_python(function, args, kwargs))
        if self._depth == MOST_NESTED_CALLS:
            raise CompilationError(
                f"calls are limited to a depth of {MOST_NESTED_CALLS}",
                _shortened(self.builder.location),
                "calls are inlined, so recursion must end on a constexpr condition",
            )
        variables = function.bind(args, kwargs)
        caller = self.builder.location
        self._depth += 1
        result = Statements(self, function, variables, caller).run_inlined()
        self._depth -= 1
        self.builder.location = caller
        return result


def _call_python(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    try:
        return function(*args, **kwargs)
    except TypeError as error:
        is_from_inside = error.__traceback__ and error.__traceback__.tb_next
        if is_from_inside or not inspect.isfunction(getattr(function, "__func__", function)):
            raise
        names = [name for name in inspect.signature(function).parameters if not name.startswith("_")]
        raise CompilationError(str(error), hint=f"it takes {', '.join(names) or 'no arguments'}") from None


def _shortened(location: Location | None) -> Location | None:
    """A chain of calls with each place in it once."""
    places = {}
    while location:
        places[location[:4]] = location
        location = location.caller
    for place in reversed(places.values()):
        location = place._replace(caller=location)
    return location
