"""An entry point with the functions that it calls, decoded, and where its registers and variables live."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from .block import Step
from .errors import PTXError, Site
from .memory import BASE
from .segments import align_up
from .syntax import Function, Module, Scope, Variable
from .types import TYPES

_NUMBERED = re.compile(r"(.*?)(0|[1-9]\d{0,9})")
_SPACE_LIMITS = {"shared": 48 * 1024, "local": 512 * 1024, "param": 32764}


class Slot(NamedTuple):
    """A place in a block's register file. Constants and special registers have one too."""

    bits: int
    initial: int | str | None  # a constant, a special register's name, or None for undefined


class Symbol(NamedTuple):
    space: str
    address: int | None  # None for dynamic shared memory, which begins after all the static
    nbytes: int


@dataclass
class Kernel:
    module: Module
    entry: Function
    arch: int
    data_addresses: dict[int, int]  # of .global and .const variables, by `id`
    steps: list[Step] = field(default_factory=list)
    sites: list[Site] = field(default_factory=list)
    starts: dict[str, int] = field(default_factory=dict)  # by function
    call_results: dict[int, list[tuple[Symbol, Symbol]]] = field(default_factory=dict)  # by call: (from, to)
    slots: list[Slot] = field(default_factory=list)
    sizes: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_SPACE_LIMITS, 0))
    dynamic_shared_align: int = 16
    uses_async_proxy: bool = False
    _slot_numbers: dict[Hashable, int] = field(default_factory=dict)
    _symbols: dict[int, Symbol] = field(default_factory=dict)

    @property
    def dynamic_shared_offset(self) -> int:
        return align_up(BASE + self.sizes["shared"], self.dynamic_shared_align) - BASE

    def slot(self, key: Hashable, bits: int, initial: int | str | None = None) -> int:
        number = self._slot_numbers.get(key)
        if number is None:
            number = self._slot_numbers[key] = len(self.slots)
            self.slots.append(Slot(bits, initial))
        return number

    def constant(self, value: int, bits: int) -> int:
        value &= (1 << bits) - 1
        return self.slot((value, bits), bits, value)

    def register(self, name: str, scope: Scope) -> int | None:
        number = self._slot_numbers.get((scope, name))
        if number is not None:
            return number
        numbered = _NUMBERED.fullmatch(name)
        outer: Scope | None = scope
        while outer and name not in outer.variables:
            type_name = outer.registers.get(name)
            if not type_name and numbered and numbered[1] in outer.register_ranges:
                range_type, count = outer.register_ranges[numbered[1]]
                type_name = range_type if int(numbered[2]) < count else None
            if type_name:
                number = self._slot_numbers[scope, name] = self.slot((outer, name), TYPES[type_name].bits)
                return number
            outer = outer.parent
        return None

    def symbol(self, name: str, scope: Scope) -> Symbol | None:
        outer: Scope | None = scope
        while outer and name not in outer.variables:
            outer = outer.parent
        return self.place(outer.variables[name]) if outer else None

    def place(self, variable: Variable) -> Symbol:
        """Gives a variable its address, the first time that it is used."""
        if id(variable) not in self._symbols:
            self._symbols[id(variable)] = self._allocate(variable)
        return self._symbols[id(variable)]

    def _allocate(self, variable: Variable) -> Symbol:
        nbytes = (variable.elements or 0) * TYPES[variable.type].bytes
        space = variable.space
        if space in ("global", "const"):
            if id(variable) not in self.data_addresses:
                raise PTXError(f"{variable.name} is not defined at the top level of this module", variable.line)
            return Symbol("global", self.data_addresses[id(variable)], nbytes)
        if space == "shared" and variable.external:
            self.dynamic_shared_align = max(self.dynamic_shared_align, variable.align)
            return Symbol(space, None, 0)
        if space == "param" and not any(variable is each for each in self.entry.parameters):
            space = "local"  # no function is recursive, so a call's parameters need only one place in each thread
        address = align_up(BASE + self.sizes[space], variable.align)
        self.sizes[space] = address + nbytes - BASE
        if self.sizes[space] > _SPACE_LIMITS[space]:
            raise PTXError(f"static .{space} variables need more than {_SPACE_LIMITS[space]} bytes", variable.line)
        return Symbol(space, address, nbytes)
