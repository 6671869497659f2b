"""The interpreter's memory, control flow, reductions and lane operations, on IR text."""

import numpy as np
import pytest

from tilewright.debug.interpreter import Pointer, interpret
from tilewright.errors import KernelError
from tilewright.ir.parser import parse_module

COPY = """
func @copy(%x: ptr<i32>, %out: ptr<i32>, %start: i32, %n: i32) {
  %i = arange : i32[4]
  %starts = splat %start : i32[4]
  %ns = splat %n : i32[4]
  %mask = lt %i, %ns : i1[4]
  %j = add %i, %starts : i32[4]
  %xs = splat %x : ptr<i32>[4]
  %from = addptr %xs, %j : ptr<i32>[4]
  %v = load %from, %mask, i32[4] -1 : i32[4]
  %outs = splat %out : ptr<i32>[4]
  %to = addptr %outs, %i : ptr<i32>[4]
  store %to, %v, i1[4] 1
  return
}
"""


def run(text, *arguments, grid=(1,)):
    interpret(parse_module(text), grid, arguments)


def test_masked_elements_are_not_read():
    out = np.zeros(4, np.int32)
    run(COPY, np.arange(5, dtype=np.int32), out, 3, 2)
    assert out.tolist() == [3, 4, -1, -1]


def test_a_pointer_reaches_its_whole_storage_even_unaligned():
    storage = np.zeros(21, np.uint8)
    storage[1:].view(np.int32)[:] = range(5)
    out, start = np.zeros(4, np.int32), storage.ctypes.data
    run(COPY, Pointer(start + 9, start, start + 21), out, -2, 4)
    assert out.tolist() == [0, 1, 2, 3]


def test_an_access_out_of_bounds_is_an_error():
    memory = np.zeros(100, np.int32)
    with pytest.raises(KernelError, match=r"load in program \(0, 0, 0\) is out of bounds, at offset 5 .*`x`.* 0 to 4"):
        run(COPY, memory[:5], memory[90:], 3, 3)


def test_a_store_to_a_read_only_array_is_an_error():
    out = np.zeros(4, np.int32)
    out.flags.writeable = False
    with pytest.raises(KernelError, match="`out`, which is read-only"):
        run(COPY, np.ones(4, np.int32), out, 0, 4)


def test_atomics_on_one_address_take_turns():
    total, old = np.zeros(2, np.int32), np.ones(5, np.int32)
    text = """
    func @count(%total: ptr<i32>, %old: ptr<i32>) {
      %i = arange : i32[5]
      %bin = and %i, i32[5] 1 : i32[5]
      %totals = splat %total : ptr<i32>[5]
      %p = addptr %totals, %bin : ptr<i32>[5]
      %mask = ne %i, i32[5] 2 : i1[5]
      %v = atomic %p, %i, %mask {op = "add", sem = "relaxed", scope = "gpu"} : i32[5]
      %olds = splat %old : ptr<i32>[5]
      %q = addptr %olds, %i : ptr<i32>[5]
      store %q, %v, i1[5] 1
      return
    }
    """
    run(text, total, old, grid=(1, 2))
    assert (total.tolist(), old.tolist()) == ([8, 8], [4, 4, 0, 5, 4])


@pytest.mark.parametrize(
    "body",
    [
        "%z = eq %b, i32 0 : i1\n %r = select %z, %a, %b : i32\n return %r",
        "%z = eq %b, i32 0 : i1\n branch %z, ^old, ^new\n^old:\n return %a\n^new:\n return %b",
    ],
)
@pytest.mark.parametrize(("reverse", "expected"), [(False, [0, 3, 3, 3, 5, 5, 5]), (True, [3, 3, 5, 5, 5, 0, 0])])
def test_a_scan_keeps_the_order_of_its_operands(body, reverse, expected):
    x = np.array([0, 3, 0, 0, 5, 0, 0], np.int32)
    text = f"""
    func @fill(%x: ptr<i32>) {{
      %i = arange : i32[7]
      %xs = splat %x : ptr<i32>[7]
      %p = addptr %xs, %i : ptr<i32>[7]
      %v = load %p, i1[7] 1, i32[7] 0 : i32[7]
      %s = scan %v {{axis = 0, combine = @last, reverse = {str(reverse).lower()}}} : i32[7]
      store %p, %s, i1[7] 1
      return
    }}
    func @last(%a: i32, %b: i32) -> (i32) {{
      {body}
    }}
    """
    run(text, x)
    assert x.tolist() == expected


def test_lane_operations_in_a_loop():
    x = np.arange(8, dtype=np.uint8)
    text = """
    func @lanes(%x: ptr<u8>, %n: u32) {
      %v = load %x, i1 1, <8 x u8> 0 : <8 x u8>
      jump ^head(u32 0, %v)
    ^head(%i: u32, %w: <8 x u8>):
      loop %i, %n, ^body, ^done
    ^body:
      %turned = shuffle %w, %w {lanes = (1, 2, 3, 4, 5, 6, 7, 8)} : <8 x u8>
      %next = add %i, u32 1 : u32
      jump ^head(%next, %turned)
    ^done:
      %small = lt %w, <8 x u8> 2 : <8 x i1>
      %bits = bitcast %small : u8
      %slot = alloca {count = 8} : ptr<u8, local>
      store %slot, %bits, i1 1
      %again = load %slot, i1 1, u8 0 : u8
      %r = insert %w, %again, i32 0 : <8 x u8>
      store %x, %r, <8 x i1> (1, 1, 1, 1, 1, 1, 0, 1)
      return
    }
    """
    run(text, x, 3)
    assert x.tolist() == [0b01100000, 4, 5, 6, 7, 0, 6, 2]


def test_print_and_assert(capsys):
    text = """
    func @talk() {
      %i = arange : i32[3]
      print %i {prefix = "i:"}
      %id = program_id {axis = 0} : i32
      %first = eq %id, i32 0 : i1
      assert %first {message = "only one"}
      return
    }
    """
    with pytest.raises(KernelError, match=r"program \(1, 0, 0\): only one"):
        run(text, grid=(3,))
    assert capsys.readouterr().out == "pid (0, 0, 0) i: [0 1 2]\npid (1, 0, 0) i: [0 1 2]\n"
