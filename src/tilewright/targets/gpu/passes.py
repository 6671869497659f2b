"""The table of the passes from optimised tile IR to lane IR. It is run with a `GpuContext`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from tilewright.ir.graph import Function, Module
from tilewright.passes.dead_code import remove_unused_functions
from tilewright.passes.hoist_loads import hoist_loads
from tilewright.passes.low_pressure import LOW_PRESSURE
from tilewright.passes.move_scalar_offsets import move_scalar_offsets
from tilewright.passes.narrow_extrema import narrow_extrema
from tilewright.passes.share_addresses import share_addresses
from tilewright.passes.shift_divisions import shift_divisions
from tilewright.passes.solve_comparisons import solve_comparisons
from tilewright.passes.table import Pass, Pipeline
from tilewright.targets.gpu.context import GpuContext
from tilewright.targets.gpu.lanes import expand_to_lanes
from tilewright.targets.gpu.lanes.routines import SHARE_SHUFFLES
from tilewright.targets.gpu.layout.annotations import Layouts
from tilewright.targets.gpu.layout.assignment import assign_layouts
from tilewright.targets.gpu.layout.dots import legalize_dots
from tilewright.targets.gpu.layout.padding import pad_tiles
from tilewright.targets.gpu.layout.pressure import check_resources
from tilewright.targets.gpu.machine import WORD
from tilewright.targets.gpu.pipeline.pipeliner import pipeline_loops
from tilewright.targets.gpu.report import note_decisions
from tilewright.targets.gpu.retry import RETRY
from tilewright.targets.gpu.shared_memory.allocation import allocate_shared
from tilewright.targets.gpu.shared_memory.conversions import insert_conversions
from tilewright.targets.gpu.sync.barriers import place_barriers, private_pointers

_HOISTING_WORDS = 96  # of each thread's registers, that live tiles may fill before loads stop moving up


def on_kernel(name: str, function: Callable[[Function, GpuContext], object], required: bool = True) -> Pass:
    """A row that leaves the combining functions alone. They are scalar, and end up inlined."""
    return Pass(
        name,
        lambda module, context: function(module.kernel, context),
        required,
        lambda context: (context,),
        on_module=True,
    )


def with_rows(
    table: Pipeline, after: Mapping[str, Sequence[Pass]], ordering: Sequence[tuple[str, str, str]]
) -> Pipeline:
    """A vendor's table: this one, with more rows after some of its own, and more rules. One of its own is moved."""
    moved = {row.name for rows in after.values() for row in rows}
    rows = [each for row in table if row.name not in moved for each in (row, *after.get(row.name, ()))]
    return Pipeline(rows, [*table.ordering, *ordering])


def _place_barriers(kernel: Function, context: GpuContext) -> None:
    place_barriers(kernel, private_pointers(Layouts(kernel, context)))


def _expand(module: Module, context: GpuContext) -> None:
    if context.runner.record:
        note_decisions(module.kernel, context)
    for routine in expand_to_lanes(module.kernel, context):
        module.add(routine)


GPU = Pipeline(
    [
        *(row._replace(when=lambda context: context.recompute) for row in LOW_PRESSURE),
        Pass("narrow_extrema", narrow_extrema),
        Pass("solve_comparisons", solve_comparisons),
        Pass("shift_divisions", shift_divisions),
        Pass("pad_tiles", pad_tiles, required=True, on_module=True),
        on_kernel("legalize_dots", lambda kernel, context: legalize_dots(kernel, context.machine)),
        on_kernel("pipeline_loops", pipeline_loops, required=False),
        Pass("move_scalar_offsets", move_scalar_offsets),
        Pass(
            "share_addresses",
            share_addresses,
            arguments=lambda context: (context.runner.options.wide_indices,),
            when=lambda context: not context.recompute,
        ),
        Pass(
            "hoist_loads",
            hoist_loads,
            arguments=lambda context: (_HOISTING_WORDS * WORD << context.thread_bits,),
            when=lambda context: not context.recompute,
        ),
        on_kernel("assign_layouts", assign_layouts),
        on_kernel("insert_conversions", insert_conversions),
        Pass("allocate_shared", allocate_shared, required=True),
        on_kernel("check_resources", check_resources),
        on_kernel("place_barriers", _place_barriers),
        Pass("expand_to_lanes", _expand, required=True, on_module=True, arguments=lambda context: (context,)),
        Pass("remove_unused_functions", remove_unused_functions, required=True, on_module=True),
    ],
    ordering=[
        ("sink_to_uses", "assign_layouts", "a conversion is placed by where its tile is made and used"),
        ("recompute_indices", "assign_layouts", "the copies that it makes need layouts too"),
        ("narrow_extrema", "assign_layouts", "the operations that it makes need layouts"),
        ("shift_divisions", "pipeline_loops", "the counter of the iterations ahead has no known range"),
        ("solve_comparisons", "assign_layouts", "it changes which tiles a comparison reads"),
        ("pipeline_loops", "share_addresses", "a load that starts early needs addresses of its own"),
        ("share_addresses", "assign_layouts", "the operations that it makes may need layouts"),
        ("move_scalar_offsets", "assign_layouts", "the operations that it makes may need layouts"),
        ("pad_tiles", "legalize_dots", "a dot's padded shape decides its instruction"),
        ("pad_tiles", "pipeline_loops", "a ring holds padded tiles, and a copy needs the mask of the padding"),
        ("legalize_dots", "assign_layouts", "a dot is planned for the types that its instruction takes"),
        ("pipeline_loops", "hoist_loads", "a load that has become a copy takes none of the registers"),
        ("hoist_loads", "assign_layouts", "it knows nothing of conversions or shared memory"),
        ("assign_layouts", "insert_conversions", "it converts where layouts disagree"),
        ("insert_conversions", "allocate_shared", "it adds buffers"),
        ("allocate_shared", "check_resources", "the bytes of shared memory must be known"),
        ("allocate_shared", "place_barriers", "buffers that reuse memory conflict"),
        ("check_resources", "expand_to_lanes", "a hopeless kernel would take minutes to assemble"),
        ("place_barriers", "expand_to_lanes", "it reasons about whole tiles, and gives each wait its count"),
        ("expand_to_lanes", "remove_unused_functions", "the combining functions have been inlined"),
    ],
    flags=(RETRY, SHARE_SHUFFLES),
)

PIPELINES = (GPU,)
