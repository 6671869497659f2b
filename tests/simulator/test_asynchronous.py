"""`cp.async`, TMA and the tensor cores: right values, and a refusal as soon as any one synchronisation is left out."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from simulator.launching import aligned, kernel, launch, run, without_each, zeros

from tilewright.simulator import (
    DeadlockError,
    IllegalInstructionError,
    LaunchError,
    MisalignedAddressError,
    MissingFenceError,
    RaceError,
    UnfinishedCopyError,
    encode_tensor_map,
)

T = np.arange(64)
UINT16, FLOAT16 = 1, 6
ERRORS = {error.__name__: error for error in (DeadlockError, MissingFenceError, RaceError, UnfinishedCopyError)}


def assert_each_marked_line_is_needed(ptx, *arguments, **keywords):
    """A line's comment names the error that leaving it out must raise."""
    mutants = list(without_each(ptx, "Error"))
    assert mutants
    for line, mutant in mutants:
        with pytest.raises(ERRORS[line.split()[-1]]):
            launch(mutant, *arguments, **keywords)


def test_a_ring_of_copies():
    ptx = kernel("""
        xor.b32 %r1, %mine, 128; mov.u32 %r0, 0; mov.u32 %r2, 0;
        cp.async.ca.shared.global [%mine], [%my_a], 4;
        cp.async.commit_group; // UnfinishedCopyError
    again:
        xor.b32 %mine, %mine, 256; add.u64 %my_a, %my_a, 256;
        cp.async.ca.shared.global [%mine], [%my_a], 4;
        cp.async.commit_group; // UnfinishedCopyError
        cp.async.wait_group 1; // UnfinishedCopyError
        bar.sync 0; // UnfinishedCopyError
        ld.shared.b32 %r3, [%r1]; add.u32 %r0, %r0, %r3; xor.b32 %r1, %r1, 256;
        bar.sync 0; // RaceError
        add.u32 %r2, %r2, 1; setp.lt.u32 %p0, %r2, 3; @%p0 bra again;
        cp.async.wait_all; // UnfinishedCopyError
        st.shared.b32 [%mine], %r0; st.global.b32 [%my_b], %r0;""")
    arguments = [aligned(np.arange(256, dtype=np.uint32)), zeros(64)]
    launch(ptx, arguments, 1, 64, 512)
    assert_array_equal(arguments[1], 3 * (T ^ 32) + 192)
    assert_each_marked_line_is_needed(ptx, arguments, 1, 64, 512)
    with pytest.raises(UnfinishedCopyError):
        launch(ptx.replace("wait_group 1", "wait_group 2"), arguments, 1, 64, 512)


def test_the_source_of_a_copy_in_flight_cannot_be_overwritten():
    with pytest.raises(UnfinishedCopyError, match=r"cp.async.* reads it"):
        run("cp.async.ca.shared.global [%mine], [%my_a], 4; bar.sync 0; st.global.b32 [%my_a], 0;")


def test_a_block_must_not_end_with_a_copy_in_flight():
    with pytest.raises(UnfinishedCopyError, match=r"^kernel.py:9 .*the block ends"):
        run(".loc 1 9 0\ncp.async.ca.shared.global [%mine], [%my_a], 4;\n.loc 1 10 0\ncp.async.wait_group 0;")


def test_a_short_source_is_filled_with_zeros_and_not_read_past():
    body = """
        mad.lo.s32 %r1, %t, -4, 6; max.s32 %r1, %r1, 0; min.s32 %r1, %r1, 4;
        cp.async.ca.shared.global [%mine], [%my_a], 4, %r1; cp.async.wait_all;
        ld.shared.b32 %r0, [%mine]; st.global.b32 [%my_b], %r0;"""
    assert run(body, 3, a=aligned([1, 2, 3, 4, 5, 6], np.uint8))[0].tolist() == [0x04030201, 0x0605, 0]


def test_mma_takes_the_fragments_of_the_manual():
    rng = np.random.default_rng(0)
    a, b, c = (rng.integers(-9, 9, shape) for shape in ((16, 16), (16, 8), (16, 8)))
    registers = zeros((10, 32))
    for lane in range(32):
        group, pair = lane // 4, slice(lane % 4 * 2, lane % 4 * 2 + 2)
        halves = [a[group, pair], a[group + 8, pair], a[group, 8:][pair], a[group + 8, 8:][pair]]
        halves += [b[pair, group], b[8:][pair, group]]
        registers[:6, lane] = np.array(halves, np.float16).view(np.uint32)[:, 0]
        registers[6:, lane] = np.array([*c[group, pair], *c[group + 8, pair]], np.float32).view(np.uint32)
    body = "".join(f"ld.global.b32 %r{i}, [%my_a+{128 * i}];" for i in range(10))
    body += """mad.wide.u32 %d0, %t, 8, %b; mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32
        {%r6, %r7, %r8, %r9}, {%r0, %r1, %r2, %r3}, {%r4, %r5}, {%r6, %r7, %r8, %r9};
        st.global.v2.b32 [%d0], {%r6, %r7}; st.global.v2.b32 [%d0+256], {%r8, %r9};"""
    assert_array_equal(run(body, a=registers, b=zeros((16, 8), np.float32))[0], a @ b + c)


@pytest.mark.parametrize("on_load", ["", ".trans"])
@pytest.mark.parametrize("on_store", ["", ".trans"])
def test_ldmatrix_and_stmatrix(on_load, on_store):
    body = f"""
        mad.wide.u32 %d0, %t, 16, %a; mad.wide.u32 %d1, %t, 16, %b; mad.lo.u32 %r4, %t, 16, %shared;
        ld.global.v4.b32 {{%r0, %r1, %r2, %r3}}, [%d0]; st.shared.v4.b32 [%r4], {{%r0, %r1, %r2, %r3}};
        ldmatrix.sync.aligned.m8n8.x4{on_load}.shared.b16 {{%r0, %r1, %r2, %r3}}, [%r4];
        st.global.b32 [%my_b+512], %r2;
        stmatrix.sync.aligned.m8n8.x4{on_store}.shared.b16 [%r4], {{%r3, %r2, %r1, %r0}};
        ld.shared.v4.b32 {{%r0, %r1, %r2, %r3}}, [%r4]; st.global.v4.b32 [%d1], {{%r0, %r1, %r2, %r3}};"""
    tiles = aligned(np.arange(256, dtype=np.uint16).reshape(4, 8, 8))
    result, _ = run(body, 32, "sm_90", a=tiles, b=zeros((5, 8, 8), np.uint16))
    assert_array_equal(result[4], tiles[2].T if on_load else tiles[2])
    assert_array_equal(result[:4], tiles[::-1] if on_load == on_store else tiles[::-1].transpose(0, 2, 1))


def tensor_map(array, box, swizzle=0, data_type=UINT16):
    encoded = encode_tensor_map(
        data_type, 2, array.ctypes.data, array.shape[::-1], array.strides[:1], box, (1, 1), 0, swizzle
    )
    return aligned(np.frombuffer(encoded, np.uint8))


def load_box(x, y, nbytes):
    """Brings a box to the start of shared memory, by the map at `%a`."""
    return f"""
        setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [%shared+16000], 1;
        bar.sync 0; // RaceError
        @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [%shared+16000], {nbytes}; // DeadlockError
        @%p0 cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
            [%shared], [%a, {{{x}, {y}}}], [%shared+16000];
        again: mbarrier.try_wait.parity.shared.b64 %p1, [%shared+16000], 0; @!%p1 bra again; // UnfinishedCopyError
    """


@pytest.mark.parametrize("swizzle", range(4))
def test_a_box_is_swizzled_and_filled_with_zeros_past_the_edge(swizzle):
    width = 8 << swizzle
    rows, source = 1024 // width, aligned(np.arange(1, 801, dtype=np.uint16).reshape(20, 40))
    copy_out = """mad.lo.u32 %r0, %t, 16, %shared; mad.wide.u32 %d0, %t, 16, %b;
        ld.shared.v2.b64 {%d1, %d2}, [%r0]; st.global.v2.b64 [%d0], {%d1, %d2};"""
    arguments = [tensor_map(source, (width, rows), swizzle), zeros((16, 8, 8), np.uint16)]
    launch(kernel(load_box(24, -2, 2048) + copy_out, "sm_90"), arguments, 1, 128, 16384, [source])
    plain = np.pad(source, ((2, 128), (0, 64)))[:rows, 24 : 24 + width].reshape(16, 8, 8)
    for line in range(16):
        assert_array_equal(arguments[1][line], plain[line, np.arange(8) ^ line % (1 << swizzle)])


def test_a_box_goes_there_and_back():
    body = f"""{load_box(0, 0, 256)}
        ld.shared.b32 %r0, [%mine]; not.b32 %r0, %r0; st.shared.b32 [%mine], %r0;
        fence.proxy.async.shared::cta; // MissingFenceError
        bar.sync 0; // RaceError
        @%p0 cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%b, {{8, 1}}], [%shared];
        cp.async.bulk.commit_group; // UnfinishedCopyError
        cp.async.bulk.wait_group.read 0; // UnfinishedCopyError"""
    source, result = aligned(np.arange(128, dtype=np.uint16).reshape(8, 16)), zeros((8, 16), np.uint16)
    arguments = ([tensor_map(source, (16, 8)), tensor_map(result, (16, 8))], 1, 64, 16384, [source, result])
    launch(kernel(body, "sm_90"), *arguments)
    assert_array_equal(result, np.pad(~source[:7, :8], ((1, 0), (8, 0))))
    assert_each_marked_line_is_needed(kernel(body, "sm_90"), *arguments)


def test_tma_needs_a_fence_to_see_what_cp_async_brought():
    body = """
        cp.async.ca.shared.global [%mine], [%my_a], 4; cp.async.wait_all;
        fence.proxy.async; // MissingFenceError
        bar.sync 0; setp.eq.u32 %p0, %t, 0; @%p0 cp.async.bulk.global.shared::cta.bulk_group [%b], [%shared], 128;
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"""
    assert_array_equal(run(body, 32, "sm_90")[0], T[:32])
    assert_each_marked_line_is_needed(kernel(body, "sm_90"), [zeros(32), zeros(32)], 1, 32, 128)


def test_tma_needs_a_fence_to_write_over_a_store():
    body = "st.shared.b32 [%mine], 7;\nfence.proxy.async; // MissingFenceError" + load_box(0, 0, 256)
    source = zeros((8, 16), np.uint16)
    arguments = [tensor_map(source, (16, 8)), 0], 1, 32, 16384, [source]
    launch(kernel(body, "sm_90"), *arguments)
    assert_each_marked_line_is_needed(kernel(body, "sm_90"), *arguments)


@pytest.mark.parametrize("between", ["FENCE\nbar.sync 0;", "bar.sync 0;\n@%p0 FENCE"], ids=["reader", "issuer"])
def test_tma_needs_a_fence_to_write_over_what_was_read(between):
    body = f"""{load_box(0, 0, 256)}
        ld.shared.b32 %r0, [%mine];
        {between}
        @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [%shared+16000], 256;
        @%p0 cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
            [%shared], [%a, {{0, 0}}], [%shared+16000];
        second: mbarrier.try_wait.parity.shared.b64 %p1, [%shared+16000], 1; @!%p1 bra second;"""
    source = zeros((8, 16), np.uint16)
    arguments = [tensor_map(source, (16, 8)), 0], 1, 64, 16384, [source]
    launch(kernel(body.replace("FENCE", "fence.proxy.async.shared::cta;"), "sm_90"), *arguments)
    with pytest.raises(MissingFenceError, match=r"which was read at .*ld.shared"):
        launch(kernel(body.replace("FENCE", "mov.u32 %r1, 0;"), "sm_90"), *arguments)


@pytest.mark.parametrize(
    ("body", "error"),
    [
        (load_box(0, 0, 272), DeadlockError),
        (load_box(3, 0, 256), MisalignedAddressError),
        (load_box(0, 0, 256).replace("[%shared],", "[%shared+64],"), MisalignedAddressError),
        (load_box(0, 0, 256).replace("mbarrier.init.shared", "st.shared"), IllegalInstructionError),
        (load_box(0, 0, 256).replace("%a,", "%b,"), IllegalInstructionError),
    ],
    ids=["wrong byte count", "unaligned corner", "unaligned buffer", "no mbarrier", "no tensor map"],
)
def test_bad_copies(body, error):
    source = zeros((8, 16), np.uint16)
    with pytest.raises(error):
        launch(kernel(body, "sm_90"), [tensor_map(source, (16, 8)), zeros(32)], 1, 32, 16384, [source])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"address": 4104}, "not a multiple of 16"),
        ({"global_strides": [40]}, "strides"),
        ({"global_dim": [0, 8]}, "dimensions"),
        ({"box_dim": [16, 257]}, "outside 1 to 256"),
        ({"box_dim": [4, 8]}, "8 bytes"),
        ({"box_dim": [32, 8], "swizzle": 1}, "more than its swizzle"),
        ({"rank": 3}, "rank"),
    ],
)
def test_tensor_maps_that_the_driver_refuses(change, message):
    good = {"rank": 2, "address": 4096, "global_dim": [16, 8], "global_strides": [32], "box_dim": [16, 8]}
    with pytest.raises(LaunchError, match=message):
        encode_tensor_map(UINT16, **good | change, element_strides=[1, 1])


def test_wgmma():
    """The first 64 rows of a box times its next 8, transposed; rows of 32 bytes, in the 32-byte swizzle."""
    body = f"""{load_box(0, 0, 72 * 32)}
        shr.u32 %r4, %shared, 4; cvt.u64.u32 %d0, %r4; or.b64 %d0, %d0, 0xC000001000000000; add.u64 %d1, %d0, 128;
        wgmma.fence.sync.aligned; // MissingFenceError
        wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {{%r0, %r1, %r2, %r3}}, %d0, %d1, 0, 1, 1, 0, 0;
        wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {{%r0, %r1, %r2, %r3}}, %d0, %d1, 1, 1, 1, 0, 0;
        wgmma.commit_group.sync.aligned; // UnfinishedCopyError
        mov.b32 {{%h0, %h1}}, %r0; mov.b32 %r5, {{%h0, %h1}};
        wgmma.wait_group.sync.aligned 0; // UnfinishedCopyError
        and.b32 %r4, %t, 96; add.u32 %r4, %r4, %t; mad.wide.u32 %d0, %r4, 8, %b;
        st.global.v2.b32 [%d0], {{%r5, %r1}}; st.global.v2.b32 [%d0+256], {{%r2, %r3}};"""
    source, result = aligned(np.random.default_rng(0).integers(-9, 9, (72, 16)), np.float16), zeros((64, 8), np.float32)
    arguments = ([tensor_map(source, (16, 72), 1, FLOAT16), result], 1, 128, 16384, [source])
    launch(kernel(body, "sm_90a"), *arguments)
    assert_array_equal(result, 2 * source[:64].astype(float) @ source[64:].T)
    assert_each_marked_line_is_needed(kernel(body, "sm_90a"), *arguments)
    overwriting = body.replace("mov.b32 {%h0, %h1}, %r0;", "bar.sync 0; st.shared.b32 [%mine], 0;")
    with pytest.raises(UnfinishedCopyError, match=r"wgmma.* reads it"):
        launch(kernel(overwriting, "sm_90a"), *arguments)


def test_a_warpgroup_cannot_take_registers_that_no_other_gives_up():
    body = """setp.lt.u32 %p0, %t, 128; @%p0 bra producer; setmaxnreg.inc.sync.aligned.u32 232; bra end;
        producer: setmaxnreg.dec.sync.aligned.u32 KEPT; end: bar.sync 0;"""
    run(body.replace("KEPT", "40"), 384, "sm_90a")
    with pytest.raises(DeadlockError):
        run(body.replace("KEPT", "48"), 384, "sm_90a")
