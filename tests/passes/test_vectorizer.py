"""Each rule of the vectorizer, with its near misses."""

import functools

import numpy as np
import pytest
from irtext import assert_same_behaviour, check_pass, made_up_inputs
from random_lanes import random_lane_kernel

from tilewright.ir.clone import clone_module
from tilewright.ir.parser import parse_module
from tilewright.ir.printer import print_module
from tilewright.ir.verifier import verify
from tilewright.options import Options
from tilewright.passes.runner import Record, Runner
from tilewright.passes.vectorizer import vectorize
from tilewright.targets.cpu.unit import AVX2, NEON
from tilewright.targets.cpu.vector_costs import CpuCosts
from tilewright.targets.nvidia.vector_costs import NvidiaCosts

CPU, GPU = CpuCosts(AVX2), NvidiaCosts()
PAIRS = """
func @f(%p: ptr<f16>, %q: ptr<f16>, %n: i32, %s: f16) {{
  %x = load %p, i1 1, <2 x f16> 0.0 : <2 x f16>
  %y = load %q, i1 1, <2 x f16> 0.0 : <2 x f16>
  %x0 = extract %x, i32 0 : f16
  %x1 = extract %x, i32 1 : f16
  %y0 = extract %y, i32 0 : f16
  %y1 = extract %y, i32 1 : f16
  {body}
  %half = insert <2 x f16> undef, %a, i32 0 : <2 x f16>
  %v = insert %half, %b, i32 1 : <2 x f16>
  store %p, %v, i1 1
  return
}}
"""


def pairs(body):
    return PAIRS.format(body=body.replace("; ", "\n"))


def vectorized(module, costs, inputs=None):
    """The text after the pass, and its log."""
    module = parse_module(module) if isinstance(module, str) else module
    result, runner = clone_module(module), Runner(Options(), Record())
    runner.apply(result, vectorize, costs, runner)
    verify(result)
    log = [entry for _, entry in runner.record.notes]
    if any(entry.accepted for entry in log):
        assert_same_behaviour(module, result, inputs)
    else:
        assert print_module(result) == print_module(module), "a refusal must leave nothing behind"
    return print_module(result), log


def refusal(text, costs):
    """Why the first seed was refused. None may be accepted."""
    _, log = vectorized(text, costs)
    assert log and not any(entry.accepted for entry in log)
    return str(log[0])


def test_a_chain_of_inserts_becomes_vector_arithmetic():
    check_pass(
        functools.partial(vectorize, costs=GPU),
        pairs(
            "%m = mul %x0, %y0 : f16; %k = mul %y1, %x1 : f16; %a = add %m, f16 1.0 : f16; %b = add %k, f16 2.0 : f16"
        ),
        """
        func @f(%p: ptr<f16>, %q: ptr<f16>, %n: i32, %s: f16) {
          %x = load %p, i1 1, <2 x f16> 0.0 : <2 x f16>
          %y = load %q, i1 1, <2 x f16> 0.0 : <2 x f16>
          %m = mul %x, %y : <2 x f16>
          %v = add %m, <2 x f16> (1.0, 2.0) : <2 x f16>
          store %p, %v, i1 1
          return
        }
        """,
    )


def test_an_accumulator_stays_one_vector_round_its_loop():
    text, _ = vectorized(
        pairs(
            "jump ^head(i32 0, %x0, %x1); ^head(%i: i32, %a: f16, %b: f16):; %more = lt %i, %n : i1; "
            "branch %more, ^body, ^done; ^body:; %a.1 = add %a, %y0 : f16; %b.1 = add %b, %y1 : f16; "
            "%i.1 = add %i, i32 1 : i32; jump ^head(%i.1, %a.1, %b.1); ^done:"
        ),
        GPU,
    )
    assert "^head(%i: i32, %a: <2 x f16>):" in text and "extract" not in text and "insert" not in text


def test_casts_comparisons_and_selects():
    lane = "%w{0} = cast %x{0} : f32; %c{0} = lt %x{0}, %y{0} : i1; %z{0} = select %c{0}, %w{0}, f32 1.0 : f32; %{1} = cast %z{0} : f16"  # noqa: E501
    text, _ = vectorized(pairs(f"{lane.format(0, 'a')}; {lane.format(1, 'b')}"), CPU)
    assert "extract" not in text and text.count("select") == 1 and text.count("cast") == 2


def test_a_slice_is_shared_within_a_tree_and_between_trees():
    second = "%c = neg %m : f16; %d = neg %k : f16; %h = insert %y, %c, i32 0 : <2 x f16>; %w = insert %h, %d, i32 1 : <2 x f16>; store %q, %w, i1 1"  # noqa: E501
    body = f"%m = sub %x0, %y0 : f16; %k = sub %x1, %y1 : f16; %a = mul %m, %m : f16; %b = mul %k, %k : f16; {second}"
    text, log = vectorized(pairs(body), GPU)
    assert text.count("sub") == 1 and "extract" not in text
    assert sum(str(entry).count("sub [%m, %k]: shared") for entry in log) == 2


def test_permuted_lanes_are_shuffled():
    text, _ = vectorized(pairs("%a = add %x1, %y0 : f16; %b = add %x0, %y1 : f16"), GPU)
    assert "shuffle %x, %x {lanes = (1, 0)}" in text and "extract" not in text


def test_one_scalar_in_every_lane_is_splat():
    text, _ = vectorized(pairs("%a = mul %x0, %s : f16; %b = mul %x1, %s : f16"), GPU)
    assert "splat %s" in text


def test_negative_zero_is_not_zero():
    inputs = [[np.array([-0.0, -0.0], np.float16), np.zeros(2, np.float16), 0, 0.0]]
    text, _ = vectorized(pairs("%a = add %x0, f16 0.0 : f16; %b = add %x1, f16 -0.0 : f16"), GPU, inputs)
    assert "add %x, <2 x f16> (0.0, -0.0)" in text


@pytest.mark.parametrize(("second", "precise"), [("", False), ("{precise = true}", True)])
def test_a_division_is_approximate_only_if_every_lane_is(second, precise):
    text, _ = vectorized(pairs(f"%a = div %x0, %y0 : f16; %b = div %x1, %y1 {second} : f16"), CPU)
    assert text.count("div") == 1 and ("precise" in text) == precise


def test_scalar_uses_read_a_lane_below_the_vector_and_keep_their_scalar_above_it():
    body = (
        "%m = mul %x0, %y0 : f16; store %q, %m, i1 1; %k = mul %x1, %y1 : f16; %a = neg %m : f16; %b = neg %k : f16; "
    )
    text, _ = vectorized(pairs(body + "store %q, %b, i1 1"), GPU)
    assert "store %q, %m," in text and text.count("mul") == 2 and text.count("neg") == 1


def test_work_that_never_returns_to_a_vector_is_found_from_its_extracts():
    body = "%m = mul %x0, %y0 : f16; %k = mul %x1, %y1 : f16; %a = add %m, %k : f16; %b = neg %s : f16"
    text, log = vectorized(pairs(body), GPU)
    assert "mul %x, %y" in text and [entry.seed for entry in log if entry.accepted] == ["<2 x f16> from extracts"]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("%a = add %x0, %y0 : f16; %b = sub %x1, %y1 : f16", "different operations"),
        ("%a = add %x0, %y0 : f16; %b = add %a, %y1 : f16", "depend on each other"),
        ("%a = add %x0, %y0 : f16; %t = neg %a : f16; %b = add %t, %y1 : f16", "depend on each other"),
        ("%a = add %x0, %y0 : f16; jump ^next; ^next:; %b = add %x1, %y1 : f16", "different blocks"),
        ("%a = max %x0, %y0 : f16; %b = max %x1, %y1 {propagate_nan = true} : f16", "different attributes"),
        ("%w = cast %x0 : f32; %a = cast %w : f16; %b = cast %n : f16", "different types"),
        ("%a = div %x0, %y0 : f16; %b = div %x1, %y1 : f16", "gains nothing from div"),
        (
            "%t = cast %n : f16; %u = abs %t : f16; %a = max %s, %t : f16; %b = max %u, %y1 : f16",
            "it would save nothing",
        ),
    ],
)
def test_near_misses_are_refused_and_leave_nothing_behind(body, reason):
    assert reason in refusal(pairs(body), GPU)


def test_the_log_shows_the_seed_the_tree_and_the_verdict():
    _, (entry,) = vectorized(pairs("%a = mul %x0, %s : f16; %b = mul %x1, %s : f16"), GPU)
    assert str(entry).splitlines() == [
        "<2 x f16> from inserts: accepted, it saves 1 instruction",
        "  mul [%a, %b]",
        "    shuffle [%x0, %x1]",
        "      vector [%x]",
        "    splat [%s]",
    ]


def unrolled(lane, lanes=range(4), facts="{disjoint = true}", offset="i32"):
    """`lane` computes %r from %v, which is element `m + i` of %p; %r is stored as element `n + i` of %q."""
    lines = [f"func @f(%p: ptr<f32>, %q: ptr<f32> {facts}, %m: {offset}, %n: {offset}, %limit: {offset}) {{"]
    for i in lanes:
        text = (
            f"%k$ = add %m, {offset} {i} : {offset}; %from$ = addptr %p, %k$ : ptr<f32>; "
            f"%v$ = load %from$, i1 1, f32 0.0 : f32; %j$ = add %n, {offset} {i} : {offset}; "
            f"%to$ = addptr %q, %j$ : ptr<f32>; {lane(i) if callable(lane) else lane}; store %to$, %r$, i1 1"
        )
        lines += text.replace("$", str(i)).split("; ")
    return "\n".join([*lines, "return", "}"])


SQUARE = "%r$ = mul %v$, %v$ : f32"


@pytest.mark.parametrize("lanes", [range(4), range(3, -1, -1), (2, 0, 3, 1)])
def test_adjacent_loads_and_stores_join_in_any_order(lanes):
    text, _ = vectorized(unrolled(SQUARE, lanes, offset="i64"), CPU)
    assert [text.count(word) for word in ("load", "mul", "store", "branch")] == [1, 1, 1, 0]


def test_a_long_run_is_cut_into_the_widest_vectors():
    _, log = vectorized(unrolled(SQUARE, range(15), offset="i64"), CPU)
    assert [entry.seed.split(" x")[0] for entry in log] == ["<8", "<4", "<2"]


def test_a_lane_whose_operation_was_folded_away_gets_a_neutral_one():
    text = unrolled(lambda i: f"%r$ = add %v$, f32 {i} : f32", offset="i64")
    text = text.replace("%r0 = add %v0, f32 0 : f32\n", "").replace("%r0", "%v0")
    assert "<4 x f32> (-0.0, 1.0, 2.0, 3.0)" in vectorized(text, CPU)[0]


def test_arguments_that_may_overlap_are_tested_when_the_kernel_runs():
    memory = np.arange(2, 40, dtype=np.float32)
    inputs = [[memory, memory, 10, n, 0] for n in range(20)]
    text, (entry,) = vectorized(unrolled(SQUARE, range(8), facts=""), CPU, inputs)
    assert "run-time test" in entry.reason and text.count("store") == 1 + 8


@pytest.mark.parametrize("offset", ["u8", "i8"])
def test_narrow_offsets_that_wrap_between_lanes(offset):
    text = (
        unrolled(SQUARE, range(8), offset=offset)
        .replace("addptr %p,", "addptr %p.1,")
        .replace("addptr %q,", "addptr %q.1,")
    )
    text = text.replace("%k0 =", "%p.1 = addptr %p, i32 128 : ptr<f32>\n%q.1 = addptr %q, i32 128 : ptr<f32>\n%k0 =")
    top = 255 if offset == "u8" else 127
    inputs = [[np.arange(400.0, dtype=np.float32), np.zeros(400, np.float32), top - k, 0, 0] for k in range(9)]
    assert "<8 x f32>" in vectorized(text, CPU, inputs)[0]


def test_offsets_that_are_known_not_to_wrap_need_no_test():
    text = unrolled(SQUARE).replace("%m: i32, %n: i32", "%m: i32 {divisibility = 16}, %n: i32 {divisibility = 16}")
    assert "branch" not in vectorized(text, CPU, [[np.arange(40.0, dtype="f"), np.zeros(40, "f"), 16, 0, 0]])[0]


def test_an_update_in_place_needs_no_test():
    text, _ = vectorized(unrolled(SQUARE, offset="i64").replace("addptr %q, %j", "addptr %p, %k"), CPU)
    assert text.count("store") == 1


def test_a_store_that_the_next_lane_reads_keeps_its_place():
    text = unrolled(SQUARE, offset="i64").replace("addptr %q,", "addptr %shifted,").replace("add %n,", "add %m,")
    text = text.replace("%k0 =", "%shifted = addptr %p, i32 1 : ptr<f32>\n%k0 =")
    assert "a store would pass the load, which may touch the same memory" in refusal(text, CPU)


@pytest.mark.parametrize(
    "effect", ["barrier", '%o$ = atomic %p, %r$, i1 1 {op = "add", sem = "acq_rel", scope = "gpu"} : f32']
)
def test_no_access_passes_an_ordering_operation(effect):
    assert "would pass the" in refusal(unrolled(f"{SQUARE}; {effect}"), CPU)


def test_volatile_accesses_stay_scalar():
    text = unrolled(SQUARE, offset="i64").replace("f32 0.0 :", "f32 0.0 {volatile = true} :")
    assert vectorized(text, CPU)[0].count("load") == 4


def test_strided_loads_are_shuffled_out_of_whole_vectors():
    lane = "%even$ = addptr %from$, %k$ : ptr<f32>; %odd$ = addptr %even$, i32 1 : ptr<f32>; %a$ = load %even$, i1 1, f32 0.0 : f32; %b$ = load %odd$, i1 1, f32 0.0 : f32; %r$ = sub %a$, %b$ : f32"  # noqa: E501
    text, _ = vectorized(unrolled(lane, offset="i64"), CPU)
    assert "{lanes = (0, 2, 4, 6)}" in text and "{lanes = (1, 3, 5, 7)}" in text


def test_a_stencil_that_loads_each_element_twice():
    lane = "%at$ = addptr %from$, i32 1 : ptr<f32>; %w$ = load %at$, i1 1, f32 0.0 : f32; %r$ = sub %w$, %v$ : f32"
    assert vectorized(unrolled(lane, offset="i64"), CPU)[0].count("load") == 2


def test_alternating_sums_and_differences():
    text, _ = vectorized(unrolled(lambda i: f"%r$ = {('sub', 'add')[i % 2]} %v$, f32 3.0 : f32", offset="i64"), CPU)
    assert [text.count(word) for word in ("= sub", "<4 x f32> 3.0", "= shuffle", "store")] == [1, 2, 1, 1]


def masked(test):
    text = unrolled(f"{SQUARE}; %in$ = {test} : i1", offset="i64")
    for lane in range(4):
        text = text.replace(f"%r{lane}, i1 1", f"%r{lane}, %in{lane}")
    return text


def test_masked_accesses_join_only_where_the_target_has_them():
    assert vectorized(masked("lt %v$, f32 1.0"), CPU)[0].count("store") == 1
    assert "no masked store" in refusal(masked("lt %v$, f32 1.0"), CpuCosts(NEON))


def test_bounds_checks_are_made_once_and_the_edge_stays_scalar():
    inputs = [[np.arange(1, 9, dtype="f"), np.zeros(min(8, limit + 1), "f"), 0, 1, limit] for limit in range(8)]
    text, _ = vectorized(masked("lt %j$, %limit"), CpuCosts(NEON), inputs)
    assert text.count("store") == 1 + 4 and text.count("<4 x i1> 1") == 2 and ": <4 x i1>" not in text


def test_a_run_time_test_is_taken_away_if_its_trees_are_then_refused():
    class Fickle(CpuCosts):
        """Has no vector accesses once the test is in."""

        def access(self, type, is_masked):
            return 1 if len(module.kernel.blocks) == 1 and not tested else tested.append(True)

    module, tested = parse_module(masked("lt %j$, %limit").replace("{disjoint = true}", "")), []
    before = print_module(module)
    vectorize(module.kernel, Fickle(AVX2))
    verify(module)
    assert tested and print_module(module) == before


def test_the_switch():
    module = parse_module(unrolled(SQUARE))
    Runner(Options(disabled_passes=("vectorize",))).apply(module, vectorize, CPU)
    assert print_module(module) == print_module(parse_module(unrolled(SQUARE)))


@pytest.mark.parametrize("costs", [CPU, GPU], ids=["cpu", "gpu"])
def test_random_programs_agree_with_the_interpreter(costs):
    accepted = 0
    for seed in range(12):
        module = random_lane_kernel(seed)
        accepted += sum(entry.accepted for entry in vectorized(module, costs, made_up_inputs(module, 4))[1])
    assert accepted > 5
