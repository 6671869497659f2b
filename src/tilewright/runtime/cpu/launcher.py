"""Teaches the native launcher (launcher.ll) to repeat the launches that Python has made.

The launcher reduces a call to a key, and follows the plan that it finds under that key. A plan is made only if
every call with the same key must behave as this one did. Keys hold addresses, so a plan keeps those objects alive.
"""

from __future__ import annotations

import ctypes
import functools
import struct
import sys
from collections.abc import Callable, Mapping, Sequence
from ctypes import c_char_p, c_int, c_uint32, c_void_p, py_object
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from tilewright.errors import LaunchError, Location
from tilewright.ir import types
from tilewright.language.constants import constexpr
from tilewright.language.dependencies import MISSING
from tilewright.language.dtypes import dtype
from tilewright.language.function import KernelFunction, KernelParam
from tilewright.runtime.arguments import natural_type
from tilewright.runtime.arrays import Array
from tilewright.runtime.cpu.native import TABLES, native_library
from tilewright.runtime.dlpack import capsule_pointer
from tilewright.runtime.grid import check_grid
from tilewright.runtime.settings import ENVIRONMENT, ENVIRONMENT_KEYS, OPTION_NAMES, current_settings
from tilewright.runtime.slots import pack_slots
from tilewright.targets.cpu.abi import GRID_SLOTS

if TYPE_CHECKING:
    from tilewright.runtime.compiled import CompiledKernel

MOST_PLANS = 1024
_FASTCALL_WITH_KEYWORDS = 0x80 | 0x2
_new_function = ctypes.PYFUNCTYPE(py_object, c_void_p, py_object, c_void_p)(("PyCFunction_NewEx", ctypes.pythonapi))

# For each class of tensor, the address of the C function that describes one.
_readers: dict[type, int] = {}


class _Method(ctypes.Structure):
    """CPython's `PyMethodDef`."""

    _fields_: ClassVar = [("name", c_char_p), ("code", c_void_p), ("flags", c_int), ("doc", c_char_p)]


class _Exchange(ctypes.Structure):
    """The start of DLPack's `DLPackExchangeAPI`."""

    _fields_: ClassVar = [("major", c_uint32), ("minor", c_uint32), ("others", c_void_p * 4), ("describe", c_void_p)]


class Launcher:
    """`launch(grid, *arguments, **keywords)` is native. It calls `general(key, grid, ...)` when it has no plan."""

    def __init__(self, params: Sequence[KernelParam], general: Callable[..., Any], location: Location) -> None:
        self._params = {param.name: param for param in params}
        self._plans: dict[bytes, tuple[Any, ...]] = {}
        tables = {
            "plans": self._plans,
            "parameters": tuple(self._params),
            "constants": dict.fromkeys([*OPTION_NAMES, *(param.name for param in params if param.is_constexpr)], True),
            "defaults": {param.name: param.default for param in params if param.has_default},
            "readers": _readers,
            "general": general,
            "pack_grid": functools.partial(_pack_grid, location),
        }
        self.launch = _new_function(_method_address(), tuple(tables[name] for name in TABLES), None)

    def remember(
        self,
        key: bytes | None,
        kernel: CompiledKernel,
        args: Sequence[Any],
        keywords: Mapping[str, Any],
        values: Sequence[Array | int | float],
    ) -> None:
        """Make a plan from a launch that has just succeeded."""
        given = dict(zip(self._params, args, strict=False)) | dict(keywords)
        if [value for value in given.values() if _learn_reader(type(value))] or key is None:
            return  # the key was made without knowing that these are tensors
        bindings = kernel.compilation.dependencies.bindings()
        slots = {name: GRID_SLOTS + index for index, (name, _) in enumerate(kernel.compilation.parameters)}
        if bindings is None or not all(
            self._is_repeatable(name, value, name in slots) for name, value in given.items()
        ):
            return
        if any(sys.intern(name) is not name for name in keywords):
            return
        if any(isinstance(value, Array) and not value.address for value in values):
            return

        program: Any = kernel.program
        watches = [*bindings, *((ENVIRONMENT, name, ENVIRONMENT.get(name, MISSING)) for name in ENVIRONMENT_KEYS)]
        tables = (
            ctypes.create_string_buffer(bytes(8 * GRID_SLOTS) + pack_slots(program.parameter_types, values)),
            (ctypes.c_int64 * len(given))(*(slots.get(name, -1) for name in given)),
            (c_void_p * (3 * len(watches)))(*(None if part is MISSING else id(part) for w in watches for part in w)),
        )
        counts = current_settings().threads, GRID_SLOTS + len(values), len(watches)
        plan = struct.pack("P3q3P", program.address, *counts, *map(ctypes.addressof, tables))
        keyed = [value.dtype if type(value) is np.ndarray else value for name, value in given.items()
                 if name not in slots or type(value) is np.ndarray]  # fmt: skip
        if len(self._plans) >= MOST_PLANS:
            self._plans.clear()
        self._plans[key] = plan, kernel, program.raise_fault, tables, watches, keyed, tuple(keywords)

    def forget(self, kernel: CompiledKernel) -> None:
        for key, plan in list(self._plans.items()):
            if plan[1] is kernel:
                self._plans.pop(key, None)

    def _is_repeatable(self, name: str, value: Any, has_slot: bool) -> bool:
        """Whether the key says all that matters about an argument, and the launcher can fill its slot."""
        kind = type(value)
        if kind is int and not -(1 << 63) <= value < 1 << 63:
            return False
        if not has_slot:
            return _is_immutable(value)
        if kind in (int, float, bool):
            declared, natural = self._params[name].declared_type, natural_type(value)
            return declared is None or declared.ir is natural or (declared.ir is types.I64 and kind is int)
        return kind is np.ndarray or kind in _readers


def _is_immutable(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_immutable, value))
    if type(value) is constexpr:
        return _is_immutable(value.value)
    return value is None or type(value) in (int, float, bool, str) or isinstance(value, dtype | KernelFunction)


def _learn_reader(kind: type) -> bool:
    """Whether this is a class of plain PyTorch tensors that the launcher did not know, and now does."""
    if kind in _readers or (kind.__module__, kind.__name__) not in (
        ("torch", "Tensor"),
        ("torch.nn.parameter", "Parameter"),
    ):
        return False
    capsule = getattr(kind, "__dlpack_c_exchange_api__", None)
    exchange = capsule and _Exchange.from_address(capsule_pointer(capsule, b"dlpack_exchange_api"))
    if not exchange or exchange.major != 1 or not exchange.describe:
        return False
    _readers[kind] = exchange.describe
    return True


def _pack_grid(location: Location, grid: Any) -> bytes:
    try:
        return struct.pack("3q", *check_grid(grid))
    except LaunchError as error:
        raise LaunchError(error.message, location, error.hint) from None


@functools.cache
def _method_address() -> int:
    method = _Method(b"launch", native_library()["launch"], _FASTCALL_WITH_KEYWORDS, None)
    ctypes.pythonapi.Py_IncRef(py_object(method))  # functions point at it until the process ends
    return ctypes.addressof(method)
