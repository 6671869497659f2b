"""The `opencl` target on Intel's real graphics driver, in its mode for no hardware, which runs nothing.

It does describe the GPU, build kernels, and check buffers, arguments and launches. The driver is looked for beside
Level Zero's: see `intel/test_level_zero.py`.
"""

import json
import subprocess
import sys

import pytest
from intel.test_level_zero import FOLDER, LOADER, NO_HARDWARE, SYSTEM
from processes import environment, finish, write

from tilewright.runtime.intel.opencl import devices
from tilewright.targets.intel.architectures import ARCHITECTURES

DRIVER = FOLDER / "intel-opencl" / "libigdrcl.so"
pytestmark = pytest.mark.skipif(not DRIVER.exists(), reason="needs Intel's OpenCL driver, the package intel-opencl-icd")
# With no hardware, a copy would wait for ever for a timestamp or for the copy engine.
NO_WAITS = ("TimestampWaitForQueues", "TimestampWaitForEvents", "BlitterForEnqueueOperations", "CopyWithStagingBuffers")
PROGRAM = """
    import json, mmap, numpy as np, tilewright as tw, tilewright.language as tl
    from tilewright.runtime.intel.opencl import memory

    @tw.jit
    def matmul(a, b, c, K):
        i, k, total = tl.arange(0, 32), tl.arange(0, 32), tl.zeros((32, 32), tl.float32)
        for start in range(0, K, 32):
            left = tl.load(a + i[:, None] * K + (start + k)[None, :])
            total = tl.dot(left, tl.load(b + (start + k)[:, None] * 32 + i[None, :]), total)
        tl.store(c + i[:, None] * 32 + i[None, :], total)

    mapped, map_region = [], memory.Transfer._map
    memory.Transfer._map = lambda *given: mapped.append(map_region(*given)) or mapped[-1]
    a, b = (np.frombuffer(mmap.mmap(-1, 1 << 20), np.float16, offset=16) for _ in range(2))  # as malloc places them
    c = np.zeros((33, 32), np.float32)
    kernel = matmul[(1,)](a, b, c[1:], 8192)
    has, dpas = vars(kernel.driver.target.architecture), "MatrixMultiplyAccumulate" in kernel.asm["llvm"]
    print(json.dumps([has, kernel.metadata.registers, kernel.metadata.spill_bytes, sum(mapped), dpas]))
"""


def on_driver(name, engines, folder):
    loader = [LOADER, "--library-path", f"{FOLDER}:{SYSTEM}"] if FOLDER != SYSTEM and LOADER.exists() else []
    variables = NO_HARDWARE | {f"Enable{wait}": 0 for wait in NO_WAITS} | {devices.VARIABLE: ""}
    variables |= {"ProductFamilyOverride": name, "HardwareInfoOverride": f"2x4x{engines}", "OCL_ICD_FILENAMES": DRIVER}
    command, pipe = [*loader, sys.executable, write(folder / "program.py", PROGRAM)], subprocess.PIPE
    process = subprocess.Popen(command, cwd=folder, env=environment(**variables), stdout=pipe, stderr=pipe, text=True)
    return json.loads(finish(process)[0].splitlines()[-1])


@pytest.mark.parametrize(("name", "is_integrated"), [("dg2", False), ("lnl", True)])
def test_the_gpu_is_preferred_and_takes_a_launch(name, is_integrated, tmp_path):
    known = ARCHITECTURES[name]
    has, registers, spill_bytes, mapped, has_dpas = on_driver(name, 512 // known.register_bytes, tmp_path)
    assert has == json.loads(json.dumps(vars(known)))
    assert registers in (128, 256) and spill_bytes == 0 and has_dpas
    assert mapped == 2 * is_integrated
