"""Teaches the native launcher (launcher.ll) to repeat the launches that Python has made.

The launcher reduces a call to a key, and follows the plan that it finds under that key. A plan is made only if
every call with the same key must behave as this one did. Keys hold addresses, so a plan keeps those objects alive.
"""

from __future__ import annotations

import ctypes
import enum
import functools
import itertools
import struct
import sys
import types as python_types
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from ctypes import c_char_p, c_int, c_void_p, py_object
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from tilewright.errors import LaunchError, Location
from tilewright.ir import types
from tilewright.language.constants import ConstexprFunction, constexpr
from tilewright.language.dtypes import dtype
from tilewright.language.function import KernelFunction, KernelParam
from tilewright.language.watches import MISSING, Kind, Watch
from tilewright.runtime.arguments import ALIGNMENT, natural_type
from tilewright.runtime.arrays import Array, is_dtype
from tilewright.runtime.descriptor import TensorDescriptor
from tilewright.runtime.dlpack import describer_of
from tilewright.runtime.drivers import NativeEntry
from tilewright.runtime.grid import check_grid
from tilewright.runtime.native.build import fill, native_library
from tilewright.runtime.route import Route
from tilewright.runtime.settings import OPTION_NAMES, READABLE_OPTIONS, current_settings
from tilewright.runtime.slots import pack_slots
from tilewright.targets.cpu.abi import FAULT_SLOTS, GRID_SLOTS

if TYPE_CHECKING:
    from tilewright.runtime.compiled import CompiledKernel

MOST_PLANS = 1024
_MARKS = {"integer": 1, "float": 2, "list": 3, "descriptor": 4}  # which stand in for readers
_CONSTANTS = {
    "most_entries": 192,
    "fault_slots": FAULT_SLOTS,
    **{
        f"call_{name}": 1 + place for place, name in enumerate(("count", "names", "values", "words", "bits", "tensors"))
    },
    **{f"watch_{kind.name.lower()}": int(kind) for kind in Kind},
    "tuple_bytes": tuple.__basicsize__,
    **{f"as_{name}": mark for name, mark in _MARKS.items()},
    "tables_general": 6,
    "tables_pack_grid": 7,
}
_FASTCALL_WITH_KEYWORDS, _ONE_ARGUMENT = 0x80 | 0x2, 0x8
# Where a dictionary counts its changes (PEP 509), in the versions of CPython that keep that count for all of them.
_VERSION_OFFSET = object.__basicsize__ + 8 if sys.version_info < (3, 13) else None
_STORAGE_METHODS = ("untyped_storage", "data_ptr", "nbytes")
_DESCRIPTOR_FIELDS = ("base", "shape", "strides", "block_shape", "padding")
_TENSORS = (("torch", "Tensor"), ("torch.nn.parameter", "Parameter"))  # a subclass may mean something else
# What a change inside these would mean, the plan's watches notice.
_FIXED = (dtype, enum.Enum, KernelFunction, ConstexprFunction, python_types.FunctionType, type)
_new_function = ctypes.PYFUNCTYPE(py_object, c_void_p, py_object, py_object)(("PyCFunction_NewEx", ctypes.pythonapi))

# For each class of tensor, the address of the C function that describes one. NumPy's numbers are read as Python's.
_NUMBERS = {np.dtype(code).type: _MARKS["float" if code in "efd" else "integer"] for code in "bBhHiIlLqQefd"}
_readers: dict[type, int] = _NUMBERS | {list: _MARKS["list"], TensorDescriptor: _MARKS["descriptor"]}


class _Method(ctypes.Structure):
    """CPython's `PyMethodDef`."""

    _fields_: ClassVar = [("name", c_char_p), ("code", c_void_p), ("flags", c_int), ("doc", c_char_p)]


class _Plan(NamedTuple):
    fields: bytes  # `%Plan` of launcher.ll
    watches: list[Watch]
    later: dict[bytes, _Plan]  # the plans for what its rules give, which rely on its watches
    held: tuple[Any, ...]  # what its fields and its key point to


class Launcher:
    """`launch(grid, *arguments, **keywords)` is native. It hands the call to `general` when it has no plan.

    `bind(grid)` gives `launch` with its first argument in place.

    Its keys hold the values of constexprs and of the arguments in `keyed`, and these `facts` of the other arguments.
    """

    def __init__(
        self,
        params: Sequence[KernelParam],
        keyed: Collection[str],
        facts: frozenset[str],
        general: Callable[..., Any],
        location: Location,
    ) -> None:
        self.keyed, self.facts = frozenset(keyed), facts
        self._params = {param.name: param for param in params}
        self._plans: dict[bytes, _Plan] = {}
        self._plans_made = 0  # since they were last cleared
        is_constant = dict.fromkeys(OPTION_NAMES, True)
        is_constant |= {p.name: p.is_constexpr or p.name in keyed or p.name in READABLE_OPTIONS for p in params}
        roles = {name: 2 * number + flag for number, (name, flag) in enumerate(is_constant.items(), 1)}
        names = _addresses(self._params)
        flags = ctypes.create_string_buffer(bytes(is_constant[name] for name in self._params))
        pack_grid = functools.partial(_pack_grid, location)
        tables = struct.pack(
            "2Pq5Pq2P",
            *(id(self._plans), id(roles), len(params), ctypes.addressof(names), ctypes.addressof(flags)),
            *(id(_readers), id(general), id(pack_grid), ALIGNMENT - 1 if "divisibility" in facts else 0),
            *(id(_STORAGE_METHODS) if "disjoint" in facts else 0, id(_DESCRIPTOR_FIELDS)),
        )
        held = tables, self._plans, roles, self._params, names, flags, general, pack_grid, _readers
        self.launch, self._key = (_new_function(_method(name), held, "tilewright") for name in ("launch", "key"))
        self.bind = _new_function(_method("bind"), self.launch, "tilewright")

    def remember(
        self, route: Route, kernel: CompiledKernel, named: dict[str, Any], values: Sequence[Array | int | float]
    ) -> None:
        """Make plans from a launch that has just succeeded. `named` is what a grid's function is given."""
        given = dict(zip(self._params, route.args, strict=False)) | route.keywords
        everything = functools.reduce(lambda known, stage: known | stage.results, route.stages, given)
        names = kernel.compilation.parameter_arguments
        first_slots = {name: GRID_SLOTS + names.index(name) for name in names}
        places: list[Any] = [
            place
            for name, value in everything.items()
            for place in self._places(name, value, itertools.count(first_slots[name]) if name in first_slots else None)
        ]
        route.watches += kernel.compilation.dependencies.watches
        watches = itertools.chain(route.watches, *(stage.watches for stage in route.stages))
        program: Any = kernel.program
        if None in places or not all(watch.is_native for watch in watches) or not (entry := program.native_entry()):
            return
        if self._plans_made + len(route.stages) >= MOST_PLANS:
            self._plans.clear()
            self._plans_made = 0

        plans, keywords = self._plans, dict(route.keywords)
        for stage in route.stages:
            rules = tuple(itertools.chain(*stage.rules.items()))
            fields = struct.pack("P64x", id(rules))
            plans = self._store(plans, route.args, keywords, stage.watches, stage.named, fields, rules)
            keywords |= stage.results

        slots = ctypes.create_string_buffer(
            bytes(8 * GRID_SLOTS) + pack_slots(kernel.compilation.parameter_types, values)
        )
        place_array = (ctypes.c_int64 * len(places))(*places)
        raiser = functools.partial(_raise_fault, entry)
        fields = struct.pack(
            "3P2q4P",
            *(0, entry.function, entry.context, current_settings().threads, GRID_SLOTS + len(values)),
            *(ctypes.addressof(slots), ctypes.addressof(place_array), id(kernel), id(raiser)),
        )
        self._store(plans, route.args, keywords, route.watches, named, fields, kernel, slots, place_array, raiser)

    def _store(
        self,
        plans: dict[bytes, _Plan],
        args: Sequence[Any],
        keywords: Mapping[str, Any],
        watches: list[Watch],
        named: dict[str, Any],
        fields: bytes,
        *held: Any,
    ) -> dict[bytes, _Plan]:
        """File a plan under the key of this call, and give its later plans. It holds none of the call's arrays."""
        if (key := self._key(*args, **keywords)) is None:
            return {}
        if (known := plans.get(key)) and known.later and all(map(Watch.holds, known.watches)):
            return known.later
        template = named | dict.fromkeys([*itertools.islice(self._params, len(args)), *keywords])
        table = ctypes.create_string_buffer(b"".join(map(_pack_watch, watches)))
        in_key = [_in_key(value) for value in _entries((*args, *keywords.values()))]
        later: dict[bytes, _Plan] = {}
        fields = struct.pack("q2P", len(watches), ctypes.addressof(table), id(template)) + fields
        plans[key] = _Plan(fields + struct.pack("P", id(later)), watches, later, (table, template, in_key, *held))
        self._plans_made += 1
        return later

    def _places(self, name: str, value: Any, slots: Iterator[int] | None) -> Iterator[int | None]:
        """For each entry of an argument, its slot or -1; or None if a key would not say all that matters about it."""
        value = value.item() if type(value) in _NUMBERS else value
        kind = type(value)
        if kind is TensorDescriptor:
            is_plain = all(type(size) is int for size in (*value.shape, *value.strides))
            yield -1 if is_plain and slots and name not in self.keyed else None
            for number, part in enumerate(_parts(value)):
                yield from self._places(name, part, slots if number < 3 else None)
        elif kind is list or isinstance(value, tuple):
            yield -1
            for part in value:
                yield from self._places(name, part, slots)
        elif kind in (int, float, bool) and slots:
            declared, natural = self._params[name].declared_type, natural_type(value)
            is_natural = declared is None or declared.ir is natural or (declared.ir is types.I64 and kind is int)
            yield next(slots) if is_natural else None
        elif (kind is np.ndarray and "disjoint" not in self.facts) or _has_reader(kind):
            yield next(slots) if slots and name not in self.keyed else None
        else:
            yield -1 if _is_immutable(value) else None


def launcher_text() -> str:
    names = ("arguments.ll", "overlap.ll", "grids.ll", "watches.ll", "launcher.ll")
    return fill([Path(__file__).with_name(name) for name in names], _CONSTANTS)


@functools.cache
def _method(name: str) -> int:
    if name == "bind":  # as `MethodType(self, argument)`, in half of the time
        method = _Method(b"bind", ctypes.cast(ctypes.pythonapi.PyMethod_New, c_void_p), _ONE_ARGUMENT, None)
    else:
        library = native_library(launcher_text(), ("launch", "key"), {"NumPyArray_Type": id(np.ndarray)}, level=1)
        method = _Method(name.encode(), library[name], _FASTCALL_WITH_KEYWORDS, None)
    ctypes.pythonapi.Py_IncRef(py_object(method))  # functions point at it until the process ends
    return ctypes.addressof(method)


def _pack_watch(watch: Watch) -> bytes:
    """`%Watch` of watches.ll."""
    kind, *parts = watch
    is_in_dictionary = kind in (Kind.ITEM, Kind.DICTIONARY, Kind.ASSIGNMENT)
    version_at = id(watch.holder) + _VERSION_OFFSET if is_in_dictionary and _VERSION_OFFSET else 0
    return struct.pack("P2q3P", version_at, -1, kind, *(0 if part is MISSING else id(part) for part in parts))


def _addresses(objects: Collection[Any]) -> ctypes.Array[c_void_p]:
    return (c_void_p * len(objects))(*map(id, objects))


def _parts(value: Any) -> Sequence[Any]:
    if type(value) is TensorDescriptor:
        return [getattr(value, field) for field in _DESCRIPTOR_FIELDS]
    return value if type(value) is list or isinstance(value, tuple) else ()


def _entries(value: Any) -> Iterator[Any]:
    yield value
    for part in _parts(value):
        yield from _entries(part)


def _in_key(value: Any) -> Any:
    """The object whose address is in an entry."""
    if type(value) is np.ndarray:
        return value.dtype
    return type(value) if isinstance(value, tuple) or type(value) in _readers else value


def _is_immutable(value: Any) -> bool:
    if type(value) is constexpr:
        return all(isinstance(item, tuple) or _is_immutable(item) for item in _entries(value.value))
    return value is None or type(value) in (int, float, bool, str) or isinstance(value, _FIXED) or is_dtype(value)


def _has_reader(kind: type) -> bool:
    if kind not in _readers and (kind.__module__, kind.__name__) in _TENSORS and (address := describer_of(kind)):
        _readers[kind] = address
    return kind in _readers


def _pack_grid(location: Location, grid: Any) -> bytes:
    try:
        return struct.pack("3q", *check_grid(grid))
    except LaunchError as error:
        raise LaunchError(error.message, location, error.hint) from None


def _raise_fault(entry: NativeEntry, report: bytes) -> None:
    x, y, z, status, *fault = memoryview(report).cast("q")
    raise entry.error((x, y, z), status, fault)
