"""Masked loads start early, and only where that is safe and there is room."""

import functools

import numpy as np
import pytest
from irtext import assert_same_behaviour, run_passes

import tilewright
import tilewright.language as tl
from tilewright.ir.parser import parse_module
from tilewright.passes.hoist_loads import hoist_loads

KERNEL = """
func @f(%a: ptr<i32>, %b: ptr<i32>, %apart: ptr<i32> {{disjoint = true}}, %n: i32) {{
  %lanes = arange : i32[4]
  %limit = splat %n : i32[4]
  %live = lt %lanes, %limit : i1[4]
  %a.0 = splat %a : ptr<i32>[4]
  %pa = addptr %a.0, %lanes : ptr<i32>[4]
  %b.0 = splat %b : ptr<i32>[4]
  %pb = addptr %b.0, %lanes : ptr<i32>[4]
  %apart.0 = splat %apart : ptr<i32>[4]
  %pc = addptr %apart.0, %lanes : ptr<i32>[4]
  %x = load %pa, i1[4] 1, i32[4] 0 : i32[4]
  {body}
  %sum = add %w, %z : i32[4]
  store %pa, %sum, %live
  return
}}
"""
WORK = "%y = mul %x, %x : i32[4]; {}%z = mul %y, %y : i32[4]; "
LOAD = "%w = load %pb, %live, i32[4] 0 : i32[4]"


def order_after_hoisting(body, budget=1024):
    """The names of the results between `x` and `sum`, or the kinds of the operations that have none."""
    text = KERNEL.format(body=body.replace("; ", "\n"))
    module = run_passes(text, functools.partial(hoist_loads, budget=budget))
    assert_same_behaviour(parse_module(text), module)
    names = [op.results[0].name if op.results else op.kind.name for op in module.kernel.ops()]
    return " ".join(names[names.index("x") + 1 : names.index("sum")])


def test_the_load_moves_and_no_copy_stays_behind():
    assert order_after_hoisting(WORK.format("") + LOAD) == "w y z"


@pytest.mark.parametrize(
    "obstacle",
    [
        "store %pa, %y, %live",
        "store %pb, %y, %live",
        '%old = atomic %pc, %y, %live {op = "add", sem = "acq_rel", scope = "gpu"} : i32[4]',
        "barrier",
    ],
)
def test_it_stops_below_what_may_write_its_memory_or_orders_it(obstacle):
    assert order_after_hoisting(WORK.format(obstacle + "; ") + LOAD).split()[2:] == ["w", "z"]


def test_it_crosses_a_store_to_a_disjoint_argument():
    assert order_after_hoisting(WORK.format("store %pc, %y, %live; ") + LOAD) == "w y store z"


def test_operands_from_another_block_do_not_stop_it():
    assert order_after_hoisting("jump ^next; ^next:; " + WORK.format("") + LOAD) == "jump w y z"


@pytest.mark.parametrize("first", [0, 1])
def test_it_lands_after_the_last_of_its_operands(first):
    operands = ["%m = gt %y, %x : i1[4]; ", "%fill = sub %y, %x : i32[4]; "]
    body = WORK.format(operands[first] + operands[1 - first]) + "%w = load %pb, %m, %fill : i32[4]"
    assert order_after_hoisting(body) == ["y m fill w z", "y fill m w z"][first]


def test_two_operands_that_are_equally_near():
    both = '%m, %fill = inline_asm %y {text = "", constraints = "", pack = 1, pure = true} : i1[4], i32[4]\n'
    body = (WORK.format(both) + "%w = load %pb, %m, %fill : i32[4]").replace("; ", "\n")
    module = run_passes(KERNEL.format(body=body), functools.partial(hoist_loads, budget=1024))
    (load,) = (op for op in module.kernel.ops() if op.results and op.results[0].name == "w")
    assert load.previous.kind.name == "inline_asm" and load.next.result.name == "z"


def test_its_index_arithmetic_moves_with_it():
    body = WORK.format("") + "%q = addptr %pb, i32[4] 4 : ptr<i32>[4]; %w = load %q, %live, i32[4] 0 : i32[4]"
    assert order_after_hoisting(body) == "q w y z"


@pytest.mark.parametrize(
    ("budget", "order"), [(16, "y wide narrow z w"), (48, "y wide narrow w z"), (64, "w y wide narrow z")]
)
def test_it_stops_where_the_registers_are_full(budget, order):
    body = "%y = mul %x, %x : i32[4]; %wide = cast %y : i64[4]; %narrow = cast %wide : i32[4]; "
    assert order_after_hoisting(body + "%z = mul %narrow, %y : i32[4]; " + LOAD, budget) == order


def test_a_volatile_load_stays():
    assert order_after_hoisting(WORK.format("") + LOAD.replace(" :", " {volatile = true} :")) == "y z w"


@tilewright.jit
def rms_norm(x_ptr, w_ptr, out_ptr, n, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + cols, mask=cols < n, other=0.0)
    scale = tl.rsqrt(tl.sum(x * x) / n)
    weight = tl.load(w_ptr + cols, mask=cols < n)
    tl.store(out_ptr + cols, x * scale * weight, mask=cols < n)


@pytest.mark.parametrize(("disabled", "loads_before_the_sum"), [((), 2), (("hoist_loads",), 1)])
def test_a_real_kernel_on_a_gpu_loads_its_weights_before_it_reduces(monkeypatch, disabled, loads_before_the_sum):
    monkeypatch.setenv("TILEWRIGHT_TARGET", "sim:sm_80")
    x, w, out = np.random.default_rng(0).normal(size=(3, 200)).astype(np.float32)
    kernel = rms_norm[(1,)](x, w, out, 200, 256, disabled_passes=disabled)
    np.testing.assert_allclose(out, x / np.sqrt((x * x).mean()) * w, rtol=1e-5)
    before_the_sum = kernel.asm["ptx"].split("shfl")[0]
    assert before_the_sum.count("ld.global") * 2 == kernel.asm["ptx"].count("ld.global") * loads_before_the_sum
