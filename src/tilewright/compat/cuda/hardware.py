"""What the pretended GPU says of itself, to PyTorch, NVML and Triton's driver alike."""

from __future__ import annotations

import os
import re
import uuid

from tilewright.errors import TilewrightError
from tilewright.runtime.arrays import HOST
from tilewright.runtime.drivers import driver_for
from tilewright.runtime.settings import current_settings, is_on

VARIABLE = "TILEWRIGHT_AS_CUDA"
CUDA_VERSION = (12, 8)
UUID = uuid.uuid5(uuid.NAMESPACE_OID, "tilewright")
WARP_SIZE = 32
REGISTERS = 1 << 16
MEMORY_CLOCK_KHZ, CLOCK_KHZ, BUS_BITS = 1_215_000, 1_410_000, 5120  # an A100's; libraries divide by them

_DEFAULT_CAPABILITY = 80
_LEAST_PROCESSORS = 4  # libraries halve and quarter the count


def is_wanted(setting: str) -> bool:
    return setting.lower() not in ("", "0", "false", "off", "no")


def capability(setting: str = "") -> int:
    """Such as 80. The simulator's, if that is the target, since libraries choose their instructions by it."""
    wanted, target = setting or os.environ.get(VARIABLE) or "1", current_settings().target
    if target == "cuda":
        raise TilewrightError("a pretended GPU cannot have the target cuda", hint="leave out --as-cuda or --target")
    if is_on(wanted):
        named = None
    elif match := re.fullmatch(r"sm_([89]\d|1\d\d)a?", wanted):
        named = int(match[1])
    else:
        raise TilewrightError(f"cannot pretend to have a {wanted!r}", hint="name sm_80 or later, as in sm_90")
    if ":" not in target or not isinstance(simulated := driver_for(HOST, target).info.arch, int):
        return named or _DEFAULT_CAPABILITY
    if named not in (None, simulated):
        raise TilewrightError(f"the pretended GPU is {wanted}, but the target is {target}", hint="name only the target")
    return simulated


def name() -> str:
    return f"NVIDIA sm_{capability()} (pretended by Tilewright)"


def processors() -> int:
    return max(driver_for(HOST, current_settings().target).info.processors, _LEAST_PROCESSORS)


def shared_bytes() -> int:
    return driver_for(HOST, current_settings().target).info.shared_bytes


def memory_bytes() -> int:
    """The host's. Windows has no `sysconf`, and is taken to have 16 GiB."""
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 16 << 30


def summary() -> str:
    target = current_settings().target
    where = "the simulator" if target.startswith("sim") else "the interpreter" if target == "interpret" else "the CPU"
    where = "the OpenCL device" if target == "opencl" else where
    return f"It claims to be sm_{capability()}; its tensors are in host memory, and its kernels run on {where}."
