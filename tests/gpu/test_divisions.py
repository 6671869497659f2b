"""Runs of indices under `//` and `%`, and the addresses that a thread's elements share."""

import re

import numpy as np
import pytest
from gpu.lowering import check, check_kernel, module_of, small_numbers
from irtext import check_pass, check_unchanged

import tilewright
import tilewright.language as tl
from tilewright.fuzz.divisions import divided_run, wrapped_product
from tilewright.fuzz.running import check as check_file
from tilewright.fuzz.statements import generate_only
from tilewright.passes import share_divisions as sharing
from tilewright.passes import shift_divisions as shifting
from tilewright.passes.share_divisions import share_divisions


def pair(second, kind="div", divisor="i32 28", places=(1, 3), run=4, type="i32"):
    """Two divisions. `second` replaces the lines of the later one; if it is empty, the first is stored twice."""
    if second is None:
        second = f"%j = add %x, {type} {places[1]} : {type}\n%b = {kind} %j, {divisor} : {type}"
    return f"""
func @f(%out: ptr<{type}>, %n: {type}, %d: {type} {{divisibility = 16}}) {{
  %x = mul %n, {type} {run} : {type}
  %i = add %x, {type} {places[0]} : {type}
  %a = {kind} %i, {divisor} : {type}
  store %out, %a, i1 1
  %next = addptr %out, i32 1 : ptr<{type}>
  {second}
  store %next, {"%b" if second else "%a"}, i1 1
  return
}}"""


def inputs(divisors=(16,), dtype="i4"):
    starts = [0, 6, 7, 2**29 - 1, 2**29, 2**30 - 7, *[-1, -4, -7] * (dtype == "i4")]
    return [[np.zeros(2, dtype), n, d] for n in starts for d in divisors]


def test_neighbours_share_a_quotient():
    check_pass(share_divisions, pair(None), pair(""), inputs())


@pytest.mark.parametrize(("places", "step"), [((1, 3), "add %a, i32 2"), ((-1, -2), "sub %a, i32 1")])
def test_a_remainder_follows_from_its_neighbour(places, step):
    before, after = (pair(second, "rem", places=places) for second in (None, f"%b = {step} : i32"))
    check_pass(share_divisions, before, after, inputs())


def test_a_divisor_from_an_argument_may_be_zero():
    after = "%m = add %a, i32 2 : i32\n%z = eq %d, i32 0 : i1\n%b = select %z, i32 0, %m : i32"
    check_pass(share_divisions, pair(None, "rem", "%d"), pair(after, "rem", "%d"), inputs((0, 16, -16, -(2**31))))
    after = "%j = add %x, i32 3 : i32\n%z = eq %d, i32 0 : i1\n%b = select %z, %j, %a : i32"
    check_pass(share_divisions, pair(None, "div", "%d"), pair(after, "div", "%d"), inputs((0, 16, -16, -(2**31))))


def test_only_an_unsigned_run_includes_its_start():
    check_unchanged(share_divisions, pair(None, places=(4, 5)))
    before, after = (pair(second, "div", "u32 28", (4, 5), type="u32") for second in (None, ""))
    check_pass(share_divisions, before, after, inputs(dtype="u4"))


@pytest.mark.parametrize("change", [{"places": (3, 5)}, {"divisor": "i32 14"}, {"divisor": "%n"}, {"run": 6}])
def test_what_may_pass_a_multiple_is_divided_again(change):
    check_unchanged(share_divisions, pair(None, **change))


@tilewright.jit
def digits(out, first, n):
    i = tl.arange(0, 1024)
    tl.store(out + i, ((first + i) // n * 100 + (first + i) % n).to(tl.int16))


@pytest.mark.parametrize(("first", "n"), [(0, 48), (-480, 48), (2**31 - 512, -48), (-16, 0)])
def test_eight_elements_take_two_divisions(first, n):
    run = check_kernel(digits, np.zeros(1024, "i2"), first, n)
    assert len(re.findall(r"\b(?:div|rem)\.s32", run.ptx)) == 2


@tilewright.jit
def row(x, out, first, STEP: tl.constexpr):
    i = tl.arange(0, 512)
    at = first + i * STEP
    tl.store(out + i, tl.load(x + at, mask=(at >= 0) & (at < 300), other=-1))


@pytest.mark.parametrize(("first", "step"), [(-255, 1), (401, -1), (2**31 - 100, 1), (-(2**31) + 5, 2**23)])
def test_elements_a_constant_apart_share_an_address_unless_it_could_wrap(first, step):
    arguments = [np.arange(300, dtype="i4"), np.zeros(512, "i4"), first]
    check(module_of(row, *arguments, STEP=step), arguments)


def test_addresses_are_shared_only_without_wide_indices():
    arguments = [np.arange(300, dtype="i4"), np.zeros(512, "i4"), 7]
    module = module_of(row, *arguments, STEP=1)
    narrow, wide = (check(module, arguments, wide_indices=each).ptx.count(".wide.s32") for each in (False, True))
    assert (narrow, wide) == (1, 4)


@tilewright.jit
def product(a, b, out, first, n, trips):
    i, total = tl.arange(0, 32), tl.zeros((32, 32), tl.float32)
    for k in range(trips):
        right = tl.load(b + 64 + (k * 32 + i[:, None]) * 128 + (first + i[None, :]) % n)
        total = tl.dot(tl.load(a + i[:, None] * 128 + k * 32 + i[None, :]), right, total)
    tl.store(out + i[:, None] * 32 + i[None, :], total)


@pytest.mark.parametrize("first", [32, -64, 2**31 - 16])
def test_a_loop_whose_copies_may_go_by_elements_has_its_addresses_made_before_it(first):
    a, b = small_numbers((32, 128), "f2"), small_numbers((128, 128), "f2", 1)
    ptx = check_kernel(product, a, b, np.zeros((32, 32), "f4"), first, 48, 4).ptx
    assert "xor" not in ptx[ptx.index("cp.async.wait_group 1") : ptx.rindex("mma.sync")]


def failures(idiom, seeds, folder):
    for seed in seeds:
        (path := folder / f"kernel{seed}.py").write_text(generate_only(idiom, seed).source())
        yield check_file(path, "sim:sm_80")


@pytest.mark.parametrize("idiom", [divided_run, wrapped_product])
def test_fuzzed_divisions_agree(idiom, tmp_path):
    assert not any(failures(idiom, range(5), tmp_path))


class NeverNegative(shifting.Ranges):
    def of(self, value):
        return tuple(max(end, 0) for end in super().of(value))


PLANTS = {
    "a negative dividend is shifted": (shifting, "Ranges", NeverNegative),
    "a remainder is its neighbour's": (sharing, "_from_neighbour", lambda op, known, distance: known),
}


@pytest.mark.parametrize("fault", PLANTS)
def test_the_fuzzer_finds_a_planted_fault(fault, monkeypatch, tmp_path):
    monkeypatch.setattr(*PLANTS[fault])
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    assert any(each and each.kind == "wrong values" for each in failures(divided_run, range(40), tmp_path))
