"""What Python's own functions and literals mean in a kernel."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Sequence
from typing import Any

from tilewright.frontend.merging import Unusable, Variables, leaves
from tilewright.ir import ops
from tilewright.language import loops
from tilewright.language.arithmetic import logical_and, logical_or, maximum, minimum
from tilewright.language.constants import constexpr, like_tuple, unwrap
from tilewright.language.context import builder, compilation, flags
from tilewright.language.dtypes import dtype, float32, int1, int32
from tilewright.language.tensors import convert, known, tensor, to_tensor


def materialized(value: Any) -> Any:
    """What a plain variable holds when it is assigned: a number becomes a scalar, and then promotes as one."""
    if type(value) in (bool, int, float):
        return to_tensor(value)
    if not isinstance(value, tuple):
        return value
    compilation().count_items(len(value))
    return like_tuple(value, map(materialized, value))


def _folding(python: Callable[..., Any], combine: Callable[..., Any]) -> Callable[..., Any]:
    def function(*args: Any, **kwargs: Any) -> Any:
        values = tuple(args[0]) if len(args) == 1 else args
        if not any(isinstance(value, tensor) for value in values):
            return python(values, **kwargs)
        return functools.reduce(functools.partial(combine, **kwargs), values)

    return function


def _converting(python: type, kind: Callable[[dtype], bool], usual: dtype) -> Callable[..., Any]:
    def function(*args: Any) -> Any:
        values = list(map(known, args))
        if len(values) != 1 or not isinstance(values[0], tensor):
            return python(*values)
        return values[0] if kind(values[0].dtype) else convert(values[0], usual)

    return function


def _isinstance(value: Any, classes: Any) -> bool:
    if isinstance(classes, tuple):
        return any(_isinstance(value, cls) for cls in classes)
    if classes is constexpr:
        return not any(isinstance(leaf, tensor) for leaf in leaves(value))
    return isinstance(value, tuple if classes is list else classes)


_REPLACEMENTS: dict[int, Callable[..., Any]] = {
    id(range): loops.range,
    id(min): _folding(min, minimum),
    id(max): _folding(max, maximum),
    id(all): _folding(all, logical_and),
    id(any): _folding(any, logical_or),
    id(bool): _converting(bool, dtype.is_bool, int1),
    id(int): _converting(int, lambda type: type.is_int() and not type.is_bool(), int32),
    id(float): _converting(float, dtype.is_fp64, float32),
    id(isinstance): _isinstance,
    id(constexpr): unwrap,
}


def in_kernels(function: Callable[..., Any]) -> Callable[..., Any]:
    return _REPLACEMENTS.get(id(function), function)


def print_values(call: ast.Call, args: Sequence[Any], hex: bool = False, sep: str = " ", **_: Any) -> None:
    """Constexprs make the heading, and each run-time value is shown under the text of its expression."""
    is_spread = any(isinstance(node, ast.Starred) for node in call.args)
    texts = [f"argument {index}" for index in range(len(args))] if is_spread else list(map(ast.unparse, call.args))
    words = []
    shown: dict[str, tensor] = {}
    for text, value in zip(texts, args, strict=True):
        if named := _tensors(text, value):
            shown |= named
        else:
            words.append(str(value))
    attrs: dict[str, Any] = flags(hex=hex) | ({"names": tuple(shown)} if shown else {})
    builder().op(ops.PRINT, [value.handle for value in shown.values()], prefix=sep.join(words), **attrs)


def stop_at_breakpoint(variables: Variables) -> None:
    constants = []
    shown: dict[str, tensor] = {}
    for name, value in variables.items():
        if named := _tensors(name, value):
            shown |= named
        elif not isinstance(value, Unusable):
            constants.append((name, repr(value)))
    handles = [value.handle for value in shown.values()]
    builder().op(ops.BREAKPOINT, handles, names=tuple(shown), constants=tuple(constants))


def _tensors(name: str, value: Any) -> dict[str, tensor]:
    if isinstance(value, tensor):
        return {name: value}
    return {f"{name}[{index}]": leaf for index, leaf in enumerate(leaves(value)) if isinstance(leaf, tensor)}
