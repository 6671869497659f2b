"""Runs the programs of a grid one after another, an operation at a time. One that waits for another steps aside."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tilewright.debug.interpreter import effects, elementwise, reductions, shapes
from tilewright.debug.interpreter.memory import BadAccess, Memory, Pointer
from tilewright.debug.interpreter.numbers import Array, constant_array, dtype_of
from tilewright.errors import CompilationError, KernelError, LaunchError
from tilewright.ir import ops
from tilewright.ir.graph import Block, Function, Module, Operation
from tilewright.ir.match import is_poll
from tilewright.ir.values import Argument, Constant, Value

# These take the operation and its operands, and give its one result.
_PURE = elementwise.HANDLERS | shapes.HANDLERS
# These take the machine first, and give a list of results.
_STATEFUL = effects.HANDLERS | reductions.HANDLERS

_Run = Iterator[Sequence[Array] | None]
_Started = tuple[tuple[int, int, int], _Run]  # a program's ids, and its run


def interpret(module: Module, grid: Sequence[int], arguments: Sequence[Any]) -> None:
    """Run a module's kernel over a grid of up to three axes, of which the first varies fastest.

    There is an argument for each parameter: a number, or for a pointer a `Pointer` or a NumPy array.
    """
    parameters = module.kernel.parameters
    if len(arguments) != len(parameters):
        raise LaunchError(f"{module.kernel.name} takes {len(parameters)} arguments, not {len(arguments)}")
    machine = Machine((*grid, 1, 1, 1)[:3])
    with np.errstate(all="ignore"):
        values = [machine.bind(parameter, argument) for parameter, argument in zip(parameters, arguments, strict=True)]
        width, height, depth = machine.grid
        programs = ((x, y, z) for z in range(depth) for y in range(height) for x in range(width))
        waiting = machine.advance((program, machine.run(module.kernel, values)) for program in programs)
        while waiting:
            waiting = machine.advance(waiting)


class Machine:
    """The state of one launch."""

    def __init__(self, grid: tuple[int, ...]) -> None:
        self.grid = grid
        self.program = (0, 0, 0)
        self.memory = Memory()
        self.slots: dict[Operation, Array] = {}
        self._constants: dict[Function, dict[Value, Array]] = {}

    def bind(self, parameter: Argument, argument: Any) -> Array:
        if not parameter.type.is_pointer:
            return constant_array(Constant(parameter.type, argument))
        if isinstance(argument, np.ndarray):
            argument = Pointer.to(argument)
        if isinstance(argument, Pointer):
            self.memory.expose(parameter.name or f"argument {parameter.index}", argument)
            argument = argument.address
        return np.array(argument, dtype_of(parameter.type))

    def advance(self, programs: Iterable[_Started]) -> list[_Started]:
        """Runs each program until it ends or waits, and gives those that wait."""
        waiting = []
        for self.program, run in programs:
            if next(run) is None:
                waiting.append((self.program, run))
        return waiting

    def call(self, function: Function, arguments: Sequence[Array]) -> Sequence[Array]:
        return next(results for results in self.run(function, arguments) if results is not None)

    def run(self, function: Function, arguments: Sequence[Array]) -> _Run:
        """Yields None whenever a poll finds what it found last time, and at last the function's results."""
        values = self._constants_of(function).copy()
        block = function.entry
        while True:
            values.update(zip(block.arguments, arguments, strict=False))
            op = block.first
            while op and op.next:
                before = values.get(op.result) if is_poll(op) else None
                self._execute(op, values)
                if before is not None and before.tobytes() == values[op.result].tobytes():
                    yield None
                op = op.next
            end = block.terminator
            arguments = [values[operand] for operand in end.operands]
            if end.kind is ops.RETURN:
                yield arguments
                return
            block = _successor(end, arguments)

    def _constants_of(self, function: Function) -> dict[Value, Array]:
        if function not in self._constants:
            operands = (operand for op in function.ops() for operand in op.operands)
            self._constants[function] = {c: constant_array(c) for c in operands if isinstance(c, Constant)}
        return self._constants[function]

    def _execute(self, op: Operation, values: dict[Value, Array]) -> None:
        operands = [values[operand] for operand in op.operands]
        if handler := _PURE.get(op.kind):
            values[op.results[0]] = np.asarray(handler(op, *operands))
        elif handler := _STATEFUL.get(op.kind):
            try:
                values.update(zip(op.results, handler(self, op, *operands), strict=True))
            except BadAccess as fault:
                raise KernelError(f"the {op.kind.name} in program {self.program} {fault}", op.location) from None
        else:
            raise CompilationError(f"the interpreter cannot run `{op.kind.name}`", op.location)


def _successor(end: Operation, operands: Sequence[Array]) -> Block:
    if end.kind is ops.JUMP:
        return end.successors[0]
    if end.kind is ops.BRANCH:
        return end.successors[0 if operands[0] else 1]
    if end.kind is ops.LOOP:
        return end.successors[0 if operands[0] < operands[1] else 1]
    if end.kind is ops.SWITCH:
        cases, selector = list(end.attrs["cases"]), int(operands[0])
        return end.successors[cases.index(selector) if selector in cases else -1]
    raise KernelError(f"the kernel reached `{end.kind.name}`", end.location)
