"""Each sub-group keeps its own values across a barrier, on Intel's runtime for CPUs too."""

import numpy as np
import pytest
from intel.building import launch_on, needs_opencl
from irtext import check_pass, check_unchanged

import tilewright
import tilewright.language as tl
from tilewright.language.extra import libdevice
from tilewright.targets.intel.hide_negations import hide_negations

KERNEL = """
func @f(%p: ptr<f32>) {{
  {}
  %x = load %p, i1 1, f32 0.0 : f32
  {}
  store %p, %z, i1 1
  return
}}
"""
NEGATIONS = "%y = neg %x : f32\n  {}\n  %z = mul %y, f32 -1.0 : f32"


def test_negations_go_through_a_zero_that_cannot_be_seen():
    constants = """%n = num_programs {axis = 0} : i32
      %one = min %n, i32 1 : i32
      %zero = sub %one, i32 1 : i32
      %u = cast %zero : u32
      %sign = or %u, u32 2147483648 : u32
      %v = cast %zero : u32
      %bits = or %v, u32 3212836864 : u32
      %minus_one = bitcast %bits : f32"""
    body = """%a = bitcast %x : u32
      %b = xor %a, %sign : u32
      %y = bitcast %b : f32
      barrier
      %z = mul %y, %minus_one : f32"""
    check_pass(hide_negations, KERNEL.format("", NEGATIONS.format("barrier")), KERNEL.format(constants, body))


def test_a_kernel_with_no_barrier_is_left_alone():
    check_unchanged(hide_negations, KERNEL.format("", NEGATIONS.format("")))


@tilewright.jit
def across_a_barrier(x_ptr, counts, out):
    i = tl.arange(0, 64)
    x = tl.load(x_ptr + i)
    flipped = (x.to(tl.int32, bitcast=True) ^ -(2**31)).to(tl.float32, bitcast=True)
    tiles = -x, x * -1.0, -0.0 - x, x / -1.0, flipped, -x.to(tl.float16), libdevice.copysign(x, -2.0), -tl.abs(x)
    tiles += (tl.atomic_add(counts + i, 1, sem="relaxed").to(tl.float32),)
    for k in tl.static_range(len(tiles)):
        tl.store(out + 128 * k + i, tiles[k] + tl.max(tiles[k]))
        tl.store(out + 128 * k + 64 + i, tiles[k])


@needs_opencl
@pytest.mark.parametrize("name", ["opencl", "sim:bmg"])
def test_each_sub_group_keeps_its_own_values(name):
    x, out = np.arange(1, 65, dtype=np.float32), np.zeros((9, 2, 64), np.float32)
    launch_on(name)(across_a_barrier, (1,), x, -x.astype(np.int32), out, num_warps=2)
    np.testing.assert_array_equal(out, np.broadcast_to([-x - 1, -x], out.shape))
