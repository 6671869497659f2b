"""scripts/check_intel.py. How its steps survive hangs and faults is tested with scripts/check_gpu.py."""

import runpy
import sys
from pathlib import Path

import pytest
from devices import TARGETS
from processes import python

from tilewright.compiler.pipeline import optional_passes
from tilewright.runtime.intel.opencl import devices

ROOT = Path(__file__).parents[2]
SCRIPT = ROOT / "scripts" / "check_intel.py"


@pytest.fixture
def script(monkeypatch):
    monkeypatch.setattr(sys, "path", [str(SCRIPT.parent), *sys.path])
    return runpy.run_path(str(SCRIPT))


def test_a_cpu_is_not_passed_off_as_a_gpu(tmp_path):
    python(SCRIPT, "--logs", tmp_path, "--stages", "fuzz", status="xpu" not in TARGETS, **{devices.VARIABLE: "cpu"})
    assert "NOT CHECKED: opencl: its device is a CPU" in (tmp_path / "summary.txt").read_text()


def test_the_steps_name_files_and_passes_that_exist(script):
    narrowed = script["narrowing_steps"]({"opencl-basics": "passed", "xpu-models": "FAILED"})
    assert list(narrowed) == ["xpu-models-no-blocks"]
    assert narrowed["xpu-models-no-blocks"].variables["TILEWRIGHT_DISABLE_PASSES"] in optional_passes()
    words = [word for step in script["test_steps"](["opencl", "xpu"], 1).values() for word in step.command]
    files = [word for word in words if word.startswith(("tests/", "benchmarks/"))]
    assert files and [file for file in files if not (ROOT / file).exists()] == []
