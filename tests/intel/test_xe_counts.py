"""How `benchmarks/xe.py` finds one trip of the inner loop in Xe assembly."""

import runpy
from pathlib import Path

count = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "xe.py"))["count"]

MOV = "mov (16|M0) r2.0<1>:f r3.0<1;1,0>:f"
DPAS = "dpas.8x8 (16|M0) r31:f r31:f r20:hf r14.0:hf"
LOAD = "send.ugm (1|M0) r5 r9 null:0 0x0 0x02400203 // wr:1+0, rd:4; load_block2d.ugm.d16.a64"
PREFETCH = "send.ugm (1|M0) null r3 null:0 0x0 0x02080203 // wr:1+0, rd:0; load_block2d.ugm.d16.a64.ca.ca"
END = "(W) send.gtwy (1|M0) null r127 null:0 0x0 0x02000010 {EOT}"


def counted(*lines):
    return count("\n".join(["L0:", *lines, END, MOV, "illegal"]))._asdict()


def test_a_kernel_with_no_dpas_is_counted_to_its_end():
    assert counted("L1:", MOV, "(W&f0.0) jmpi L1")["instructions"] == 3


def test_a_masked_access_is_part_of_the_trip():
    loop = ["L1:", "(~f0.0) goto (16|M0) L2 L2", MOV, "L2:", "join (16|M0) L3", DPAS, "(W&f1.0) jmpi L1", "L3:"]
    assert counted(MOV, *loop, DPAS) == {"dpas": 1, "block_loads": 0, "instructions": 5, "prefetches": 0}


def test_the_branch_with_block_loads_is_taken():
    loop = [
        "L1:",
        "(W&f0.0) jmpi L2",
        LOAD,
        PREFETCH,
        "(W) jmpi L3",
        "L2:",
        *[MOV] * 9,
        "L3:",
        DPAS,
        "(W&f1.0) jmpi L1",
    ]
    assert counted(*loop) == {"dpas": 1, "block_loads": 1, "instructions": 6, "prefetches": 1}


def test_neither_an_outer_loop_nor_a_fallback_is_counted():
    fast, fallback = ["L2:", LOAD, MOV, DPAS, "(W&f0.0) jmpi L2"], ["L3:", DPAS, "(W&f0.0) jmpi L3"]
    assert counted("L1:", MOV, *fast, *fallback, "(W&f1.0) jmpi L1")["instructions"] == 4


def test_the_compilers_own_dpas_is_no_work():
    counts = counted("L1:", "dpas.8x8 (8|M0) r19:f null:f r19:hf r19.0:hf {Atomic}", DPAS, "(W&f0.0) jmpi L1")
    assert (counts["dpas"], counts["instructions"]) == (1, 3)
