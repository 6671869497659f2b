"""The verifier refuses each kind of bad IR."""

import pytest

from tilewright.errors import InternalError
from tilewright.ir.parser import parse_module
from tilewright.ir.verifier import InvalidIR, verify
from tilewright.options import Options
from tilewright.passes.runner import Runner

HEADER = "func @f(%p: ptr<f32>, %c: i1, %i: i32, %n: u32, %x: f32) {"
COUNTED = "jump ^head({start}); ^head(%k: u32):; loop %k, {count}, ^body, ^done; ^body:; %next = add %k, u32 {step} : u32; jump ^head(%next); ^done:; return"  # noqa: E501


def unverified(lines):
    return parse_module("\n".join([HEADER, *lines.split("; "), "}"]), verified=False)


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        ("%a = neg %x : f32", "has no terminator"),
        ("return; return", "is not last"),
        ("%a = add %x : f32; return", "needs 2 operands"),
        ("%a = add %x, %i : f32; return", "operands of its result's type"),
        ("%a = and %x, %x : f32; return", "needs integers"),
        ("%a = program_id : i32; return", "needs the attribute axis"),
        ("%a = neg %x {fast = true} : f32; return", "has no attribute fast"),
        ('%a = math %x {fn = "frobnicate"} : f32; return', "has no function"),
        ("store %p, %i, %c; return", "pointers to its values' type"),
        ("%a = broadcast f32[2] 0.0 : f32[4]; return", "axes of size 1"),
        ("%a = dot f32[2, 3] 0.0, f32[2, 3] 0.0, f32[2, 3] 0.0 : f32[2, 3]; return", "mismatched shapes"),
        ("%a = neg %b : f32; %b = neg %x : f32; return", "does not dominate"),
        ("branch %c, ^a, ^b; ^a:; %v = neg %x : f32; jump ^b; ^b:; store %p, %v, %c; return", "does not dominate"),
        ("jump ^a(%i); ^a(%v: f32):; return", "doesn't match its target's arguments"),
        ("branch %c, ^a, ^a; ^a(%v: f32):; return", "a block with arguments"),
        ("switch %i, ^a, ^a, ^a {cases = (1, 1)}; ^a:; return", "distinct cases"),
        ("switch %n, ^a, ^a {cases = (-1)}; ^a:; return", "distinct cases"),
        ("return %x", "must give"),
        (COUNTED.format(start="u32 1", count="%n", step=1), "starts at 0"),
        (COUNTED.format(start="u32 0", count="%n", step=2), "raises by 1"),
        (COUNTED.format(start="u32 0", count="%k", step=1), "defined outside the loop"),
    ],
)
def test_bad_text(lines, complaint):
    with pytest.raises(InvalidIR, match=complaint):
        verify(unverified(lines))


def test_a_good_counted_loop():
    verify(unverified(COUNTED.format(start="u32 0", count="%n", step=1)))


def test_an_operand_set_behind_the_use_list():
    module = unverified("%a = neg %x : f32; %b = neg %a : f32; return")
    module.kernel.entry.ops[1].all_operands[0] = module.kernel.parameters[4]
    with pytest.raises(InvalidIR, match="stale use"):
        verify(module)


def test_a_use_of_an_erased_operation():
    module = unverified("%a = neg %x : f32; %b = neg %a : f32; return")
    module.kernel.entry.first.erase()
    with pytest.raises(InvalidIR, match="does not define"):
        verify(module)


def test_the_runner_blames_the_pass_that_broke_the_ir():
    def careless(function):
        function.entry.last.erase()

    with pytest.raises(InternalError, match=r"the pass careless failed on f.*no terminator"):
        Runner(Options()).apply(unverified("return"), careless)
