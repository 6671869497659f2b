"""DPAS and block instructions on their stand-ins, against NumPy. Builds are slow, so each serves many launches."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from devices import has_opencl
from gpu.lowering import aligned
from intel.block_trace import forms_run, tracing

import tilewright as tw
import tilewright.language as tl
from tilewright.fuzz.running import check
from tilewright.fuzz.statements import generate_only
from tilewright.fuzz.windows import window_product
from tilewright.targets.intel import build
from tilewright.targets.intel.blocks import forms

pytestmark = pytest.mark.skipif(not has_opencl(), reason="needs tilewright[intel]")

F16, BF16, F32, E4M3, I8, U8, I32 = "f2", ml_dtypes.bfloat16, "f4", ml_dtypes.float8_e4m3fn, "i1", "u1", "i4"
PITCH, UNTOUCHED = 256, 77
SIZES = ["m", "n", "k", "skip", "pitch"]


@pytest.fixture(autouse=True)
def on_bmg(monkeypatch, tmp_path):
    monkeypatch.setenv("TILEWRIGHT_TARGET", "sim:bmg")
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    with tracing():
        yield


@tw.jit
def window(start, rows, columns, pitch, transposed: tl.constexpr):
    if transposed:
        return start + rows[:, None] + columns[None, :] * pitch
    return start + rows[:, None] * pitch + columns[None, :]


@tw.jit(do_not_specialize=SIZES)
def product(
    a, b, c, m, n, k, skip, pitch, SHAPE: tl.constexpr, TRANSPOSED: tl.constexpr = "", CAST: tl.constexpr = None,
    PRECISION: tl.constexpr = None,
):  # fmt: skip
    rows = tl.program_id(0) * SHAPE[0] + tl.arange(0, SHAPE[0])
    columns = tl.program_id(1) * SHAPE[1] + tl.arange(0, SHAPE[1])
    total = tl.zeros((SHAPE[0], SHAPE[1]), tl.float32 if b.dtype.element_ty.is_floating() else tl.int32)
    for start in range(0, k, SHAPE[2]):
        steps = start + tl.arange(0, SHAPE[2])
        x = tl.load(window(a + skip, rows % m, steps, pitch, "a" in TRANSPOSED), steps[None, :] < k, 0.0)
        is_live = (steps[:, None] < k) & (columns[None, :] < n)
        y = tl.load(window(b + skip, steps, columns, pitch, "b" in TRANSPOSED), is_live, 0.0)
        if CAST is not None:
            x, y = x.to(CAST), y.to(CAST)
        total = tl.dot(x, y, total, input_precision=PRECISION, out_dtype=total.dtype)
    is_live = (rows[:, None] < m) & (columns[None, :] < n)
    tl.store(window(c + skip, rows, columns, pitch, "c" in TRANSPOSED), total, is_live)


def numbers(dtype, seed, is_whole_range=False):
    """Floats are whole numbers, so that sums are exact."""
    limits = np.iinfo(dtype) if is_whole_range and np.dtype(dtype).kind in "iu" else None
    least, greatest = (limits.min, limits.max) if limits else (-3, 3)
    return aligned(np.random.default_rng(seed).integers(least, greatest + 1, 160 * PITCH).astype(dtype))


def matrix(array, shape, skip, pitch, transposed=False):
    steps = (array.itemsize * pitch, array.itemsize)
    return np.lib.stride_tricks.as_strided(array[skip:], shape, steps[::-1] if transposed else steps)


def multiply(a, b, out, sizes, **constants):
    """Checks all of the output array, and gives the compiled kernel and the forms that ran."""
    (m, n, k, skip, pitch), transposed = sizes, constants.get("TRANSPOSED", "")
    c, expected = (aligned(np.full(a.size, UNTOUCHED, out)) for _ in range(2))
    left = matrix(a, (m, k), skip, pitch, "a" in transposed).astype("f8")
    exact = left @ matrix(b, (k, n), skip, pitch, "b" in transposed).astype("f8")
    matrix(expected, (m, n), skip, pitch, "c" in transposed)[:] = exact.astype("i8").astype(out)
    grid = tw.cdiv(m, constants["SHAPE"][0]), tw.cdiv(n, constants["SHAPE"][1])
    forms_run()
    kernel = product[grid](a, b, c, *sizes, **constants)
    np.testing.assert_array_equal(c.astype("f8"), expected.astype("f8"))
    return kernel, {" ".join(map(str, form[:3])) for form in forms_run() if form[0] != "Prefetch"}


# The types of a, b and c; the constants; and the forms, each with its element's bytes and its width.
BY_BLOCKS = {
    "f16": ((F16, F16, F16), {"SHAPE": (8, 16, 32)}, "Load 2 16, LoadTransform 2 16, Store 2 16"),
    "bf16, in sub-groups with copies": (
        (BF16, BF16, F32), {"SHAPE": (8, 16, 16), "TRANSPOSED": "b"},
        "Load 2 16, LoadTranspose 4 8, Store 4 16",
    ),
    "int8 by uint8": ((I8, U8, I32), {"SHAPE": (16, 16, 32)}, "Load 1 32, LoadTransform 1 16, Store 4 16"),
    "uint8 by int8": (
        (U8, I8, I8), {"SHAPE": (16, 16, 32), "TRANSPOSED": "b"}, "Load 1 32, LoadTranspose 4 8, Store 1 16"
    ),
    "tf32, padded": ((F32, F32, F32), {"SHAPE": (12, 16, 8), "PRECISION": "tf32"}, "Load 4 8, Load 4 16, Store 4 16"),
    "all transposed": (
        (F16, F16, F32), {"SHAPE": (16, 16, 16), "TRANSPOSED": "abc"}, "Load 2 16, LoadTranspose 4 8, Store 4 16"
    ),
    "bytes widened": (
        (I8, E4M3, F32), {"SHAPE": (8, 16, 64), "CAST": tl.float16, "num_warps": 8},
        "Load 1 16, LoadTransform 1 16, Store 4 16",
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", BY_BLOCKS)
def test_both_versions_of_a_product(name):
    (left, right, out), constants, listed = BY_BLOCKS[name]
    a, b = (numbers(dtype, seed, "CAST" not in constants) for seed, dtype in enumerate((left, right)))
    constants, every = {"num_warps": 4} | constants, set(listed.split(", "))
    for sizes, expected in [
        ((76, 68, 128, 0, PITCH), every),
        ((68, 76, 100, 4, PITCH - 16), every),  # the base moves back, and the last tile along k is cut
        ((20, 20, 70, 0, PITCH - 1), set()),
    ]:
        assert multiply(a, b, out, sizes, **constants)[1] == expected, sizes
    assert multiply(a, b, out, (64, 64, 0, 0, PITCH), **constants)[1] == {each for each in every if "Store" in each}


def test_forms_that_give_a_lane_neighbouring_columns(monkeypatch):
    """Halves that become bytes are loaded in pairs. Few layouts are stored in pairs, so the other form is withheld."""
    every = forms.forms_of
    monkeypatch.setattr(forms, "forms_of", lambda op: (f for f in every(op) if f.name != "Store" or f.packed))
    constants = {"SHAPE": (8, 32, 32), "CAST": tl.int8, "num_warps": 8}
    found = multiply(numbers(F16, 0), numbers(I8, 1, True), I8, (12, 100, 100, 0, PITCH), **constants)[1]
    assert found == {"Load 4 16", "LoadTransform 1 16", "Store 1 32"}


def test_tf32x3_keeps_the_bits_that_tf32_drops():
    a, b = numbers(F32, 0), numbers(F32, 1)
    a *= 4097
    constants = {"SHAPE": (16, 16, 8), "TRANSPOSED": "b", "PRECISION": "tf32x3"}
    for operands in itertools.permutations((a, b)):
        found = multiply(*operands, F32, (16, 16, 32, 0, PITCH), **constants)[1]
        assert found == {"Load 4 8", "LoadTranspose 4 8", "Store 4 16"}
        assert not multiply(*operands, F32, (16, 16, 32, 0, PITCH + 1), **constants)[1]


@pytest.mark.parametrize(
    ("types", "constants"),
    [
        ((F16, F16, F16), {"SHAPE": (7, 8, 16)}),
        ((BF16, BF16, F32), {"SHAPE": (16, 8, 16), "TRANSPOSED": "ab"}),
        ((E4M3, E4M3, F32), {"SHAPE": (8, 8, 16)}),
        ((I8, U8, I32), {"SHAPE": (8, 16, 32), "TRANSPOSED": "c"}),
        ((U8, U8, I32), {"SHAPE": (8, 8, 32), "TRANSPOSED": "b"}),
    ],
)
def test_dpas_in_sub_groups_of_eight(types, constants, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_TARGET", "sim:dg2")
    a, b = (numbers(dtype, seed, True) for seed, dtype in enumerate(types[:2]))
    kernel, found = multiply(a, b, types[2], (19, 21, 70, 1, PITCH), num_warps=2, **constants)
    assert kernel.compilation.build.metadata["sub_group"] == 8 and not found
    assert b"stand_in.dpas" in kernel.compilation.build.binary


@tw.jit(do_not_specialize=["count", "pitch", "is_on"])
def chained(x, y, out, count, pitch, is_on):
    """The first loop goes upwards, and leaves the second its start. Each trip of that reads what the last one wrote."""
    i = tl.arange(0, 16)
    tile = i[:, None] * pitch + i[None, :]
    queries, total, row = tl.load(x + tile), tl.zeros((16, 16), tl.float32), count * 16
    for _ in range(count):
        keys = tl.load(y + row * pitch + tile, is_on != 0, 0.0)
        total = tl.dot(tl.dot(queries, keys.T).to(tl.float16), keys, total)
        row -= 16
    for _ in range(count):
        step = tl.dot(tl.load(x + row * pitch + tile), queries, total) % 4
        row += 16
        tl.store(x + row * pitch + tile, step)
    tl.store(out + i, tl.load(x + row * pitch + i * pitch + 15 - i))


@pytest.mark.parametrize("is_low_pressure", [False, True])
def test_loops_that_chain_dots_and_read_what_they_wrote(is_low_pressure, monkeypatch):
    build_once = build._build_once
    monkeypatch.setattr(build, "_build_once", lambda *given: build_once(*given[:-1], is_low_pressure))
    kernel = tw.jit(chained.fn, do_not_specialize=["count", "pitch", "is_on"])
    every = {"Load", "LoadTransform", "LoadTranspose", "Prefetch", "Store"}
    for count, pitch, is_on, ran in [(3, 64, 1, every), (2, 64, 0, every), (3, 65, 1, set()), (0, 64, 1, {"Load"})]:
        x, y, out = numbers(F16, 0), numbers(F16, 1), np.zeros(16, F16)
        expected = x.copy()
        xs, ys = (matrix(each, (64, 16), 0, pitch).reshape(4, 16, 16) for each in (expected, y))
        queries, keys = xs[0].astype("f8"), ys[1 : count + 1].reshape(-1, 16).astype("f8") * is_on
        for trip in range(count):
            xs[trip + 1] = np.fmod(xs[trip] @ queries + queries @ keys.T @ keys, 4)
        forms_run()
        kernel[(1,)](x, y, out, count, pitch, is_on)
        np.testing.assert_array_equal(x, expected)
        np.testing.assert_array_equal(out, np.fliplr(xs[count]).diagonal())
        assert {form[0] for form in forms_run()} == ran


def test_fuzzed_windows_agree_with_the_interpreter(tmp_path):
    for seed in (14, 19):
        (path := tmp_path / f"kernel{seed}.py").write_text(generate_only(window_product, seed).source())
        forms_run()
        assert check(path, "sim:bmg") is None, seed
        assert any(form[0].startswith("Load") for form in forms_run()), seed
