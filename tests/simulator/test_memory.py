"""Bad addresses, and the counts of bank conflicts and sectors."""

import numpy as np
import pytest
from simulator.launching import aligned, run

from tilewright.simulator import BadAddressError, MisalignedAddressError, SourceLine, UninitializedReadError


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        ("st.global.b32 [%my_b+4], 0;", BadAddressError, r"thread 31 writes 4 bytes at byte 128 of argument 1 \(128"),
        ("ld.global.b32 %r0, [%my_a+-4];", BadAddressError, "thread 0 reads 4 bytes at byte -4 of argument 0"),
        ("mov.u64 %d0, 0; ld.b32 %r0, [%d0];", BadAddressError, "out of bounds"),
        ("mov.u64 %d0, -4; st.b32 [%d0], 0;", BadAddressError, "0xfffffffffffffffc"),
        ("red.global.add.u32 [%b+128], 1;", BadAddressError, "out of bounds"),
        ("st.shared.b32 [%mine+16260], 0;", BadAddressError, r"thread 31 .* byte 16384 of shared memory \(16384"),
        ("mov.u32 %r0, 0; st.shared.b32 [%r0], 0;", BadAddressError, "byte -1024 of shared memory"),
        (".local .align 4 .b8 x[8]; st.local.b32 [x+8], 0;", BadAddressError, "byte 8 of local memory"),
        ("cvta.param.u64 %d0, first; st.b32 [%d0], 0;", BadAddressError, "read-only"),
        ("ld.global.v2.b32 {%r0, %r1}, [%my_a];", MisalignedAddressError, "thread 1 reads 8 bytes"),
        ("st.shared.b16 [%mine+1], 0;", MisalignedAddressError, "byte 1 of shared memory"),
        ("cp.async.cg.shared.global [%shared], [%a+8], 16;", MisalignedAddressError, "byte 8 of argument 0"),
        ("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [%mine];", MisalignedAddressError, "thread 1 "),
        ("ld.shared.b32 %r0, [%mine];", UninitializedReadError, "byte 0 of shared memory, which nothing has written"),
        ("st.shared.b16 [%mine], 0; ld.shared.b32 %r0, [%mine];", UninitializedReadError, "byte 2 "),
    ],
)
def test_faults(body, error, message):
    with pytest.raises(error, match=message) as caught:
        run(".loc 1 7 0\n" + body)
    assert caught.value.source == SourceLine("kernel.py", 7)


def test_an_access_that_faults_changes_nothing():
    b = aligned(np.ones(31, np.uint32))
    with pytest.raises(BadAddressError):
        run("st.global.b32 [%my_b], 0;", b=b)
    assert b.all()


def test_the_end_of_an_array_is_exact():
    with pytest.raises(BadAddressError):
        run("ld.global.b32 %r0, [%a];", a=aligned([1, 2, 3], np.uint8))


def test_threads_that_are_switched_off_touch_nothing():
    result, report = run("setp.lt.u32 %p0, %t, 3; @%p0 st.global.b32 [%my_b], %t;", b=aligned([9, 9, 9], np.uint32))
    assert result.tolist() == [0, 1, 2]
    assert report.global_sectors == 1


def test_one_generic_access_can_go_to_several_spaces():
    body = """
        cvt.u64.u32 %d0, %mine; cvta.shared.u64 %d0, %d0; setp.lt.u32 %p0, %t, 2; selp.b64 %d0, %d0, %my_a, %p0;
        st.shared.b32 [%mine], 7; ld.b32 %r0, [%d0]; st.b32 [%my_b], %r0;"""
    assert run(body, 4)[0].tolist() == [7, 7, 2, 3]


def test_each_block_has_fresh_shared_memory():
    body = "mov.u32 %r0, %ctaid.x; setp.eq.u32 %p0, %r0, 0; @%p0 st.shared.b32 [%mine], 0; ld.shared.b32 %r0, [%mine];"
    with pytest.raises(UninitializedReadError, match=r"block \(1, 0, 0\)"):
        run(body, grid=2)


WIDE = {1: "b8 [%r0], 0", 4: "b32 [%r0], 0", 8: "b64 [%r0], 0", 16: "v2.b64 [%r0], {0, 0}"}


@pytest.mark.parametrize(
    ("size", "stride", "conflicts"),
    [
        (4, 4, 0),
        (4, 0, 0),
        (1, 1, 0),
        (4, 8, 1),
        (4, 128, 31),
        (4, 132, 0),
        (8, 8, 0),
        (8, 16, 2),
        (16, 16, 0),
        (16, 128, 28),
        (16, 144, 0),
    ],
)
def test_bank_conflicts_are_the_extra_passes_of_each_warp(size, stride, conflicts):
    _, report = run(f"mad.lo.u32 %r0, %t, {stride}, %shared; st.shared.{WIDE[size]};", 64, grid=3)
    assert report.bank_conflicts == 6 * conflicts


@pytest.mark.parametrize(("swizzle", "conflicts"), [(0, 28), (7, 0)])
def test_ldmatrix_needs_a_swizzle(swizzle, conflicts):
    body = f"""
        and.b32 %r1, %t, {swizzle}; mad.lo.u32 %r0, %t, 128, %shared; mad.lo.u32 %r0, %r1, 16, %r0;
        .loc 1 1 0
        st.shared.v2.b64 [%r0], {{0, 0}};
        .loc 1 2 0
        ldmatrix.sync.aligned.m8n8.x4.shared.b16 {{%r1, %r2, %r3, %r4}}, [%r0];"""
    assert run(body)[1].bank_conflicts_by_line.get(SourceLine("kernel.py", 2), 0) == conflicts


@pytest.mark.parametrize(("stride", "start", "sectors"), [(4, 0, 4), (4, 4, 5), (8, 0, 8), (32, 0, 32), (0, 0, 1)])
def test_sectors_are_counted_for_each_warp(stride, start, sectors):
    body = f"mad.wide.u32 %d0, %t, {stride}, %a;\n.loc 1 3 0\nld.global.b32 %r0, [%d0+{start}];"
    _, report = run(body, 64, grid=300)
    assert report.global_sectors == 600 * sectors
    assert report.global_sectors_by_line == {SourceLine("kernel.py", 3): 600 * sectors}


def test_inlined_code_counts_for_the_line_that_called_it():
    body = ".loc 1 3 0\n.loc 2 80 0, function_name $name, inlined_at 1 3 0\nld.global.b32 %r0, [%a];"
    _, report = run(body, declarations='.file 2 "library.py"')
    assert list(report.global_sectors_by_line) == [SourceLine("kernel.py", 3)]
