"""What each operation does to memory that several threads can reach, and which two such things must be ordered."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

from tilewright.analysis.aliasing import EVERYWHERE, Aliases, Regions
from tilewright.analysis.index.affine import Affine, AffineForms
from tilewright.ir import ops
from tilewright.ir.graph import Function, Operation
from tilewright.ir.kinds import Effect, OpKind
from tilewright.ir.types import TOKEN
from tilewright.ir.values import Value, literal
from tilewright.targets.gpu import ops as gpu
from tilewright.targets.gpu.ops import BufferOp, BufferUse
from tilewright.targets.gpu.sync.footprints import BITS, MODULUS, are_apart, modulo, rows, span


class Exemption(NamedTuple):
    """A reason why two accesses that share it need no order. It lapses when one of its values is defined anew."""

    terms: Hashable
    values: frozenset[Value] = frozenset()
    modulus: int = 0  # if set, it holds only if the accesses are apart modulo this


class MemoryAccess(NamedTuple):
    """To bytes of shared memory, or to regions of global memory."""

    place: range | Regions
    writes: bool
    exemptions: frozenset[Exemption] = frozenset()
    offsets: range = range(0)
    row: range = range(0)  # the offsets of the first row alone
    fence: OpKind | None = None  # that must follow it, for the sake of another unit that reads the buffer


class Event(NamedTuple):
    """One operation, in the order in which its parts happen."""

    op: Operation
    needs: tuple[MemoryAccess, ...] = ()  # must come after the earlier accesses that they conflict with
    leaves: tuple[MemoryAccess, ...] = ()  # what later operations must be ordered with
    starts: tuple[MemoryAccess, ...] = ()  # like `leaves`, but going on until waited for
    meets: bool = False  # then all threads meet at a barrier
    ends: tuple[MemoryAccess, ...] = ()  # and these follow it


_FIRST_THREAD = Exemption("one thread makes every scalar store")


class Hazards:
    def __init__(self, function: Function, private: Mapping[Value, Hashable]) -> None:
        self._aliases = Aliases(function)
        self._forms = AffineForms(BITS, copy=gpu.CONVERT)
        self._private = private
        self._fences = {
            buffer: op.kind.fence
            for op in function.ops()
            if isinstance(op.kind, BufferOp) and op.kind.fence
            for buffer in gpu.buffers_of(op)
        }

    def event(self, op: Operation) -> Event:
        event = self._shared_event(op, op.kind.use) if isinstance(op.kind, BufferOp) else self._global_event(op)
        if scratch := gpu.scratch_of(op):
            place = _span(scratch)
            return event._replace(
                needs=(*event.needs, MemoryAccess(place, True)), meets=True, ends=(MemoryAccess(place, False),)
            )
        return event

    def _global_event(self, op: Operation) -> Event:
        if op.kind in (ops.LOAD, ops.STORE):
            pointer, writes = op.operands[0], op.kind is ops.STORE
            access = self._through(pointer, writes, *[_FIRST_THREAD] * (writes and not pointer.type.shape))
            return Event(op, (access,), (access,))
        if isinstance(op.kind, gpu.WindowOp):
            access = MemoryAccess(self._aliases.regions(op.operands[0]), Effect.WRITE in op.effects)
            return Event(op, (access,), (access,))
        if op.kind in (ops.ATOMIC, ops.CAS):
            return self._atomic_event(op)
        if op.kind is ops.INLINE_ASM and not op.attrs.get("pure"):
            accesses = tuple(
                MemoryAccess(self._aliases.regions(operand), True) for operand in op.operands if operand.type.is_pointer
            )
            return Event(op, accesses, accesses)
        return Event(op, meets=op.kind is ops.BARRIER)

    def _through(self, pointer: Value, writes: bool, *given: Exemption) -> MemoryAccess:
        exemptions, offsets, row = list(given), range(0), range(0)
        if pointer in self._private:
            exemptions.append(Exemption("each address has one thread", frozenset([pointer])))
        if footprint := self._forms.of(pointer):
            offsets = span(footprint, pointer.type.shape)
            pitch, row = rows(footprint, pointer.type.shape)
            exemptions += [_exemption_for(footprint, "the same scalars", modulus) for modulus in (MODULUS, pitch)]
            # Tiles that lie a whole number of periods apart either miss each other or match, element for element.
            if pointer in self._private and (period := 1 << (offsets.stop - offsets.start - 1).bit_length()) <= MODULUS:
                rest = modulo(footprint, period)
                exemptions.append(
                    _exemption_for(rest, (rest.constant, rest.steps, pointer.type, self._private[pointer]))
                )
        return MemoryAccess(self._aliases.regions(pointer), writes, frozenset(exemptions), offsets, row)

    def _atomic_event(self, op: Operation) -> Event:
        """A release publishes what every thread of the program did, and an acquire informs every thread."""
        is_observed = bool(op.result.uses)
        commutes = not is_observed and op.attrs.get("op", "xchg") != "xchg"
        exemptions = (Exemption(op), Exemption((op.attrs["op"], op.result.type.element))) if commutes else ()
        update = self._through(op.operands[0], True, *exemptions)
        everything = (MemoryAccess(EVERYWHERE, True, frozenset(exemptions[:1])),)
        releases = op.attrs["sem"] in ("release", "acq_rel")
        acquires = op.attrs["sem"] in ("acquire", "acq_rel") and is_observed
        return Event(op, (update, *everything * releases), (update, *everything * acquires))

    def _shared_event(self, op: Operation, use: BufferUse) -> Event:
        operands = op.operands
        takes_turns = use is BufferUse.COPY or any(operand.type is TOKEN for operand in op.hidden)
        writes = use is not BufferUse.READ
        accesses = []
        for index, buffer in enumerate(operands):
            if buffer.type is gpu.BUFFER and not _attribute(buffer, "guarded"):
                slot = None if use is BufferUse.TURN else literal(operands[index + 1])
                is_ring = takes_turns and use is not BufferUse.TURN and _attribute(buffer, "slots") > 1
                exemptions = frozenset([Exemption("slots are taken in turn", frozenset([buffer]))] * is_ring)
                fence = self._fences.get(buffer) if writes else None
                accesses.append(MemoryAccess(_span(buffer, slot), writes, exemptions, fence=fence))
        if use is BufferUse.TURN:
            return Event(op, leaves=tuple(accesses))
        if use is BufferUse.COPY:
            accesses.append(self._through(operands[2], False))
            return Event(op, tuple(accesses), starts=tuple(accesses))
        return Event(op, tuple(accesses), tuple(accesses))


def conflict(wanted: Iterable[MemoryAccess], earlier: Iterable[MemoryAccess]) -> bool:
    return any(
        (a.writes or b.writes) and _overlap(a.place, b.place) and not _are_exempt(a, b) for a in wanted for b in earlier
    )


def summarized(accesses: Iterable[MemoryAccess]) -> frozenset[MemoryAccess]:
    """Fewer accesses, which conflict with whatever these do."""
    found: dict[Hashable, MemoryAccess] = {}
    for access in accesses:
        known = found.setdefault(key := (access.place, access.writes, access.fence), access)
        offsets, row = _hull(known.offsets, access.offsets), _hull(known.row, access.row)
        found[key] = known._replace(exemptions=known.exemptions & access.exemptions, offsets=offsets, row=row)
    return frozenset(found.values())


def _overlap(a: range | Regions, b: range | Regions) -> bool:
    if isinstance(a, range) or isinstance(b, range):
        return isinstance(a, range) and isinstance(b, range) and a.start < b.stop and b.start < a.stop
    return bool(a & b)


def _exemption_for(footprint: Affine, terms: Hashable, modulus: int = 0) -> Exemption:
    return Exemption((terms, frozenset(footprint.weights.items())), frozenset(footprint.weights), modulus)


def _are_exempt(a: MemoryAccess, b: MemoryAccess) -> bool:
    return any(
        not modulus or are_apart(*((a.offsets, b.offsets) if modulus == MODULUS else (a.row, b.row)), modulus)
        for _, _, modulus in a.exemptions & b.exemptions
    )


def _hull(a: range, b: range) -> range:
    return range(min(a.start, b.start), max(a.stop, b.stop))


def _attribute(buffer: Value, name: str) -> int:
    assert buffer.op is not None
    return int(buffer.op.attrs.get(name, 0))


def _span(buffer: Value, slot: int | None = None) -> range:
    start, size = _attribute(buffer, "offset"), _attribute(buffer, "bytes")
    if slot is not None:
        size //= _attribute(buffer, "slots") or 1
        start += slot * size
    return range(start, start + size)
