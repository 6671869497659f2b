"""Races are found whichever access happens to run first, and each way of ordering two accesses is accepted."""

import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from simulator.launching import kernel, launch, run, without_each, zeros

from tilewright.simulator import RaceError

T = np.arange(64)
STORE = "st.global.b32 [%my_b], %r0;"
SECOND_WARP = "setp.ge.u32 %p0, %t, 32; xor.b32 %r1, %mine, 128;"


def test_the_message_names_both_threads_and_both_lines():
    body = f"{SECOND_WARP}\n.loc 1 4 0\nst.shared.b32 [%mine], %t;\n.loc 1 5 0\nld.shared.b32 %r0, [%r1];"
    message = r"^kernel.py:5 .*thread 0 reads byte 128 of shared memory, thread 32 writes it at kernel.py:4 "
    with pytest.raises(RaceError, match=message):
        run(body, 64)


@pytest.mark.parametrize(
    "accesses",
    [
        "st.shared.b32 [%mine], %t; bar.sync 0; ld.shared.b32 %r0, [%r1]; st.shared.b32 [%mine], 0;",
        "st.shared.b32 [%mine], %t; st.shared.b32 [%r1], %t;",
        "st.shared.b32 [%shared], %t;",
        "st.shared.b32 [%mine], %t; ld.shared.b8 %r0, [%r1+3];",
        "st.shared.b32 [%mine], %t; red.shared.add.u32 [%r1], 1;",
        "red.global.add.u32 [%a], 1; ld.global.b32 %r0, [%a];",
        "ld.global.b32 %r0, [%my_a+4]; st.global.b32 [%my_a], 0;",
        "st.global.b32 [%my_a], 0; membar.gl; ld.global.b32 %r0, [%my_a+4];",
        "st.shared.b32 [%mine], %t; bar.warp.sync -1; ld.shared.b32 %r0, [%r1];",
        "st.shared.b32 [%mine], %t; shfl.sync.bfly.b32 %r2, %mine, 1, 31, -1; ld.shared.b32 %r0, [%r2];",
        "st.global.b32 [%my_a], 0; bar.sync 0; ld.global.nc.b32 %r0, [%my_a];",
    ],
)
def test_races(accesses):
    with pytest.raises(RaceError):
        run(SECOND_WARP + accesses, 64)


@pytest.mark.parametrize(
    ("accesses", "expected"),
    [
        ("st.shared.b32 [%mine], %t; ld.shared.b32 %r0, [%mine]; st.shared.b32 [%mine], 0;", T),
        ("st.shared.b32 [%shared], 7; ld.shared.b32 %r0, [%shared];", 7),
        ("add.u32 %r2, %shared, %t; st.shared.b8 [%r2], %t; ld.shared.u8 %r0, [%r2];", T),
        ("red.global.add.u32 [%a], 1; red.global.add.u32 [%a], 2; bar.sync 0; ld.global.b32 %r0, [%a];", 192),
        ("st.shared.b32 [%mine], %t; bar.warp.sync -1; xor.b32 %r2, %mine, 4; ld.shared.b32 %r0, [%r2];", T ^ 1),
    ],
)
def test_what_is_not_a_race(accesses, expected):
    assert_array_equal(run(accesses + STORE, 64)[0], expected)


# In each, the second warp hands its numbers to the first. The lines that order the two begin with "sync".
HAND_OVERS = {
    "barrier": """
        st.shared.b32 [%mine], %t;
        /* sync */ bar.sync 0;""",
    "named barrier": """
        @%p0 st.shared.b32 [%mine], %t;
        /* sync */ @%p0 bar.arrive 3, 64; @!%p0 bar.sync 3, 64;
        @%p0 exit;""",
    "release and acquire": """
        st.shared.b32 [%mine], %t; st.shared.b32 [%mine+256], 0; bar.sync 0; st.shared.b32 [%mine], %t;
        @%p0 bra give; again: ld.relaxed.cta.shared.b32 %r2, [%r1+256]; setp.eq.u32 %p1, %r2, 0; @%p1 bra again;
        /* sync */ ld.acquire.cta.shared.b32 %r2, [%r1+256];
        bra take; give: st.release.cta.shared.b32 [%mine+256], 1; exit; take:""",
    "fences": """
        st.shared.b32 [%mine+256], 0; bar.sync 0; st.shared.b32 [%mine], %t;
        /* sync */ @%p0 fence.acq_rel.cta;
        @%p0 st.volatile.shared.b32 [%mine+256], 1; @%p0 exit;
        again: ld.volatile.shared.b32 %r2, [%r1+256]; setp.eq.u32 %p1, %r2, 0; @%p1 bra again;
        /* sync */ fence.acq_rel.cta;""",
    "mbarrier": """
        setp.eq.u32 %p1, %t, 0; @%p1 mbarrier.init.shared.b64 [%shared+256], 32;
        /* sync */ bar.sync 0;
        @%p0 st.shared.b32 [%mine], %t; @%p0 mbarrier.arrive.shared.b64 %d0, [%shared+256]; @%p0 exit;
        /* sync */ again: mbarrier.test_wait.parity.shared.b64 %p1, [%shared+256], 0; @!%p1 bra again;""",
}


@pytest.mark.parametrize("name", HAND_OVERS)
def test_every_step_of_a_hand_over_is_needed(name):
    ptx, result = kernel(f"{SECOND_WARP}{HAND_OVERS[name]}\nld.shared.b32 %r0, [%r1]; {STORE}"), zeros(64)
    launch(ptx, [0, result], 1, 64, 1024)
    assert_array_equal(result[:32], T[32:])
    for _, mutant in without_each(ptx, "/* sync */"):
        with pytest.raises(RaceError):
            launch(mutant, [0, result], 1, 64, 1024)


def random_accesses(rng):
    """Some PTX, and whether it races, by comparing every pair of accesses."""
    lines, history, races = [], [], False
    block_epoch = warp_epoch = 0
    for number in range(1, rng.randint(3, 9)):
        if rng.random() < 0.35:
            whole_block = rng.random() < 0.5
            lines.append("bar.sync 0;" if whole_block else "bar.warp.sync -1;")
            block_epoch, warp_epoch = block_epoch + whole_block, warp_epoch + 1
            continue
        thread, size, kind = rng.choice([0, 1, 32, 33]), rng.choice([1, 2, 4, 8]), rng.choice(["ld", "st", "red"])
        size = 4 if kind == "red" else size
        start = rng.randrange(0, 16, size)
        text = {
            "ld": f"ld.global.b{8 * size} %d0, [%a+{start}]",
            "st": f"st.global.b{8 * size} [%a+{start}], {0x0101010101010101 * number >> 64 - 8 * size}",
            "red": f"red.global.add.u32 [%a+{start}], 0",
        }
        lines.append(f"setp.eq.u32 %p0, %t, {thread}; @%p0 {text[kind]};")
        for other, other_kind, other_start, other_end, epochs in history:
            conflict = other_start < start + size and start < other_end and (kind != other_kind or kind == "st")
            in_warp = other // 32 == thread // 32 and epochs[1] < warp_epoch
            races |= conflict and not (other == thread or epochs[0] < block_epoch or in_warp)
        history.append((thread, kind, start, start + size, (block_epoch, warp_epoch)))
    return "\n".join(lines), races


def test_random_programs_against_a_comparison_of_every_pair():
    rng, verdicts = random.Random(0), []
    for _ in range(400):
        body, races = random_accesses(rng)
        try:
            run(body, 64)
            assert not races, body
        except RaceError:
            assert races, body
        verdicts.append(races)
    assert 0.2 < np.mean(verdicts) < 0.8
