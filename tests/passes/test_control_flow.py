"""The passes that reshape branches."""

import numpy as np
import pytest
from irtext import assert_same_behaviour, check_pass, check_unchanged, kinds_in, run_passes

from tilewright.passes.branches_to_selects import branches_to_selects
from tilewright.passes.chain_ifs import chain_ifs
from tilewright.passes.flatten_combiners import flatten_combiners
from tilewright.passes.form_switches import form_switches
from tilewright.passes.guards_to_masks import guards_to_masks
from tilewright.passes.simplify_cfg import simplify_cfg


def kernel(lines):
    return "\n".join(["func @f(%p: ptr<i32>, %x: i32, %y: i32, %c: i1) {", *lines.split("; "), "return", "}"])


def diamond(condition, taken):
    return kernel(
        f"branch {condition}, ^a, ^b; ^a:; {taken}; jump ^j(%v); ^b:; jump ^j(%y); ^j(%r: i32):; store %p, %r, i1 1"
    )


def test_a_constant_branch_is_decided_and_the_blocks_merge():
    check_pass(simplify_cfg, diamond("i1 1", "%v = neg %x : i32"), kernel("%v = neg %x : i32; store %p, %v, i1 1"))


def test_a_loop_of_no_trips_goes():
    loop = "loop %i, u32 0, ^body, ^done; ^body:; store %p, %x, %c; %n = add %i, u32 1 : u32; jump ^head(%n); ^done:"
    assert "store" not in kinds_in(run_passes(kernel(f"jump ^head(u32 0); ^head(%i: u32):; {loop}"), simplify_cfg))


def test_a_loop_gets_one_preheader_and_one_latch():
    check_pass(
        simplify_cfg,
        kernel(
            "branch %c, ^head, ^done; ^head:; %v = load %p, i1 1, i32 0 : i32; %w = add %v, i32 1 : i32; "
            "store %p, %w, i1 1; %more = lt %w, %x : i1; branch %more, ^head, ^other; "
            "^other:; %again = lt %w, %y : i1; branch %again, ^head, ^done; ^done:"
        ),
        kernel(
            "branch %c, ^before, ^done; ^before:; jump ^head; ^head:; %v = load %p, i1 1, i32 0 : i32; "
            "%w = add %v, i32 1 : i32; store %p, %w, i1 1; %more = lt %w, %x : i1; branch %more, ^latch, ^other; "
            "^other:; %again = lt %w, %y : i1; branch %again, ^latch, ^done; ^latch:; jump ^head; ^done:"
        ),
    )


def test_a_small_branch_becomes_a_select():
    check_pass(
        [branches_to_selects, simplify_cfg],
        diamond("%c", "%v = div %x, %y : i32"),
        kernel("%v = div %x, %y : i32; %r = select %c, %v, %y : i32; store %p, %r, i1 1"),
    )


@pytest.mark.parametrize(
    "arm",
    [
        "%v = load %p, i1 1, i32 0 : i32",
        "%v = neg %x : i32; store %p, %v, i1 1",
        "%d = div %x, %y : i32; %e = div %d, %y : i32; %v = div %e, %y : i32",
    ],
)
def test_an_arm_with_memory_or_much_work_stays_a_branch(arm):
    check_unchanged(branches_to_selects, diamond("%c", arm))


@pytest.mark.parametrize(("count", "tested", "branches"), [(4, "%k$", 0), (3, "%k$", 3), (4, "%old$", 4)])
def test_a_run_of_bounds_checks_becomes_masks(count, tested, branches):
    lane = (
        "%k$ = add %x, i32 $ : i32; %at$ = addptr %p, %k$ : ptr<i32>; %old$ = load %p, i1 1, i32 0 : i32; "
        f"%in$ = lt {tested}, %y : i1; branch %in$, ^do$, ^on$; ^do$:; %v$ = load %at$, %c, i32 9 : i32; "
        "%w$ = mul %v$, i32 3 : i32; store %at$, %w$, i1 1; jump ^on$; ^on$:"
    )
    text = kernel("; ".join(lane.replace("$", str(number)) for number in range(count)))
    module = run_passes(text, guards_to_masks, simplify_cfg)
    assert kinds_in(module).count("branch") == branches
    assert_same_behaviour(run_passes(text), module, [[np.ones(n, np.int32), 0, n, n % 2] for n in range(1, 6)])


def test_a_combining_function_becomes_one_block():
    text = kernel(
        "%i = arange : i32[8]; %ps = splat %p : ptr<i32>[8]; %q = addptr %ps, %i : ptr<i32>[8]; "
        "%t = load %q, i1[8] 1, i32[8] 0 : i32[8]; %m = reduce %t {axis = 0, combine = @larger} : i32; "
        "store %p, %m, i1 1"
    )
    text += "\nfunc @larger(%a: i32, %b: i32) -> (i32) {\n%c = gt %a, %b : i1\nbranch %c, ^a, ^b\n^a:\nreturn %a\n^b:\nreturn %b\n}"  # noqa: E501
    module = run_passes(text, flatten_combiners)
    assert len(module.functions[1].blocks) == 1
    assert_same_behaviour(run_passes(text), module)


def chain(*tests):
    """Each test defines %t and leads to a case that stores its place in the chain."""
    lines = []
    for place, test in enumerate(tests):
        targets = f"^rest{place}, ^case{place}" if test.startswith("%t = ne") else f"^case{place}, ^rest{place}"
        lines.append(f"{test.replace('%t', f'%t{place}')} : i1; branch %t{place}, {targets}")
        lines.append(f"^case{place}:; store %p, i32 {100 + place}, i1 1; return; ^rest{place}:")
    return kernel("; ".join(lines))


def switch_cases(text, *first):
    module = run_passes(text, *first, form_switches, simplify_cfg)
    assert_same_behaviour(run_passes(text), module, [[np.zeros(1, np.int32), x, 2, 1] for x in range(-2, 8)])
    return [op.attrs["cases"] for op in module.kernel.ops() if op.kind.name == "switch"]


EQUALS = [f"%t = eq %x, i32 {number}" for number in range(6)]


def test_a_chain_becomes_one_switch():
    assert kinds_in(run_passes(chain(*EQUALS), form_switches)) == ["switch", *["store", "return"] * 6, "return"]
    assert switch_cases(chain(*EQUALS)) == [(0, 1, 2, 3, 4, 5)]


def test_the_constant_may_be_on_either_side_and_the_test_inverted():
    assert switch_cases(chain("%t = eq i32 -1, %x", "%t = ne %x, i32 5", *EQUALS[:2])) == [(-1, 5, 0, 1)]


def test_the_first_of_two_equal_cases_wins():
    assert switch_cases(chain(*EQUALS[:4], EQUALS[1])) == [(0, 1, 2, 3)]


def test_cases_may_share_a_body():
    either = "%a = eq %x, i32 6 : i1; %b = eq %x, i32 7 : i1; %t = or %a, %b"
    assert switch_cases(chain(*EQUALS[:2], either)) == [(0, 1, 6, 7)]


@pytest.mark.parametrize(
    "odd", ["%t = eq %y, i32 2", "%t = lt %x, i32 6", "%t = eq %x, %y", "store %p, %y, %c; %t = eq %x, i32 6"]
)
def test_a_chain_ends_at_any_other_test_or_an_effect(odd):
    assert switch_cases(chain(*EQUALS[:4], odd, EQUALS[5])) == [(0, 1, 2, 3)]


def ifs(numbers):
    lines = ["jump ^if0(%y)"]
    for place, number in enumerate(numbers):
        lines.append(
            f"^if$(%v$: i32):; %t$ = eq %x, i32 {number} : i1; branch %t$, ^case$, ^skip$; ^skip$:; jump ^if#(%v$); "
            "^case$:; %w$ = mul %v$, i32 1# : i32; jump ^if#(%w$)".replace("$", str(place)).replace("#", str(place + 1))
        )
    return kernel("; ".join([*lines, f"^if{len(numbers)}(%last: i32):; %r = sub %last, %v2 : i32; store %p, %r, i1 1"]))


@pytest.mark.parametrize(("numbers", "cases"), [((3, 0, 1, 2, 5), [(3, 0, 1, 2, 5)]), ((0, 1, 2, 0, 1), [])])
def test_a_run_of_ifs_becomes_a_switch_if_at_most_one_can_be_taken(numbers, cases):
    assert switch_cases(ifs(numbers), chain_ifs, simplify_cfg) == cases


def test_a_short_chain_stays():
    check_unchanged(form_switches, chain(*EQUALS[:3]))
