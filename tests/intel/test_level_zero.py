"""The `xpu` back end on Intel's real Level Zero driver, in its mode for no hardware.

The driver then builds and loads modules and checks launches, as whichever GPU it is told to be, but runs nothing.
`TILEWRIGHT_TEST_LEVEL_ZERO` names the folder of `libze_intel_gpu.so.1`, if that is not the system's. A folder that
packages of a newer system were unpacked into may have its own dynamic loader, which is then used.
"""

import importlib.util
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from processes import environment, finish

from tilewright.targets.intel.architectures import ARCHITECTURES

SYSTEM = Path("/usr/lib/x86_64-linux-gnu")
FOLDER = Path(os.environ.get("TILEWRIGHT_TEST_LEVEL_ZERO", SYSTEM))
DRIVER, LOADER = FOLDER / "libze_intel_gpu.so.1", FOLDER / "ld-linux-x86-64.so.2"
NO_HARDWARE = {
    "NEOReadDebugKeys": 1, "SetCommandStreamReceiver": 1, "UseAubStream": 0,
    "UseBindlessMode": 0, "UseExternalAllocatorForSshAndDsh": 0, "SYCL_UR_USE_LEVEL_ZERO_V2": 0,
    "NEO_CACHE_PERSISTENT": 0, "ZE_ENABLE_ALT_DRIVERS": DRIVER,
}  # fmt: skip
pytestmark = [
    pytest.mark.skipif(not DRIVER.exists(), reason="needs Intel's Level Zero driver, the package libze-intel-gpu1"),
    pytest.mark.skipif(not all(map(importlib.util.find_spec, ("dpctl", "torch"))), reason="needs dpctl and PyTorch"),
]


def on_driver(name, folder, *words):
    loader = [LOADER, "--library-path", f"{FOLDER}:{SYSTEM}"] if FOLDER != SYSTEM and LOADER.exists() else []
    variables = environment(**NO_HARDWARE, ProductFamilyOverride=name, TILEWRIGHT_CACHE_DIR=folder / "cache")
    variables["HardwareInfoOverride"] = f"2x4x{512 // ARCHITECTURES[name].register_bytes}"  # slices, cores, engines
    variables["PYTHONPATH"] += f"{os.pathsep}{Path(__file__).parent.parent}"
    command = [*loader, sys.executable, Path(__file__).with_name("on_level_zero.py"), *words]
    pipe = subprocess.PIPE
    output, _ = finish(subprocess.Popen(command, cwd=folder, env=variables, stdout=pipe, stderr=pipe, text=True))
    if (found := json.loads(output.splitlines()[-1])) is None:
        pytest.skip(f"this release of the driver cannot stand in for {name}")
    return found


@pytest.mark.parametrize("name", list(ARCHITECTURES))
def test_kernels_build_and_launch_and_bad_ones_are_refused(name, tmp_path):
    found, known = on_driver(name, tmp_path), ARCHITECTURES[name]
    assert found["architecture"] == json.loads(json.dumps(vars(known))) and found["cores"] == 8
    assert all(registers in (128, 256) and not spills for registers, spills in found["kernels"])
    assert found["registers"] == [128, 256]
    assert found["is_stateless"] and found["indirect"] == 7 and found["located"] == "xpu:0"
    assert [found[launch] for launch in ("largest grid", "null", "log", "native")] == [None] * 4
    refusal = found["another's doubles"]  # built for pvc, and so built again from its SPIR-V
    assert refusal is None if known.has_fp64 else re.match("(?s)CompilationError: Intel's compiler .*Double", refusal)
    assert found["bad binary"].startswith("LaunchError: loading the kernel failed: ZE_RESULT_ERROR_")
    assert "is not in memory that xpu:0 can reach" in found["bad pointer"]
    assert "is too large" in found["bad grid"]
    assert found["bad work-group"] == "LaunchError: SYCL refused the launch of add"


def test_spills_are_reported_and_other_processes_reuse_or_repeat_the_build(tmp_path):
    cold = on_driver("bmg", tmp_path, "checks")
    assert cold["spill"].startswith("OutOfResources: hoard spills") and cold["spills"] > 0
    assert cold["sanitized"] is None and cold["tuned"] == 2
    assert on_driver("bmg", tmp_path, "warm")["kernels"] == cold["kernels"]
    assert on_driver("bmg", tmp_path, "worker") is True
