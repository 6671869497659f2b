"""A kernel's arguments as words such as `x=*fp16`, `n=i32:16` and `BLOCK=64`."""

from __future__ import annotations

import ast
from typing import Any

from tilewright.errors import TilewrightError
from tilewright.ir.types import I1, PointerType
from tilewright.language.dtypes import parse_dtype, pointer_type
from tilewright.language.function import KernelFunction, KernelParam
from tilewright.language.signature import Descriptor, Dynamic, Spec, Static
from tilewright.runtime.arguments import ALIGNMENT, natural_type

ARGUMENT_HELP = (
    "a type (x_ptr=*fp16, n=i32, or n=i32:16 for a multiple of 16), or a value (BLOCK=1024, n=4096, bias=None). "
    "Arrays are taken to be 16-byte aligned, unless written as *fp16:1, and not to overlap"
)


def show_spec(spec: Spec) -> str:
    if isinstance(spec, Static):
        return getattr(spec.value, "__name__", None) or repr(spec.value)
    if isinstance(spec, Dynamic):
        return "1" if spec.is_one else f"{spec.type}:{spec.divisibility}".removesuffix(":1")
    if isinstance(spec, Descriptor):
        return f"descriptor of {spec.base.type.pointee}{list(spec.block_shape)}"
    return f"({', '.join(map(show_spec, spec))})"


def parse_specs(function: KernelFunction, words: list[str], tuned: dict[str, Any]) -> dict[str, Spec]:
    """A parameter that no word names takes its value in `tuned`, its default or its declared type."""
    if bare := [word for word in words if not word.partition("=")[2]]:
        raise TilewrightError(f"{bare[0]} needs a type or a value", hint=f"write NAME=, then {ARGUMENT_HELP}")
    given = {name: text for name, _, text in (word.partition("=") for word in words)}
    if unknown := [name for name in given if name not in function.arg_names]:
        hint = f"it takes {', '.join(function.arg_names)}"
        raise TilewrightError(f"{function.__name__} has no parameter {unknown[0]}", hint=hint)
    specs, missing = {}, []
    for param in function.params:
        if param.name in given:
            specs[param.name] = _parse(param, given[param.name])
        elif param.name in tuned or param.has_default:
            specs[param.name] = _from_value(param, tuned.get(param.name, param.default))
        elif param.declared_type:
            specs[param.name] = _from_type(param.declared_type, None)
        else:
            missing.append(param)
    if missing:
        example = " ".join(
            f"{p.name}=64" if p.is_constexpr else f"'{p.name}=*fp32'" if "ptr" in p.name.lower() else f"{p.name}=i32"
            for p in missing
        )
        names = ", ".join(param.name for param in missing)
        raise TilewrightError(f"give a type or a value for {names}", hint=f"for example, {example}")
    return specs


def _parse(param: KernelParam, text: str) -> Spec:
    try:
        return _from_value(param, ast.literal_eval(text))
    except (ValueError, SyntaxError):
        spelled, _, multiple = text.partition(":")
    type = parse_dtype(spelled)
    if param.is_constexpr:
        return Static(type or text)
    if type is None or multiple not in ("", "1", str(ALIGNMENT)):
        raise TilewrightError(f"{param.name}={text} is neither a type nor a value", hint=f"give {ARGUMENT_HELP}")
    return _from_type(type, int(multiple) if multiple else None)


def _from_type(type: Any, multiple: int | None) -> Spec:
    if isinstance(type, pointer_type):
        return Dynamic(PointerType(I1) if type.element_ty.is_bool() else type.ir, multiple or ALIGNMENT, disjoint=True)
    return Dynamic(type.ir, multiple or 1)


def _from_value(param: KernelParam, value: Any) -> Spec:
    """What a launch with this value would tell the compiler."""
    if param.is_constexpr or not isinstance(value, int | float):
        return Static(value)
    type = param.declared_type.ir if param.declared_type else natural_type(value)
    if type.is_float or type is I1 or param.do_not_specialize:
        return Dynamic(type)
    return Dynamic(type, 1 if value % ALIGNMENT else ALIGNMENT, value == 1)
