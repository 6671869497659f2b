"""What the passes of the tuned path make of IR text."""

import cProfile
import itertools
import pstats

import pytest
from irtext import check_pass, check_unchanged, kinds_in, run_passes

from tilewright.analysis.index_bits import all_bits
from tilewright.ir import ops
from tilewright.ir.loops import Loops
from tilewright.ir.parser import parse_module
from tilewright.ir.printer import print_module
from tilewright.ir.types import F16, F32, I8, tile_of
from tilewright.ir.values import literal
from tilewright.options import Options
from tilewright.passes.dead_code import dead_code
from tilewright.passes.runner import Record, Runner
from tilewright.targets.gpu import ops as gpu
from tilewright.targets.gpu.layout.annotations import LAYOUT
from tilewright.targets.intel.architectures import ARCHITECTURES
from tilewright.targets.intel.blocks.forms import fit_blocks, form_for, forms
from tilewright.targets.intel.blocks.ops import BLOCK_LOAD, BLOCK_STORE, PREFETCH, place_of
from tilewright.targets.intel.blocks.use_blocks import sink_block_loads, use_blocks
from tilewright.targets.intel.build import context_for
from tilewright.targets.intel.passes import INTEL
from tilewright.targets.intel.reload_operands import reload_operands
from tilewright.targets.intel.sink_narrowing import sink_narrowing
from tilewright.targets.intel.stand_ins import _SHAPES
from tilewright.targets.intel.work_groups import choose_work_groups

KERNEL = """
func @f(%x: ptr<f16> {{disjoint = true}}, %out: ptr<f32> {{disjoint = true}}, %s: i32, %n: u32, %on: i1) {{
  %line = arange : i32[32]
  %column = reshape %line : i32[32, 1]
  %row = reshape %line : i32[1, 32]
  %strides = splat %s : i32[32, 1]
  %starts = mul %column, %strides : i32[32, 1]
  %down = broadcast %starts : i32[32, 32]
  %across = broadcast %row : i32[32, 32]
  %offsets = add %down, %across : i32[32, 32]
  %outs = splat %out : ptr<f32>[32, 32]
  %q = addptr %outs, %offsets : ptr<f32>[32, 32]
  {body}
  return
}}"""
LOOP = """
  jump ^head#(u32 0, f32[32, 32] 0.0)
^head#(%trip#: u32, %sum#: f32[32, 32]):
  loop %trip#, %n, ^body#, ^done#
^body#:
  %k# = {position} : u32
  %base# = addptr %x, %k# : ptr<f16>
  %bases# = splat %base# : ptr<f16>[32, 32]
  %p# = addptr %bases#, %offsets : ptr<f16>[32, 32]
  {before}
  %a# = load %p#, {mask}, f16[32, 32] {other} : f16[32, 32]
  %new# = dot %a#, f16[32, 32] 1.0, %sum# : f32[32, 32]
  %next# = add %trip#, u32 1 : u32
  jump ^head#(%next#, %new#)
^done#:
  store %q, %sum#, i1[32, 32] 1{attributes}"""
USUAL = {"position": "mul %trip#, u32 32", "before": "", "mask": "i1[32, 32] 1", "other": "0.0", "attributes": ""}


def loop(number="", **changes):
    return LOOP.format(**USUAL | changes).replace("#", str(number))


def lowered(body, last="use_blocks", device="bmg", **options):
    """The kernel after the table's rows up to one, and the notes on its blocks."""
    module, runner = parse_module(KERNEL.format(body=body)), Runner(Options(**options), Record())
    rows, architecture = list(INTEL), ARCHITECTURES[device]
    context = context_for(architecture, architecture.dpas_width, runner)
    runner.run(module, rows[: [row.name for row in rows].index(last) + 1], context)
    return module.kernel, [str(note) for topic, note in runner.record.notes if topic == "blocks"]


def kinds(blocks):
    shown = (ops.LOAD, ops.STORE, ops.DOT, ops.BARRIER, BLOCK_LOAD, BLOCK_STORE, PREFETCH)
    return [op.kind.name.removeprefix("intel.") for block in blocks for op in block.ops if op.kind in shown]


def loop_bodies(kernel):
    return sorted(kinds(each.blocks) for each in Loops(kernel))


@pytest.mark.parametrize("stages", [1, 3])
def test_a_loop_is_versioned_and_prefetches_a_stage_ahead(stages):
    kernel, notes = lowered(loop(), num_stages=stages)
    assert loop_bodies(kernel) == sorted([["prefetch"] * (stages > 1) + ["block_load", "dot"], ["load", "dot"]])
    (load,), (store,) = kernel.ops(BLOCK_LOAD), kernel.ops(BLOCK_STORE)
    place, fast = place_of(load), Loops(kernel).innermost(load.home)
    assert [literal(each) for each in (place.height, place.y, place.x_step, place.y_step)] == [32, 0, 64, 0]
    assert kinds([fast.preheader]) == ["prefetch"] * (stages - 1)
    assert [gpu.IS_RARE in dot.attrs for dot in kernel.ops(ops.DOT)] == [False, True]
    assert len(store.operands[-1].passed) == 2  # the total of either version
    assert notes == [
        "loads by blocks, if a check before its loop allows",
        "stores by blocks, each time that a check allows",
    ]


@pytest.mark.parametrize(
    "changes",
    [
        {"position": "mul %trip, %trip"},
        {"position": "mul %trip, u32 1"},  # not whole words
        {"before": "%few = lt %across, i32[32, 32] 24 : i1[32, 32]", "mask": "%few"},  # a bound that moves with it
    ],
)
def test_a_window_that_no_one_surface_holds_is_checked_in_each_iteration(changes):
    kernel, notes = lowered(loop(**changes))
    assert [sorted(body) for body in loop_bodies(kernel)] == [["block_load", "dot", "load"]]
    assert notes[0] == "loads by blocks, each time that a check allows"


SWITCHED = "%flag = {} : i1\n  %m = splat %flag : i1[32, 32]"


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"before": "%m = splat %on : i1[32, 32]", "mask": "%m", "other": "-0.0"}, "its `other` is not zero"),
        ({"before": "%m = lt %down, %across : i1[32, 32]", "mask": "%m"}, "it is not a strided window"),
    ],
)
def test_a_load_that_blocks_cannot_make_is_explained(changes, reason):
    kernel, notes = lowered(loop(**changes))
    assert loop_bodies(kernel) == [["load", "dot"]] and notes[0].startswith(f"no block load: {reason}")


@pytest.mark.parametrize(("load", "store"), [("volatile = true",) * 2, ('cache = ".cv"', 'cache = ".wt"')])
def test_accesses_that_pass_the_cache_stay(load, store):
    body = loop(other=f"0.0 {{{load}}}", attributes=f" {{{store}}}")
    assert kinds(lowered(body)[0].blocks) == ["load", "dot", "store"]


@pytest.mark.parametrize("options", [{"device": "dg2"}, {"disabled_passes": ("use_blocks",)}])
def test_there_are_no_blocks_without_the_instructions_or_the_pass(options):
    assert kinds(lowered(loop(), **options)[0].blocks) == ["load", "dot", "store"]


def test_a_boolean_that_masks_a_whole_loop_masks_its_prefetches():
    kernel, _ = lowered(loop(before="%m = splat %on : i1[32, 32]", mask="%m"))
    (y,) = {place_of(op).y for op in kernel.ops(PREFETCH, BLOCK_LOAD)}
    assert y.op.kind is ops.SELECT and y.op.operands[0] is kernel.parameters[-1] and any(kernel.ops(PREFETCH))


SKIPS = """branch %on, ^read, ^skip
^skip:
  jump ^latch(%sum)
^read:"""


@pytest.mark.parametrize(
    "body",
    [
        loop(before=SWITCHED.format("ne %trip, u32 1"), mask="%m"),
        loop(before=SKIPS)
        .replace("  %next =", "  jump ^latch(%new)\n^latch(%kept: f32[32, 32]):\n  %next =")
        .replace("(%next, %new)", "(%next, %kept)"),
    ],
)
def test_a_tile_that_may_be_skipped_is_not_prefetched(body):
    assert loop_bodies(lowered(body)[0]) == [["block_load", "dot"], ["load", "dot"]]


def test_a_loop_may_start_from_what_a_versioned_one_leaves():
    second = loop(2, position="add %trip1, %ahead").replace("^body2:", "^body2:\n  %ahead = mul %trip2, u32 32 : u32")
    kernel, _ = lowered(loop(1) + second, num_stages=1)
    assert loop_bodies(kernel) == [["block_load", "dot"]] * 2 + [["load", "dot"]] * 2


def test_other_paths_may_lead_to_the_block_after_a_loop():
    body = "branch %on, ^enter, ^done\n^enter:" + loop().rpartition("\n")[0]
    body = body.replace("  %next =", "  store %q, %new, i1[32, 32] 1\n  %next =")
    assert sum("block_load" in each for each in loop_bodies(lowered(body)[0])) == 1


def test_a_block_store_is_fenced_from_the_accesses_around_it():
    read = "\n  %{0} = load %q, i1[32, 32] 1, f32[32, 32] 0.0 : f32[32, 32]"
    body = read.format("old") + loop().replace("f32[32, 32] 0.0)", "%old)") + read.format("back")
    kernel, _ = lowered(body + "\n  store %q, %back, i1[32, 32] 1 {volatile = true}", "fence_global_memory")
    (store,) = kernel.ops(BLOCK_STORE)
    assert kinds([store.home, *store.home.successors])[:4] == ["barrier", "block_store", "barrier", "load"]


def test_work_is_linear_in_the_loops():
    def calls(count):
        module = parse_module(KERNEL.format(body="".join(map(loop, range(count)))))
        context = context_for(ARCHITECTURES["bmg"], 16, Runner(Options()))
        with cProfile.Profile() as profile:
            use_blocks(module.kernel, context)
        assert kinds_in(module).count(BLOCK_LOAD.name) == count
        return pstats.Stats(profile).total_calls

    assert calls(32) < 4.4 * calls(8)


def function(*lines):
    head = "func @f(%x: ptr<f16> {disjoint = true}, %y: ptr<f16> {disjoint = true}, %out: ptr<f32>, %on: i1) {"
    return "\n".join([head, *lines, "return\n}"])


PLACE = "i32 64, i32 16, i32 64, i32 0, i32 0, i32 0, i32 0, i32 0"


def block_load(name, is_right="false", more="", tile="f16[16, 16]"):
    return f"%{name} = intel.block_load %x, {PLACE} {{{more}inner = 1, is_right = {is_right}}} : {tile}"


def dot(name, left, right, total="f32[16, 16] 0.0"):
    return f"%{name} = dot {left}, {right}, {total} : f32[16, 16]"


ONES, TRANSPOSE = "f16[16, 16] 1.0", "%t = permute %a {order = (1, 0)} : f16[16, 16]"


def test_a_block_load_and_its_views_sink_to_their_first_use():
    others = dot("c", ONES, ONES), "store %y, f16 1.0, i1 1"
    before = function(block_load("a"), TRANSPOSE, *others, dot("d", "%t", ONES))
    check_pass(sink_block_loads, before, function(*others, block_load("a"), TRANSPOSE, dot("d", "%t", ONES)), [])


@pytest.mark.parametrize(
    "obstacle",
    [
        "store %x, f16 1.0, i1 1",
        f"intel.block_store %x, {PLACE}, {ONES} {{inner = 1}}",
        '%old = atomic %out, f32 1.0, i1 1 {op = "add", sem = "release", scope = "gpu"} : f32',
        "barrier",
        "jump ^next\n^next:",
    ],
)
def test_a_block_load_stays_above_what_may_change_it(obstacle):
    check_unchanged(sink_block_loads, function(block_load("a"), obstacle, dot("d", "%a", ONES)))


def test_a_block_load_is_repeated_for_each_role():
    before = function(block_load("a", "true"), TRANSPOSE, dot("c", "%a", "%t"), dot("d", "%a", "%a"))
    module = run_passes(before, reload_operands)
    first, second = module.kernel.ops(ops.DOT)
    loads = [first.operands[0], first.operands[1].op.operands[0], second.operands[1]]
    assert len(set(loads)) == kinds_in(module).count(BLOCK_LOAD.name) == 3 and second.operands[0] is loads[0]
    assert [each.op.attrs["is_right"] for each in loads] == [False, True, True]


def plain_product(*loads, right="%a"):
    return function(
        "%line = arange : i32[256]", "%i = reshape %line : i32[16, 16]", "%xs = splat %x : ptr<f16>[16, 16]",
        "%p = addptr %xs, %i : ptr<f16>[16, 16]", *loads, f"store %p, {ONES}, i1[16, 16] 1", dot("d", "%a", right),
        "%outs = splat %out : ptr<f32>[16, 16]", "%q = addptr %outs, %i : ptr<f32>[16, 16]",
        "store %q, %d, i1[16, 16] 1",
    )  # fmt: skip


LOAD = "%{} = load %p, i1[16, 16] 1, f16[16, 16] 0.0{} : f16[16, 16]"


def test_a_plain_load_is_repeated_where_it_was():
    after = plain_product(LOAD.format("b", ""), LOAD.format("a", ""), right="%b")
    check_pass(reload_operands, plain_product(LOAD.format("a", "")), after)


def test_a_load_that_is_volatile_or_has_other_uses_is_not_repeated():
    check_unchanged(reload_operands, plain_product(LOAD.format("a", " {volatile = true}")))
    check_unchanged(reload_operands, plain_product(LOAD.format("a", ""), "%b = neg %a : f16[16, 16]"))


def test_a_long_dot_by_multiply_adds_may_take_a_block_load():
    """Its loop over k can read only from local memory."""
    body = f"""
  %long = arange : i32[512]
  %xs = splat %x : ptr<f16>[512]
  %p = addptr %xs, %long : ptr<f16>[512]
  %v = load %p, i1[512] 1, f16[512] 0.0 : f16[512]
  %b = reshape %v : f16[128, 4]
  jump ^head(u32 0, f32[64, 4] 0.0)
^head(%trip: u32, %d: f32[64, 4]):
  loop %trip, %n, ^body, ^done
^body:
  %a = intel.block_load %x, {PLACE} {{inner = 1, is_right = false}} : f16[64, 128]
  %new = dot %a, %b, %d : f32[64, 4]
  %next = add %trip, u32 1 : u32
  jump ^head(%next, %new)
^done:
  %firsts = splat %out : ptr<f32>[64, 4]
  store %firsts, %d, i1[64, 4] 1"""
    kernel, _ = lowered(body, "expand_to_lanes", num_warps=2)
    assert len(list(kernel.ops(ops.FMA))) == 1024


def laid_out(registers, threads):
    return function(block_load("a", more=f"gpu.layout = #Layout({registers}, {threads}), "))


def test_a_layout_that_a_form_moves_is_kept():
    check_unchanged(fit_blocks, laid_out((16, 32, 64), (1, 2, 4, 8, 128, 0)))
    check_unchanged(fit_blocks, laid_out((1, 2, 4, 8), (16, 32, 64, 128, 0, 0)))


@pytest.mark.parametrize("threads", [(2, 1, 4, 8, 16, 32), (1, 2, 4, 0, 8, 16), (16, 32, 64, 128, 1, 2)])
def test_any_other_layout_is_replaced(threads):
    registers = tuple(bit for bit in all_bits(256) if bit not in threads)
    module = run_passes(laid_out(registers, threads), fit_blocks)
    (load,) = module.kernel.ops(BLOCK_LOAD)
    assert form_for(load, load.attrs[LAYOUT]) and len(load.attrs[LAYOUT].threads) == 6, print_module(module)


def test_every_form_is_one_that_the_specification_lists():
    sizes, names = [2, 8, 16, 32, 64, 128], set()
    for element, rows, columns, inner, is_store in itertools.product((I8, F16, F32), sizes, sizes, (0, 1), (0, 1)):
        for form in forms(tile_of((rows, columns), element), inner, is_store):
            size, width, height, count = form.shape
            assert any(row[:2] == (size, width) and height in row[2] and count in row[3] for row in _SHAPES[form.name])
            bits = {*form.lanes, *form.packed, *form.registers}
            assert element.element_bytes << len(bits) == size * width * height * count
            names.add(form.name)
    assert names == _SHAPES.keys() - {"Prefetch"}


NARROWING = """
func @f(%x: ptr<f32>, %y: ptr<f16>, %n: u32) {{
  %v = load %x, i1 1, <2 x f32> undef : <2 x f32>
  {}
  return
}}"""
FIRST, SECOND = (f"%e{k} = extract %v, i32 {k} : f32\n  %h{k} = cast %e{k} : f16\n" for k in (0, 1))
STORES = "store %y, %h0, i1 1\n", "%z = addptr %y, i32 1 : ptr<f16>\n", "store %z, %h1, i1 1\n"


def test_each_element_is_narrowed_just_before_its_use():
    before, after = [FIRST, SECOND, *STORES], [FIRST, *STORES[:2], SECOND, STORES[2]]
    check_pass([sink_narrowing, dead_code], *(NARROWING.format("".join(lines)) for lines in (before, after)))


def test_narrowing_is_not_repeated_in_a_block_or_by_a_loop():
    check_unchanged(sink_narrowing, NARROWING.format(FIRST + STORES[1] + STORES[0] + "store %z, %h0, i1 1"))
    head = "jump ^head(u32 0)\n^head(%i: u32):\n loop %i, %n, ^body, ^done\n^body:\n"
    latch = "%next = add %i, u32 1 : u32\n jump ^head(%next)\n^done:"
    check_unchanged(sink_narrowing, NARROWING.format(FIRST + head + STORES[0] + latch))


@pytest.mark.parametrize(
    ("operand", "side", "sub_group"),
    [("f16", 16, 8), ("f8e4m3", 16, 8), ("f16", 12, 8), ("f16", 8, 16), ("f32", 16, 16)],
)
def test_sub_groups_are_as_wide_as_dpas_if_a_dot_will_get_it(operand, side, sub_group):
    ones, total = f"{operand}[{side}, {side}] 1.0", f"f32[{side}, {side}]"
    kernel = parse_module(function(f"%d = dot {ones}, {ones}, {total} 0.0 : {total}")).kernel
    assert choose_work_groups(kernel, 4, ARCHITECTURES["dg2"])["default"].sub_group == sub_group
