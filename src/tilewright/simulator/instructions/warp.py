"""Instructions that the lanes of a warp run together."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from ..block import Block, Paths, Step
from ..decoding import Decoding, instruction
from ..errors import DivergentBarrierError
from ..syntax import Operand, Pair
from ..types import B32, PRED, WARP, Array, poison

_LANES = np.arange(WARP, dtype=np.uint32)
_ALL = 0xFFFFFFFF
_REDUCTIONS: dict[str, tuple[np.ufunc, tuple[str, ...]]] = {
    "add": (np.add, ("u32", "s32")),
    "min": (np.minimum, ("u32", "s32")),
    "max": (np.maximum, ("u32", "s32")),
    "and": (np.bitwise_and, ("b32",)),
    "or": (np.bitwise_or, ("b32",)),
    "xor": (np.bitwise_xor, ("b32",)),
}


def _ballot(mask: Array) -> Array:
    """For each thread, its warp's part of the mask as 32 bits."""
    return np.packbits(mask, bitorder="little").view(np.uint32).repeat(WARP)


def _lanes(block: Block) -> Array:
    return np.arange(block.width, dtype=np.uint32) % WARP


def _when_complete(op: Decoding, step: Step, complete: Callable[[Block, Array], Array | None]) -> Step:
    """Runs the step for the threads whose partners are all here (None means all); the others wait for theirs."""

    def gathered(block: Block, mask: Array) -> Paths | None:
        going = complete(block, mask)
        if going is None or np.array_equal(going, mask):
            return step(block, mask)
        block.enqueue(block.converging, op.pc, mask ^ going)
        if not going.any():
            return ()
        paths = step(block, going)
        return [(op.pc + 1, going)] if paths is None else paths

    return gathered


def aligned(op: Decoding, step: Step, group: int = WARP) -> Step:
    """For `.aligned` instructions, which every thread of a warp, or of a warpgroup, must run."""

    def complete(block: Block, mask: Array) -> Array | None:
        if mask is block.everyone and block.threads % group == 0:
            return None
        padded = np.zeros(-(-block.width // group) * group, bool)
        padded[: block.width] = mask
        return padded.reshape(-1, group).all(axis=1).repeat(group)[: block.width]

    return _when_complete(op, step, complete)


def converged(op: Decoding, step: Step, members: int) -> Step:
    """For `.sync` instructions, which wait for the lanes of their member mask that have not exited."""
    whole_warp = op.kernel.slots[members].initial == _ALL

    def complete(block: Block, mask: Array) -> Array | None:
        wanted = block.registers[members]
        if not whole_warp and (strangers := mask & (wanted >> _lanes(block) & 1 == 0)).any():
            raise DivergentBarrierError(f"thread {strangers.argmax()} is not in its own member mask")
        return None if mask is block.everyone else mask & (wanted & _ballot(block.live & ~mask) == 0)

    return _when_complete(op, step, complete)


def _value_and_flag(op: Decoding, destination: Operand) -> tuple[int, int]:
    value, flag = destination if isinstance(destination, Pair) else (destination, "_")
    return op.target(value, B32), op.target(flag, PRED)


def _partners(block: Block, mask: Array, members: int) -> Array:
    """For each thread, which lanes of its warp take part with it."""
    return (block.registers[members] & _ballot(mask))[:, None] >> _LANES & 1 != 0


def _warp_values(values: Array) -> Array:
    """For each thread, the values of all the lanes of its warp."""
    return values.reshape(-1, WARP).repeat(WARP, axis=0)


@instruction("shfl.sync")
def _shuffle(op: Decoding) -> Step:
    mode = op.choice(("up", "down", "bfly", "idx"))
    op.type("b32")
    destination, *operands = op.operands(5)
    target, flag = _value_and_flag(op, destination)
    value, selector, bounds, members = (op.source(each, B32) for each in operands)

    def step(block: Block, mask: Array) -> None:
        registers = block.registers
        route = mode, mask.tobytes(), *(registers[slot].tobytes() for slot in (selector, bounds, members))
        sources, in_range, absent = _shuffle_route(*route)
        values = registers[value].take(sources)
        values[absent] = poison(32)
        block.write(target, values, mask)
        block.write(flag, in_range, mask)

    return converged(op, step, members)


@lru_cache(maxsize=256)
def _shuffle_route(
    mode: str, mask: bytes, selectors: bytes, bounds: bytes, members: bytes
) -> tuple[Array, Array, Array]:
    """The thread that each reads from, whether that was in range, and the threads whose source takes no part."""
    thread = np.arange(len(mask))
    lane, b, c = thread & 31, np.frombuffer(selectors, np.uint32) & 31, np.frombuffer(bounds, np.uint32)
    segment = c >> 8 & 31
    first = lane & segment
    last = first | c & 31 & ~segment
    if mode == "up":
        other = lane - b
        in_range = other >= last
    else:
        other = lane + b if mode == "down" else lane ^ b if mode == "bfly" else first | b & ~segment
        in_range = other <= last
    other = np.where(in_range, other, lane)
    sources = thread - lane + other
    present = np.frombuffer(mask, bool).take(sources) & (np.frombuffer(members, np.uint32) >> other & 1 != 0)
    return sources, in_range, np.flatnonzero(~present)


@instruction("vote.sync")
def _vote(op: Decoding) -> Step:
    mode = op.choice(("all", "any", "uni", "ballot"))
    type = op.type("b32" if mode == "ballot" else "pred")
    destination, operand, member_mask = op.operands(3)
    target, predicate, members = op.target(destination, type), op.predicate(operand), op.source(member_mask, B32)

    def step(block: Block, mask: Array) -> None:
        voters = block.registers[members] & _ballot(mask)
        ayes = voters & _ballot(predicate(block))
        outcomes = {"all": ayes == voters, "any": ayes != 0, "uni": (ayes == voters) | (ayes == 0), "ballot": ayes}
        block.write(target, outcomes[mode], mask)

    return converged(op, step, members)


@instruction("match.any.sync", "match.all.sync")
def _match(op: Decoding) -> Step:
    type = op.type("b32", "b64")
    destination, operand, member_mask = op.operands(3)
    target, flag = _value_and_flag(op, destination)
    source, members = op.source(operand, type), op.source(member_mask, B32)

    def step(block: Block, mask: Array) -> None:
        values, partners = block.registers[source], _partners(block, mask, members)
        equal = partners & (_warp_values(values) == values[:, None])
        matches = np.packbits(equal, bitorder="little").view(np.uint32)
        unanimous = (equal == partners).all(axis=1)
        block.write(target, matches if op.name == "match.any.sync" else matches * unanimous, mask)
        block.write(flag, unanimous, mask)

    return converged(op, step, members)


@instruction("redux.sync")
def _reduce(op: Decoding) -> Step:
    name = op.choice(_REDUCTIONS)
    function, types = _REDUCTIONS[name]
    type = op.type(*types)
    destination, operand, member_mask = op.operands(3)
    target, source, members = op.target(destination, type), op.source(operand, type), op.source(member_mask, B32)
    limits = np.iinfo(type.dtype)
    identity = {"min": limits.max, "max": limits.min, "and": limits.max}.get(name, 0)

    def step(block: Block, mask: Array) -> None:
        values, partners = _warp_values(block.registers[source].view(type.dtype)), _partners(block, mask, members)
        result = function.reduce(values, axis=1, dtype=type.dtype, where=partners, initial=identity)
        block.write(target, result.view(type.raw), mask)

    return converged(op, step, members)


@instruction("elect.sync")
def _elect(op: Decoding) -> Step:
    op.require(90)
    destination, member_mask = op.operands(2)
    target, flag = _value_and_flag(op, op.expect(destination, Pair, "`lane|predicate`"))
    members = op.source(member_mask, B32)

    def step(block: Block, mask: Array) -> None:
        leader = _partners(block, mask, members).argmax(axis=1).astype(np.uint32)
        block.write(target, leader, mask)
        block.write(flag, leader == _lanes(block), mask)

    return converged(op, step, members)


@instruction("activemask")
def _active_mask(op: Decoding) -> Step:
    target = op.target(op.operands(1)[0], op.type("b32"))
    return lambda block, mask: block.write(target, _ballot(mask), mask)


@instruction("bar.warp.sync")
def _warp_barrier(op: Decoding) -> Step:
    members = op.source(op.operands(1)[0], B32)

    def step(block: Block, mask: Array) -> None:
        threads = mask.nonzero()[0]
        teams = threads // WARP << 32 | block.registers[members][threads]
        for team in set(teams.tolist()):
            together = threads[teams == team]
            block.clocks.acquire(together, block.clocks.release(together))

    return converged(op, step, members)
