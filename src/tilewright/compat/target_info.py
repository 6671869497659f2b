"""`triton.language.target_info`: what a kernel may ask, at compile time, about the target that it is compiled for."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tilewright.compat.driver import GPUTarget


def current_target() -> GPUTarget:
    from tilewright.compat import driver
    from tilewright.language.context import compiling_for
    from tilewright.runtime import pytorch
    from tilewright.runtime.backends import backend_named
    from tilewright.runtime.drivers import active_driver

    if pytorch.pretence and pytorch.pretence.is_believed():
        return driver.active.get_current_target()
    target = compiling_for.get(None) or active_driver().target
    return driver.GPUTarget(backend_named(target.backend).memory, target.arch, target.warp_size)


def is_cuda() -> bool:
    return current_target().backend == "cuda"


def cuda_capability_geq(major: int, minor: int = 0) -> bool:
    return is_cuda() and int(current_target().arch) >= 10 * major + minor


def is_xpu() -> bool:
    return current_target().backend == "xpu"


def is_hip() -> bool:
    return False


is_hip_cdna3 = is_hip_cdna4 = is_hip_gfx1250 = is_xpu_cri = is_hip
