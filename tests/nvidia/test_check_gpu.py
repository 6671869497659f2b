"""scripts/check_gpu.py keeps its results, and goes on, when a workload hangs or kills its process."""

import ast
import os
import re
import runpy
import sys
from pathlib import Path

import pytest
from devices import TARGETS

WORKLOADS = """
import os, sys, time
sys.path.insert(0, "benchmarks")
from pathlib import Path
from journal import Journal

cases = {
    "right": lambda: {"failures": [], "seconds": {"ours": 2e-6}},
    "faults": lambda: os._exit(3),
    "hangs": lambda: time.sleep(600),
    "wrong": lambda: {"failures": ["the error is 1"]},
    "last": lambda: {"failures": [], "seconds": {"ours": 5e-6}},
}
journal = Journal(Path(sys.argv[-1]))
for name in sys.argv[1:-2]:
    journal.run(name, cases[name])
sys.exit(bool(journal.failed))
"""
KERNEL_TESTS = """
import time
import mock_cuda, pytest
from tilewright.runtime.cuda.api import call
from tilewright.runtime.cuda.driver import CudaDriver

mock_cuda.install()
gpu = mock_cuda.MockDriver.plugged = mock_cuda.Machine(80)
driver = CudaDriver(0)

@pytest.mark.parametrize("case", ["faults", "after the fault", "wrong", "hangs", "after the hang"])
def test(case):
    time.sleep(600 * (case == "hangs"))
    gpu.fault |= mock_cuda.ILLEGAL_ADDRESS * (case == "faults")
    with driver.current():
        call("cuCtxSynchronize")
    assert case != "wrong", "a wrong answer"
"""
ROOT = Path(__file__).parents[2]


@pytest.fixture
def script(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    return runpy.run_path(str(ROOT / "scripts" / "check_gpu.py"))


def test_a_step_goes_on_after_a_fault_and_a_hang(script, tmp_path):
    def step(*names):
        return script["Step"]([sys.executable, "-c", WORKLOADS, *names], has_journal=True)

    session = script["Session"](tmp_path, "a GPU", patience=3)
    session.run_together({"good": step("right"), "bad": step("right", "faults", "hangs", "wrong", "last")}, 120)
    assert session.verdicts == {"good": "passed", "bad": "FAILED"}
    died = "it hung, or its process died"
    expected = ["right: ours 2.0 us", f"faults: {died}", f"hangs: {died}", "wrong: the error is 1", "last: ours 5.0 us"]
    assert "".join(f"    {line}\n" for line in expected) in (tmp_path / "summary.txt").read_text()


def test_steps_that_never_reach_a_workload_are_not_tried_again(script, tmp_path):
    session, step = script["Session"](tmp_path, "a GPU"), script["Step"]
    session.run("broken", step([sys.executable, "-c", "raise SystemExit('no module')"], has_journal=True), 120)
    session.run("slow", step([sys.executable, "-c", "import time; time.sleep(600)"]), 0.2)
    assert session.verdicts == {"broken": "FAILED", "slow": "TIMED OUT"}
    assert (tmp_path / "broken.log").read_text() == "no module\n"


@pytest.mark.skipif("cuda" in TARGETS, reason="the mock cannot stand beside a real driver")
def test_a_fault_or_a_hang_costs_one_test_and_is_explained_at_once(script, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(str(ROOT / folder) for folder in ("src", "tests")))
    monkeypatch.setattr(os, "cpu_count", lambda: 1)
    (file := tmp_path / "test_kernels.py").write_text(KERNEL_TESTS)
    command = [*script["pytest_command"](patience=3), str(file)]
    script["Session"](tmp_path, "a GPU").run("tests", script["Step"](command), 120)
    log = (tmp_path / "tests.log").read_text()
    assert sorted(re.findall(r"PASSED .*\[(.*)\]", log)) == ["after the fault", "after the hang"]
    at_once = log.partition("= FAILURES =")[0]
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in at_once and "AssertionError: a wrong answer" in at_once


def test_the_sanitizer_leaves_out_pytorchs_kernels_and_none_of_ours(script):
    trees = (ast.parse((ROOT / "benchmarks" / name).read_text()) for name in ("kernels.py", "model_kernels.py"))
    ours = [node.name for tree in trees for node in tree.body if isinstance(node, ast.FunctionDef)]
    others = ["_ZN2at6native29vectorized_elementwise_kernel", "sm90_xmma_gemm_f64f64_f64f64_f64"]
    assert "matmul" in ours and [name for name in ours + others if re.search(script["OTHERS_KERNELS"], name)] == others
