"""Which OpenCL device runs the kernels, and what it has."""

from __future__ import annotations

import dataclasses
import functools
import os
import re
from ctypes import c_size_t, c_uint32, c_uint64
from typing import Any

from tilewright.compiler.locks import compiler_lock
from tilewright.errors import LaunchError
from tilewright.runtime.intel.generations import architecture_for
from tilewright.runtime.intel.opencl.api import INSTALL, binding, device_info, platforms, translating_errors
from tilewright.targets.intel.architectures import CPU, Architecture

VARIABLE = "TILEWRIGHT_OPENCL_DEVICE"
_SPIRV = (1, 4)
_SUB_GROUP_SIZES, _IP_VERSION = 0x4108, 0x4250  # CL_DEVICE_SUB_GROUP_SIZES_INTEL and CL_DEVICE_IP_VERSION_INTEL
_ATOMIC_CAPABILITIES = {32: 0x4231, 64: 0x4232}  # of cl_ext_float_atomics, by the float's bits
_GLOBAL_ATOMIC_ADD = 2
# By the first two parts of a GPU's IP version.


@functools.cache
def all_devices() -> list[Any]:
    """In the order of their numbers."""
    with compiler_lock, translating_errors():
        return [device for platform in platforms() for device in platform.get_devices()]


def kind_of(device: Any) -> str:
    types = binding().device_type
    return "gpu" if device.type & types.GPU else "cpu" if device.type & types.CPU else "accelerator"


def title(device: Any) -> str:
    return f"{device.name.strip()} ({kind_of(device).upper()}, driver {device.driver_version})"


def shortcoming(device: Any) -> str:
    """Why it cannot run our kernels, or nothing."""
    try:
        versions = [tuple(map(int, each)) for each in re.findall(r"SPIR-V_(\d+)\.(\d+)", device.il_version)]
    except binding().Error:  # before OpenCL 2.1
        versions = []
    if not versions:
        return "takes no SPIR-V"
    if max(versions) < _SPIRV:
        return "takes SPIR-V up to {}.{}, and kernels are {}.{}".format(*max(versions), *_SPIRV)
    if not {16, 32} & set(device_info(device, _SUB_GROUP_SIZES, c_size_t)):
        return "does not let a kernel ask for sub-groups of 16 or 32"
    return "" if device.svm_capabilities else "has no shared virtual memory"


def choose_device(preferred: str = "gpu") -> int:
    """The number of the device to use: one of the preferred kind if there is any, and a discrete one before another."""
    devices, wanted = dict(enumerate(all_devices())), os.environ.get(VARIABLE, "").strip()
    if not devices:
        raise LaunchError("no OpenCL runtime is installed, or none of them sees a device", hint=INSTALL)
    matching = {number: device for number, device in devices.items() if _matches(number, device, wanted)}
    if not matching:
        listed = "; ".join(f"{number} is {title(device)}" for number, device in devices.items())
        raise LaunchError(f"{VARIABLE}={wanted} names no device: {listed}", hint="give a number, gpu, cpu or a name")
    if not (usable := [number for number, device in matching.items() if not shortcoming(device)]):
        reasons = "; ".join(f"{title(device)} {shortcoming(device)}" for device in matching.values())
        raise LaunchError(f"no OpenCL device can run the kernels: {reasons}", hint=f"update its driver, or {INSTALL}")
    return min(usable, key=lambda number: (kind_of(devices[number]) != preferred, devices[number].host_unified_memory))


def _matches(number: int, device: Any, wanted: str) -> bool:
    if wanted.isdecimal():
        return int(wanted) == number
    return (
        kind_of(device) == wanted.lower() if wanted.lower() in ("gpu", "cpu") else wanted.lower() in device.name.lower()
    )


def architecture_of(device: Any) -> Architecture:
    """No query tells of the register file, so that goes by the generation."""
    family, extensions = _family(device), device.extensions.split()
    sizes = tuple(size for size in device_info(device, _SUB_GROUP_SIZES, c_size_t) if size in family.sub_group_sizes)
    atomics = {bits: sum(device_info(device, query, c_uint64)) for bits, query in _ATOMIC_CAPABILITIES.items()}
    # Arrow Lake H has the extension in OpenCL C only. Given it in SPIR-V, the driver ends the process.
    has_dpas = family.dpas_width and "cl_intel_subgroup_matrix_multiply_accumulate" in extensions
    return dataclasses.replace(
        family,
        sub_group_sizes=sizes,
        shared_limit=device.local_mem_size,
        max_threads=device.max_work_group_size,
        max_sub_groups=min(device.max_num_sub_groups, family.max_sub_groups),
        has_fp64="cl_khr_fp64" in extensions,
        has_bf16_conversion="cl_intel_bfloat16_conversions" in extensions,
        atomic_sum_bits=tuple(bits for bits, flags in atomics.items() if flags & _GLOBAL_ATOMIC_ADD),
        dpas_width=family.dpas_width if has_dpas else 0,
        has_block_io="cl_intel_subgroup_2d_block_io" in extensions,
    )


def _family(device: Any) -> Architecture:
    versions = device_info(device, _IP_VERSION, c_uint32) if kind_of(device) == "gpu" else []
    if versions:
        return architecture_for(versions[0])
    return CPU if kind_of(device) == "cpu" else Architecture(f"opencl-{kind_of(device)}", is_intel_gpu=False)
