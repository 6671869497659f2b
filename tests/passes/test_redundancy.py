"""Common subexpressions, dead code, and block arguments that are not needed."""

import pytest
from irtext import assert_same_behaviour, check_pass, check_unchanged, kinds_in, run_passes

from tilewright.passes.block_arguments import remove_redundant_arguments
from tilewright.passes.cse import cse
from tilewright.passes.dead_code import dead_code, remove_unused_functions
from tilewright.passes.drop_breakpoints import drop_breakpoints


def kernel(lines):
    header = "func @f(%p: ptr<i32>, %q: ptr<i32>, %apart: ptr<i32> {disjoint = true}, %x: i32, %y: i32, %c: i1) {"
    return "\n".join([header, *lines.split("; "), "return", "}"])


def test_equal_operations_merge_whichever_way_their_operands_come():
    check_pass(
        cse,
        kernel("%a = mul %x, %y : i32; %b = mul %y, %x : i32; %s = sub %a, %b : i32; store %p, %s, %c"),
        kernel("%a = mul %x, %y : i32; %s = sub %a, %a : i32; store %p, %s, %c"),
    )


@pytest.mark.parametrize(
    "lines",
    [
        "%a = sub %x, %y : i32; %b = sub %y, %x : i32",
        "%f = cast %x : f32; %a = mul %f, f32 0.0 : f32; %b = mul %f, f32 -0.0 : f32",
        "%a = program_id {axis = 0} : i32; %b = program_id {axis = 1} : i32",
        "branch %c, ^a, ^b; ^a:; %a = neg %x : i32; jump ^b; ^b:; %b = neg %x : i32",
    ],
)
def test_operations_that_differ_or_do_not_dominate_stay(lines):
    check_unchanged(cse, kernel(lines))


@pytest.mark.parametrize(
    ("between", "loads"),
    [
        ("store %apart, %x, %c", 1),
        ("store %q, %x, %c", 2),
        ("barrier", 2),
        ("branch %c, ^a, ^b; ^a:; store %q, %x, %c; jump ^b; ^b:", 2),
        ("branch %c, ^a, ^b; ^a:; store %apart, %x, %c; jump ^b; ^b:", 1),
    ],
)
def test_loads_merge_unless_a_write_may_come_between(between, loads):
    text = kernel(f"%a = load %p, i1 1, i32 0 : i32; {between}; %b = load %p, i1 1, i32 0 : i32; store %apart, %b, %c")
    assert kinds_in(run_passes(text, cse)).count("load") == loads


def test_a_load_in_a_loop_sees_the_stores_of_earlier_trips():
    loop = "jump ^head; ^head:; %b = load %p, i1 1, i32 0 : i32; store %q, %b, %c; branch %c, ^head, ^done; ^done:"
    check_unchanged(cse, kernel(f"%a = load %p, i1 1, i32 0 : i32; {loop}"))


COUNTING = "%more = lt %i, %x : i1; branch %more, ^body, ^done; ^body:; %next = add %i, i32 1 : i32"


def test_a_dead_cycle_goes():
    check_pass(
        dead_code,
        kernel(
            f"jump ^head(i32 0, %y); ^head(%i: i32, %sum: i32):; {COUNTING}; %v = load %p, %c, i32 0 : i32; "
            "%total = add %sum, %v : i32; jump ^head(%next, %total); ^done:; store %p, %i, %c"
        ),
        kernel(f"jump ^head(i32 0); ^head(%i: i32):; {COUNTING}; jump ^head(%next); ^done:; store %p, %i, %c"),
    )


def test_effects_stay_though_their_results_are_unused():
    atomic = '%a = atomic %p, %x, %c {op = "add", sem = "relaxed", scope = "gpu"} : i32'
    check_unchanged(dead_code, kernel(f"{atomic}; %b = load %p, %c, i32 0 {{volatile = true}} : i32"))


def test_an_argument_that_never_changes_goes():
    check_pass(
        remove_redundant_arguments,
        kernel(
            f"jump ^head(i32 0, %y); ^head(%i: i32, %k: i32):; {COUNTING}; jump ^head(%next, %k); "
            "^done:; store %p, %k, %c"
        ),
        kernel(f"jump ^head(i32 0); ^head(%i: i32):; {COUNTING}; jump ^head(%next); ^done:; store %p, %y, %c"),
    )


@pytest.mark.parametrize(("start", "step", "arguments"), [(0, 1, 1), (1, 1, 2), (0, 2, 2)])
def test_arguments_that_start_and_advance_alike_merge(start, step, arguments):
    text = kernel(
        f"jump ^head(i32 0, i32 {start}); ^head(%i: i32, %k: i32):; {COUNTING}; %later = add %k, i32 {step} : i32; "
        "jump ^head(%next, %later); ^done:; store %p, %k, %c"
    )
    module = run_passes(text, remove_redundant_arguments)
    assert len(module.kernel.blocks[1].arguments) == arguments
    assert_same_behaviour(run_passes(text), module)


def test_a_breakpoint_keeps_nothing_alive():
    text = kernel('%a = neg %x : i32; breakpoint %a {names = ("a")}')
    assert kinds_in(run_passes(text, drop_breakpoints, dead_code)) == ["return"]


def test_unused_functions_go():
    module = run_passes(kernel("call {callee = @used}") + "\nfunc @unused() {\nreturn\n}\nfunc @used() {\nreturn\n}")
    remove_unused_functions(module)
    assert [function.name for function in module.functions] == ["f", "used"]
