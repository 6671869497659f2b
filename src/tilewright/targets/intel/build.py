"""The way from optimised tile IR to SPIR-V, and through a finalizer to the device's own binary."""

from __future__ import annotations

import base64
import dataclasses
import functools
import time
from typing import TYPE_CHECKING, Any

from tilewright.analysis.interpreters import find_interpreter
from tilewright.ir import ops
from tilewright.ir.graph import Function, Module
from tilewright.ir.printer import print_module
from tilewright.ir.types import F32
from tilewright.ir.values import literal
from tilewright.passes.runner import Runner
from tilewright.targets.base import Build
from tilewright.targets.gpu.context import GpuContext
from tilewright.targets.gpu.layout.pressure import TooMuchShared
from tilewright.targets.gpu.retry import build_with_retry
from tilewright.targets.intel.architectures import ARCHITECTURES, LARGE_REGISTERS, LARGE_REGISTERS_OPTION, Architecture
from tilewright.targets.intel.emitter import IntelEmitter
from tilewright.targets.intel.machine import describe
from tilewright.targets.intel.ocloc import disassemble, find_ocloc
from tilewright.targets.intel.passes import INTEL, LANES, TILES
from tilewright.targets.intel.spirv.codegen import generate_spirv, start_generator
from tilewright.targets.intel.spirv.dialect import SpirvDialect, entry_name, take_scalars_as_bits
from tilewright.targets.intel.stand_ins import define_stand_ins
from tilewright.targets.intel.work_groups import WorkGroup, choose_work_groups
from tilewright.targets.intel.zebin import read_resources
from tilewright.targets.llvm.emit import emit_llvm

if TYPE_CHECKING:
    from tilewright.targets.intel.target import Finalizer

_EXACT_DIVISION = "-cl-fp32-correctly-rounded-divide-sqrt"
# Otherwise some devices address an argument by 32-bit offsets from it, and read zeros before it or past 4 GiB.
_WHOLE_ADDRESSES = "-cl-intel-greater-than-4GB-buffer-required"


def build(
    module: Module, runner: Runner, architecture: Architecture, finalizer: Finalizer | None, stand_ins: bool
) -> Build:
    start_generator()
    if stand_ins:
        architecture = dataclasses.replace(architecture, is_intel_gpu=False)
    runner.run(module, TILES, architecture)
    if _states_its_rounding(module):
        runner = Runner(runner.options._replace(enable_fp_fusion=False), runner.record)
    schedules = {
        name: functools.partial(_build_once, architecture, finalizer, stand_ins, group)
        for name, group in choose_work_groups(module.kernel, runner.options.num_warps, architecture).items()
    }
    interpreter = find_interpreter(module.kernel, runner.options)
    forced = f"the kernel is an interpreter: {interpreter}" if interpreter else ""
    return build_with_retry(module, runner, schedules, architecture.shared_limit, forced)


def context_for(architecture: Architecture, sub_group: int, runner: Runner, low_pressure: bool = False) -> GpuContext:
    return GpuContext(describe(architecture, sub_group), IntelEmitter(architecture, sub_group), runner, low_pressure)


def _build_once(
    architecture: Architecture,
    finalizer: Finalizer | None,
    stand_ins: bool,
    group: WorkGroup,
    module: Module,
    runner: Runner,
    low_pressure: bool,
) -> Build:
    runner, kernel = Runner(runner.options._replace(num_warps=group.sub_groups), runner.record), module.kernel
    context = context_for(architecture, group.sub_group, runner, low_pressure)
    try:
        runner.run(module, INTEL, context)
    except TooMuchShared as error:
        return Build(b"", {"shared": error.needed})
    runner.run(module, LANES, architecture)
    runner.stage("lanes", lambda: print_module(module))
    options = [_EXACT_DIVISION] * _is_exact(kernel)
    if architecture.is_intel_gpu:
        options += [_WHOLE_ADDRESSES, *[LARGE_REGISTERS_OPTION] * (group.registers == LARGE_REGISTERS)]
    kernel.name, shared = entry_name(kernel.name), kernel.attrs.get("shared_bytes", 0)
    take_scalars_as_bits(kernel)
    text = emit_llvm(
        module, SpirvDialect(group, shared, architecture.is_intel_gpu), runner.options.enable_fp_fusion, has_lines=False
    )
    runner.stage("llvm", lambda: text)
    spirv = generate_spirv(define_stand_ins(text, group.sub_group) if stand_ins else text)
    runner.stage("spirv", lambda: generate_spirv(text, as_text=True).decode())
    metadata: dict[str, Any] = {
        "entry": kernel.name,
        "arch": architecture.name,
        "threads": group.threads,
        "sub_group": group.sub_group,
        "shared": shared,
        "options": " ".join(options),
        "reports": kernel.attrs.get("reports", ()),
        "registers": None,
        "spill_bytes": None,
        "native": None,
    }
    if finalizer:
        metadata |= _finalize(finalizer, spirv, metadata["options"], architecture, runner)
    return Build(spirv, metadata)


def _finalize(
    finalizer: Finalizer, spirv: bytes, options: str, architecture: Architecture, runner: Runner
) -> dict[str, Any]:
    start = time.perf_counter()
    native = finalizer.finalize(spirv, options)
    facts: dict[str, Any] = {"native": base64.b64encode(native).decode()}
    if resources := read_resources(native):
        facts |= {
            "registers": resources.registers,
            "spill_bytes": resources.spill_bytes,
            "private_bytes": resources.private_bytes,
        }
        if runner.record and architecture.name in ARCHITECTURES and find_ocloc():
            runner.stage("xe", lambda: disassemble(native, architecture.name), time.perf_counter() - start)
    return facts


def _is_exact(kernel: Function) -> bool:
    """Whether it wants a division or a square root correctly rounded. OpenCL grants that only to a whole program."""
    return any(
        op.result.type is F32 and (op.attrs.get("precise") or op.attrs.get("fn") == "precise_sqrt")
        for op in kernel.ops(ops.DIV, ops.MATH)
    )


def _states_its_rounding(module: Module) -> bool:
    """Whether it has a sum or a product that is written as an `fma` so as not to be fused, as `libdevice.add_rn` is.

    Intel's compiler would simplify that and then fuse it, and SPIR-V can forbid fusing only to a whole kernel.
    """
    constants = (map(literal, op.operands) for function in module.functions for op in function.ops(ops.FMA))
    return any(a in (1, -1) or b in (1, -1) or repr(c) == "-0.0" for a, b, c in constants)
