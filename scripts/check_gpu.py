"""Runs every check and benchmark that needs a GPU, in under eight minutes, from a checkout that need not be installed.

It needs PyTorch, pytest and pytest-xdist; upstream Triton and compute-sanitizer are used if they are there. Each step
has a time limit, so a kernel that hangs costs only its own step. The logs go to a folder, and a summary comes last.
"""

import argparse
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BENCHMARK = [sys.executable, "benchmarks/gpu.py"]
# The steps of a stage run side by side, and the stages in turn. These add up to 460 seconds.
LIMITS = {"checks": 130, "sanitizers": 80, "timings": 250}


def run_step(name, command, limit, logs, **variables):
    """Gives the verdict: "passed", "FAILED" or "TIMED OUT"."""
    start, log = time.monotonic(), logs / f"{name}.log"
    with log.open("w") as file:
        process = subprocess.Popen(
            command, cwd=ROOT, env=os.environ | variables, stdout=file, stderr=file, start_new_session=True
        )
        try:
            verdict = "FAILED" if process.wait(limit) else "passed"
        except subprocess.TimeoutExpired:
            verdict = "TIMED OUT"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    tail = log.read_text(errors="replace").splitlines()[-16 if verdict != "passed" or name == "benchmark" else -1 :]
    lines = [f"== {name}: {verdict} in {time.monotonic() - start:.0f} s", *(line[:200] for line in tail)]
    print("\n".join(lines), flush=True)
    return verdict


def run_stage(steps, limit, logs):
    with ThreadPoolExecutor(max(len(steps), 1)) as pool:
        running = {name: pool.submit(run_step, name, step[0], limit, logs, **step[1]) for name, step in steps.items()}
    return {name: future.result() for name, future in running.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=Path, help="the folder for logs and timings; by default a new temporary one")
    logs = (parser.parse_args().logs or Path(tempfile.mkdtemp(prefix="tilewright-gpu-"))).resolve()
    import torch

    if not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU")
    logs.mkdir(parents=True, exist_ok=True)
    cache = tempfile.TemporaryDirectory()
    os.environ["TILEWRIGHT_CACHE_DIR"] = cache.name
    os.environ["PYTHONPATH"] = os.pathsep.join(
        filter(None, [str(ROOT / "src"), str(ROOT / "tests"), os.environ.get("PYTHONPATH")])
    )
    is_hopper = torch.cuda.get_device_capability() == (9, 0)

    pytest = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-n", str(max(1, min(4, (os.cpu_count() or 1) // 4)))]
    tests = [*pytest, "-k", "cuda", "tests/kernels", "tests/nvidia/test_hardware.py"]
    check = [*BENCHMARK, "--check", "--dtype", "float32", "float16", "bfloat16"]
    steps = {"tests": (tests, {"TILEWRIGHT_HOPPER": "0"}), "workloads": (check, {})}
    # A fault on the GPU fails every later test of its process, so Hopper's tests have processes of their own.
    repeated, hopper_tests = [*pytest, "-p", "on_hardware"], "tests/gpu/test_hopper.py"
    steps["lowering"] = [*repeated, "tests/gpu", "tests/nvidia/test_instructions.py", "--ignore", hopper_tests], {}
    if is_hopper:
        steps |= {"hopper-tests": (tests, {"TILEWRIGHT_HOPPER": "1"}), "hopper-workloads": ([*check, "--hopper"], {})}
        steps["hopper-lowering"] = [*repeated, hopper_tests], {}
    verdicts = run_stage(steps, LIMITS["checks"], logs)
    hopper = ["--hopper"] * (verdicts.get("hopper-workloads") == "passed")

    steps = {}
    if sanitizer := shutil.which("compute-sanitizer"):
        for tool in ("memcheck", "racecheck"):
            # cuda-bindings asks the driver for functions that it may lack. We check our own calls' return codes.
            flags = ["--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
            command = [sanitizer, *flags, *BENCHMARK, "--check", *hopper]
            steps[tool] = command, {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}  # so that each tensor has bounds
    if importlib.util.find_spec("triton"):
        steps["compile-times"] = [sys.executable, "benchmarks/gpu_compile.py", "--rounds", "1"], {}
    verdicts |= run_stage(steps, LIMITS["sanitizers"], logs)

    timing = [*BENCHMARK, *hopper, "--json", str(logs / "seconds.json")]
    verdicts |= run_stage({"benchmark": (timing, {})}, LIMITS["timings"], logs)

    print(f"\n{torch.cuda.get_device_name()}; logs are in {logs}")
    for name, verdict in (dict.fromkeys(("memcheck", "racecheck", "compile-times"), "not run") | verdicts).items():
        print(f"{name:18}{verdict}")
    return any(verdict != "passed" for verdict in verdicts.values())


if __name__ == "__main__":
    sys.exit(main())
