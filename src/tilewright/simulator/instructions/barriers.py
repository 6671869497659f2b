"""The sixteen numbered barriers of a block: `bar` and `barrier`."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ..block import Block, Paths, Step, describe_threads
from ..clocks import merge
from ..decoding import Decoding, instruction
from ..errors import DeadlockError, DivergentBarrierError, IllegalInstructionError, SimulationError, Site
from ..types import PRED, U32, WARP, Array
from .warp import converged

_BARRIERS = 16
_REDUCTIONS: dict[str, Callable[[Array], object]] = {"popc": np.count_nonzero, "and": np.all, "or": np.any}


@dataclass
class _Use:
    """One barrier instruction."""

    site: Site
    pc: int
    waits: bool
    aligned: bool
    reduction: str | None = None
    target: int = 0


@dataclass
class _Barrier:
    expected: int  # threads; zero for the whole block
    arrived: Array
    ayes: Array
    arrivals: list[tuple[_Use, Array]] = field(default_factory=list)
    clock: Array | None = None


class Barriers:
    def __init__(self, block: Block) -> None:
        self._block = block
        self._open: dict[int, _Barrier] = {}

    def arrive(self, use: _Use, number: int, expected: int, mask: Array, votes: Array) -> None:
        block = self._block
        if number >= _BARRIERS or expected % WARP:
            raise IllegalInstructionError(f"there is no barrier {number} for {expected or 'all'} threads")
        nobody = np.zeros(block.width, bool)
        barrier = self._open.setdefault(number, _Barrier(expected, nobody, nobody))
        self._check_agreement(barrier, use, number, expected, mask)
        barrier.arrived, barrier.ayes = barrier.arrived | mask, barrier.ayes | mask & votes
        barrier.arrivals.append((use, mask))
        barrier.clock = merge(barrier.clock, block.clocks.release(mask.nonzero()[0]))
        self._release_if_complete(number)

    def idle(self, number: int) -> bool:
        return number < _BARRIERS and number not in self._open

    def threads_exited(self) -> None:
        for number in list(self._open):
            self._release_if_complete(number)

    def complaint(self) -> SimulationError | None:
        for number, barrier in self._open.items():
            for use, _ in barrier.arrivals:
                if use.waits and barrier.expected:
                    waiting = f"it needs {barrier.expected} threads, and only {describe_threads(barrier.arrived)} came"
                    return DeadlockError(f"deadlock at barrier {number}: {waiting}", use.site)
                if use.waits:
                    message = f"divergent barrier: only {describe_threads(barrier.arrived)} reached it"
                    return DivergentBarrierError(message, use.site)
        return None

    def _check_agreement(self, barrier: _Barrier, use: _Use, number: int, expected: int, mask: Array) -> None:
        if not barrier.arrivals:
            return
        first, others = barrier.arrivals[0]
        if expected != barrier.expected or (not expected and use.aligned and first.aligned and first is not use):
            raise DivergentBarrierError(
                f"divergent barrier: {describe_threads(mask)} reached barrier {number} here, "
                f"and {describe_threads(others)} reached it at {first.site}"
            )
        if (mask & barrier.arrived).any():
            again = describe_threads(mask & barrier.arrived)
            raise DivergentBarrierError(f"{again} arrived at barrier {number} twice before it completed")

    def _release_if_complete(self, number: int) -> None:
        block, barrier = self._block, self._open[number]
        if barrier.expected:
            present = (barrier.arrived | ~block.live).reshape(-1, WARP).all(axis=1)
            warps = int(np.count_nonzero(present & barrier.arrived.reshape(-1, WARP).any(axis=1)))
            complete = WARP * warps >= barrier.expected
        else:
            # An aligned barrier promises that all threads reach it. The other kind lets them exit instead.
            complete = not ((block.everyone if barrier.arrivals[0][0].aligned else block.live) & ~barrier.arrived).any()
        if not complete:
            return
        del self._open[number]
        block.progressed = True
        waiting = [(use, mask) for use, mask in barrier.arrivals if use.waits]
        if sum(np.count_nonzero(mask) for _, mask in waiting) == block.threads:
            block.clocks.block_barrier()
        elif barrier.clock is not None:
            for _, mask in waiting:
                block.clocks.acquire(mask.nonzero()[0], barrier.clock)
        for use, mask in waiting:
            if use.reduction:
                result = _REDUCTIONS[use.reduction](barrier.ayes[barrier.arrived])
                block.write(use.target, np.full(block.width, result, block.registers[use.target].dtype), mask)
            block.enqueue(block.ready, use.pc + 1, mask)


@instruction("bar", "barrier")
def _barrier(op: Decoding) -> Step:
    op.flag("cta")
    action = op.choice(("sync", "arrive", "red"))
    use = _Use(op.site, op.pc, action != "arrive", op.name == "bar" or op.flag("aligned"))
    operands = op.operands(*{"sync": (1, 2), "arrive": (2, 2), "red": (3, 4)}[action])
    vote = op.predicate(0)
    if action == "red":
        use.reduction = op.choice(_REDUCTIONS)
        use.target = op.target(operands[0], op.type(U32.name if use.reduction == "popc" else PRED.name))
        vote, operands = op.predicate(operands[-1]), operands[1:-1]
    number, count = (op.source(each, U32) for each in (*operands, 0)[:2])
    constant_number, constant_count = op.kernel.slots[number].initial, op.kernel.slots[count].initial

    def step(block: Block, mask: Array) -> Paths | None:
        barriers = block.state(Barriers)
        whole_block = action == "sync" and mask is block.everyone and constant_count in (0, block.threads)
        if whole_block and isinstance(constant_number, int) and barriers.idle(constant_number):
            block.clocks.block_barrier()
            return None
        threads = mask.nonzero()[0]
        numbers, counts = block.registers[number], block.registers[count]
        # Warp by warp, since the barrier may complete and start again part of the way through.
        for lanes in np.split(threads, np.flatnonzero(np.diff(threads // WARP)) + 1):
            barriers.arrive(use, int(numbers[lanes[0]]), int(counts[lanes[0]]), block.mask_of(lanes), vote(block))
        return () if use.waits else None

    return converged(op, step, op.kernel.constant(-1, 32)) if use.aligned else step
