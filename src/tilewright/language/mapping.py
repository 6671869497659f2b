"""Applies a function of scalars to every element of a tile.

The function is compiled once, on scalars, and then replayed on whole tiles. Each element remembers which block it is
at, and a block's results replace the old ones only for the elements that are there.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tilewright.errors import CompilationError
from tilewright.ir import ops
from tilewright.ir.cfg import reverse_post_order
from tilewright.ir.graph import Block, Function, Operation
from tilewright.ir.types import I32, tile_of
from tilewright.ir.values import Constant, Value
from tilewright.language.context import builder, compilation
from tilewright.language.reductions import reduce_or
from tilewright.language.shapes import cat, reshape
from tilewright.language.tensors import Shape, broadcast_all, static_int, tensor, to_tensor

_FINISHED = -1


def map_elementwise(scalar_fn: Callable[..., Any], *args: Any, pack: int = 1) -> Any:
    """`scalar_fn` of each element, where it may branch and loop. With `pack`, it takes that many of each argument."""
    tiles, pack = broadcast_all(*map(to_tensor, args)), static_int(pack, "pack")
    if not tiles or pack < 1 or tiles[0].numel % pack:
        raise CompilationError("map_elementwise needs tiles whose number of elements is a multiple of `pack`")
    inputs = (
        tiles if pack == 1 else [reshape(tile, -1, pack)[:, lane : lane + 1] for tile in tiles for lane in range(pack)]
    )
    function = Function("mapped", [x.dtype.ir for x in inputs])
    with builder().at(function.entry):
        given = compilation().call(
            scalar_fn, [tensor(p, x.dtype) for p, x in zip(function.parameters, inputs, strict=True)], {}
        )
        scalars = list(map(to_tensor, given if isinstance(given, tuple) else (given,)))
        end = builder().return_(*(scalar.handle for scalar in scalars))
    from tilewright.passes.dead_code import dead_code

    dead_code(function)  # a tile may have been made only to ask for its type
    if len(scalars) % pack or any(value.type.shape for op in function.ops() for value in (*op.operands, *op.results)):
        raise CompilationError(f"the mapped function must work on scalars, and give {pack} for each result")
    handles = _Replay(function, inputs[0].shape).run([x.handle for x in inputs], end.operands)
    lanes = [tensor(handle, scalar.dtype) for handle, scalar in zip(handles, scalars, strict=True)]
    results = []
    for start in range(0, len(lanes), pack):
        whole = lanes[start]
        for lane in lanes[start + 1 : start + pack]:
            whole = cat(whole, lane, dim=1)
        results.append(reshape(whole, tiles[0].shape))
    return results[0] if len(results) == 1 else tuple(results)


class _Replay:
    def __init__(self, function: Function, shape: Shape) -> None:
        self._builder = builder()
        self._shape = shape
        self._numbers = {block: number for number, block in enumerate(reverse_post_order(function))}
        self._tiles: dict[Value, Value] = {}
        self._place: Value = Constant(tile_of(shape, I32), 0)

    def run(self, arguments: Sequence[Value], results: Sequence[Value]) -> list[Value]:
        numbers, location = self._numbers, self._builder.location
        entry, *others = numbers
        self._tiles.update(zip(entry.arguments, arguments, strict=True))
        lasting: list[Value] = [argument for block in others for argument in block.arguments]
        lasting += [result for block in others for op in block.ops for result in op.results]
        self._tiles.update({value: Constant(tile_of(self._shape, value.type), 0) for value in lasting})
        self._replay(entry)

        def sweep(place: Value, *tiles: Value) -> list[Value]:
            self._place = place
            self._tiles.update(zip(lasting, tiles, strict=True))
            for block in others:
                self._replay(block)
            return [self._place, *map(self._tile, lasting)]

        def is_running(place: Value, *_: Value) -> Value:
            return reduce_or(tensor(place) != _FINISHED).handle

        state = [self._place, *map(self._tile, lasting)]
        if any(numbers[target] <= numbers[block] for block in numbers for target in block.successors):
            self._tiles.update(zip(lasting, self._builder.loop_while(state, is_running, sweep)[1:], strict=True))
        else:
            sweep(*state)
        self._builder.location = location
        return list(map(self._tile, results))

    def _tile(self, value: Value) -> Value:
        if isinstance(value, Constant):
            return Constant(tile_of(self._shape, value.type), value.value)
        return self._tiles.get(value) or self._builder.splat(value, self._place.type)  # a lambda may capture it

    def _replay(self, block: Block) -> None:
        make = self._builder
        is_here = make.eq(self._place, self._numbers[block])

        def define(values: Sequence[Value], tiles: Sequence[Value]) -> None:
            for value, tile in zip(values, tiles, strict=True):
                self._tiles[value] = make.select(is_here, tile, self._tiles.get(value, tile))

        *body, end = block.ops
        for op in body:
            make.location = op.location
            define(op.results, self._widened(op, is_here))
        operands, targets = list(map(self._tile, end.operands)), [self._numbers[each] for each in end.successors]
        following: Value = Constant(self._place.type, targets[-1] if targets else _FINISHED)
        if end.kind is ops.JUMP:
            define(end.successors[0].arguments, operands)
        elif targets:
            following = make.select(make.lt(*operands) if end.kind is ops.LOOP else operands[0], targets[0], following)
        self._place = make.select(is_here, following, self._place)

    def _widened(self, op: Operation, is_here: Value) -> Sequence[Value]:
        make, operands = self._builder, list(map(self._tile, op.operands))
        if op.kind in (ops.PROGRAM_ID, ops.NUM_PROGRAMS):
            return [make.splat(make.value(op.kind, (), I32, **op.attrs), self._place.type)]
        if op.kind is ops.HINT:
            return operands
        if op.kind is ops.LOAD:
            operands[1] = make.and_(operands[1], is_here)
        elif op.kind is ops.ASSERT:
            operands[0] = make.or_(operands[0], make.not_(is_here))
        elif not op.kind.is_elementwise and not op.attrs.get("pure"):
            raise CompilationError(f"a mapped function cannot `{op.kind.name}`")
        return make.op(op.kind, operands, [tile_of(self._shape, x.type) for x in op.results], **op.attrs).results
