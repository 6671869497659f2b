"""The targets that the kernel tests run on, each with its way of launching on NumPy arrays."""

import functools
import importlib.metadata
import importlib.util
import shutil

import numpy as np


def launch_on_host(kernel, grid, *arguments, **keywords):
    return kernel[grid](*arguments, **keywords)


def launch_on_gpu(device, kernel, grid, /, *arguments, **keywords):
    """Copies the base of each array there and back, so that views overlap as they do on the host."""
    import torch

    copies = {}

    def moved(value):
        if not isinstance(value, np.ndarray):
            return type(value)(map(moved, value)) if type(value) in (tuple, list) else value
        base = value.base if isinstance(value.base, np.ndarray) else value
        if id(base) not in copies:
            raw = base.ravel("K").view(np.uint8)
            copies[id(base)] = raw, torch.tensor(raw, device=device)
        flat = copies[id(base)][1].view(getattr(torch, value.dtype.name))
        start = (value.ctypes.data - base.ctypes.data) // value.itemsize
        return flat.as_strided(value.shape, [stride // value.itemsize for stride in value.strides], start)

    try:
        return kernel[grid](*map(moved, arguments), **{name: moved(value) for name, value in keywords.items()})
    finally:
        for raw, copy in copies.values():
            if raw.flags.writeable:
                raw[:] = copy.cpu().numpy()


def has_gpu():
    if not shutil.which("nvidia-smi") or not importlib.util.find_spec("torch"):
        return False
    import torch

    return torch.cuda.is_available()


def has_xpu():
    if not importlib.util.find_spec("torch") or "xpu" not in importlib.metadata.version("torch"):
        return False
    import torch

    return torch.xpu.is_available()


def has_opencl():
    """Whether it is installed. If it is, it must work: nothing is skipped because a runtime is broken."""
    return importlib.util.find_spec("pyopencl") is not None


def works_on_copies(target):
    """Whether the arrays that its kernels see are somewhere else than the test's."""
    if target != "opencl":
        return target in ("cuda", "xpu")
    from tilewright.runtime.intel.opencl import devices, memory

    return memory.chosen_mode(memory.best_mode(devices.all_devices()[devices.choose_device()])) != memory.SHARE


TARGETS = dict.fromkeys(("interpret", "cpu", "sim:sm_80", "sim:sm_90"), launch_on_host)
if has_opencl():
    TARGETS["opencl"] = launch_on_host
if has_gpu():
    TARGETS["cuda"] = functools.partial(launch_on_gpu, "cuda")
if has_xpu():
    TARGETS["xpu"] = functools.partial(launch_on_gpu, "xpu")
