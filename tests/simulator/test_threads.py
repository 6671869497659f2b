"""Control flow, warp-wide instructions, atomics and the order in which blocks run."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from simulator.launching import aligned, run, zeros

from tilewright.simulator import DeadlockError, DivergentBarrierError, IllegalInstructionError, TrapError

T = np.arange(64)
LANE, FIRST = T % 32, T // 32 * 32
STORE = "st.global.b32 [%my_b], %r0;"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("shfl.sync.bfly.b32 %r0, %t, 5, 31, -1", T ^ 5),
        ("shfl.sync.up.b32 %r0, %t, 3, 0, -1", np.where(LANE >= 3, T - 3, T)),
        ("shfl.sync.down.b32 %r0, %t, 3, 31, -1", np.where(LANE < 29, T + 3, T)),
        ("shfl.sync.idx.b32 %r0, %t, 39, 31, -1", FIRST + 7),
        ("shfl.sync.idx.b32 %r0, %t, 1, 0x181F, -1", T // 8 * 8 + 1),
        ("shfl.sync.up.b32 %r1|%p0, %t, 2, 0x1800, -1; selp.b32 %r0, 1, 0, %p0", T % 8 >= 2),
        ("xor.b32 %r1, %t, 31; shfl.sync.idx.b32 %r0, %t, %r1, 31, -1", T ^ 31),
        ("setp.lt.u32 %p0, %t, 35; vote.sync.ballot.b32 %r0, %p0, -1", np.where(T < 32, 2**32 - 1, 7)),
        ("setp.lt.u32 %p0, %t, 35; vote.sync.all.pred %p1, %p0, -1; selp.b32 %r0, 1, 0, %p1", T < 32),
        ("shr.u32 %r1, %t, 2; match.any.sync.b32 %r0, %r1, -1", 15 << LANE // 4 * 4),
        ("redux.sync.add.u32 %r0, %t, -1", 496 + 32 * FIRST),
        ("sub.s32 %r1, 5, %t; redux.sync.max.s32 %r0, %r1, -1", (5 - FIRST) % 2**32),
        ("elect.sync _|%p0, -1; selp.b32 %r0, 1, 0, %p0", LANE == 0),
        ("setp.lt.u32 %p0, %t, 35; bar.red.popc.u32 %r0, 0, %p0", 35),
        ("mov.u32 %r0, %lanemask_lt", 2**LANE - 1),
    ],
)
def test_across_a_warp(text, expected):
    assert_array_equal(run(f"{text}; {STORE}", 64, "sm_90")[0], expected)


def test_a_shuffle_from_a_lane_that_is_absent_is_poison():
    result, _ = run(f"setp.lt.u32 %p0, %t, 16; @!%p0 exit; shfl.sync.down.b32 %r0, %t, 1, 31, 0xFFFF; {STORE}")
    assert result[:15].tolist() == list(range(1, 16))
    assert np.isnan(result.view(np.float32)[15])


def test_threads_leave_a_loop_one_by_one_and_meet_again():
    body = f"""
        mov.u32 %r0, 0; mov.u32 %r1, 0;
    again:
        add.u32 %r0, %r0, %r1; add.u32 %r1, %r1, 1; setp.le.u32 %p0, %r1, %t; @%p0 bra again;
        bar.sync 0; shfl.sync.bfly.b32 %r0, %r0, 1, 31, -1; {STORE}"""
    assert_array_equal(run(body, 64)[0], T.cumsum()[T ^ 1])


def test_blocks_do_not_see_each_others_registers():
    body = """
        mov.u32 %r1, %ctaid.x; setp.eq.u32 %p0, %r1, 1; add.u32 %r0, %t, 5; @%p0 add.u32 %r0, %r0, %r0;
        add.u32 %r0, %r0, 1; mad.wide.u32 %d0, %r1, 128, %my_b; st.global.b32 [%d0], %r0;"""
    lanes = LANE[:32]
    assert_array_equal(run(body, grid=3, b=zeros((3, 32)))[0], [lanes + 6, 2 * lanes + 11, lanes + 6])


def test_indexed_branches():
    body = f"""
        and.b32 %r1, %t, MASK; table: .branchtargets even, odd; brx.idx %r1, table;
        odd: mov.u32 %r0, 7; bra done; even: mov.u32 %r0, 4; done: {STORE}"""
    assert run(body.replace("MASK", "1"), 4)[0].tolist() == [4, 7, 4, 7]
    with pytest.raises(IllegalInstructionError, match="past the 2 branch targets"):
        run(body.replace("MASK", "3"), 4)


def test_calls_local_memory_and_constants():
    function = """
        .const .align 4 .u32 primes[4] = {2, 3, 5, 7};
        .func (.param .b32 result) look_up(.param .b32 index) {
            .local .align 4 .b32 slot; .reg .b32 %x; .reg .b64 %y;
            ld.param.b32 %x, [index]; mov.u64 %y, primes; mad.wide.u32 %y, %x, 4, %y; ld.const.b32 %x, [%y];
            st.local.b32 [slot], %x; ld.local.b32 %x, [slot]; st.param.b32 [result], %x; ret; }"""
    body = f"""
        mov.u32 %r0, 0; setp.ge.u32 %p0, %t, 4; @%p0 bra skip;
        {{ .param .b32 x; .param .b32 y; st.param.b32 [x], %t; call (y), look_up, (x); ld.param.b32 %r0, [y]; }}
        skip: {STORE}"""
    assert run(body, 6, declarations=function)[0].tolist() == [2, 3, 5, 7, 0, 0]


def test_printf(capsys):
    text = ", ".join(map(str, b"%d: %5.2f%%\n\0"))
    declarations = f"""
        .extern .func (.param .b32 n) vprintf(.param .b64 format, .param .b64 values);
        .global .b8 text[] = {{{text}}};"""
    body = """
        .local .align 8 .b8 values[16]; .param .b64 x; .param .b64 y; .param .b32 n;
        neg.s32 %r0, %t; st.local.b32 [values], %r0; st.local.f64 [values+8], 1.5;
        cvta.global.u64 %d0, text; cvta.local.u64 %d1, values; st.param.b64 [x], %d0; st.param.b64 [y], %d1;
        call (n), vprintf, (x, y);"""
    run(body, 2, declarations=declarations)
    assert capsys.readouterr().out == "0:  1.50%\n-1:  1.50%\n"


def test_a_trap_names_its_thread_block_and_line():
    body = "mov.u32 %r0, %ctaid.y; mad.lo.u32 %r0, %r0, 32, %t; setp.eq.u32 %p0, %r0, 37;\n.loc 1 12 0\n@%p0 trap;"
    with pytest.raises(TrapError, match=r"^kernel.py:12 .*block \(0, 1, 0\): thread 5 "):
        run(body, grid=(1, 2))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("red.global.add.u32 [%b], %t", 3 + 2 * T.sum()),
        ("atom.global.max.s32 %r0, [%b], %t", 63),
        ("atom.global.inc.u32 %r0, [%b], 9", (3 + 128) % 10),
        ("atom.global.dec.u32 %r0, [%b], 9", (3 - 128) % 10),
        ("atom.global.cas.b32 %r0, [%b], %t, 99", 99),
    ],
)
def test_every_thread_takes_its_turn_at_an_atomic(text, expected):
    assert run(text + ";", 64, grid=2, b=aligned([3], np.uint32))[0][0] == expected


def test_an_atomic_gives_each_thread_a_different_old_value():
    assert sorted(run(f"atom.global.add.u32 %r0, [%a], 1; {STORE}", 64)[0]) == T.tolist()


WAIT_FOR_THE_LAST_BLOCK = f"""
    mov.u32 %r1, %ctaid.x; setp.eq.u32 %p0, %t, 0; setp.eq.and.u32 %p1, %r1, 2, %p0;
    @%p1 st.release.gpu.global.b32 [%a], 9;
again:
    @%p0 ld.acquire.gpu.global.b32 %r0, [%a]; @%p0 st.shared.b32 [%shared], %r0;
    bar.sync 0; ld.shared.b32 %r0, [%shared]; bar.sync 0;
    setp.eq.u32 %p2, %r0, 0; @%p2 bra again;
    {STORE}"""


def test_a_block_that_polls_between_barriers_lets_later_blocks_run():
    assert_array_equal(run(WAIT_FOR_THE_LAST_BLOCK, 64, grid=3)[0], 9)


def test_waiting_for_what_never_comes_is_a_deadlock():
    with pytest.raises(DeadlockError, match=r"thread 0 at PTX line \d+: ld.acquire"):
        run(WAIT_FOR_THE_LAST_BLOCK, 64, grid=2)


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        ("setp.lt.u32 %p0, %t, 32; @%p0 bar.sync 0;", DivergentBarrierError, "only threads 0-31 reached"),
        ("setp.lt.u32 %p0, %t, 7; @%p0 bar.sync 0;", DivergentBarrierError, "only threads 0-6 reached"),
        (
            "setp.lt.u32 %p0, %t, 32; @%p0 bra other; bar.sync 0; ret; other: bar.sync 0;",
            DivergentBarrierError,
            "threads 32-63 reached it at",
        ),
        (
            "setp.lt.u32 %p0, %t, 5; @%p0 shfl.sync.bfly.b32 %r0, %t, 1, 31, -1; bar.sync 0;",
            DivergentBarrierError,
            "needs the rest of the warp",
        ),
        ("vote.sync.ballot.b32 %r0, 1, 0xFFFF;", DivergentBarrierError, "thread 16 is not in its own member mask"),
        (
            "setp.lt.u32 %p0, %t, 8; @%p0 ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [%shared];",
            DivergentBarrierError,
            "only threads 0-7",
        ),
        ("bar.sync 1, 96;", DeadlockError, "needs 96 threads"),
        ("bar.sync 16;", IllegalInstructionError, "no barrier 16"),
    ],
)
def test_barriers_that_not_everyone_reaches(body, error, message):
    with pytest.raises(error, match=message):
        run(body, 64)


def test_an_unaligned_barrier_does_not_wait_for_threads_that_have_exited():
    result, _ = run(f"setp.ge.u32 %p0, %t, 40; @%p0 exit; barrier.sync 0; mov.u32 %r0, 1; {STORE}", 64)
    assert_array_equal(result, T < 40)
