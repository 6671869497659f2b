"""The program that `test_level_zero.py` runs on Intel's driver. It prints what it finds, as JSON."""

import base64
import ctypes
import json
import pickle
import sys
from pathlib import Path

import tilewright as tw
import tilewright.language as tl
from tilewright.errors import TilewrightError
from tilewright.runtime.drivers import active_driver
from tilewright.runtime.introspection.backend import GPUTarget
from tilewright.runtime.introspection.precompile import compile
from tilewright.runtime.introspection.source import ASTSource
from tilewright.runtime.xpu import level_zero
from tilewright.targets.intel.architectures import LARGE_REGISTERS_OPTION
from tilewright.targets.intel.zebin import read_resources

OTHER = GPUTarget("xpu", "pvc", 32)


@tw.jit
def add(x, out, scale, n):
    i = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(out + i, tl.load(x + i, i < n) * scale, i < n)


@tw.jit
def matmul(a, b, c, K):
    rows, steps = tl.arange(0, 64), tl.arange(0, 32)
    total = tl.zeros((64, 64), tl.float32)
    for k in range(0, K, 32):
        total += tl.dot(tl.load(a + rows[:, None] * K + k + steps), tl.load(b + (k + steps[:, None]) * 64 + rows))
    tl.store(c + rows[:, None] * 64 + rows, total)


@tw.jit
def hoard(x, n):
    """Keeps 320 words for each of 1,024 work-items, which no register file holds."""
    i = tl.arange(0, 1024)
    held = ()
    for number in tl.static_range(320):
        held += (tl.load(x + i + 1024 * number),)
    for _ in range(n):
        later = ()
        for number in tl.static_range(320):
            later += (held[number] * held[number - 1],)
        held = later
    for number in tl.static_range(320):
        tl.store(x + i + 1024 * number, held[number])


@tw.jit(debug=True)
def checked(x):
    tl.device_assert(tl.load(x) == 0)


def failure(action):
    try:
        action()
    except TilewrightError as error:
        return f"{type(error).__name__}: {error.message}"


def tune(large):
    """The array is too large to be copied whole, so its pages are logged first."""
    configs = [tw.Config({}, num_warps=warps) for warps in (4, 8)]
    tuner = tw.autotune(configs, key=[], do_bench=lambda call, quantiles: [call() or 1.0] * 3)(add)
    tuner[(4,)](large, large, 2.0, 4000)
    return len(tuner.configs_timings)


def launches(machine):
    import mock_xpu
    import torch

    from tilewright.runtime import arrays

    x, half = (mock_xpu.as_xpu(machine.empty(1 << 19, dtype)) for dtype in (torch.float32, torch.float16))
    first, gpu = add[(4,)](x, x, 2.0, 4000), active_driver().device.gpu
    multiplied = matmul[(1,)](half, half, x, 256)
    found = {"architecture": vars(active_driver().target.architecture), "cores": active_driver().info.processors}
    found["kernels"] = [[each.n_regs, each.n_spills] for each in (first, multiplied)]
    found["is_stateless"] = b"stateful" not in base64.b64decode(first.metadata.native)
    flags, handle = ctypes.c_uint32(), level_zero._handle(level_zero._KERNEL_HANDLE, first.function)
    level_zero._call("zeKernelGetIndirectAccess", handle, ctypes.byref(flags))
    found["indirect"] = flags.value
    if "warm" in sys.argv:
        return found

    found["registers"] = [read_resources(gpu.finalize(first.kernel, o)).registers for o in ("", LARGE_REGISTERS_OPTION)]
    if "checks" in sys.argv:
        found["spill"] = failure(lambda: hoard[(1,)](x, 3, on_spill="error"))
        found["spills"] = hoard[(1,)](x, 3, on_spill="ignore").n_spills
    doubles = compile(ASTSource(add, {"x": "*fp64", "out": "*fp64", "scale": "fp64", "n": "i32"}), OTHER)
    found["another's doubles"] = failure(doubles._init_handles)
    found["bad binary"] = failure(lambda: gpu.bundle(b"\x7fELF" + bytes(60), active_driver().device.context))
    host = ctypes.create_string_buffer(64)
    found["bad pointer"] = failure(lambda: first[(1,)](ctypes.addressof(host), x, 2.0, 16))
    found["bad grid"] = failure(lambda: add[(1 << 24,)](x, x, 2.0, 4000))
    most = first.program.most_programs
    found["largest grid"] = failure(lambda: add[(most,)](x, x, 2.0, 4000))
    found["null"] = failure(lambda: add[(1,)](mock_xpu.as_xpu(torch.empty(0)), x, 2.0, 0))
    found["log"] = failure(lambda: checked[(1,)](x))
    if "checks" in sys.argv:
        found["sanitized"] = failure(lambda: add[(4,)](x, x, 2.0, 4000, sanitize=True))
        found["tuned"] = tune(mock_xpu.as_xpu(machine.empty(1 << 24)))
    found["located"] = str(arrays._device_at(x.data_ptr() + 64))
    first.program.work_group[2] //= 2
    found["bad work-group"] = failure(lambda: add[(4,)](x, x, 2.0, 4000))
    first.program.work_group[2] *= 2

    arrays._device_of = lambda _: arrays.Device("xpu", 0)
    plain = machine.empty(4096)
    for _ in range(3):
        add[(4,)](plain, plain, 2.0, 4000)
    add._select = None  # only the native launcher can go on
    with torch.xpu.stream(torch.xpu.Stream()):
        found["native"] = failure(lambda: add[(4,)](plain, plain, 3.0, 4000))
    machine.synchronize()
    Path("request").write_bytes(pickle.dumps((gpu, first.kernel, first.metadata.options, first.metadata.native)))
    return found


def main():
    if "worker" in sys.argv:
        finalizer, spirv, options, native = pickle.loads(Path("request").read_bytes())
        return base64.b64encode(finalizer.finalize(spirv, options)).decode() == native
    import mock_xpu

    if not (gpu := mock_xpu.find_device("level_zero:gpu")):
        return None
    if "warm" in sys.argv:
        level_zero.Gpu.finalize = None
    machine = mock_xpu.Machine(gpu)
    machine.plug_in()
    return launches(machine)


if __name__ == "__main__":
    print(json.dumps(main()))
