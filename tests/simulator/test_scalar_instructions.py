"""Single instructions, against values worked out from the PTX manual, and floats against exact fractions."""

import shutil
import subprocess
from fractions import Fraction

import numpy as np
import pytest
from simulator.launching import aligned, kernel, run, zeros

from tilewright.simulator import PTXError, load

NAN, INF, ONE = "0f7FC00000", "0f7F800000", "0f3F800000"
ALL = 0xFFFFFFFF

# Each leaves its result in %h0, %r0, %d0 or %p0.
CASES = [
    ("add.sat.s32 %r0, 2147483647, 5", 0x7FFFFFFF),
    ("sub.u16 %h0, 1, 2", 0xFFFF),
    ("mul.hi.s32 %r0, -2, 3", ALL),
    ("mul.hi.u32 %r0, -2, 3", 2),
    ("mul.hi.u64 %d0, -1, -1", 2**64 - 2),
    ("mul.hi.s64 %d0, -4611686018427387904, 8", 2**64 - 2),
    ("mul.wide.s16 %r0, -2, 3", 2**32 - 6),
    ("mad.wide.s32 %d0, -2, 3, 1", 2**64 - 5),
    ("mul24.lo.s32 %r0, 0x7FFFFFFF, 2", 2**32 - 2),
    ("div.s32 %r0, -7, 2", 2**32 - 3),
    ("rem.s32 %r0, -7, 2", ALL),
    ("div.u64 %d0, -1, 2", 2**63 - 1),
    ("rem.s64 %d0, -9223372036854775808, -1", 0),
    ("min.u32 %r0, -1, 1", 1),
    ("min.s32 %r0, -1, 1", ALL),
    ("sad.s32 %r0, -3, 4, 10", 17),
    ("dp4a.s32.u32 %r0, 0x01FF0203, 0x01FF0101, 1", 2**32 - 248),
    ("dp2a.hi.u32.u32 %r0, 0x00020003, 0x0405FFFF, 0", 23),
    ("add.cc.u32 %r1, -1, 1; addc.u32 %r0, 1, 1", 3),
    ("sub.cc.u32 %r1, 0, 1; subc.u32 %r0, 5, 1", 3),
    ("shl.b32 %r0, 1, 32", 0),
    ("shr.s32 %r0, -8, 99", ALL),
    ("shr.u16 %h0, 0x8000, 65537", 0),
    ("shr.s64 %d0, -8, 1", 2**64 - 4),
    ("shf.l.wrap.b32 %r0, 0x80000000, 1, 33", 3),
    ("shf.r.clamp.b32 %r0, 1, 7, 40", 7),
    ("lop3.b32 %r0, 0xF0, 0xCC, 0xAA, 0x96", 0x96),
    ("popc.b64 %r0, -2", 63),
    ("clz.b32 %r0, 0", 32),
    ("bfind.s32 %r0, -5", 2),
    ("bfind.u32 %r0, 0", ALL),
    ("bfind.shiftamt.u32 %r0, 5", 29),
    ("brev.b32 %r0, 6", 0x60000000),
    ("bfe.u32 %r0, 0xABCD, 4, 8", 0xBC),
    ("bfe.s32 %r0, 0xABCD, 4, 8", 0xFFFFFFBC),
    ("bfe.s32 %r0, 0x80000000, 28, 8", 0xFFFFFFF8),
    ("bfi.b32 %r0, 0xFF5, 0xABCD, 4, 4", 0xAB5D),
    ("szext.wrap.s32 %r0, 0x80, 8", 0xFFFFFF80),
    ("bmsk.clamp.b32 %r0, 4, 8", 0xFF0),
    ("prmt.b32 %r0, 0x33221100, 0x77665544, 0x0527", 0x00552277),
    ("prmt.b32 %r0, 0x8001, 0, 0x9981", 0xFFFF0080),
    ("prmt.b32.f4e %r0, 0x33221100, 0x77665544, 1", 0x44332211),
    ("mov.b32 %r1, 0x12345678; mov.b32 {%h1, %h2}, %r1; mov.b32 %r0, {%h2, %h1}", 0x56781234),
    ("selp.b32 %r0, 3, 4, 0", 4),
    ("slct.u32.s32 %r0, 3, 4, 0", 3),
    ("setp.lt.u32 %p0, -1, 1", 0),
    ("setp.lt.s32 %p1|%p0, -1, 1", 0),
    ("setp.eq.u32 %p1, 0, 1; setp.eq.or.u32 %p0, 0, 1, !%p1", 1),
    (f"setp.ne.f32 %p0, {NAN}, {ONE}", 0),
    (f"setp.geu.f32 %p0, {NAN}, {ONE}", 1),
    ("set.lt.f32.s32 %r0, 1, 2", 0x3F800000),
    ("testp.subnormal.f32 %p0, 0f00000001", 1),
    (f"max.f32 %r0, {NAN}, {ONE}", 0x3F800000),
    (f"max.NaN.f32 %r0, {NAN}, {ONE}", 0x7FFFFFFF),
    ("min.f32 %r0, 0f00000000, 0f80000000", 0x80000000),
    ("add.ftz.f32 %r0, 0f00000001, 0f00000001", 0),
    (f"add.sat.f32 %r0, {NAN}, {ONE}", 0),
    (f"sub.rm.f32 %r0, {ONE}, {ONE}", 0x80000000),
    ("mul.rz.f32 %r0, 0f7F000000, 0f7F000000", 0x7F7FFFFF),
    ("copysign.f32 %r0, 0f80000000, 0f40000000", 0xC0000000),
    ("ex2.approx.ftz.f32 %r0, 0fC3020000", 0),
    ("lg2.approx.f32 %r0, 0f41000000", 0x40400000),
    ("div.approx.f32 %r0, 0f7F000000, 0f7F000000", 0),
    ("mov.b32 %r1, 0x40003C00; fma.rn.f16x2 %r0, %r1, %r1, %r1", 0x46004000),
    ("mov.b32 %r1, 0x40003F80; fma.rn.bf16x2 %r0, %r1, %r1, %r1", 0x40C04000),
    ("cvt.sat.s8.s32 %r0, -300", 0xFFFFFF80),
    ("mov.b32 %r1, 0x1FF; cvt.s64.s8 %d0, %r1", 2**64 - 1),
    ("cvt.rni.s32.f32 %r0, 0f40200000", 2),
    ("cvt.rmi.s32.f32 %r0, 0fBF000000", ALL),
    (f"cvt.rzi.s32.f32 %r0, {INF}", 0x7FFFFFFF),
    (f"cvt.rzi.s32.f32 %r0, {NAN}", 0),
    ("cvt.rzi.u32.f32 %r0, 0fBF800000", 0),
    ("cvt.rz.f32.u64 %r0, -1", 0x5F7FFFFF),
    ("cvt.rn.f32.s64 %r0, 0x4000004000000001", 0x5E800001),
    ("cvt.rn.f16.f32 %h0, 0f477FF000", 0x7C00),
    ("cvt.rz.f16.f32 %h0, 0f49000000", 0x7BFF),
    ("cvt.rn.bf16.f32 %h0, 0f3F808000", 0x3F80),
    ("cvt.rn.bf16.f32 %h0, 0f3F818000", 0x3F82),
    (f"cvt.rn.bf16.f32 %h0, {NAN}", 0x7FFF),
    (f"cvt.rn.f16x2.f32 %r0, {ONE}, 0f40000000", 0x3C004000),
    ("cvt.rna.tf32.f32 %r0, 0f3F801000", 0x3F802000),
    (f"cvt.rn.satfinite.e4m3x2.f32 %h0, {INF}, {ONE}", 0x7E38),
    ("mov.b16 %h1, 0x7C3C; cvt.rn.f16x2.e5m2x2 %r0, %h1", 0x7C003C00),
    ("mov.b16 %h1, 0x7BFF; cvt.f32.f16 %r0, %h1", 0x477FE000),
    ("st.global.u8 [%a], 200; ld.global.s8 %r0, [%a]", 2**32 - 56),
    ("cvta.shared.u64 %d1, dynamic; isspacep.shared %p0, %d1", 1),
]
STORES = {
    "%h0": "st.global.b16 [%b], %h0",
    "%r0": "st.global.b32 [%b], %r0",
    "%d0": "st.global.b64 [%b], %d0",
    "%p0": "@%p0 st.global.b32 [%b], 1",
}
# Each with the last target that lacks it, and the first that has it.
NEWER = [
    ("add.bf16 %h0, %h1, %h2", "sm_89", "sm_90"),
    ("mul.bf16x2 %r0, %r1, %r2", "sm_89", "sm_90"),
    ("setp.lt.bf16 %p0, %h1, %h2", "sm_89", "sm_90"),
    ("cvt.rn.bf16.s32 %h0, %r1", "sm_89", "sm_90"),
    ("cvt.rn.satfinite.e4m3x2.f32 %h0, %r1, %r2", "sm_86", "sm_89"),
    ("atom.global.add.noftz.bf16 %h0, [%a], %h1", "sm_89", "sm_90"),
    ("red.global.add.v2.f32 [%a], {%r0, %r1}", "sm_89", "sm_90"),
    ("elect.sync %r0|%p0, -1", "sm_89", "sm_90"),
    ("stmatrix.sync.aligned.m8n8.x1.shared.b16 [%mine], {%r0}", "sm_89", "sm_90"),
    ("fence.proxy.async", "sm_89", "sm_90"),
    ("wgmma.fence.sync.aligned", "sm_90", "sm_90a"),
]


def with_store(text):
    return f"{text}; {next(store for register, store in STORES.items() if register in text)};"


@pytest.mark.parametrize(("text", "expected"), CASES)
def test_value(text, expected):
    result, _ = run(with_store(text), 1, "sm_90", b=zeros(1, np.uint64))
    assert hex(result[0]) == hex(expected)


@pytest.mark.parametrize(("text", "lacking", "having"), NEWER)
def test_an_instruction_needs_its_target(text, lacking, having):
    load(kernel(text + ";", having))
    with pytest.raises(PTXError, match=f"needs {having}"):
        load(kernel(text + ";", lacking))


@pytest.mark.skipif(not shutil.which("ptxas"), reason="needs ptxas")
def test_the_assembler_agrees_on_what_is_valid(tmp_path):
    def complaints(body, target):
        (tmp_path / "k.ptx").write_text(kernel(body, target))
        return subprocess.run(["ptxas", "-arch", target, "k.ptx"], cwd=tmp_path, capture_output=True, text=True).stderr

    assert not complaints("\n".join(with_store(text) for text, _ in CASES), "sm_90")
    for text, lacking, having in NEWER:
        assert "error" in complaints(text + ";", lacking)
        assert "error" not in complaints(text + ";", having)


def rounded(exact, dtype, mode):
    """The right one among the floats around a fraction."""
    near = dtype(float(exact))
    around = [np.nextafter(near, dtype(-np.inf)), near, np.nextafter(near, dtype(np.inf))]
    below = max(x for x in around if Fraction(float(x)) <= exact)
    above = min(x for x in around if Fraction(float(x)) >= exact)
    if mode == "rn":
        return min(below, above, key=lambda x: (abs(Fraction(float(x)) - exact), x.tobytes()[0] & 1))
    return below if mode == "rm" or (mode == "rz" and exact > 0) else above


EXACT = {
    "add": lambda a, b, c: a + b,
    "mul": lambda a, b, c: a * b,
    "div": lambda a, b, c: a / b,
    "fma": lambda a, b, c: a * b + c,
}


@pytest.mark.parametrize("mode", ["rn", "rz", "rm", "rp"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", EXACT)
def test_rounding(name, dtype, mode):
    rng, size = np.random.default_rng(1), np.dtype(dtype).itemsize
    values = aligned(rng.normal(size=(3, 256)) * 2.0 ** rng.integers(-30, 30, (3, 256)), dtype)
    values[2, :64] = -values[0, :64] * values[1, :64]  # all but the product's rounding error cancels
    values[::2, 64:128] *= np.finfo(dtype).tiny  # subnormal results
    values[values == 0] = 1
    type, x = f"f{8 * size}", "%r" if size == 4 else "%d"
    body = f"mad.wide.u32 %my_a, %t, {size}, %a; mad.wide.u32 %my_b, %t, {size}, %b;"
    body += "".join(f"ld.global.{type} {x}{i + 1}, [%my_a+{256 * size * i}];" for i in range(3))
    body += f"{name}.{mode}.{type} {x}0, {x}1, {x}2{f', {x}3' * (name == 'fma')}; st.global.{type} [%my_b], {x}0;"
    result, _ = run(body, 256, a=values, b=zeros(256, dtype))
    exact = [EXACT[name](*map(Fraction, column)) for column in values.T.tolist()]
    assert result.tolist() == [rounded(each, dtype, mode) for each in exact]


def test_fma_rounds_once():
    """1 + 2**-24 is a tie in single precision, and a double cannot hold the 2**-70 that breaks it."""
    result, _ = run("fma.rn.f32 %r0, 0f33800001, 0f3F7FFFFF, 0f3F800000; st.global.b32 [%b], %r0;", 1)
    assert result[0] == 0x3F800001
    result, _ = run("fma.rn.f32 %r0, 0f33800001, 0f3F7FFFFE, 0f3F800001; st.global.b32 [%b], %r0;", 1)
    assert result[0] == 0x3F800001
