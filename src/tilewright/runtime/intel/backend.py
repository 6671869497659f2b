"""The back end for Intel's GPUs, on arrays in host memory."""

from __future__ import annotations

from tilewright.runtime.backends import Backend, load

_DRIVERS = "tilewright.runtime.intel.opencl.driver"


def _ocloc() -> object:
    return load("tilewright.targets.intel.ocloc:require_ocloc")()


OPENCL = Backend(
    name="opencl",
    memory="cpu",
    driver=lambda ordinal: load(f"{_DRIVERS}:OpenClDriver")(),
    target=lambda name: load("tilewright.runtime.intel.offline:offline_target")(name),
    simulator=lambda name: load(f"{_DRIVERS}:SimulatedDriver")(name),
    architectures="bmg|pvc|lnl|dg2|mtl",
    examples=("bmg", "pvc", "lnl", "dg2", "mtl"),
    options=("num_warps", "num_stages", "on_spill"),
    assembly="spirv",
    binary="spv",
    optional_stages={"xe": _ocloc},
    spill_remedy=lambda compilation: "use smaller tiles, or spread them over more threads with a larger num_warps",
    findings={"opencl": lambda: load(f"{_DRIVERS}:describe_devices")(), "ocloc": _ocloc},
)
