"""Inline PTX means the same where it is translated as in the simulator, which shares no code with the translation."""

import numpy as np
import pytest
from devices import launch_on_host
from evaluating import assert_all_equal, evaluate, interpret

import tilewright.language as tl
from tilewright import CompilationError

ON_BITS = [
    "mad.lo.s32 $0, $1, $2, $3;",
    "mul.hi.s32 $0, $1, $2;",
    "{ .reg .b64 w; mul.wide.u32 w, $1, $2; shr.u64 w, w, 20; cvt.u32.u64 $0, w; }",
    "min.u32 $0, $1, $2; shr.s32 $0, $0, $3;",
    "shf.l.wrap.b32 $0, $1, $2, $3;",
    "shf.r.clamp.b32 $0, $1, $2, $3;",
    "lop3.b32 $0, $1, $2, $3, 0xCA;",
    "prmt.b32 $0, $1, $3, $2;",
    "bfe.s32 $0, $1, $3, 7;",
    "bfe.u32 $0, $1, 20, $3;",
    "bfi.b32 $0, $1, $2, $3, 9;",
    "{ .reg .b32 t<2>; brev.b32 t0, $1; popc.b32 t1, $2; xor.b32 $0, t0, t1; }",
    "{ .reg .b16 low, high; mov.b32 {low, high}, $1; /* swap */ mov.b32 $0, {high, low}; }",
    "{ .reg .pred p; setp.lt.s32 p, $1, $2; mov.b32 $0, -5; @!p not.b32 $0, $3; }",
    "{ .reg .pred p; setp.geu.f32 p, $1, $2; selp.b32 $0, $1, 0x10, p; }",
    "{ .reg .b16 h; cvt.sat.s16.s32 h, $1; cvt.s32.s16 $0, h; }",
]
ON_FLOATS = [
    "fma.rn.f32 $0, $1, $2, 0f3F800000;",
    "add.sat.f32 $0, $1, $2;",
    "copysign.f32 $0, $1, $2;",
    "cvt.rni.s32.f32 $0, $1;",
    "cvt.rmi.f32.f32 $0, $1;",
    "cvt.rna.tf32.f32 $0, $1;",
    "cvt.rz.bf16x2.f32 $0, $1, $2;",
    "{ .reg .b32 h; cvt.rn.relu.f16x2.f32 h, $1, $2; fma.rn.f16x2 $0, h, h, h; }",
    "{ .reg .b16 b; cvt.rn.satfinite.e4m3x2.f32 b, $1, $2; cvt.rn.f16x2.e4m3x2 $0, b; }",
]


def ptx(text, *operands, type=tl.uint32, pack=1, constraints=None):
    return tl.inline_asm_elementwise(text, constraints or "=r" + ",r" * len(operands), operands, type, True, pack)


@pytest.mark.parametrize("texts", [ON_BITS, ON_FLOATS], ids=["bits", "floats"])
def test_translation_agrees_with_the_simulator(texts, monkeypatch):
    rng = np.random.default_rng(0)
    words, floats = rng.integers(0, 2**32, (2, 128), "u4"), (rng.normal(size=(2, 128)) * 3).astype("f4").view("u4")
    operands = (*(words if texts is ON_BITS else floats), np.arange(128, dtype="u4") % 40)

    def results_on(target):
        monkeypatch.setenv("TILEWRIGHT_TARGET", target)
        return evaluate(launch_on_host, lambda *x: tuple(ptx(text, *x) for text in texts), *operands)

    expected = results_on("sim:sm_90")
    assert_all_equal(results_on("interpret"), expected)
    assert_all_equal(results_on("cpu"), expected)


def test_approximate_functions(launch):
    def functions(x):
        names = ("tanh.approx", "ex2.approx.ftz", "rcp.approx.ftz", "sin.approx")
        return tuple(ptx(f"{name}.f32 $0, $1;", x, type=tl.float32, constraints="=f,f") for name in names)

    x = np.float32([-2, 0.25, 1.5])
    np.testing.assert_allclose(evaluate(launch, functions, x), [np.tanh(x), 2**x, 1 / x, np.sin(x)], rtol=1e-3)


def test_packs_and_several_results(launch):
    def widened(x):
        text = "prmt.b32 $0, $3, 0, 0x4140; prmt.b32 $1, $3, 0, 0x4342; and.b32 $2, $3, 0x0F0F0F0F;"
        return ptx(text, x, type=(tl.uint16, tl.uint8), pack=4, constraints="=&r,=&r,=r,r")

    x = np.arange(30, dtype="u1").reshape(5, 6) * 8
    assert_all_equal(evaluate(launch, widened, x), [x, x & 15])


def test_microscaling_formats():
    def converted(x):
        nibbles = "{ .reg .b8 b; cvt.rn.satfinite.e2m1x2.f32 b, 0.0, $1; cvt.rn.f16x2.e2m1x2 $0, b; }"
        exponent = "cvt.rp.satfinite.ue8m0x2.f32 $0, 0.0, $1;"
        return ptx(nibbles, x, type=tl.float16), ptx(exponent, x, type=tl.uint16, constraints="=h,r")

    results = evaluate(interpret, converted, np.float32([0, 0.25, 0.75, -2.5, 4, 100]))
    assert_all_equal(results, [[0, 0, 1, -2, 4, 6], [0, 125, 127, 129, 129, 134]])


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("shfl.sync.bfly.b32 $0, $1, 1, 31, -1;", "`shfl.sync.bfly.b32`"),
        ("add.rz.f32 $0, $1, $1;", "`add.rz.f32`.*modifier .rz"),
        ("add.s32 $0, $1;", "takes 3 operands"),
        ("mov.u32 $0, %laneid;", "%laneid"),
        ("mov.b32 $0, $7;", r"\$7"),
        ("add.s32 $0, !$1, 1;", "not a declared register"),
        ("mov.b32 $0, 12z;", "not a literal"),
    ],
)
def test_refusals_name_the_instruction(text, complaint):
    with pytest.raises(CompilationError, match=complaint) as refusal:
        evaluate(interpret, lambda x: ptx(text, x), np.uint32([1]))
    assert refusal.value.location.function == "_apply"
