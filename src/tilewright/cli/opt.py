"""`tilewright opt FILE --passes a,b` runs passes on IR text and prints the result."""

from __future__ import annotations

import argparse
import functools
import sys
from collections.abc import Callable
from pathlib import Path

from tilewright.compiler.pipeline import COMMON, optimize
from tilewright.errors import TilewrightError
from tilewright.ir.graph import Module
from tilewright.ir.parser import parse_module
from tilewright.ir.printer import print_module
from tilewright.options import Options
from tilewright.passes.hoist_loads import hoist_loads
from tilewright.passes.low_pressure import LOW_PRESSURE
from tilewright.passes.runner import Record, Runner
from tilewright.passes.vectorizer import vectorize
from tilewright.targets.cpu import unit
from tilewright.targets.cpu.fusion.plan import Plan
from tilewright.targets.cpu.fusion.text import print_plan, read_plan
from tilewright.targets.cpu.passes import TILE_PASSES, CpuBuild
from tilewright.targets.cpu.vector_costs import CpuCosts
from tilewright.targets.intel import passes as intel
from tilewright.targets.intel.architectures import ARCHITECTURES
from tilewright.targets.intel.build import context_for
from tilewright.targets.nvidia.architectures import Architecture, parse_architecture
from tilewright.targets.nvidia.build import lowering_for
from tilewright.targets.nvidia.hopper.schedule import HOPPER
from tilewright.targets.nvidia.ptx.passes import LANES, LaneBuild
from tilewright.targets.nvidia.vector_costs import NvidiaCosts

_PLAIN = {row.public_name: row._replace(when=lambda _: True) for row in (*TILE_PASSES, *COMMON, *LOW_PRESSURE)}
_FOR_GPUS = {row.name: row for row in (*HOPPER, *LANES) if row.name not in _PLAIN}
_FOR_INTEL = {row.name: (row, table) for table in intel.PIPELINES for row in table if row.name not in _PLAIN}
_NAMES = ["default", "gpu", *sorted({*_PLAIN, *_FOR_GPUS, *_FOR_INTEL})]
_UNITS = {"avx2": unit.AVX2, "avx512": unit.AVX512, "neon": unit.NEON}
_COSTS: dict[str, Callable[[], CpuCosts | NvidiaCosts]] = {
    **{name: functools.partial(CpuCosts, vectors) for name, vectors in _UNITS.items()},
    "nvidia": NvidiaCosts,
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="IR text, or - for standard input")
    parser.add_argument(
        "--passes",
        type=_pass_names,
        default=["default"],
        metavar="A,B",
        help=f"which to run, in order; `default` is the common pipeline, and `gpu` the lowering to lane IR "
        f"(from: {', '.join(_NAMES)})",
    )
    parser.add_argument(
        "--costs", choices=_COSTS, default="avx2", help="the processor that passes tune for (default: avx2)"
    )
    parser.add_argument("--arch", help="the GPU that the GPU passes lower for, such as sm_80 or bmg")
    parser.add_argument("--num-warps", type=int, choices=(1, 2, 4, 8, 16, 32), default=Options().num_warps)
    parser.add_argument("--num-stages", type=int, choices=range(1, 17), default=Options().num_stages, metavar="1..16")
    parser.add_argument(
        "--budget", type=int, default=65536, help="the bytes of live tiles that hoist_loads allows a CPU"
    )
    parser.add_argument("--log", action="store_true", help="write the vectorizer's log to standard error")
    parser.add_argument("--locations", action="store_true", help="print each operation's source location")


def main(arguments: argparse.Namespace) -> None:
    module, plan = _read(arguments.file)
    runner = Runner(
        Options(num_warps=arguments.num_warps, num_stages=arguments.num_stages), Record() if arguments.log else None
    )
    runner.verifies = True
    cpu = CpuBuild(module, runner, _UNITS.get(arguments.costs, unit.AVX2), plan)
    for name in arguments.passes:
        if name != "lower_plan":
            cpu.plan = None  # which the pass would outdate
        if name == "default":
            optimize(module, runner)
        elif arguments.arch in ARCHITECTURES and name not in _PLAIN:
            _run_for_intel(module, runner, name, arguments.arch)
        elif arguments.arch and name not in _PLAIN:
            _run_for_gpu(module, runner, name, parse_architecture(arguments.arch))
        elif name == vectorize.__name__:
            runner.apply(module, vectorize, _COSTS[arguments.costs](), runner)
        elif name == hoist_loads.__name__:
            runner.apply(module, hoist_loads, arguments.budget)
        elif name not in _PLAIN:
            raise TilewrightError(f"{name} is for a GPU, so it needs --arch, as in --arch sm_80")
        else:
            runner.run(module, [_PLAIN[name]], cpu)
    for _, note in runner.record.notes if runner.record else ():
        print(note, file=sys.stderr)
    print(print_module(module, arguments.locations), end="")
    if cpu.plan:
        print(f"\n{print_plan(module.kernel, cpu.plan, arguments.locations)}", end="")


def _run_for_gpu(module: Module, runner: Runner, name: str, number: int) -> None:
    architecture, row = Architecture(number, hopper=number == 90), _FOR_GPUS.get(name)
    context, table = lowering_for(module, runner, architecture)
    if row is None and name != "gpu":
        raise TilewrightError(f"{name} is for Intel's GPUs, as in --arch bmg")
    if row is None:
        runner.run(module, table, context)
    elif row in LANES:
        runner.run(module, [row], LaneBuild(architecture, runner))
    elif row in table or architecture.hopper:
        runner.run(module, [row], context)
    else:
        raise TilewrightError(f"{name} belongs to the Hopper schedule, so it needs --arch sm_90")


def _run_for_intel(module: Module, runner: Runner, name: str, device: str) -> None:
    """With `num_warps` sub-groups, as wide as DPAS wants them."""
    architecture = ARCHITECTURES[device]
    context = context_for(architecture, architecture.dpas_width or 16, runner)
    if name == "gpu":
        runner.run(module, intel.TILES, architecture)
        runner.run(module, intel.INTEL, context)
    elif name in _FOR_INTEL:
        row, table = _FOR_INTEL[name]
        runner.run(module, [row], context if table is intel.INTEL else architecture)
    else:
        raise TilewrightError(f"{name} is for NVIDIA's GPUs, as in --arch sm_90")


def _pass_names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",") if name.strip()]
    for name in names:
        if name not in _NAMES:
            raise argparse.ArgumentTypeError(f"there is no pass {name!r}; choose from {', '.join(_NAMES)}")
    return names


def _read(file: str) -> tuple[Module, Plan | None]:
    try:
        data = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    except OSError as error:
        raise TilewrightError(f"cannot read {file}: {error.strerror}") from error
    plans: list[Plan] = []
    text, name = data.decode("utf-8-sig", errors="replace"), "<stdin>" if file == "-" else file
    module = parse_module(text, name, sections={"plan": lambda *given: plans.append(read_plan(*given))})
    return module, plans[0] if plans else None
