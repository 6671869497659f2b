"""The state of one expansion: where each tile's elements are, and where new operations go.

An element is named by the index that it has in thread 0. A held tile is a dictionary of them. A derived tile is worked
out on demand, for the threads of whichever layout asks, just outside the outermost loop that doesn't change it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from tilewright.analysis.index_bits import VIEWS, apply, bit_view
from tilewright.errors import CompilationError
from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.cfg import reachable, walk_ops
from tilewright.ir.graph import Block, Function, Operation
from tilewright.ir.kinds import Effect, OpKind, own_attrs
from tilewright.ir.loops import Loop
from tilewright.ir.match import made_by
from tilewright.ir.types import I1, I32, TOKEN, Type, vector_of
from tilewright.ir.values import Argument, Constant, Value, literal
from tilewright.targets.gpu import ops as gpu
from tilewright.targets.gpu.context import GpuContext
from tilewright.targets.gpu.layout.annotations import Layouts
from tilewright.targets.gpu.linear_layout import Layout
from tilewright.targets.gpu.machine import WORD


class Part(NamedTuple):
    """A narrow element that is still inside the word that brought it."""

    word: Value
    lane: int


Element = Value | Part
Registers = dict[int, Element]
Handler = Callable[["Expansion", Operation], None]
_Made = TypeVar("_Made")


class Deferred(Registers):
    """A held tile whose registers are filled, by `fill(self, index)`, when they are first asked for."""

    def __init__(self, fill: Callable[[Registers, int], None]) -> None:
        self._fill = fill

    def __missing__(self, index: int) -> Element:
        self._fill(self, index)
        return self[index]


class Expansion:
    def __init__(self, function: Function, context: GpuContext) -> None:
        self.function, self.context, self.machine, self.emitter = function, context, context.machine, context.emitter
        self.layouts = layouts = Layouts(function, context)
        self.accesses, self._alignment = layouts.accesses, layouts.alignment  # now, while the tile IR is whole
        if context.runner.verifies:
            layouts.check_operands()
            if any("offset" not in alloc.attrs for alloc in walk_ops(function, gpu.ALLOC)):
                raise CompilationError("a buffer has no offset", hint="run allocate_shared first")
        self.held: dict[Value, Registers] = {}
        self.unread: list[Value] = []  # deferred reads, which only dots, views and others like them may pass
        self.routines: dict[Hashable, Function] | None = None  # see `routines.py`; None if the kernel calls none
        self.steering = _steering(function)
        self.b = Builder(function.entry, function.entry.first)
        self.thread = self.emitter.thread_id(self.b)
        # Noted now, because a handler that branches splits its block, which then no longer looks like a preheader.
        self._preheaders = {loop: loop.preheader for loop in layouts.loops if not context.recompute and _hoists(loop)}
        self._loops: list[Loop] = []  # around the current operation, outermost first
        self._memos: dict[Block, dict[Any, Any]] = {}
        self._memo: dict[Any, Any] = {}
        self._blocks = {block: block.ops for block in layouts.loops.dominators.order}
        self._defined_in: dict[Value, Block] = {}
        for block, listed in self._blocks.items():
            self._defined_in.update(dict.fromkeys((*block.arguments, *(r for op in listed for r in op.results)), block))
        self._positions = {value: position for position, value in enumerate(self._defined_in)}

    def run(self, handlers: Mapping[OpKind, Handler], otherwise: Handler) -> None:
        self.function.remove_blocks([block for block in self.function.blocks if block not in self._blocks])
        arguments = {block: self._expand_arguments(block) for block in self._blocks}
        own = self.emitter.handlers()
        handlers, always = {**handlers, **own}, {gpu.ALLOC, gpu.COMMIT, gpu.WAIT, ops.DOT, *own}
        doomed: list[Operation] = []
        for block, listed in self._blocks.items():
            self._enter(block)
            for op in listed:
                if op.results and op.results[0] in self.layouts.derived:
                    doomed.append(op)
                    continue
                self.b = Builder.before(op)
                is_expanded = op in self.layouts.work or op.kind in always
                if self.unread and not _may_pass_reads(op, is_expanded):
                    self._finish_reads()
                if op.kind is ops.JUMP:
                    self._expand_jump(op)
                elif is_expanded:
                    handlers.get(op.kind, otherwise)(self, op)
                    doomed.append(op)
        for op in doomed:
            op.erase()
        for block, expanded in arguments.items():
            block.arguments[:] = expanded

    def elements(self, value: Value, threads: tuple[int, ...], indices: Sequence[int]) -> list[Element]:
        if value in self.held:
            return list(map(self.held[value].__getitem__, indices))
        if not value.type.shape:
            return [value] * len(indices)
        if isinstance(value, Constant):
            return [Constant(value.type.element, value.value)] * len(indices)
        with self.outside_loops(value):
            known: Registers = self.remembered((value, threads), dict)
            if missing := [index for index in dict.fromkeys(indices) if index not in known]:
                saved, self.b.location = self.b.location, value.definition.location
                known.update(zip(missing, self._derive(value.definition, threads, missing), strict=True))
                self.b.location = saved
        return [known[index] for index in indices]

    def scalars(self, value: Value, threads: tuple[int, ...], indices: Sequence[int]) -> list[Value]:
        type = value.type.element
        return [e if isinstance(e, Value) else self.scalar(e, type) for e in self.elements(value, threads, indices)]

    def scalar(self, element: Element, type: Type) -> Value:
        if isinstance(element, Value):
            return element
        if (element, type) not in self._memo:
            lanes = vector_of(WORD // type.element_bytes, type)
            vector = self.remembered((element.word, lanes), lambda: self.b.value(ops.BITCAST, [element.word], lanes))
            self._memo[element, type] = self.b.extract(vector, element.lane)
        return self._memo[element, type]

    def define(self, result: Value, elements: Registers) -> None:
        if not result.type.shape:
            elements = {0: (scalar := self.scalar(elements[0], result.type))}
            result.replace_all_uses_with(scalar)
        self.held[result] = elements

    def position(self, value: Value) -> int:
        """Orders the values of the tile IR, the same way in every run."""
        return self._positions.get(value, -1)

    def remembered(self, key: Any, make: Callable[[], _Made]) -> _Made:
        """What `make` gave for this key earlier in the block, or else gives now."""
        if key not in self._memo:
            self._memo[key] = make()
        return self._memo[key]

    def invariant(self, key: Any, make: Callable[[], _Made]) -> _Made:
        """Like `remembered`, for what depends on the thread alone."""
        with self.outside_loops(None):
            return self.remembered(key, make)

    def thread_part(self, columns: tuple[int, ...]) -> Value:
        """The XOR of the columns of this thread's bits."""

        def build() -> Value:
            shifts: dict[int, int] = {}
            for position, column in enumerate(columns):
                for place in range(column.bit_length()):
                    if column >> place & 1:
                        shifts[place - position] = shifts.get(place - position, 0) | 1 << position
            total: Value = Constant(I32, 0)
            for shift, mask in shifts.items():
                part = self.b.and_(self.thread, mask)
                total = self.b.xor(total, self.b.shl(part, shift) if shift >= 0 else self.b.shr(part, -shift))
            return total

        return self.invariant(("thread", columns), build)

    def is_owner(self, layout: Layout) -> Value:
        """Whether this is the first of the threads that hold the same elements."""
        copies = sum(1 << position for position, bit in enumerate(layout.threads) if not bit)
        if not copies:
            return Constant(I1, 1)
        return self.invariant(("owner", copies), lambda: self.b.eq(self.b.and_(self.thread, copies), 0))

    @contextmanager
    def outside_loops(self, value: Value | None) -> Iterator[None]:
        """For a while, build before the outermost loop that doesn't define the value."""
        saved = self.b, self._memo, self._loops
        home = self._defined_in.get(value) if value else None
        for depth, loop in enumerate(self._loops):
            if home not in loop and (preheader := self._preheaders[loop]):
                end = self._blocks[preheader][-1]
                self.b, self._memo = Builder(end.home, end, self.b.location), self._memos[preheader]
                self._loops = self._loops[:depth]
                break
        yield
        self.b, self._memo, self._loops = saved

    @contextmanager
    def aside(self, thread: Value | None = None) -> Iterator[None]:
        """For code that may not run: it reuses and hoists nothing. `thread` may have more bits than a real one."""
        saved = self._memo, self._loops, self.thread
        self._memo, self._loops, self.thread = {}, [], thread or self.thread
        yield
        self._memo, self._loops, self.thread = saved

    def _enter(self, block: Block) -> None:
        self._memo = self._memos.setdefault(block, {})
        self._loops = []
        loop = self.layouts.loops.innermost(block)
        while loop and loop in self._preheaders:
            self._loops.insert(0, loop)
            loop = loop.parent

    def _derive(self, op: Operation, threads: tuple[int, ...], indices: list[int]) -> Sequence[Element]:
        if op.kind is ops.ARANGE:
            first = self.thread_part(threads)
            return [self.b.add(first, index) for index in indices]
        if op.kind is ops.AND and (mask := literal(op.operands[1])) and made_by(op.operands[0], ops.ARANGE):
            # Each bit comes from the thread or from the index, so most of these elements are equal, or constant.
            first = self.thread_part(tuple(bit & mask for bit in threads))
            sums = {part: self.b.add(first, part) for part in dict.fromkeys(index & mask for index in indices)}
            return [sums[index & mask] for index in indices]
        if view := bit_view(op):
            inner = tuple(apply(view.sources, bit) for bit in threads)
            versions = (each for each in op.hidden if self.layouts.homes[each].threads == inner)
            wanted = [view.start ^ apply(view.sources, index) for index in indices]
            return self.elements(next(versions, op.operands[0]), inner, wanted)
        if op.kind in ops.COMPARISONS and not self.layouts.derived.has_leaves(op.result):
            # A bound that is a multiple of a run is tested once for the run.
            level = sum(1 << k for k, bit in enumerate(self._alignment[op.result].bits) if bit.is_always_level)
            indices = [index & ~level for index in indices]
        return self.elementwise(op, threads, indices)

    def elementwise(self, op: Operation, threads: tuple[int, ...], indices: list[int]) -> Sequence[Element]:
        if op.kind is ops.HINT:
            return self.elements(op.operands[0], threads, indices)
        columns = [self.scalars(operand, threads, indices) for operand in op.operands]
        kind, type, attrs, build = op.kind, op.result.type.element, own_attrs(op), self.b.value
        made: dict[tuple[Value, ...], Value] = {}
        return [
            made.get(row) or made.setdefault(row, build(kind, row, type, **attrs)) for row in zip(*columns, strict=True)
        ]

    def _finish_reads(self) -> None:
        for value in self.unread:
            self.elements(value, (), self.layouts.homes[value].indices)
        self.unread.clear()

    def _expand_arguments(self, block: Block) -> list[Any]:
        expanded: list[Value] = []
        old = list(block.arguments)
        for argument in old:
            if argument.type.shape:
                indices = self.layouts.homes[argument].indices
                scalars = [block.add_argument(argument.type.element, argument.name) for _ in indices]
                self.held[argument] = dict(zip(indices, scalars, strict=True))
                expanded += scalars
            elif argument.type is not TOKEN:
                expanded.append(argument)
        block.arguments[:] = old
        return expanded

    def _expand_jump(self, op: Operation) -> None:
        passed: list[Value] = []
        for value, argument in zip(op.operands, op.successors[0].arguments, strict=True):
            if value.type.shape:
                layout = self.layouts.homes[argument]
                passed += self.scalars(value, layout.threads, layout.indices)
            elif value.type is not TOKEN:
                passed.append(value)
        op.set_operands(passed)


def _hoists(loop: Loop) -> bool:
    return not (loop.counted and loop.counted.attrs.get("no_hoist"))


def _steering(function: Function) -> set[Value]:
    """The scalars that control flow depends on, other than through tiles or memory."""

    def sources(value: Value) -> Sequence[Value]:
        if isinstance(value, Argument):
            return value.passed
        return [operand for operand in value.op.operands if not operand.type.shape] if value.op else ()

    ends = function.ops(ops.BRANCH, ops.SWITCH, ops.LOOP)
    return set(reachable((operand for end in ends for operand in end.operands), sources))


def _may_pass_reads(op: Operation, is_expanded: bool) -> bool:
    if is_expanded:
        return (
            op.kind in VIEWS
            or op.kind in (ops.DOT, gpu.SHARED_LOAD)
            or (op.effects is Effect.READ and isinstance(op.kind, gpu.WindowOp))
        )
    return op.kind.is_elementwise
