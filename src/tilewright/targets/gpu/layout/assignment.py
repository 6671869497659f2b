"""Chooses a layout for every held tile, in one pass.

Tiles that meet in an elementwise operation or a block's argument form a group, which has one layout. Dots and accesses
to memory are the anchors. In order of weight, each gives its group the layout that it likes, unless the group has one,
and the choice spreads through views, reductions and broadcasts to the groups beyond. An access takes its group's layout
if that costs less than a conversion. Whatever then disagrees is converted where it is used, by
`insert_conversions`. The choices are written into the IR, in the form that `annotations` describes.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

from tilewright.analysis.index.alignment import Alignment
from tilewright.analysis.index_bits import bit_view, log2, under_views
from tilewright.ir import ops
from tilewright.ir.graph import Function, Operation
from tilewright.ir.loops import Loops
from tilewright.ir.values import Argument, Value
from tilewright.targets.gpu import ops as gpu
from tilewright.targets.gpu.context import GpuContext
from tilewright.targets.gpu.layout.annotations import (
    LAYOUT,
    RESHAPING,
    RESULT_LAYOUT,
    SOURCE_LAYOUT,
    made_in,
    threaded_ops,
)
from tilewright.targets.gpu.layout.coalescing import ACCESSES, GlobalAccess, describe_access
from tilewright.targets.gpu.layout.derived import Derived
from tilewright.targets.gpu.layout.dots import DOT_PLAN, plan_dot
from tilewright.targets.gpu.linear_layout import Layout

Node = Value | Operation
_WEAK = {gpu.SHARED_LOAD: -1, ops.REDUCE: -2}  # anchors that give way to all others of their size


def assign_layouts(function: Function, context: GpuContext) -> None:
    """A dot that has a plan already keeps it."""
    _Propagation(function, context).run()


class _Propagation:
    def __init__(self, function: Function, context: GpuContext) -> None:
        self.derived, self.loops, self.alignment = Derived(function), Loops(function), Alignment(function)
        self.ops = threaded_ops(function, self.derived)
        self.accesses = {
            op: describe_access(op, self.alignment, context.machine) for op in self.ops if op.kind in ACCESSES
        }
        self._machine, self._thread_bits = context.machine, context.thread_bits
        self._parents: dict[Node, Node] = {}  # a union-find forest of the groups
        self._members: dict[Node, list[Node]] = {}
        self._chosen: dict[Node, Layout] = {}
        self._usual: dict[int, Layout] = {}  # the first layout that an anchor chose for each size
        self._read_together: dict[Node, Sequence[int]] = {}  # the bits of a group that a dot would read as one vector
        self._traced: set[tuple[Value, tuple[int, ...]]] = set()
        self._pending: deque[Node] = deque()

    def run(self) -> None:
        self._form_groups()
        self._choose()
        self._annotate()

    def _find(self, node: Node) -> Node:
        root = node
        while (parent := self._parents.setdefault(root, root)) is not root:
            root = parent
        while node is not root:
            self._parents[node], node = root, self._parents[node]
        return root

    def _form_groups(self) -> None:
        for op in self.ops:
            if op.kind is ops.JUMP:
                pairs = zip(op.successors[0].arguments, op.operands, strict=True)
                ties: list[tuple[Node, Value]] = [(argument, tile) for argument, tile in pairs if tile.type.shape]
            else:
                ties = [(op, value) for value in self._tied_to(op)]
                ties += [(result, result) for result in op.results if result.type.shape]
            for node, value in ties:
                root = self._find(node)
                if self.derived.is_held(value):
                    self._parents[self._find(value)] = root
        for node in list(self._parents):
            self._members.setdefault(self._find(node), []).append(node)

    def _tied_to(self, op: Operation) -> list[Value]:
        """The tiles in the operation's own group."""
        if op.kind in RESHAPING or op.kind is ops.HISTOGRAM:
            return op.operands
        if _is_dot(op):
            return [op.operands[2], op.result]
        if op.kind in ACCESSES:
            pointer, mask = ACCESSES[op.kind]
            return [value for k, value in enumerate(op.operands) if k not in (pointer, mask)] + list(op.results)
        return [*op.operands[op.kind is ops.GATHER :], *op.results]

    def _size(self, node: Node) -> int:
        if isinstance(node, Value):
            return node.type.size
        if node in self.accesses:
            return 1 << len(self.accesses[node].steps)
        return max(value.type.size for value in self._tied_to(node))

    def _choose(self) -> None:
        dots = [op for op in self.ops if _is_dot(op)]
        chained = self._chained(dots)
        for op in sorted(dots, key=lambda op: -self.loops.depth(op.home)):
            if DOT_PLAN not in op.attrs:
                is_chained = self._find(op) in chained
                op.attrs[DOT_PLAN] = plan_dot(op, self._machine, self._thread_bits, is_chained, self.alignment)
            self._anchor(op, op.attrs[DOT_PLAN].layouts[2])
            if op.attrs[DOT_PLAN].instruction and not self._machine.collective_loads:
                self._note_vectors(op)
        # (weight, operation, operand): large tiles go first, since the small ones are often broadcast into them.
        anchors = [
            ((self._size(op), 1, self.loops.depth(op.home), len(access.run)), op, 0)
            for op, access in self.accesses.items()
        ]
        # A unit that moves windows makes a tile in any layout that a dot wants, so its dot goes before other accesses.
        windows = {self._find(op) for op in self.ops if isinstance(op.kind, gpu.WindowOp)}
        anchors += [
            ((tile.type.size, 2 * (self._find(under_views(tile)[0]) in windows), self.loops.depth(op.home), 0), op, k)
            for op in dots
            for k, tile in enumerate(op.operands[:3])
        ]
        anchors += [((self._size(op), _WEAK[op.kind], 0, 0), op, 0) for op in self.ops if op.kind in _WEAK]
        for _, op, operand in sorted(anchors, key=lambda anchor: anchor[0], reverse=True):
            if op in self.accesses:
                self._place_access(op, self.accesses[op])
            elif op.kind is gpu.SHARED_LOAD:
                self._anchor(op, self._along_ring(op))
            elif op.kind is ops.REDUCE:
                self._anchor(op, self._default(self._size(op)))
            else:
                self._suggest(op.operands[operand], op.attrs[DOT_PLAN].layouts[operand])
                self._spread()
        for root in sorted(self._members, key=self._size, reverse=True):
            self._anchor(root, self._default(self._size(root)))

    def _note_vectors(self, dot: Operation) -> None:
        """With no collective load to transpose an operand, its writer must hold what a reader's vector has.

        Many warps read each element, and one writes it.
        """
        for tile, layout in zip(dot.operands[:2], dot.attrs[DOT_PLAN].layouts, strict=False):
            bits: Sequence[int] = layout.registers[: log2(self._machine.widest_access // tile.type.element_bytes)]
            source, bits = under_views(tile, bits)
            self._read_together.setdefault(self._find(source), bits)

    def _chained(self, dots: list[Operation]) -> set[Node]:
        """The groups of accumulators that become a left operand, or whose dots have such a one."""
        totals = {self._find(op) for op in dots}
        links = [(self._find(op.operands[0]), self._find(op)) for op in dots if self.derived.is_held(op.operands[0])]
        return {group for link in links if link[0] in totals for group in link}

    def _default(self, size: int) -> Layout:
        return self._usual.get(size) or Layout.dealt(size, self._thread_bits)

    def _along_ring(self, load: Operation) -> Layout:
        """Bytes are likely to be widened, so they too come eight at a time."""
        run, tile, thread_bits = load.operands[0].definition.attrs["run"], load.result.type, self._thread_bits
        longest = log2(self._machine.widest_access // max(tile.element_bytes, 2))
        return Layout.dealt(tile.size, thread_bits, run, max(min(len(run), longest, log2(tile.size) - thread_bits), 0))

    def _place_access(self, op: Operation, access: GlobalAccess) -> None:
        thread_bits = self._thread_bits
        if op.kind is gpu.COPY_ASYNC:
            layout = Layout.dealt(self._size(op), thread_bits, access.order, len(access.run))
        else:
            nodes: list[Node] = [op, *filter(self.derived.is_held, op.operands)]
            neighbours = [self._chosen.get(self._find(node)) for node in nodes]
            fitting = (each for each in neighbours if each and access.tolerates(each))
            layout = next(fitting, None) or access.best_layout(
                thread_bits, self._longest_vector(op), self._read_together.get(self._find(op), ())
            )
            if access.writes and (source := neighbours[0]):
                layout = self._exchangeable(access, layout, source)
        op.attrs[LAYOUT] = layout
        self._anchor(op, layout)
        for operand in op.operands:
            self._suggest(operand, layout)
        self._spread()

    def _exchangeable(self, access: GlobalAccess, layout: Layout, source: Layout) -> Layout:
        """A conversion goes in chunks only by the registers that both layouts have. Keeping the warps leaves more."""
        shared = len(set(layout.registers) & set(source.registers))
        if layout.size * access.element_bytes >> max(shared - 2, 0) <= self._machine.shared_limit // 2:
            return layout
        lane_bits, vector = self._machine.lane_bits, access.vector(layout)
        warps = source.threads[lane_bits:]
        lanes = [bit for bit in access.order if bit not in (*vector, *warps)][:lane_bits]
        return Layout.of(layout.size, (*lanes, *[0] * (lane_bits - len(lanes)), *warps), vector)

    def _longest_vector(self, op: Operation) -> int:
        """A longer one would make the group's accesses to wider types skip parts of sectors."""
        widest = self._machine.widest_access
        if self._find(op) in self._chosen:
            return widest
        others = (self.accesses[node] for node in self._members[self._find(op)] if node in self.accesses)
        return min(widest * (1 if other.writes else 2) // other.element_bytes for other in others)

    def _anchor(self, node: Node, layout: Layout) -> None:
        self._usual.setdefault(layout.size, layout)
        self._offer(node, layout)
        self._spread()

    def _offer(self, node: Node, layout: Layout) -> None:
        if (root := self._find(node)) not in self._chosen:
            self._chosen[root] = layout
            self._pending.append(root)

    def _suggest(self, value: Value, layout: Layout) -> None:
        if self.derived.is_held(value):
            self._offer(value, layout)
        for broadcast, needed in self.derived.leaves(value, layout, self._traced):
            self._offer(broadcast.operands[0], needed)

    def _spread(self) -> None:
        while self._pending:
            root = self._pending.popleft()
            layout, members = self._chosen[root], self._members[root]
            for node in members:
                if isinstance(node, Operation) and node.kind in RESHAPING:
                    for result in node.results:
                        self._suggest(result, made_in(node, workable(node, layout)))
            for node in members:
                if isinstance(node, Value):
                    self._spread_back(node, layout)
                elif node not in self.accesses and not _is_dot(node):
                    for operand in node.operands[node.kind is ops.GATHER :]:
                        self._suggest(operand, layout)

    def _spread_back(self, value: Value, layout: Layout) -> None:
        if isinstance(value, Argument):
            for jump in value.block.incoming:
                self._suggest(jump.operands[value.index], layout)
        elif value.op and value.op.kind in (ops.PERMUTE, ops.SLICE) and (view := bit_view(value.op)):
            self._offer(value.op, layout.mapped(view.sources, value.op.operands[0].type.size))

    def _annotate(self) -> None:
        for node in self._parents:
            if isinstance(node, Argument):
                node.facts[LAYOUT] = self._chosen[self._find(node)]
        for op in self.ops:
            if op.kind is not ops.JUMP and op not in self.accesses and not _is_dot(op):
                op.attrs[LAYOUT] = workable(op, self._chosen[self._find(op)])
            if op.kind is ops.HISTOGRAM and op.result.type.shape:
                op.attrs[RESULT_LAYOUT] = self._chosen[self._find(op.result)]
            elif op.kind is ops.GATHER and not self.derived.is_held(op.operands[0]):
                op.attrs[SOURCE_LAYOUT] = self._default(op.operands[0].type.size)


def _is_dot(op: Operation) -> bool:
    return op.kind is ops.DOT or DOT_PLAN in op.attrs


def workable(op: Operation, layout: Layout) -> Layout:
    """A slice picks registers, so the bits that it fixes trade places with others."""
    if op.kind is not ops.SLICE or not (view := bit_view(op)):
        return layout
    spare = iter([bit for bit in layout.registers if bit in view.sources])
    return Layout.of(layout.size, [bit if not bit or bit in view.sources else next(spare, 0) for bit in layout.threads])
