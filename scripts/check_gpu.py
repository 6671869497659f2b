"""Runs every check and benchmark that needs a GPU, in under ten minutes, from a checkout that need not be installed.

It needs PyTorch, pytest and pytest-xdist; upstream Triton and compute-sanitizer are used if they are there. The most
telling steps come first, and `summary.txt` among the logs is brought up to date after each. A kernel that hangs or
faults costs only its own workload or test.
"""

import argparse
import atexit
import contextlib
import importlib.util
import itertools
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT / "src"), str(ROOT / "benchmarks")]

from journal import Journal  # noqa: E402

from tilewright.targets.nvidia.tools import candidates  # noqa: E402

BENCHMARK = [sys.executable, "benchmarks/gpu.py"]
SUITES = ("basics", "models")
# The stages run in turn, and the steps of each side by side, unless they are timed. These add up to 570 seconds.
LIMITS = {"answers": 100, "timings": 260, "tests": 130, "sanitizers": 80}
PATIENCE = 50  # seconds for one workload or test, after which it has hung
# PyTorch's kernels and those of NVIDIA's libraries, which the references launch. Ours have their Python names.
OTHERS_KERNELS = "^(_Z|nvjet|cudnn|ampere_|sm[0-9]+_)"


class Step(NamedTuple):
    command: list[str]
    variables: dict[str, str] = {}  # noqa: RUF012
    has_journal: bool = False  # it takes `--journal`, so a new process can go on after a workload that killed one
    slowness: float = 1  # multiplies the patience


class Session:
    """Runs steps, and keeps their verdicts on disk."""

    def __init__(self, logs, title, patience=PATIENCE):
        self.logs, self.title, self.patience = logs, title, patience
        self.verdicts, self._lock, self._is_stopping = {}, threading.Lock(), False

    def run_together(self, steps, limit):
        with ThreadPoolExecutor(max(len(steps), 1)) as pool:
            try:
                list(pool.map(lambda name: self.run(name, steps[name], limit), steps))
            except BaseException:  # such as Ctrl-C, which the steps' own process groups don't get
                self._is_stopping = True
                raise

    def run(self, name, step, limit):
        start, log, journal = time.monotonic(), self.logs / f"{name}.log", self.logs / f"{name}.jsonl"
        if step.has_journal:
            journal.write_text("")
        log.write_text("")
        self._note(name, "started")
        command = [*step.command, "--journal", str(journal)] if step.has_journal else step.command
        while True:
            known = len(Journal(journal).results)
            status = self._attempt(command, step, log, journal, start + limit)
            is_late = time.monotonic() >= start + limit or self._is_stopping
            if status == 0 or is_late or not Journal(journal).died_after(known):
                break
        failed = Journal(journal).failed
        verdict = "TIMED OUT" if status is None else "FAILED" if status or failed else "passed"
        tail = log.read_text(errors="replace").splitlines()[
            -1 if verdict == "passed" and "timings" not in name else -20 :
        ]
        lines = [f"== {name}: {verdict} in {time.monotonic() - start:.0f} s", *(line[:200] for line in tail)]
        print("\n".join(lines), flush=True)
        self._note(name, verdict)

    def _attempt(self, command, step, log, journal, deadline):
        """The exit status, or None if it ran out of time or its journal stood still."""
        with log.open("a") as file:
            process = subprocess.Popen(
                command, cwd=ROOT, env=os.environ | step.variables, stdout=file, stderr=file, start_new_session=True
            )
        size, changed = journal.stat().st_size if journal.exists() else None, None
        try:
            while process.poll() is None and time.monotonic() < deadline and not self._is_stopping:
                if size is not None and size != (size := journal.stat().st_size):
                    changed = time.monotonic()
                if changed and time.monotonic() - changed > self.patience * step.slowness:
                    break
                time.sleep(0.05)
            return process.poll()
        finally:
            with contextlib.suppress(ProcessLookupError):  # its workers too, which may outlive it
                os.killpg(process.pid, signal.SIGKILL)
            with contextlib.suppress(subprocess.TimeoutExpired):  # a process in the driver may be slow to die
                process.wait(5)

    def _note(self, name, verdict):
        with self._lock:
            self.verdicts[name] = verdict
            (self.logs / "summary.txt").write_text(self.summary())

    def summary(self):
        lines = [self.title]
        for name, verdict in self.verdicts.items():
            lines.append(f"{name:28}{verdict}")
            for label, result in Journal(self.logs / f"{name}.jsonl").results.items():
                times = [f"{side} {seconds * 1e6:.1f} us" for side, seconds in result.get("seconds", {}).items()]
                if notes := [*result["failures"], *times]:
                    lines.append(f"    {label}: {' | '.join(notes)}")
        return "\n".join(lines) + "\n"


def schedules(is_hopper):
    """The benchmark's flags for each, by the prefix of its steps."""
    return {"": [], "hopper-": ["--hopper", "only"]} if is_hopper else {"": []}


def answer_steps(is_hopper):
    """Whether each workload is right, on each schedule, and whether `torch.compile` is."""
    steps = {}
    for prefix, flags in schedules(is_hopper).items():
        for suite in SUITES:
            steps[prefix + suite] = Step([*BENCHMARK, "--check", "--suite", suite, *flags], has_journal=True)
    compiled = [sys.executable, "-m", "tilewright", "run", "benchmarks/gpu_torch_compile.py"]
    return steps | {"torch-compile": Step(compiled, has_journal=True)}


def describe_machine():
    """The versions of all that the verdicts depend on, and what is missing."""
    info = subprocess.run([sys.executable, "-m", "tilewright", "info"], capture_output=True, text=True, check=False)
    return (info.stdout + info.stderr).rstrip()


def pytest_command(patience):
    workers = max(1, min(4, (os.cpu_count() or 1) // 4))
    flags = ["-v", "--tb=short", "-n", str(workers), "--max-worker-restart", "16"]
    return [sys.executable, "-m", "pytest", *flags, "-p", "past_faults", f"--patience={patience}"]


def test_steps(is_hopper, patience):
    pytest = pytest_command(patience)
    tests = [*pytest, "-k", "cuda", "tests/kernels", "tests/nvidia/test_hardware.py"]
    repeated, hopper_tests = [*pytest, "-p", "on_hardware"], "tests/gpu/test_hopper.py"
    only_compile = ("tests/gpu/test_scaling.py", "tests/gpu/test_stages.py")
    ignored = [f"--ignore={file}" for file in (hopper_tests, *only_compile)]
    dtypes = [*BENCHMARK, "--check", "--suite", *SUITES, "--dtype", "float32", "bfloat16"]
    steps = {
        "tests": Step(tests, {"TILEWRIGHT_HOPPER": "0"}),
        "lowering": Step([*repeated, "tests/gpu", "tests/nvidia/test_instructions.py", *ignored]),
        "dtypes": Step(dtypes, has_journal=True),
    }
    if is_hopper:
        steps["hopper-tests"] = Step(tests, {"TILEWRIGHT_HOPPER": "1"})
        steps["hopper-lowering"] = Step([*repeated, hopper_tests, "tests/nvidia/test_tensor_maps.py"])
        steps["hopper-dtypes"] = Step([*dtypes, "--hopper", "only"], has_journal=True)
    return steps


def sanitizer_steps(sanitizer, is_hopper):
    """Each schedule has verdicts of its own, since racecheck has reported false hazards around mbarriers."""
    common = ["--error-exitcode", "1", "--kernel-name-exclude", f"regex={OTHERS_KERNELS}"]
    # By default it gives up on a program that is slow to reach CUDA, and has ports for only ten that run at once.
    common += ["--target-processes", "application-only", "--launch-timeout", "0", "--max-connections", "32"]
    # cuda-bindings asks the driver for functions that it may lack. We check our own calls' return codes.
    tools = {"memcheck": ["--report-api-errors", "no", "--padding", "256"], "racecheck": [], "synccheck": []}
    steps = {}
    for (prefix, schedule), tool, suite in itertools.product(schedules(is_hopper).items(), tools, SUITES):
        workloads = [*BENCHMARK, "--check", "--suite", suite, *schedule]
        command = [str(sanitizer), "--tool", tool, *tools[tool], *common, *workloads]
        # Without PyTorch's cache, each tensor has bounds of its own.
        steps[f"{prefix}{tool}-{suite}"] = Step(command, {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}, has_journal=True)
    return steps


def make_parser(description, stages):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--logs", type=Path, help="the folder for logs and timings; by default a new temporary one")
    parser.add_argument("--stages", nargs="+", choices=stages, default=list(stages), help="by default, all")
    parser.add_argument("--slower", type=float, default=1, help="multiplies every time limit")
    return parser


def open_session(title, arguments):
    """Its steps get this checkout's source, and a cache that starts empty."""
    logs = (arguments.logs or Path(tempfile.mkdtemp(prefix="tilewright-gpu-"))).resolve()
    logs.mkdir(parents=True, exist_ok=True)
    cache = tempfile.TemporaryDirectory()
    atexit.register(cache.cleanup)
    os.environ["TILEWRIGHT_CACHE_DIR"] = cache.name
    os.environ["PYTHONPATH"] = os.pathsep.join(
        filter(None, [str(ROOT / "src"), str(ROOT / "tests"), os.environ.get("PYTHONPATH")])
    )
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))  # so that the steps are ended too
    session = Session(logs, f"{title}; logs are in {logs}\n{describe_machine()}\n", PATIENCE * arguments.slower)
    print(session.title, flush=True)
    return session


def close_session(session):
    """Whether anything failed."""
    (session.logs / "summary.txt").write_text(session.summary())
    print(f"\n{session.summary()}")
    return any(verdict != "passed" for verdict in session.verdicts.values())


def main():
    parser = make_parser(__doc__, LIMITS)
    parser.add_argument("--simulate", choices=("sm_80", "sm_90"), help="try out the first stage with no GPU")
    arguments = parser.parse_args()
    if arguments.simulate:
        os.environ["TILEWRIGHT_TARGET"] = title = f"sim:{arguments.simulate}"
        is_hopper, stages = arguments.simulate == "sm_90", []
    else:
        import torch

        if not torch.cuda.is_available():
            sys.exit("PyTorch sees no GPU")
        if "tests" in arguments.stages and not shutil.which("nvidia-smi"):
            sys.exit("nvidia-smi is not on the PATH, so the kernel tests would find no GPU and all be skipped")
        title, is_hopper = torch.cuda.get_device_name(), torch.cuda.get_device_capability() == (9, 0)
        stages = arguments.stages
    session = open_session(title, arguments)
    limits = {stage: seconds * arguments.slower for stage, seconds in LIMITS.items()}

    if arguments.simulate:  # which is slow, and bound by the processor
        for name, step in answer_steps(is_hopper).items():
            session.run(name, step, limits["answers"])
    elif "answers" in stages:
        session.run_together(answer_steps(is_hopper), limits["answers"])
    # A schedule that has given a wrong answer would take the other's timings down with it.
    is_trusted = {suite: session.verdicts.get(f"hopper-{suite}", "passed") == "passed" for suite in SUITES}
    hopper = {suite: ["--hopper", "too"] if is_hopper and is_trusted[suite] else [] for suite in SUITES}
    if "timings" in stages:
        end = time.monotonic() + limits["timings"]
        for suite, share in zip(SUITES, (0.6, 1), strict=True):
            # A workload compiles each of its configurations up to four times, for both compilers.
            step = Step([*BENCHMARK, "--suite", suite, *hopper[suite]], has_journal=True, slowness=2)
            session.run(f"timings-{suite}", step, (end - time.monotonic()) * share)
    if "tests" in stages:
        session.run_together(test_steps(is_hopper, session.patience), limits["tests"])
    if "sanitizers" in stages:
        sanitizer = next(iter(candidates("compute-sanitizer")), None)
        session.title += f"compute-sanitizer: {sanitizer or 'not found, so it did not run'}\n"
        steps = sanitizer_steps(sanitizer, is_hopper) if sanitizer else {}
        if importlib.util.find_spec("triton"):
            steps["compile-times"] = Step([sys.executable, "benchmarks/gpu_compile.py", "--rounds", "1"])
        session.run_together(steps, limits["sanitizers"])
    return close_session(session)


if __name__ == "__main__":
    sys.exit(main())
