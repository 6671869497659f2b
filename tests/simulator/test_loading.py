"""Text that is not PTX, and launches that the driver would refuse."""

import contextlib
import os
import random
import re
import struct
from pathlib import Path

import numpy as np
import pytest
from simulator.launching import aligned, kernel, launch, zeros

from tilewright.simulator import LaunchError, PTXError, SimulationError, load

HEADER = ".version 8.7\n.target sm_80\n.address_size 64\n"


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("frobnicate.b32 %r0;", "not a PTX instruction"),
        ("add.u32.loud %r0, %r1, %r2;", "modifier .loud"),
        ("add.u32 %r0, %r1;", "expected 3 operands, found 2"),
        ("add.u32 %r0, %r1, %r32;", "%r32 is not a declared register"),
        ("add.u32 %r0, %r1, %d0;", "%d0 is a 64-bit register"),
        ("add.u32 %r0, %r1 %r2;", "expected ','"),
        ("add.u32 %r0, , %r2;", "expected an operand"),
        ("add.f32 %r0, %r1, 1;", "not a .f32"),
        ("mov.u64 %d0, 0x10000000000000000;", "does not fit in 64 bits"),
        ("ld.global.b32 %r0, [%r1];", "too narrow"),
        ("ld.global.v4.b64 {%d0, %d1, %d2, %d3}, [%a];", "at most 16 bytes"),
        ("cp.async.cg.shared.global [%mine], [%a], 8;", "constant 8"),
        ("bra nowhere;", "no label nowhere"),
        ("x: x: ret;", "defined twice"),
        (".reg .b32 %t;", "declared twice"),
        ("mov.b32 %r0, " + "{" * 2000 + ";", "nested too deeply"),
    ],
    ids=lambda each: each[:30],
)
def test_an_error_gives_its_line(statement, message):
    ptx = kernel(f"/* two\nlines */\n{statement}")
    with pytest.raises(PTXError, match=re.escape(message)) as caught:
        load(ptx)
    assert ptx.splitlines()[caught.value.line - 1] == statement


@pytest.mark.parametrize(
    ("ptx", "message"),
    [
        ("", "expected .version, found the end"),
        (HEADER + ".entry main() { ret;", "found the end"),
        (HEADER.replace("80", "75") + ".entry main() { ret; }", "only sm_80 and later"),
        (HEADER + ".func f() { call f; } .entry main() { call f; }", "recursive"),
        (HEADER + ".extern .func f(); .entry main() { call f; }", "f is not defined"),
        (HEADER + ".global .b8 huge[4000000000];", "larger than"),
    ],
)
def test_bad_modules(ptx, message):
    with pytest.raises(PTXError, match=message):
        load(ptx)


PARAMETERS = f"""{HEADER}
.global .u32 launches;
.entry main(.param .u64 out, .param .u8 small, .param .f32 real, .param .align 8 .b8 record[16]) .maxntid 64 {{
    .reg .b32 %r<4>; .reg .b64 %out;
    ld.param.u64 %out, [out]; ld.param.s8 %r0, [small]; ld.param.b32 %r1, [real]; ld.param.b32 %r2, [record+12];
    atom.global.add.u32 %r3, [launches], 1; st.global.v4.b32 [%out], {{%r0, %r1, %r2, %r3}};
}}"""


def test_parameters_and_variables_that_outlive_a_launch():
    program, out = load(PARAMETERS), zeros(4)
    for _ in range(3):
        program.launch("main", 1, 1, 0, [out.ctypes.data, -2, 1.5, bytes(range(16))], [("out", out.ctypes.data, 16)])
    assert struct.unpack("<ifII", out.tobytes()) == (-2, 1.5, 0x0F0E0D0C, 2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"entry": "other"}, "no kernel 'other'"),
        ({"grid": (1, 65536)}, "a grid has"),
        ({"threads": 65}, "1 to 64 threads"),
        ({"shared_bytes": 164 * 1024}, "0 to 166912 bytes of shared memory"),
        ({"params": [0]}, "takes 4 parameters"),
        ({"params": [0, 256, 0.0, bytes(16)]}, "256 does not fit small"),
        ({"params": [0, 0, 0.0, bytes(15)]}, "does not fit record"),
        ({"memory": [("null", 0, 8)]}, "not a range of host memory"),
    ],
)
def test_bad_launches(change, message):
    good = {"entry": "main", "grid": 1, "threads": 1, "shared_bytes": 0, "params": [0, 0, 0.0, bytes(16)], "memory": []}
    with pytest.raises(LaunchError, match=message):
        load(PARAMETERS).launch(**good | change)


def test_an_empty_grid_runs_nothing():
    assert launch(kernel("trap;"), [0, 0], (4, 0)).global_sectors == 0


def test_the_example_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs" / "simulator.md").read_text(encoding="utf-8")
    names = {}
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], names)
    assert names["out"].sum() == 496


FUZZED = """
    .local .align 8 .b8 frame[16];
    ld.global.nc.v2.b32 {%r0, %r1}, [%a+8]; setp.lt.and.s32 %p0|%p1, %t, 0x10, !%p2; @!%p0 bra.uni skip;
    cvt.rn.f16x2.f32 %r2, %r0, 0f3F800000; mov.b32 {%h0, _}, %r2; fma.rn.f64 %d0, %d1, -1.5e3, %d2;
    { .reg .b32 inner; prmt.b32 inner, %r0, %r1, 0b101; st.local.b32 [frame+4], inner; }
skip:
    .loc 1 2 3
    cp.async.ca.shared.global [%mine], [%my_a], 4, 2; cp.async.wait_all; barrier.sync.aligned 1, 128;
    ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%r4, %r5}, [%shared]; shfl.sync.up.b32 %r6|%p3, %r4, 1, 0, -1;
    mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%r6, %r7}, {%r4, %r5}, {%r2}, {%r0, %r1};
    fence.proxy.async; bar.sync 0; wgmma.fence.sync.aligned; mov.u64 %d3, 64;
    wgmma.mma_async.sync.aligned.m64n8k32.s32.s8.u8 {%r8, %r9, %r10, %r11}, {%r0, %r1, %r4, %r5}, %d3, 0;
    atom.acq_rel.gpu.global.cas.b32 %r12, [%my_b], 0, %t; mbarrier.init.shared.b64 [%shared+1024], 1;
"""


def test_damaged_text_is_run_or_refused_and_never_crashes():
    """TILEWRIGHT_TEST_FUZZ_PTX sets the number of trials."""
    ptx = kernel(FUZZED, "sm_90a", ".const .u32 table[2] = {1, 2};")
    arguments = [aligned(np.arange(128, dtype=np.uint32)), zeros(128)]
    launch(ptx, arguments, 1, 128, 2048)
    tokens, rng, loaded = re.findall(r"[%.]?\w+|\s+|.", ptx), random.Random(0), 0
    spare = [
        *sorted(set(tokens)),
        "-1",
        "4294967296",
        "9" * 30,
        "é",
        "\0",
        '"',
        "/*",
        ".b128",
        ".pred",
        "table",
        "main",
    ]
    for _ in range(int(os.environ.get("TILEWRIGHT_TEST_FUZZ_PTX", "700"))):
        damaged, place = tokens.copy(), rng.randrange(len(tokens))
        alike = [each for each in spare if each[0] == tokens[place][0] or each.isdigit() == tokens[place].isdigit() > 0]
        damaged[place : place + rng.choice([0, 1, 1, 1, 3])] = rng.choices(
            rng.choice([spare, alike]), k=rng.choice([0, 1, 1])
        )
        with contextlib.suppress(PTXError, LaunchError, SimulationError):
            if load("".join(damaged)).entries:
                loaded += 1
                launch("".join(damaged), arguments, 1, 128, 2048)
    assert loaded > 50
