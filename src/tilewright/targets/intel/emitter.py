"""The instructions that the expansion into lanes asks of an Intel GPU."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NoReturn

from tilewright.errors import InternalError
from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.kinds import OpKind
from tilewright.ir.types import F32, I32, Type
from tilewright.ir.values import Value
from tilewright.targets.gpu.emitter import Byte
from tilewright.targets.gpu.lanes.expansion import Handler
from tilewright.targets.intel import dpas
from tilewright.targets.intel.architectures import Architecture
from tilewright.targets.intel.blocks.lanes import HANDLERS
from tilewright.targets.intel.builtins import SCOPES, builtin

_SUB_GROUP, _REDUCE = SCOPES["warp"], 0


class IntelEmitter:
    def __init__(self, architecture: Architecture, sub_group: int) -> None:
        self.has_blocks = architecture.has_block_io and sub_group == architecture.dpas_width
        self._sub_group, self._is_intel_gpu = sub_group, architecture.is_intel_gpu

    def handlers(self) -> Mapping[OpKind, Handler]:
        return HANDLERS

    def thread_id(self, b: Builder) -> Value:
        """OpenCL does not say which work-items form a sub-group, so the local id would not do."""
        (number,), (lane,) = (
            builtin(b, f"BuiltIn{name}", (), I32, pure=True) for name in ("SubgroupId", "SubgroupLocalInvocationId")
        )
        return b.or_(b.mul(number, self._sub_group), lane)

    def shuffle(self, b: Builder, word: Value, lane: Value) -> Value:
        lane = b.and_(lane, self._sub_group - 1)
        return builtin(b, "GroupNonUniformShuffle", (_SUB_GROUP, word, lane), I32, convergent=True)[0]

    def shuffle_xor(self, b: Builder, word: Value, lanes: int) -> Value:
        return builtin(b, "GroupNonUniformShuffleXor", (_SUB_GROUP, word, lanes), I32, convergent=True)[0]

    def reduce_warp(self, b: Builder, kind: OpKind, value: Value) -> Value | None:
        """SPIR-V lets a reduction of floats start from its identity, which would lose NaNs and the sign of a zero.

        Intel's compiler for GPUs gives that only to idle lanes, and there are none.
        """
        type = value.type
        if type is F32 and self._is_intel_gpu and kind in (ops.ADD, ops.MIN, ops.MAX):
            name = "F" + kind.name.title()
        elif type.is_integer and type.bits == 32 and kind in (ops.ADD, ops.MIN, ops.MAX):
            name = ("I" if kind is ops.ADD else "S" if type.is_signed else "U") + kind.name.title()
        else:
            return None
        return builtin(b, f"Group{name}", (_SUB_GROUP, _REDUCE, value), type, convergent=True)[0]

    def widen_bytes(self, b: Builder, low: Byte, high: Byte, source: Type, to: Type) -> Value | None:
        return None

    operand = staticmethod(dpas.operand)
    multiply = staticmethod(dpas.multiply)

    def _absent(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise InternalError("the machine has neither collective moves nor asynchronous copies")

    load_collectively = store_collectively = start_copy = commit_copies = wait_for_copies = _absent
