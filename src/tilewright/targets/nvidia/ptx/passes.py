"""The table of the passes on lane IR, which leave only what NVPTX has."""

from __future__ import annotations

from typing import NamedTuple

from tilewright.ir.graph import Function, Operation
from tilewright.ir.types import BF16, F16
from tilewright.passes.runner import Runner
from tilewright.passes.share_divisions import share_divisions
from tilewright.passes.table import Pass, Pipeline
from tilewright.passes.vectorizer import vectorize
from tilewright.targets.gpu.atomics import expand_atomics
from tilewright.targets.nvidia.architectures import Architecture
from tilewright.targets.nvidia.ptx.conversions import lower_narrow_floats
from tilewright.targets.nvidia.ptx.outline_math import outline_math
from tilewright.targets.nvidia.ptx.pairs import keep_pairs
from tilewright.targets.nvidia.vector_costs import NvidiaCosts


class LaneBuild(NamedTuple):
    """The state that the table is run with."""

    architecture: Architecture
    runner: Runner


def _expand_atomics(function: Function, architecture: Architecture) -> None:
    def is_native(op: Operation) -> bool:
        name, type = op.attrs.get("op", "cas"), op.result.type
        if name == "add" and type.element in (F16, BF16):
            return type.element is F16 or architecture.number >= 90
        return type.bits >= (16 if name == "cas" else 32)

    expand_atomics(function, is_native, least_swap_bits=16)


LANES = Pipeline(
    [
        Pass("share_divisions", share_divisions),
        Pass("vectorize", vectorize, arguments=lambda build: (NvidiaCosts(), build.runner)),
        Pass(
            "keep_pairs",
            keep_pairs,
            arguments=lambda build: (build.architecture, build.runner.options.enable_fp_fusion),
        ),
        Pass("expand_atomics", _expand_atomics, required=True, arguments=lambda build: (build.architecture,)),
        Pass("lower_narrow_floats", lower_narrow_floats, required=True, arguments=lambda build: (build.architecture,)),
        Pass("outline_math", outline_math, required=True, on_module=True),
    ],
    ordering=[
        ("share_divisions", "vectorize", "it looks at scalars"),
        ("vectorize", "keep_pairs", "it makes the pairs"),
        ("keep_pairs", "lower_narrow_floats", "it looks for arithmetic on halves"),
        ("expand_atomics", "lower_narrow_floats", "the compare-and-swap loops do narrow arithmetic"),
        ("vectorize", "outline_math", "the vectorizer knows a `math`, but not a call"),
    ],
)
