"""The tables of the passes from optimised tile IR to the lane IR that LLVM is given."""

from __future__ import annotations

from tilewright.ir import ops
from tilewright.ir.graph import Function, Operation
from tilewright.ir.types import BF16, F16, F32
from tilewright.passes.dead_code import dead_code
from tilewright.passes.inline_ptx import translate_inline_ptx
from tilewright.passes.low_pressure import LOW_PRESSURE
from tilewright.passes.share_divisions import share_divisions
from tilewright.passes.table import Pass, Pipeline
from tilewright.passes.vectorizer import vectorize
from tilewright.targets.gpu.atomics import expand_atomics
from tilewright.targets.gpu.context import GpuContext
from tilewright.targets.gpu.passes import GPU, on_kernel, with_rows
from tilewright.targets.intel.architectures import Architecture
from tilewright.targets.intel.blocks.forms import fit_blocks
from tilewright.targets.intel.blocks.use_blocks import sink_block_loads, use_blocks
from tilewright.targets.intel.emitter import IntelEmitter
from tilewright.targets.intel.fences import fence_accesses, fence_global_memory
from tilewright.targets.intel.hide_negations import hide_negations
from tilewright.targets.intel.log_reports import log_reports
from tilewright.targets.intel.reload_operands import reload_operands
from tilewright.targets.intel.sink_narrowing import sink_narrowing
from tilewright.targets.intel.spirv.capabilities import refuse_unsupported
from tilewright.targets.intel.vector_costs import IntelCosts
from tilewright.targets.numerics.bessel import expand_bessel
from tilewright.targets.numerics.narrow import Native, expand_narrow_floats

_HALF_ARITHMETIC = frozenset((kind, F16) for kind in (ops.ADD, ops.SUB, ops.MUL, ops.FMA, *ops.COMPARISONS))


def _expand_atomics(function: Function, architecture: Architecture) -> None:
    def is_native(op: Operation) -> bool:
        type = op.result.type
        is_sum = type.is_float and op.attrs.get("op") == "add"
        return type.bits in architecture.atomic_sum_bits if is_sum else type.bits >= 32

    expand_atomics(function, is_native, least_swap_bits=32)


def _has_blocks(context: GpuContext) -> bool:
    return isinstance(context.emitter, IntelEmitter) and context.emitter.has_blocks


def _native(architecture: Architecture) -> tuple[Native]:
    casts = [(F16, F32), (F32, F16), *[(F32, BF16)] * architecture.has_bf16_conversion]
    return (Native(casts, arithmetic=_HALF_ARITHMETIC, has_double=architecture.has_fp64),)


# The first and the last table are run with the `Architecture`, and the one between with a `GpuContext`.
TILES = Pipeline(
    [
        Pass("translate_inline_ptx", translate_inline_ptx, required=True),
        Pass("refuse_unsupported", refuse_unsupported, required=True, arguments=lambda architecture: (architecture,)),
        Pass("log_reports", log_reports, required=True, on_module=True),
    ],
    ordering=[
        ("translate_inline_ptx", "refuse_unsupported", "the instructions may be on doubles"),
        ("refuse_unsupported", "log_reports", "an error should name the user's own operation"),
    ],
)

_LOW_PRESSURE = [row for row in GPU if row.name in {each.name for each in LOW_PRESSURE}]
INTEL = with_rows(
    GPU,
    {
        "legalize_dots": [
            on_kernel("use_blocks", use_blocks, required=False)._replace(when=_has_blocks),
            *_LOW_PRESSURE,
        ],
        "hoist_loads": [Pass("reload_operands", reload_operands), Pass("sink_block_loads", sink_block_loads)],
        "assign_layouts": [
            Pass("fit_blocks", fit_blocks, required=True),
            on_kernel("fence_global_memory", fence_global_memory),
        ],
        "place_barriers": [Pass("fence_accesses", fence_accesses, required=True)],
    },
    [
        ("legalize_dots", "use_blocks", "it serves the dots that have an instruction, in their final types"),
        ("use_blocks", "recompute_indices", "a wrap is proved harmless by its indices being those of a store's mask"),
        ("use_blocks", "share_addresses", "a window is found from the pointers as they were written"),
        ("reload_operands", "sink_block_loads", "each copy goes to its own dot"),
        ("hoist_loads", "sink_block_loads", "what moves up past a block load would come between it and its dot"),
        ("sink_block_loads", "assign_layouts", "a conversion is placed by where its tile is made and used"),
        ("assign_layouts", "fit_blocks", "it corrects a layout that no instruction moves"),
        ("fit_blocks", "insert_conversions", "such a tile must then be converted"),
        ("assign_layouts", "fence_global_memory", "an address that one thread keeps to needs no barrier"),
        ("fence_global_memory", "insert_conversions", "it must not see the barriers of shared memory"),
        (
            "place_barriers",
            "fence_accesses",
            "a release must follow the barrier that gathers the other threads' stores",
        ),
        ("fence_accesses", "expand_to_lanes", "a whole tile shares its fences"),
    ],
)

LANES = Pipeline(
    [
        Pass("share_divisions", share_divisions),
        Pass(
            "vectorize",
            vectorize,
            arguments=lambda architecture: (IntelCosts(),),
            when=lambda architecture: architecture.dpas_width > 0,
        ),
        Pass("sink_narrowing", sink_narrowing, when=lambda architecture: architecture.dpas_width > 0),
        Pass("expand_bessel", expand_bessel, required=True),
        Pass("expand_atomics", _expand_atomics, required=True, arguments=lambda architecture: (architecture,)),
        Pass("expand_narrow_floats", expand_narrow_floats, required=True, arguments=_native),
        Pass("hide_negations", hide_negations, required=True, when=lambda architecture: not architecture.is_intel_gpu),
        Pass("dead_code", dead_code),
    ],
    ordering=[
        ("sink_narrowing", "expand_narrow_floats", "it looks for casts"),
        ("share_divisions", "vectorize", "it looks at scalars"),
        ("vectorize", "dead_code", "it leaves lanes that nothing reads"),
        ("expand_atomics", "expand_narrow_floats", "the compare-and-swap loops do narrow arithmetic"),
        ("expand_narrow_floats", "hide_negations", "it negates by flipping a bit"),
        ("expand_narrow_floats", "dead_code", "LLVM's time goes with the text, and it removes nothing itself"),
    ],
)

PIPELINES = (TILES, INTEL, LANES)
