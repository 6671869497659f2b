"""What each device has. A driver describes its own; the named ones are for compiling with no device at hand."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tilewright.errors import CompilationError

REGISTERS, LARGE_REGISTERS = 128, 256  # of a hardware thread, which runs one sub-group
LARGE_REGISTERS_OPTION = "-cl-intel-256-GRF-per-thread"


@dataclass(frozen=True)
class Architecture:
    """Sizes are in bytes."""

    name: str
    is_intel_gpu: bool = True  # whether Intel's compiler for GPUs builds for it
    sub_group_sizes: tuple[int, ...] = (16, 32)
    shared_limit: int = 64 << 10  # of local memory, for one work-group
    max_threads: int = 1024  # work-items in a work-group
    max_sub_groups: int = 64  # in a work-group; half as many with the large register file
    register_bytes: int = 64
    has_large_registers: bool = False
    has_fp64: bool = True
    has_bf16_conversion: bool = False  # SPV_INTEL_bfloat16_conversion
    atomic_sum_bits: tuple[int, ...] = (32,)  # the floats that SPV_EXT_shader_atomic_float_add adds in global memory
    dpas_width: int = 0  # the sub-group size of SPV_INTEL_subgroup_matrix_multiply_accumulate, if it has that
    has_block_io: bool = False  # SPV_INTEL_2d_block_io

    @property
    def features(self) -> list[str]:
        """As `tilewright info` words them."""
        present = {"fp64": self.has_fp64, "DPAS": self.dpas_width, "block loads": self.has_block_io}
        return [name if has else f"no {name}" for name, has in present.items()]


# A CPU's sub-group has a few vector registers, so it gets few elements. Its compiler's time grows steeply with those.
CPU = Architecture("opencl-cpu", sub_group_sizes=(16,), register_bytes=4, is_intel_gpu=False)
_XE2 = Architecture(
    "bmg",
    shared_limit=128 << 10,
    has_large_registers=True,
    has_bf16_conversion=True,
    atomic_sum_bits=(32, 64),
    dpas_width=16,
    has_block_io=True,
)
_XE_LPG = Architecture(
    "mtl", sub_group_sizes=(8, 16, 32), max_sub_groups=128, register_bytes=32, has_large_registers=True
)
ARCHITECTURES = {
    each.name: each
    for each in (
        _XE2,
        replace(_XE2, name="lnl"),
        replace(_XE2, name="pvc"),
        replace(_XE_LPG, name="dg2", has_fp64=False, has_bf16_conversion=True, dpas_width=8),
        _XE_LPG,
    )
}


def architecture_named(name: str) -> Architecture:
    if name not in ARCHITECTURES:
        raise CompilationError(f"{name!r} is not an Intel architecture", hint=f"use one of {', '.join(ARCHITECTURES)}")
    return ARCHITECTURES[name]
