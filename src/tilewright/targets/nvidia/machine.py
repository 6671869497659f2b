"""An NVIDIA GPU, as the GPU lowering needs to know it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.graph import Module
from tilewright.ir.kinds import OpKind
from tilewright.ir.types import I32, Type
from tilewright.ir.values import Constant, Value, literal
from tilewright.passes.runner import Runner
from tilewright.targets.gpu.machine import WIDEST_ACCESS, WORD, Byte, MatrixInstruction
from tilewright.targets.gpu.schedule import Schedule
from tilewright.targets.nvidia import tensor_cores, widening
from tilewright.targets.nvidia.architectures import REGISTER_FILE, Architecture

_WHOLE_WARP, _LAST_LANE = -1, 31


def ptx(
    b: Builder, text: str, constraints: str = "", operands: Sequence[Value] = (), results: Sequence[Type] = ()
) -> Sequence[Value]:
    """An instruction that keeps its place."""
    return b.op(ops.ASM, operands, results, text=text, constraints=constraints, convergent=True).results


def _listed(first: int, count: int) -> str:
    return f"{{{', '.join(f'${first + k}' for k in range(count))}}}"


class NvidiaMachine:
    lane_bits = 5
    registers = REGISTER_FILE
    loads_matrices = True

    def __init__(self, number: int, shared_limit: int, hopper: bool = False) -> None:
        self.shared_limit, self.hopper = shared_limit, hopper
        self.stores_matrices, self._has_fp8 = number >= 90, Architecture(number).has_fp8
        self.widest_sum = WIDEST_ACCESS if number >= 90 else WORD

    def schedule(self, module: Module, runner: Runner, recompute: bool) -> Schedule:
        if self.hopper and runner.options.num_warps >= 4 and any(module.kernel.ops(ops.DOT)):
            from tilewright.targets.nvidia.hopper.schedule import HopperSchedule

            return HopperSchedule(self, module, runner, recompute)
        return Schedule(self, module, runner, recompute)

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

    def load_matrices(self, b: Builder, pointer: Value, offset: int, count: int, transposed: bool) -> Sequence[Value]:
        name = f"ldmatrix.sync.aligned.m8n8.x{count}{'.trans' * transposed}.shared.b16"
        return ptx(
            b, f"{name} {_listed(0, count)}, [${count}+{offset}];", "=r," * count + "r", [pointer], [I32] * count
        )

    def store_matrices(self, b: Builder, pointer: Value, offset: int, words: Sequence[Value], transposed: bool) -> None:
        name = f"stmatrix.sync.aligned.m8n8.x{len(words)}{'.trans' * transposed}.shared.b16"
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

    def matrix_instruction(self, a: Type, b: Type, c: Type) -> MatrixInstruction | None:
        return tensor_cores.matrix_instruction(a, b, c, self._has_fp8)

    multiply = staticmethod(tensor_cores.multiply)
