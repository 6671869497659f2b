"""Checks and times the workloads on a GPU: Tilewright, upstream Triton and PyTorch in turn, in one process.

Run it with plain `python`, so that `import triton` gives upstream's. Without that, its columns are left out.
With TILEWRIGHT_TARGET=sim:sm_80 and --check, it needs no GPU. For Intel's GPUs, give --device xpu, or set
TILEWRIGHT_TARGET=opencl: then the tensors are the host's, the sizes are a CPU's, and the times leave out any copies.
"""

import argparse
import contextlib
import functools
import importlib.util
import json
import math
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import torch
from journal import Journal

import tilewright
import tilewright.language
import tilewright.testing

TOLERANCES = {torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}
TF32_TOLERANCE = 2e-3
ROUNDS, REPEATS = 3, 15
SUITES = {"basics": "workloads", "models": "model_workloads"}  # and their modules
# Small ragged sizes for the tiles that are timed. The smallest tiles reach neither TMA nor warp roles.
WIDE_TILE_SHAPES = {
    "matmul": (272, 400, 336),
    "matmul_linear": (200, 304, 336),
    "attention": (2, 384, 128),
    "attention_backward": (2, 256, 64),
    "experts": (40, 2, 144, 256),
    "matmul_int8": (128, 256, 512),
}


class Side(NamedTuple):
    name: str
    workloads: object  # the module
    environment: dict
    only_dots: bool = False

    @contextlib.contextmanager
    def active(self):
        with mock.patch.dict(os.environ, self.environment):
            yield


def load_workloads(compiler, module="workloads"):
    """A copy of a module of workloads and of its kernels, in which `triton` is this compiler."""
    names = ("triton", "triton.language", "kernels", "workloads", "model_kernels", "model_workloads")
    names += ("library_kernels", "library_workloads")
    saved = {name: sys.modules.pop(name) for name in names if name in sys.modules}
    sys.modules.update({"triton": compiler, "triton.language": compiler.language})
    try:
        return importlib.import_module(module)
    finally:
        for name in names:
            sys.modules.pop(name, None)
        sys.modules.update(saved)


def choose_sides(arguments, module):
    ours = load_workloads(tilewright, module)
    name = "sm_80 schedule" if arguments.device == "cuda" or arguments.hopper else "Tilewright"
    sides = [] if arguments.hopper == "only" else [Side(name, ours, {"TILEWRIGHT_HOPPER": "0"})]
    if arguments.hopper:
        sides.append(Side("Hopper schedule", ours, {"TILEWRIGHT_HOPPER": "1"}))
    if not arguments.check and arguments.device != "cpu" and importlib.util.find_spec("triton"):
        import triton

        sides.append(Side("Triton", load_workloads(triton, module), {}))
        if arguments.device == "cuda" and torch.cuda.get_device_capability()[0] == 9:
            sides.append(
                Side("Triton mma.sync", load_workloads(triton, module), {"DISABLE_MMA_V3": "1"}, only_dots=True)
            )
    return sides


def seconds(call, device="cuda"):
    """The median of some calls, each with a cold L2 if the tensors are a GPU's."""
    if device == "cpu":
        return tilewright.testing.do_bench(call, return_mode="median") / 1e3
    flush, gpu = torch.empty(1 << 28, dtype=torch.int8, device=device), getattr(torch, device)
    events = [[gpu.Event(enable_timing=True) for _ in range(2)] for _ in range(REPEATS)]
    call()
    for start, end in events:
        flush.zero_()
        start.record()
        call()
        end.record()
    gpu.synchronize()
    return statistics.median(start.elapsed_time(end) for start, end in events) / 1e3


def right_configs(side, work, exact, failures):
    """The configurations that give the right answer. One may be too large for the card, or fail in upstream."""
    tolerance = TF32_TOLERANCE if work.flops and work.out.dtype == torch.float32 else TOLERANCES[work.out.dtype]
    for config in work.configs:
        work.out.fill_(math.nan)
        try:
            work.launch(config)
        except Exception as error:
            if type(error).__name__ != "OutOfResources" and not side.name.startswith("Triton"):
                raise
            failures.append(f"{side.name} {config}: {error}")
            continue
        error = ((work.out.to(exact.dtype) - exact).norm() / exact.norm()).item()
        if error < tolerance:
            yield config
        else:
            failures.append(f"{side.name} {config}: the error is {error:.3g}")


def measure(name, sides, scale, is_timed):
    """Each side's `seconds` at its best configuration; our `failures`; and upstream's, as `notes`."""
    calls, failures, exact, device = {}, [], None, scale[0]
    widest = torch.float32 if device == "xpu" and not torch.xpu.get_device_properties().has_fp64 else torch.float64
    for side in sides:
        torch.manual_seed(0)
        work = side.workloads.ALL[name](side.workloads.Scale(*scale))
        if side.only_dots and not work.flops:
            continue
        if exact is None:
            inputs = (each.to(widest) if each.is_floating_point() else each for each in work.inputs)
            exact = (work.exact or work.peer)(*inputs).detach()
            if device != "cpu":
                calls["PyTorch"] = sides[0], lambda work=work: work.peer(*work.inputs)
        with side.active():
            launches = [lambda w=work, c=config: w.launch(c) for config in right_configs(side, work, exact, failures)]
            if launches and is_timed:
                calls[side.name] = side, min(launches, key=lambda launch: seconds(launch, device))
    rounds = {name: [] for name in calls if is_timed}
    for _ in range(ROUNDS):
        for name, times in rounds.items():
            with calls[name][0].active():
                times.append(seconds(calls[name][1], device))
    return {
        "seconds": {name: statistics.median(times) for name, times in rounds.items()},
        "failures": [each for each in failures if not each.startswith("Triton")],
        "notes": [each for each in failures if each.startswith("Triton")],
    }


def launch_seconds(sides, device):
    x, y, out = (torch.ones(64, device=device) for _ in range(3))
    calls = {side.name: side.workloads.kernels.add for side in sides if not side.only_dots}
    calls = {name: lambda add=add: add[(1,)](x, y, out, 64, BLOCK=64) for name, add in calls.items()}
    calls["PyTorch"] = lambda: torch.add(x, y, out=out)
    samples = {name: [] for name in calls}
    for _ in range(9):
        for name, call in calls.items():
            getattr(torch, device).synchronize()
            start = time.perf_counter()
            for _ in range(500):
                call()
            samples[name].append((time.perf_counter() - start) / 500)
    return {"seconds": {name: statistics.median(times) for name, times in samples.items()}, "failures": []}


def print_table(rows, sides, device):
    names = [*(side.name for side in sides), "PyTorch"]
    title = os.environ["TILEWRIGHT_TARGET"] if device == "cpu" else getattr(torch, device).get_device_name()
    print(f"\n{title}: microseconds, and speed relative to Triton")
    print(f"{'':18}", *(f"{name:>20}" for name in names))
    for workload, times in rows.items():
        speeds = {n: f"{times['Triton'] / times[n]:6.2f}x" for n in times if "Triton" in times}
        cells = (f"{times[n] * 1e6:12.1f} {speeds.get(n, ''):7}" if n in times else " " * 20 for n in names)
        print(f"{workload:18}", *cells)


def cases(arguments, names, device):
    """The label, the workload and the scale of each row."""
    timed_size = "host" if device == "cpu" else "gpu"  # the host computes the reference
    for dtype in arguments.dtype:
        for name in names:
            label = name if len(arguments.dtype) == 1 else f"{name} {dtype}"
            yield label, name, (device, getattr(torch, dtype), "tiny" if arguments.check else timed_size)
            if arguments.check and dtype == "float16" and name in WIDE_TILE_SHAPES:
                yield f"{label}, wide tiles", name, (device, torch.float16, "gpu", WIDE_TILE_SHAPES[name])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the workloads; by default, all")
    parser.add_argument("--dtype", nargs="+", choices=("float32", "float16", "bfloat16"), default=["float16"])
    parser.add_argument("--device", choices=("cuda", "xpu"), default="cuda", help="of the tensors")
    parser.add_argument("--check", action="store_true", help="small ragged sizes, Tilewright alone, and no timing")
    parser.add_argument("--hopper", nargs="?", const="too", choices=("too", "only"), help="the Hopper schedule")
    parser.add_argument("--suite", nargs="+", choices=SUITES, help="by default the basics, or all if names are given")
    parser.add_argument("--journal", type=Path, help="keep each result in this file, and skip those that it has")
    parser.add_argument("--json", type=Path, help="also write the seconds to this file")
    arguments = parser.parse_args()
    target = os.environ.get("TILEWRIGHT_TARGET", "")
    is_simulated = target.startswith("sim:")
    device = arguments.device = "cpu" if is_simulated or target == "opencl" else arguments.device
    if not (arguments.check if is_simulated else getattr(torch, device).is_available()):
        parser.error("PyTorch sees no GPU; without one, use TILEWRIGHT_TARGET=sim:sm_80 with --check")

    cache = tempfile.TemporaryDirectory()
    os.environ.setdefault("TILEWRIGHT_CACHE_DIR", cache.name)
    os.environ["TRITON_CACHE_DIR"] = cache.name
    os.environ["TILEWRIGHT_ON_SPILL"] = "warn"
    journal, suites = Journal(arguments.journal), arguments.suite or (SUITES if arguments.names else ["basics"])
    sides_of = {suite: choose_sides(arguments, SUITES[suite]) for suite in suites}
    if unknown := set(arguments.names).difference(*(sides[0].workloads.ALL for sides in sides_of.values())):
        parser.error(f"there is no workload {', '.join(sorted(unknown))}")
    for sides in sides_of.values():
        names = [name for name in arguments.names or sides[0].workloads.ALL if name in sides[0].workloads.ALL]
        for label, name, scale in cases(arguments, names, device):
            result = journal.run(label, functools.partial(measure, name, sides, scale, not arguments.check))
            times = (f"| {side} {time * 1e6:.1f} us" for side, time in result.get("seconds", {}).items())
            print(f"{label}:", "\n  ".join(result["failures"] + result.get("notes", [])) or "right", *times, flush=True)
    if not arguments.check and "basics" in sides_of:
        journal.run("launch", functools.partial(launch_seconds, sides_of["basics"], device))
    rows = {label: result.get("seconds", {}) for label, result in journal.results.items()}
    if not arguments.check:
        print_table(rows, sides, device)
    print(f"{len(rows) - len(journal.failed)} of {len(rows)} right")
    if arguments.json:
        arguments.json.write_text(json.dumps(rows, indent=1))
    return bool(journal.failed)


if __name__ == "__main__":
    sys.exit(main())
