"""Runs every check and benchmark on an Intel GPU, in about half an hour, from a checkout that need not be installed.

It needs tilewright[intel], PyTorch, pytest and pytest-xdist. With a PyTorch built for XPU and tilewright[xpu], it also
checks `xpu` tensors, and times Intel's Triton if that is there. The most telling steps come first, and `summary.txt`
among the logs is brought up to date after each. A kernel that hangs or faults costs only its own workload or test.
"""

import subprocess
import sys

from check_gpu import BENCHMARK, SUITES, Step, close_session, make_parser, open_session, pytest_command

LIMITS = {"answers": 240, "tests": 600, "timings": 600, "fuzz": 360}  # seconds for each stage
FUZZED = 150  # kernels for each of two processes
# The tests in these that take the `target` fixture run on every device.
SHARED_TESTS = [f"tests/{name}" for name in ("kernels", "language", "frontend", "debug", "runtime/test_arguments.py")]
# Each is asked in a process of its own, since a driver may hang or crash.
PROBES = {
    "opencl": "from tilewright.runtime.intel.opencl import devices as d\n"
    "print(d.kind_of(d.all_devices()[d.choose_device()]))",
    "xpu": "import torch\nprint('gpu' if torch.xpu.is_available() else '')",
}
# The variables and the benchmark's flags for each way to the device.
WAYS = {"opencl": ({"TILEWRIGHT_TARGET": "opencl"}, []), "xpu": ({"TILEWRIGHT_TARGET": ""}, ["--device", "xpu"])}


def device_kind(way, patience):
    """`gpu` or `cpu`, or else why there is neither."""
    try:
        probe = subprocess.run([sys.executable, "-c", PROBES[way]], capture_output=True, text=True, timeout=patience)
    except subprocess.TimeoutExpired:
        return "its driver hung"
    return probe.stdout.strip() or " ".join(probe.stderr.splitlines()[-2:]) or "it has no device"


def benchmark(way, *flags, slowness=1, **variables):
    own_variables, own_flags = WAYS[way]
    return Step([*BENCHMARK, *own_flags, *flags], own_variables | variables, has_journal=True, slowness=slowness)


def answer_steps(ways):
    """Whether each workload is right in float16, which has DPAS and the block instructions."""
    return {f"{way}-{suite}": benchmark(way, "--check", "--suite", suite) for way in ways for suite in SUITES}


def narrowing_steps(verdicts):
    """A suite that was wrong runs again without block instructions, to tell their faults from DPAS's."""
    failed = [name.split("-") for name, verdict in verdicts.items() if verdict == "FAILED"]
    return {
        f"{way}-{suite}-no-blocks": benchmark(way, "--check", "--suite", suite, TILEWRIGHT_DISABLE_PASSES="use_blocks")
        for way, suite in failed
    }


def test_steps(ways, patience):
    own_tests = {"opencl": "tests/opencl", "xpu": "tests/intel/test_xpu_hardware.py"}
    steps = {}
    for way in ways:
        steps[f"{way}-tests"] = Step([*pytest_command(patience), "-k", way, *SHARED_TESTS, own_tests[way]])
        steps[f"{way}-dtypes"] = benchmark(way, "--check", "--suite", *SUITES, "--dtype", "float32", "bfloat16")
    return steps


def fuzz_steps(logs):
    fuzzer = [sys.executable, "-m", "tilewright.fuzz", "--target", "opencl", "--count", str(FUZZED), "--keep", "1"]
    fuzzer += ["--timeout", "60", "--output", str(logs / "fuzz-failures")]
    return {f"fuzz-{first}": Step([*fuzzer, "--first", str(first)]) for first in (0, FUZZED)}


def main():
    parser = make_parser(__doc__, LIMITS)
    parser.add_argument("--on-cpu", action="store_true", help="try it out on Intel's OpenCL runtime for CPUs")
    arguments = parser.parse_args()
    session = open_session("Intel", arguments)
    kinds = {way: device_kind(way, session.patience) for way in WAYS}
    ways = [way for way, kind in kinds.items() if kind == "gpu" or (kind == "cpu" and arguments.on_cpu)]
    for way, kind in kinds.items():
        if way not in ways:
            session.title += f"NOT CHECKED: {way}: {'its device is a CPU' if kind == 'cpu' else kind}\n"
    if not ways:
        close_session(session)
        sys.exit("no Intel GPU was found; --on-cpu runs the checks without one")
    limits = {stage: LIMITS[stage] * arguments.slower for stage in arguments.stages}

    if "answers" in limits:
        session.run_together(answer_steps(ways), limits["answers"])
        session.run_together(narrowing_steps(session.verdicts), limits["answers"])
    if "tests" in limits:
        session.run_together(test_steps(ways, session.patience), limits["tests"])
    if "timings" in limits:  # the kernels are the same either way, and only xpu has peers to compare with
        for suite in SUITES:
            step = benchmark(ways[-1], "--suite", suite, slowness=3)
            session.run(f"{ways[-1]}-timings-{suite}", step, limits["timings"] / len(SUITES))
    if "fuzz" in limits and "opencl" in ways:
        session.run_together(fuzz_steps(session.logs), limits["fuzz"])
    return close_session(session)


if __name__ == "__main__":
    sys.exit(main())
