"""Cold compile times for a GPU, from source to cubin, beside upstream Triton's. It needs no GPU.

Each compiler runs in fresh processes with an empty cache, in turn. Times are processor time, ptxas included, and the
least of the rounds. Start-up is left out: a small kernel is compiled first.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile

UNIT_STRIDES = {"a_col": 1, "b_col": 1, "c_col": 1}
BUILDS = {  # kernel, constants, warps
    "start-up": ("add", {"BLOCK": 16}, 4),
    "add": ("add", {"BLOCK": 1024}, 4),
    "softmax": ("softmax", {"BLOCK": 8192}, 8),
    "layer_norm": ("layer_norm", {"BLOCK": 8192}, 8),
    "cumsum": ("cumsum", {"BLOCK": 8192}, 8),
    "transpose": ("transpose", {"BLOCK": 64}, 4),
    "matmul 64x64x32": ("matmul", {"BM": 64, "BN": 64, "BK": 32, "GROUP": 8} | UNIT_STRIDES, 4),
    "matmul 128x256x64": ("matmul", {"BM": 128, "BN": 256, "BK": 64, "GROUP": 8} | UNIT_STRIDES, 8),
    "matmul, descriptors": ("matmul_descriptors", {"BM": 64, "BN": 64, "BK": 64}, 4),
    "attention": ("causal_attention", {"D": 128, "BM": 128, "BN": 64}, 8),
}


def processor_seconds():
    import resource

    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def compile_all(arch):
    """With whatever `import triton` gives."""
    import kernels
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    times = {}
    for label, (name, constants, warps) in BUILDS.items():
        kernel = getattr(kernels, name)
        types = {arg: "*fp16" if arg.endswith("_ptr") else "i32" for arg in kernel.arg_names}
        types |= {arg: "fp32" for arg in ("eps", "scale") if arg in types} | dict.fromkeys(constants, "constexpr")
        aligned = {(k,): [["tt.divisibility", 16]] for k, type in enumerate(types.values()) if type in ("*fp16", "i32")}
        start = processor_seconds()
        source = ASTSource(kernel, types, constants, aligned)
        triton.compile(source, target=GPUTarget("cuda", arch, 32), options={"num_warps": warps, "num_stages": 3})
        times[label] = processor_seconds() - start
    del times["start-up"]
    return times


def run_cold(command, arch):
    with tempfile.TemporaryDirectory() as cache:
        variables = os.environ | {"TRITON_CACHE_DIR": cache, "TILEWRIGHT_CACHE_DIR": cache}
        run = subprocess.run([*command, __file__, "--worker", str(arch)], env=variables, capture_output=True, text=True)
    if run.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{run.stderr}")
    return json.loads(run.stdout.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--upstream", default=sys.executable, help="a Python that has upstream Triton")
    parser.add_argument("--arch", type=int, nargs="+", default=[80, 90])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--worker", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker:
        return print(json.dumps(compile_all(arguments.worker)))
    commands = [sys.executable, "-m", "tilewright", "run"], [arguments.upstream]
    for arch in arguments.arch:
        rounds = [[run_cold(command, arch) for command in commands] for _ in range(arguments.rounds)]
        rows = {label: [min(each[side][label] for each in rounds) for side in (0, 1)] for label in rounds[0][0]}
        rows["in all"] = [sum(side) for side in zip(*rows.values(), strict=True)]
        print(f"{f'sm_{arch}, seconds':22}{'Tilewright':>11}{'Triton':>9}{'ratio':>8}")
        for label, (ours, theirs) in rows.items():
            print(f"{label:22}{ours:11.2f}{theirs:9.2f}{ours / theirs:8.2f}")
    return None


if __name__ == "__main__":
    main()
