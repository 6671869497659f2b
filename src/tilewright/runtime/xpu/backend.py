"""The back end for Intel's GPUs, on PyTorch's `xpu` tensors."""

from __future__ import annotations

import sys

from tilewright.runtime.backends import Backend, Place, load
from tilewright.runtime.intel.backend import OPENCL

_DRIVER = "tilewright.runtime.xpu.driver"


def _locate(address: int) -> Place | None:
    """Until PyTorch has started SYCL, no address can be in its memory."""
    is_initialized = getattr(sys.modules.get("torch.xpu"), "is_initialized", bool)
    return load(f"{_DRIVER}:locate")(address) if is_initialized() else None


XPU = Backend(
    name="xpu",
    memory="xpu",
    dlpack_devices=(14,),  # kDLOneAPI
    dlpack_refusal="DLPack cannot order a launch with the SYCL queue of the array's own library",
    locate=_locate,
    driver=lambda ordinal: load(f"{_DRIVER}:XpuDriver")(ordinal),
    target=lambda name: load(f"{_DRIVER}:target_named")(name),
    architectures=OPENCL.architectures,
    options=OPENCL.options,
    assembly=OPENCL.assembly,
    binary=OPENCL.binary,
    optional_stages=OPENCL.optional_stages,
    spill_remedy=OPENCL.spill_remedy,
    findings={"xpu": lambda: load(f"{_DRIVER}:describe_devices")()},
)
