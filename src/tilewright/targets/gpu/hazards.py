"""What each operation does to memory that several threads can reach, and which two such things must be ordered."""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import NamedTuple

from tilewright.analysis.aliasing import Aliases
from tilewright.ir import ops
from tilewright.ir.graph import Function, Operation
from tilewright.ir.types import TOKEN
from tilewright.ir.values import Value, literal
from tilewright.targets.gpu import ops as gpu


class Touch(NamedTuple):
    """An access to bytes of shared memory, through a global pointer, or (None) to any global memory.

    Two touches that have a pact in common need no order. A pact is a ring, whose slots are taken in turn; a pointer
    tile whose addresses each belong to one thread; or a kind of atomic update that commutes. A pact that is a value
    lapses when the value is defined anew, in a loop's next round.
    """

    place: range | Value | None
    writes: bool
    pacts: frozenset[object] = frozenset()


class Event(NamedTuple):
    """One operation, in the order in which its parts happen."""

    op: Operation
    needs: tuple[Touch, ...] = ()  # must come after the earlier touches that they conflict with
    leaves: tuple[Touch, ...] = ()  # what later operations must be ordered with
    starts: tuple[Touch, ...] = ()  # like `leaves`, but going on until waited for
    meets: bool = False  # then all threads meet at a barrier
    ends: tuple[Touch, ...] = ()  # and these follow it


class Hazards:
    def __init__(self, function: Function, private: Container[Value]) -> None:
        self._aliases = Aliases(function)
        self._private = private

    def conflict(self, wanted: Iterable[Touch], earlier: Iterable[Touch]) -> bool:
        return any(
            (a.writes or b.writes) and a.pacts.isdisjoint(b.pacts) and self._overlap(a.place, b.place)
            for a in wanted
            for b in earlier
        )

    def _overlap(self, a: range | Value | None, b: range | Value | None) -> bool:
        if isinstance(a, range) or isinstance(b, range):
            return isinstance(a, range) and isinstance(b, range) and a.start < b.stop and b.start < a.stop
        return a is None or b is None or self._aliases.may_alias(a, b)

    def event(self, op: Operation) -> Event:
        event = _shared_event(op) if op.kind in gpu.ACCESSES else self._global_event(op)
        if scratch := gpu.scratch_of(op):
            span = _span(scratch)
            return event._replace(needs=(*event.needs, Touch(span, True)), meets=True, ends=(Touch(span, False),))
        return event

    def _global_event(self, op: Operation) -> Event:
        if op.kind in (ops.LOAD, ops.STORE):
            touch = self._through(op.operands[0], op.kind is ops.STORE)
            return Event(op, (touch,), (touch,))
        if op.kind in (ops.ATOMIC, ops.CAS):
            return self._atomic_event(op)
        if op.kind is ops.INLINE_ASM and not op.attrs.get("pure"):
            touches = tuple(Touch(operand, True) for operand in op.operands if operand.type.is_pointer)
            return Event(op, touches, touches)
        return Event(op, meets=op.kind is ops.BARRIER)

    def _through(self, pointer: Value, writes: bool, *pacts: object) -> Touch:
        return Touch(pointer, writes, frozenset((pointer, *pacts) if pointer in self._private else pacts))

    def _atomic_event(self, op: Operation) -> Event:
        """A release publishes what every thread of the program did, and an acquire informs every thread."""
        is_observed = bool(op.result.uses)
        commutes = not is_observed and op.attrs.get("op", "xchg") != "xchg"
        pacts = (op, (op.attrs["op"], op.result.type.element)) if commutes else ()
        update = self._through(op.operands[0], True, *pacts)
        everything = (Touch(None, True, frozenset(pacts[:1])),)
        releases = op.attrs["sem"] in ("release", "acq_rel")
        acquires = op.attrs["sem"] in ("acquire", "acq_rel") and is_observed
        return Event(op, (update, *everything * releases), (update, *everything * acquires))


def _shared_event(op: Operation) -> Event:
    access = gpu.ACCESSES[op.kind]
    if access is gpu.Access.TURN:
        return Event(op, leaves=tuple(Touch(_span(buffer), True) for buffer in gpu.buffers_of(op)))
    buffer, slot = op.operands[:2]
    takes_turns = access is gpu.Access.COPY or any(operand.type is TOKEN for operand in op.hidden)
    pacts = frozenset([buffer] if takes_turns and _slots(buffer) > 1 else [])
    touch = Touch(_span(buffer, literal(slot)), access is not gpu.Access.READ, pacts)
    if access is gpu.Access.COPY:
        touches = touch, Touch(op.operands[2], False)
        return Event(op, touches, starts=touches)
    return Event(op, (touch,), (touch,))


def _slots(buffer: Value) -> int:
    assert buffer.op is not None
    return int(buffer.op.attrs.get("slots", 1))


def _span(buffer: Value, slot: int | None = None) -> range:
    assert buffer.op is not None
    start, size = buffer.op.attrs["offset"], buffer.op.attrs["bytes"]
    if slot is not None:
        size //= _slots(buffer)
        start += slot * size
    return range(start, start + size)
