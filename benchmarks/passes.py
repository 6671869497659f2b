"""What the vectorizer, the retry and the multi-way branch each gain: the same kernel with the pass on and off.

    tilewright run benchmarks/passes.py [--upstream PYTHON]

It needs ptxas and nvdisasm, but no GPU. LLVM and ptxas run in the same way on both sides.
"""

import argparse
import importlib.util
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pass_kernels as kernels
import triton

HALF_KERNELS = {"add_leaky_relu": {}, "weighted_sum": {"terms": 32}, "axpby": {}}
BLOCK = 4096
OPCODES = 64
ON = {}


def off(name):
    return {"disabled_passes": (name,)}


def for_sm_80(kernel, *arguments, **keywords):
    """Compiled as a launch with these arguments would be."""
    with mock.patch.dict(os.environ, TILEWRIGHT_TARGET="sim:sm_80"):
        return kernel.warmup(*arguments, grid=(1,), on_spill="ignore", **keywords)


def aligned(size, dtype):
    memory = np.zeros(size + 16, dtype)
    return memory[-memory.ctypes.data % 16 // memory.itemsize :][:size]


def count_instructions(sass):
    return sum(name != "NOP" for name in re.findall(r"/\*[0-9a-f]{4}\*/\s+(?:@\S+\s+)?(\w+)", sass))


def least_seconds(launches, rounds=40):
    """The launches take turns, so that a busy machine slows them alike."""
    times = [[] for _ in launches]
    for _ in range(rounds):
        for launch, samples in zip(launches, times, strict=True):
            start = time.perf_counter()
            launch()
            samples.append(time.perf_counter() - start)
    return [min(samples) for samples in times]


def upstream_cubins(folder):
    """Runs under upstream Triton."""
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    for name in HALF_KERNELS:
        kernel = getattr(kernels, name)
        types = {arg: "*fp16" if arg.endswith("_ptr") else "i32" for arg in kernel.arg_names} | {"BLOCK": "constexpr"}
        facts = {(k,): [["tt.divisibility", 16]] for k in range(len(types) - 1)}
        built = triton.compile(ASTSource(kernel, types, {"BLOCK": BLOCK}, facts), target=GPUTarget("cuda", 80, 32))
        Path(folder, name).write_bytes(built.asm["cubin"])


def upstream_counts(python):
    from tilewright.targets.nvidia.ptxas import disassemble

    with tempfile.TemporaryDirectory() as folder:
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        subprocess.run([python, "-W", "ignore", __file__, "--cubins", folder], env=variables, check=True)
        return {name: count_instructions(disassemble(Path(folder, name).read_bytes())) for name in HALF_KERNELS}


def packed_halves(upstream):
    print(f"{'SASS instructions, fp16, sm_80':34}{'off':>6}{'on':>6}{'cut':>7}{'Triton':>8}")
    theirs = upstream_counts(upstream) if upstream else {}
    for name, extra in HALF_KERNELS.items():
        arguments = *(aligned(BLOCK, np.float16) for _ in range(3)), BLOCK
        before, after = (
            count_instructions(for_sm_80(getattr(kernels, name), *arguments, BLOCK=BLOCK, **extra, **side).asm["sass"])
            for side in (off("vectorize"), ON)
        )
        print(f"  {name:32}{before:6}{after:6}{1 - after / before:7.0%}{theirs.get(name, '-'):>8}")


def unrolled_scalars(rows=1024, width=16):
    x = np.random.default_rng(0).random(rows * width + 2, np.float32)
    outs = np.zeros((2, rows * width), np.float32)
    before, after = least_seconds(
        [
            lambda out=out, side=side: kernels.smooth_rows[(1,)](x, out, rows, width, **side)
            for out, side in zip(outs, (off("vectorize"), ON), strict=True)
        ],
        rounds=400,
    )
    for out in outs:
        np.testing.assert_allclose(out, 0.25 * x[:-2] + 0.5 * x[1:-1] + 0.25 * x[2:], rtol=1e-6)
    print(f"smooth_rows on the CPU: off {before * 1e6:.1f} us, on {after * 1e6:.1f} us, cut {1 - after / before:.0%}")


def retry(width=8192):
    arguments = *(aligned(width, np.float16) for _ in range(6)), 16, width, width
    for label, side in (("off", off("retry")), ("on", ON)):
        built = for_sm_80(kernels.modulated_norm, *arguments, **side).metadata
        print(f"modulated_norm on sm_80, retry {label}: {built.registers} registers, {built.spill_bytes} bytes spilled")


def interpreter_source():
    lines = [
        "import triton, triton.language as tl",
        "@triton.jit",
        "def machine(code_ptr, length, x_ptr, LANES: tl.constexpr):",
        "    x = tl.load(x_ptr + tl.arange(0, LANES))",
        "    for pc in range(length):",
        "        op = tl.load(code_ptr + pc)",
    ]
    for opcode in range(OPCODES):
        lines += [f"        {'elif' if opcode else 'if'} op == {opcode}:", f"            x = x * 0.5 + {opcode + 1}.0"]
    return "\n".join([*lines, "    tl.store(x_ptr + tl.arange(0, LANES), x)\n"])


def dispatch(length=100_000):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "many_opcodes.py")
        path.write_text(interpreter_source())
        spec = importlib.util.spec_from_file_location(path.stem, path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        x, programs = np.zeros(8, np.float32), [np.full(length, opcode, np.int32) for opcode in (0, OPCODES - 1)]
        for label, side in (("off", off("form_switches")), ("on", ON)):
            launches = [
                lambda code=code, side=side: module.machine[(1,)](code, length, x, 8, **side) for code in programs
            ]
            first, last = (seconds / length * 1e9 for seconds in least_seconds(launches))
            np.testing.assert_allclose(x, 2 * OPCODES)
            switches = launches[0]().asm["optimized"].count("switch ")
            print(
                f"{OPCODES} opcodes on the CPU, form_switches {label}: first {first:.2f} ns, last {last:.2f} ns, "
                f"ratio {last / first:.2f}, switches in the IR: {switches}"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--upstream", help="a Python that has upstream Triton, for its column")
    parser.add_argument("--cubins", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.cubins:
        upstream_cubins(arguments.cubins)
        return
    packed_halves(arguments.upstream)
    unrolled_scalars()
    retry()
    dispatch()


if __name__ == "__main__":
    main()
