"""Operations that build vectors and take them apart."""

from __future__ import annotations

from tilewright.ir import ops
from tilewright.ir.graph import Operation
from tilewright.ir.kinds import OpKind
from tilewright.targets.llvm.dialect import Handler
from tilewright.targets.llvm.writer import Writer


def _splat(w: Writer, op: Operation) -> str:
    type = op.result.type
    first = w.value(f"insertelement {w.type(type)} poison, {w.typed(op.operands[0])}, i32 0")
    return w.value(f"shufflevector {w.type(type)} {first}, {w.type(type)} poison, <{type.size} x i32> zeroinitializer")


def _shuffle(w: Writer, op: Operation) -> str:
    first, second = op.operands
    lanes = op.attrs["lanes"]
    picks = ", ".join(f"i32 {lane}" for lane in lanes)
    return w.value(f"shufflevector {w.typed(first)}, {w.typed(second)}, <{len(lanes)} x i32> <{picks}>")


HANDLERS: dict[OpKind, Handler] = {
    ops.SPLAT: _splat,
    ops.SHUFFLE: _shuffle,
    ops.EXTRACT: lambda w, op: w.value(f"extractelement {', '.join(map(w.typed, op.operands))}"),
    ops.INSERT: lambda w, op: w.value(f"insertelement {', '.join(map(w.typed, op.operands))}"),
}
