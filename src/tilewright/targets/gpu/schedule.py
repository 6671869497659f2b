"""How a kernel's dots get their operands. This one copies through rings and multiplies from registers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tilewright.analysis.index_bits import log2
from tilewright.ir import ops
from tilewright.ir.graph import Module, Operation
from tilewright.ir.kinds import OpKind
from tilewright.passes.runner import Runner
from tilewright.targets.gpu.dots import DotPlan, legalize_dots, plan_dot
from tilewright.targets.gpu.layout import Layout
from tilewright.targets.gpu.machine import Machine

if TYPE_CHECKING:
    from tilewright.targets.gpu.lanes.expansion import Handler


class Schedule:
    """A machine that has more to offer subclasses it."""

    dot_kinds: tuple[OpKind, ...] = (ops.DOT,)  # their third operand is the accumulator

    def __init__(self, machine: Machine, module: Module, runner: Runner) -> None:
        self.machine, self.module, self.runner = machine, module, runner
        self.thread_bits = machine.lane_bits + log2(runner.options.num_warps)  # of the threads that hold tiles
        self.threads = 1 << self.thread_bits  # all that are launched
        self.handlers: dict[OpKind, Handler] = {}  # for operations of its own
        self.tensor_maps: list[Any] = []
        self.conditions: list[Any] = []

    def arrange(self) -> None:
        """Rewrite padded tile IR, before layouts are chosen."""
        kernel = self.module.kernel
        if any(kernel.ops(ops.DOT)):
            self.runner.step("legalize_dots", self.module, lambda: legalize_dots(kernel, self.machine))
        if any(kernel.ops(ops.LOOP)):
            self.pipeline()

    def pipeline(self) -> None:
        from tilewright.targets.gpu.pipelining import pipeline_loops

        self.runner.apply(self.module, pipeline_loops, self.runner.options.num_stages)

    def plan_dot(self, op: Operation, is_chained: bool) -> DotPlan:
        return plan_dot(op, self.machine, self.thread_bits, is_chained)

    def dot_demands(self, op: Operation, plan: DotPlan) -> list[Layout | None]:
        return list(plan.layouts)
