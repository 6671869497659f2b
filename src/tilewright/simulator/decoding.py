"""What an instruction's decoder works with: its modifiers, its operands as register slots, and ways to build a step."""

import builtins
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from . import special
from .block import Block, Step
from .errors import PTXError, Site
from .kernel import Kernel, Symbol
from .memory import WINDOWS
from .syntax import Address, Displaced, FloatBits, Function, Instruction, Negated, Operand
from .types import PRED, RAW, TYPES, Array, Type

T = TypeVar("T")
Decoder: TypeAlias = Callable[["Decoding"], Step]
Addresses: TypeAlias = Callable[[Block, Array], Array]  # of the given threads

DECODERS: dict[str, Decoder] = {}
FLOAT_DECODERS: dict[str, Decoder] = {}  # these take precedence when the instruction's type is floating-point

SPACES = {
    "global": "global",
    "const": "global",
    "shared": "shared",
    "shared::cta": "shared",
    "shared::cluster": "shared",
    "local": "local",
    "param": "param",
    "param::entry": "param",
    "param::func": "param",
}
SCOPES = ("cta", "cluster", "gpu", "sys")


def instruction(*names: str, floats: bool = False) -> Callable[[Decoder], Decoder]:
    """Registers the decoder for opcodes that begin with one of these names; the longest name wins."""

    def register(decoder: Decoder) -> Decoder:
        (FLOAT_DECODERS if floats else DECODERS).update(dict.fromkeys(names, decoder))
        return decoder

    return register


class Decoding:
    """One instruction. Its decoder takes the modifiers that it understands; any that are left are an error."""

    def __init__(self, kernel: Kernel, function: Function, syntax: Instruction, site: Site, pc: int) -> None:
        self.kernel = kernel
        self.function = function
        self.syntax = syntax
        self.site = site
        self.pc = pc
        self.name = ""
        self.modifiers: list[str] = []
        self.reads: list[int] = []
        self.writes: list[int] = []
        self.asynchronous: tuple[list[int], list[int]] = ([], [])  # registers written and read in the background
        self.formula: tuple[Any, ...] = ()  # the arguments of `compute`, which serve again for the same opcode
        self.copies = False  # a move between registers, whole or in parts

    def error(self, message: str) -> PTXError:
        return PTXError(f"{self.syntax.opcode[:100]}: {message}", self.syntax.line)

    def require(self, arch: int, what: str = "this instruction") -> None:
        if self.kernel.arch < arch:
            raise self.error(f"{what} needs sm_{arch} or later, and the target is {self.kernel.module.target}")

    def require_target(self, target: str) -> None:
        if self.kernel.module.target != target:
            raise self.error(f"this instruction needs {target}, and the target is {self.kernel.module.target}")

    def flag(self, name: str) -> bool:
        return name in self.modifiers and self.option((name,)) is not None

    def option(self, names: Iterable[str]) -> str | None:
        for modifier in self.modifiers:
            if modifier in names:
                self.modifiers.remove(modifier)
                if "cluster" in modifier:
                    self.require(90, f".{modifier}")
                return modifier
        return None

    def choice(self, names: Iterable[str]) -> str:
        chosen = self.option(names)
        if chosen is None:
            raise self.error(f"expected {' or '.join('.' + name for name in names)}")
        return chosen

    def type(self, *names: str) -> Type:
        return TYPES[self.choice(names)]

    def space(self, *allowed: str) -> str:
        """The state space that the modifiers name, or 'generic'."""
        name = self.option([name for name in self.modifiers if name in SPACES and name.partition("::")[0] in allowed])
        return SPACES[name] if name else "generic"

    def skip_cache_hints(self) -> int:
        """Drops the modifiers that only steer caches, and returns how many operands they add."""
        hinted = self.flag("L2::cache_hint")
        self.modifiers = [each for each in self.modifiers if not each.startswith(("L1::", "L2::"))]
        return int(hinted)

    def operands(self, least: int, most: int | None = None) -> list[Operand]:
        operands = self.syntax.operands
        if not least <= len(operands) <= (most or least):
            wanted = f"{least} to {most}" if most and most != least else str(least)
            raise self.error(f"expected {wanted} operands, found {len(operands)}")
        return operands

    def expect(self, operand: Operand, kind: builtins.type[T], wanted: str) -> T:
        if not isinstance(operand, kind):
            raise self.error(f"expected {wanted} as operand")
        return operand

    def immediate(self, operand: Operand, allowed: Sequence[int]) -> int:
        value = self.expect(operand, int, "an integer constant")
        if value not in allowed:
            raise self.error(f"the constant {value} is not allowed here")
        return value

    def vector(self, operand: Operand, length: int) -> list[Operand]:
        items: list[Operand] = operand if isinstance(operand, list) else [operand]
        if len(items) != length:
            raise self.error(f"expected a vector of {length} elements, found {len(items)}")
        return items

    def bits(self, slot: int) -> int:
        return self.kernel.slots[slot].bits

    def target(self, operand: Operand, type: Type, wider: bool = False) -> int:
        """The slot of a register that is written. With `wider`, it may have more bits than the type."""
        if isinstance(operand, list) and len(operand) == 1:
            operand = operand[0]
        name = self.expect(operand, str, "a register")
        if name == "_":
            return self.kernel.slot(("_", type.bits), type.bits)
        slot = self.kernel.register(name, self.syntax.scope)
        if slot is None:
            raise self.error(f"{name} is not a declared register")
        self.writes.append(slot)
        return self._checked(slot, name, type, wider)

    def source(self, operand: Operand, type: Type, wider: bool = False) -> int:
        """The slot of a register, a constant or a variable's address."""
        if isinstance(operand, str):
            slot = self.kernel.register(operand, self.syntax.scope)
            if slot is not None:
                self.reads.append(slot)
                return self._checked(slot, operand, type, wider)
            if operand in special.NAMES and type.bits in (16, 32):
                return self.kernel.slot((operand, type.bits), type.bits, operand)
            operand = Displaced(operand, 0)
        if isinstance(operand, Displaced):
            return self._address_of(self.symbol(operand.name), operand.offset, type.bits)
        if isinstance(operand, list) and len(operand) == 1:
            return self.source(operand[0], type, wider)
        if not isinstance(operand, int | FloatBits):
            raise self.error("expected a register or a constant as operand")
        pattern = literal_bits(operand, type)
        if pattern is None:
            raise self.error(f"this constant is not a .{type.name}")
        return self.kernel.constant(pattern, type.bits)

    def predicate(self, operand: Operand) -> Callable[[Block], Array]:
        """Reads `p` or `!p`."""
        if isinstance(operand, Negated):
            negated = self.source(operand.name, PRED)
            return lambda block: ~block.registers[negated]
        slot = self.source(operand, PRED)
        return lambda block: block.registers[slot]

    def symbol(self, name: str) -> Symbol:
        symbol = self.kernel.symbol(name, self.syntax.scope)
        if symbol is None:
            raise self.error(f"{name} is not a declared register or variable")
        return symbol

    def addresses(self, operand: Operand, space: str) -> Addresses:
        address = self.expect(operand, Address, "an address in brackets")
        offset = address.offset
        if isinstance(address.base, int):
            slot = self.kernel.constant(address.base, 64)
        elif (register := self.kernel.register(address.base, self.syntax.scope)) is not None:
            slot = register
            self.reads.append(slot)
            if self.bits(slot) != 64 and (self.bits(slot) != 32 or space in ("global", "generic")):
                raise self.error(f"{address.base} is too narrow to hold a {space} address")
        else:
            symbol = self.symbol(address.base)
            if space not in ("generic", symbol.space):
                raise self.error(f"{address.base} is not in the {space} space")
            slot = self._address_of(symbol, 0, 64)
            offset += WINDOWS[symbol.space] if space == "generic" else 0
        bits = self.bits(slot)
        displacement = RAW[bits].type(offset % (1 << bits))

        def addresses(block: Block, threads: Array) -> Array:
            bases = block.registers[slot] if len(threads) == block.width else block.registers[slot].take(threads)
            return (bases + displacement if displacement else bases).astype(np.int64)

        return addresses

    def label(self, operand: Operand) -> int:
        name = self.expect(operand, str, "a label")
        scope = self.syntax.scope
        while name not in scope.labels:
            if scope.parent is None:
                raise self.error(f"there is no label {name}")
            scope = scope.parent
        return self.kernel.starts[self.function.name] + scope.labels[name]

    def compute(self, function: Callable[..., Array], result: Type, *arguments: Type) -> Step:
        """The step of `op d, a, b, ...`, where `d = function(a, b, ...)` on arrays of the given types."""
        self.formula = (function, result, *arguments)
        target, *sources = self.operands(1 + len(arguments))
        slots = [(self.source(operand, type), type.dtype) for operand, type in zip(sources, arguments, strict=True)]
        return pure_step(function, self.target(target, result), result.raw, slots)

    def _checked(self, slot: int, name: str, type: Type, wider: bool) -> int:
        bits = self.kernel.slots[slot].bits
        if bits != type.bits and not (wider and bits > type.bits > 1):
            raise self.error(f"{name} is a {bits}-bit register, where .{type.name} is needed")
        return slot

    def _address_of(self, symbol: Symbol, offset: int, bits: int) -> int:
        if bits < (64 if symbol.space == "global" else 32):
            raise self.error(f"a {symbol.space} address does not fit in {bits} bits")
        if symbol.address is not None:
            return self.kernel.constant(symbol.address + offset, bits)
        name = f"{special.DYNAMIC_SHARED}+{offset}"
        return self.kernel.slot((name, bits), bits, name)


def literal_bits(literal: int | FloatBits, type: Type) -> int | None:
    """A literal's bit pattern as a value of the type, or None if it cannot be one."""
    if isinstance(literal, int):
        return int(literal != 0) if type is PRED else None if type.kind == "f" else literal % (1 << type.bits)
    if literal.bits == type.bits and type.kind in "bf":
        return literal.pattern
    if type.name not in ("f32", "f64"):
        return None
    (value,) = struct.unpack(
        "<f" if literal.bits == 32 else "<d", literal.pattern.to_bytes(literal.bits // 8, "little")
    )
    with np.errstate(over="ignore"):
        return int(np.array(value, type.dtype).view(type.raw))


def pure_step(function: Callable[..., Array], target: int, raw: np.dtype, sources: list[tuple[int, np.dtype]]) -> Step:
    """Most of a kernel's time is spent here, hence the separate case for two operands.

    That case remembers its last result. Whatever depends only on the thread's number is then the very same array in
    every block and every iteration, and is computed once.
    """
    if len(sources) == 2:
        (a, a_type), (b, b_type) = sources
        is_plain = isinstance(function, np.ufunc) and a_type is b_type is raw
        last: tuple[Any, Any, Any] = None, None, None

        def binary(block: Block, mask: Array) -> None:
            nonlocal last
            registers = block.registers
            x, y = registers[a], registers[b]
            last_x, last_y, value = last
            if x is not last_x or y is not last_y:
                value = function(x, y) if is_plain else function(x.view(a_type), y.view(b_type)).view(raw)
                last = x, y, value
            registers[target] = value if mask is block.everyone else np.where(mask, value, registers[target])

        return binary

    def general(block: Block, mask: Array) -> None:
        registers = block.registers
        value = function(*[registers[slot].view(dtype) for slot, dtype in sources]).view(raw)
        registers[target] = value if mask is block.everyone else np.where(mask, value, registers[target])

    return general


def do_nothing(block: Block, mask: Array) -> None:
    """The step of a hint."""
