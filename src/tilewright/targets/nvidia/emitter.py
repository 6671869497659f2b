"""The instructions that the expansion into lanes asks of an NVIDIA GPU."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.kinds import OpKind
from tilewright.ir.types import I32, Type
from tilewright.ir.values import Constant, Value, literal
from tilewright.targets.gpu.emitter import Byte
from tilewright.targets.gpu.lanes.expansion import Handler
from tilewright.targets.gpu.machine import CollectiveMove, MatrixInstruction
from tilewright.targets.nvidia import tensor_cores, widening
from tilewright.targets.nvidia.architectures import Architecture
from tilewright.targets.nvidia.machine import WIDEST_ACCESS

_WHOLE_WARP, _LAST_LANE = -1, 31


def ptx(
    b: Builder, text: str, constraints: str = "", operands: Sequence[Value] = (), results: Sequence[Type] = ()
) -> Sequence[Value]:
    """An instruction that keeps its place."""
    return b.op(ops.ASM, operands, results, text=text, constraints=constraints, convergent=True).results


def _listed(first: int, count: int) -> str:
    return f"{{{', '.join(f'${first + k}' for k in range(count))}}}"


class NvidiaEmitter:
    def __init__(self, architecture: Architecture) -> None:
        self._has_fp8 = architecture.has_fp8

    def handlers(self) -> Mapping[OpKind, Handler]:
        return {}

    def thread_id(self, b: Builder) -> Value:
        return b.value(ops.EXTERN, (), I32, name="llvm.nvvm.read.ptx.sreg.tid.x", pure=True)

    def shuffle(self, b: Builder, word: Value, lane: Value) -> Value:
        return self._shuffle(b, "idx", word, lane)

    def shuffle_xor(self, b: Builder, word: Value, lanes: int) -> Value:
        return self._shuffle(b, "bfly", word, Constant(I32, lanes))

    @staticmethod
    def _shuffle(b: Builder, mode: str, word: Value, lane: Value) -> Value:
        operands = Constant(I32, _WHOLE_WARP), word, lane, Constant(I32, _LAST_LANE)
        return b.value(ops.EXTERN, operands, I32, name=f"llvm.nvvm.shfl.sync.{mode}.i32", convergent=True)

    def reduce_warp(self, b: Builder, kind: OpKind, value: Value) -> Value | None:
        is_bitwise = kind in (ops.AND, ops.OR, ops.XOR)
        if (
            not value.type.is_integer
            or value.type.bits != 32
            or not (is_bitwise or kind in (ops.ADD, ops.MIN, ops.MAX))
        ):
            return None
        letter = "b" if is_bitwise else "s" if value.type.is_signed else "u"
        return ptx(b, f"redux.sync.{kind.name}.{letter}32 $0, $1, 0xffffffff;", "=r,r", [value], [value.type])[0]

    def widen_bytes(self, b: Builder, low: Byte, high: Byte, source: Type, to: Type) -> Value | None:
        return widening.widen_bytes(b, low, high, source, to, self._has_fp8)

    def load_collectively(
        self, b: Builder, move: CollectiveMove, pointer: Value, offset: int, count: int
    ) -> Sequence[Value]:
        name = f"ldmatrix.sync.aligned.m8n8.x{count}{move.name}.shared.b16"
        return ptx(
            b, f"{name} {_listed(0, count)}, [${count}+{offset}];", "=r," * count + "r", [pointer], [I32] * count
        )

    def store_collectively(
        self, b: Builder, move: CollectiveMove, pointer: Value, offset: int, words: Sequence[Value]
    ) -> None:
        name = f"stmatrix.sync.aligned.m8n8.x{len(words)}{move.name}.shared.b16"
        ptx(b, f"{name} [$0+{offset}], {_listed(1, len(words))};", "r" + ",r" * len(words), [pointer, *words])

    def start_copy(
        self, b: Builder, to: Value, offset: int, source: Value, size: int, mask: Value, condition: Value, **hints: Any
    ) -> None:
        """Only a copy of 16 bytes may go around the first-level cache."""
        level = "cg" if size == WIDEST_ACCESS and str(hints.get("cache")).lstrip(".") != "ca" else "ca"
        text, operands = f"cp.async.{level}.shared.global [$0+{offset}], [$1], {size}", [to, source]
        if literal(mask) != 1:
            text, operands = f"{text}, $2", [*operands, b.not_(mask)]
        if literal(condition) != 1:
            text, operands = f"@${len(operands)} {text}", [*operands, condition]
        ptx(b, f"{text};", "r,l" + ",b" * (len(operands) - 2), operands)

    def commit_copies(self, b: Builder) -> None:
        ptx(b, "cp.async.commit_group;")

    def wait_for_copies(self, b: Builder, pending: int) -> None:
        ptx(b, f"cp.async.wait_group {pending};")

    def operand(self, b: Builder, instruction: MatrixInstruction, registers: Sequence[Value]) -> Sequence[Value]:
        return registers

    multiply = staticmethod(tensor_cores.multiply)
