"""`print` and `breakpoint()` under the interpreter."""

import io
import pdb
import sys

import numpy as np
import pytest

import tilewright
import tilewright.language as tl

pytestmark = pytest.mark.parametrize("target", ["interpret"], indirect=True)


@tilewright.jit
def stopping(x_ptr, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    pointers = x_ptr + offsets
    doubled = 2 * tl.load(pointers)
    pair = (None, (doubled, tl.make_block_ptr(x_ptr, (8,), (1,), (3,), (BLOCK,), (0,))))
    if tl.program_id(0) == 1:
        breakpoint()
    tl.store(pointers, pair[1][0])


def test_the_debugger_stops_at_the_kernels_line_with_its_variables(launch, monkeypatch):
    script = "p doubled.tolist(), BLOCK, program_id\np pointers\np pair[0], pair[1][1].base\ncontinue\n"
    commands, shown = io.StringIO(script), io.StringIO()
    debugger = pdb.Pdb(stdin=commands, stdout=shown, nosigint=True, readrc=False)
    monkeypatch.setattr(sys, "breakpointhook", lambda: debugger.set_trace(sys._getframe(1)))
    x = np.arange(8, dtype=np.int32)
    launch(stopping, (2,), x, 4)
    for text in ("stopping()", "-> breakpoint()", "([8, 10, 12, 14], 4, (1, 0, 0))", "x_ptr + [4 5 6 7]"):
        assert text in shown.getvalue()
    assert "(None, x_ptr + 0)" in shown.getvalue()
    assert x.tolist() == list(range(0, 16, 2))


@tilewright.jit
def printing(x_ptr):
    row = tl.load(x_ptr + tl.arange(0, 2))
    print("now", row, row[:, None] + row)


def test_print_names_each_tile(launch, capsys):
    launch(printing, (1,), np.array([1, 2], np.int32))
    assert capsys.readouterr().out == "pid (0, 0, 0) now\nrow = [1 2]\nrow[:, None] + row =\n[[2 3]\n [3 4]]\n"


@tilewright.jit
def formatting(x_ptr, SPEC: tl.constexpr):
    pointers = x_ptr + tl.arange(0, 2)
    row = tl.load(pointers)
    pair = (None, (row.to(tl.bfloat16), "{}"))
    print(f"{{{SPEC}}} {row=} sums to {tl.sum(row):{SPEC}}, from", pointers, "!")
    print(pair, *pair[1])


def test_print_keeps_its_order_and_fills_in_f_strings(launch, capsys):
    x = np.array([1, 2.5], np.float32)
    launch(formatting, (1,), x, ".2f")
    assert capsys.readouterr().out.splitlines() == [
        "pid (0, 0, 0) {.2f} row=[1.0 2.5] sums to 3.50, from pointers = x_ptr + [0 1] !",
        "pid (0, 0, 0) pair[0] = None pair[1][0] = [1 2.5] pair[1][1] = {} pair[1][0] = [1 2.5] {}",
    ]
    with pytest.raises(tilewright.CompilationError, match="'d' is not a format for fp32"):
        launch(formatting, (1,), x, "d")


@tilewright.jit
def rotating(x_ptr, arrived):
    here, count = tl.program_id(0), tl.num_programs(0)
    value = tl.load(x_ptr + here)
    tl.atomic_add(arrived, 1)
    while tl.load(arrived, volatile=True) < count:
        pass
    tl.store(x_ptr + (tl.program_id(0) + 1) % count, value)


def test_programs_that_wait_for_later_ones(launch):
    x = np.arange(4, dtype=np.int32)
    launch(rotating, (4,), x, np.zeros(1, np.int32))
    assert x.tolist() == [3, 0, 1, 2]
