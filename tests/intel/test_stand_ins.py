"""The stand-ins, called from hand-written LLVM text, against the specifications' layouts as NumPy reshapes."""

import functools
import math

import ml_dtypes
import numpy as np
import pytest

from tilewright.errors import InternalError
from tilewright.runtime.intel.opencl.api import binding
from tilewright.runtime.intel.opencl.devices import all_devices, choose_device
from tilewright.runtime.intel.opencl.queue import queue_of
from tilewright.targets.intel.spirv.codegen import TRIPLE, generate_spirv
from tilewright.targets.intel.stand_ins import define_stand_ins

pytest.importorskip("pyopencl")

DPAS = "@_Z45__spirv_SubgroupMatrixMultiplyAccumulateINTELi"
REGION = "ptr addrspace(1), i32, i32, i32, <2 x i32>"
LANE_BYTES = 64  # that each lane has in an array of registers


def module(declarations, body, sub_group=16):
    """A kernel of four arrays. `%own0` to `%own3` point to the lane's part of each."""
    pointers = "\n".join(
        f"%own{n} = getelementptr [{LANE_BYTES} x i8], ptr addrspace(1) %p{n}, i32 %lane" for n in range(4)
    )
    return f"""target triple = "{TRIPLE}"
{declarations}
declare spir_func i32 @_Z22get_sub_group_local_idv()
define spir_kernel void @k({", ".join(f"ptr addrspace(1) %p{n}" for n in range(4))}) !intel_reqd_sub_group_size !0 {{
entry:
%data = alloca [{LANE_BYTES // 32} x <8 x i32>]
%lane = call spir_func i32 @_Z22get_sub_group_local_idv()
{pointers}
{body}
ret void
}}
!0 = !{{i32 {sub_group}}}"""


def build(text, sub_group=16):
    queue = queue_of(all_devices()[choose_device(preferred="cpu")])
    cl = binding()
    kernel = cl.Kernel(queue.build(generate_spirv(define_stand_ins(text, sub_group)), ""), "k")

    def run(*arrays):
        for index, array in enumerate(arrays):
            kernel.set_arg(index, cl.SVM(array))
        cl.enqueue_nd_range_kernel(queue.handle, kernel, (sub_group,), (sub_group,)).wait()

    return run


def aligned(size):
    whole = np.zeros(size + 64, np.uint8)
    return whole[-whole.ctypes.data % 64 :][:size]


def registers(by_lane):
    """From an array whose first axis is the lane."""
    own = np.ascontiguousarray(by_lane).reshape(len(by_lane), -1).view(np.uint8)
    result = aligned(len(own) * LANE_BYTES).reshape(len(own), LANE_BYTES)
    result[:, : own.shape[1]] = own
    return result


def product(a, b, c, depth, flags, sub_group=16, condition="true"):
    body = f"""%a = load {a}, ptr addrspace(1) %own0
%b = load {b}, ptr addrspace(1) %own1
%c = load {c}, ptr addrspace(1) %own2
%is.not.five = icmp ne i32 %lane, 5
br i1 {condition}, label %multiply, label %end
multiply:
%d = call spir_func {c} {DPAS}(i32 {depth}, {a} %a, {b} %b, {c} %c, i32 {flags})
store {c} %d, ptr addrspace(1) %own2
br label %end
end:"""
    return module(f"declare spir_func {c} {DPAS}(i32, {a}, {b}, {c}, i32)", body, sub_group)


F16, BF16, F32, I8, U8 = np.float16, ml_dtypes.bfloat16, np.float32, np.int8, np.uint8
SHORTS, INTS, FLOATS = "<8 x i16>", "<8 x i32>", "<8 x float>"


@pytest.mark.parametrize(
    ("sub_group", "rows", "dtypes", "flags", "types"),
    [
        (16, 8, (F16, F16, F32), 0xC00, (SHORTS, INTS, FLOATS)),
        (16, 1, (F16, F16, F16), 0xC00, ("i16", INTS, "half")),
        (16, 4, (BF16, BF16, F32), 0x3000, ("<4 x i16>", INTS, "<4 x float>")),
        (16, 8, (I8, U8, np.int32), 0x31, (SHORTS, INTS, INTS)),
        (16, 8, (F32, F32, F32), 0x300, ("<4 x float>", FLOATS, FLOATS)),
        (8, 8, (F16, F16, F32), 0xC00, (INTS, INTS, FLOATS)),
        (8, 8, (U8, I8, np.int32), 0x32, (INTS, INTS, INTS)),
    ],
)
def test_products(sub_group, rows, dtypes, flags, types):
    random, depth = np.random.default_rng(0), 32 // np.dtype(dtypes[0]).itemsize
    most = 128 if depth == 32 else 8  # so that every sum is exact
    shapes = [(rows, depth), (depth, sub_group), (rows, sub_group)]
    a, b, c = (random.integers(-most, most, shape).astype(dtype) for shape, dtype in zip(shapes, dtypes, strict=True))
    expected = a.astype(float) @ b.astype(float) + c
    if flags == 0x300:  # the bits that tf32 lacks are ignored
        a, b = ((each.view(np.int32) | 0x1FFF).view(F32) for each in (a, b))
    own_a = a.reshape(-1, sub_group, max(depth // sub_group, 1)).swapaxes(0, 1)
    arrays = [registers(own_a), registers(b.T), registers(c.T), aligned(64)]
    build(product(*types, depth, flags, sub_group), sub_group)(*arrays)
    np.testing.assert_array_equal(arrays[2].view(c.dtype)[:, :rows].T, expected)


def test_a_product_that_a_lane_skips_is_poisoned():
    arrays = [registers(np.zeros((16, 8), F32)) for _ in range(4)]
    build(product(SHORTS, INTS, FLOATS, 16, 0xC00, condition="%is.not.five"))(*arrays)
    assert np.isnan(np.delete(arrays[2].view(F32)[:, :8], 5, axis=0)).all()


def block_call(kind, shape):
    name = f"__spirv_Subgroup2DBlock{kind}INTEL"
    name = f"@_Z{len(name)}{name}iiii"
    around = {"Store": "ptr{1}, {0}", "Prefetch": "{0}"}.get(kind, "{0}, ptr{1}")
    region = "ptr addrspace(1) %base, i32 %width, i32 %height, i32 %pitch, <2 x i32> %coordinate"
    operands = ", ".join([*(f"i32 {each}" for each in shape), around.format(region, " %data")])
    declaration = f"declare spir_func void {name}(i32, i32, i32, i32, {around.format(REGION, '')})"
    return declaration, f"call spir_func void {name}({operands})"


def copy(source, destination, lane_bytes):
    """Each pointer comes with its type."""
    lines, (source_type, destination_type) = [], (each.rpartition(" ")[0] for each in (source, destination))
    for n in range(lane_bytes // 16):
        lines += [
            f"%from{n} = getelementptr <4 x i32>, {source}, i32 {n}",
            f"%to{n} = getelementptr <4 x i32>, {destination}, i32 {n}",
            f"%copied{n} = load <4 x i32>, {source_type} %from{n}",
            f"store <4 x i32> %copied{n}, {destination_type} %to{n}",
        ]
    return "\n".join(lines)


OPERANDS = {"offset": 0, "width": 96, "height": 40, "pitch": 128, "x": 0, "y": 0}


def block_module(kind, shape, sub_group=16):
    """The arrays are the memory, the registers, each lane's `OPERANDS`, and the result of a product that follows."""
    declaration, call = block_call(kind, shape)
    lane_bytes = math.prod(each for each in shape if isinstance(each, int)) // 16
    operands = "\n".join(f"%{name} = extractelement <8 x i32> %operands, i32 {n}" for n, name in enumerate(OPERANDS))
    body = f"""%operands = load <8 x i32>, ptr addrspace(1) %own2
{operands}
%base = getelementptr i8, ptr addrspace(1) %p0, i32 %offset
%half = insertelement <2 x i32> poison, i32 %x, i32 0
%coordinate = insertelement <2 x i32> %half, i32 %y, i32 1
{copy("ptr addrspace(1) %own1", "ptr %data", lane_bytes * (kind == "Store"))}
{call}
{copy("ptr %data", "ptr addrspace(1) %own1", lane_bytes * ("Load" in kind))}
%after = call spir_func float {DPAS}(i32 16, i16 0, {INTS} zeroinitializer, float 1.0, i32 3072)
store float %after, ptr addrspace(1) %own3"""
    return module(f"{declaration}\ndeclare spir_func float {DPAS}(i32, i16, {INTS}, float, i32)", body, sub_group)


def run_block(run, own=None, **operands):
    """The memory before and after, the registers after, and whether the module is still sound."""
    memory = aligned(48 * 128)
    memory[:] = np.random.default_rng(1).integers(1, 255, memory.size)
    before, own = memory.copy(), registers(np.zeros((16, 1), U8) if own is None else own)
    by_lane = np.stack([np.broadcast_to(each, 16) for each in (OPERANDS | operands).values()], axis=1)
    after = registers(np.zeros((16, 1), F32))
    run(memory, own, registers(by_lane.astype(np.int32)), after)
    return before, memory, own, bool((after.view(F32)[:, 0] == 1).all())


def padded_region(memory, size):
    """The region of `OPERANDS`, with 64 rows and columns of zeros on each side."""
    return np.pad(memory.view(f"u{size}").reshape(48, -1)[:40, : 96 // size], 64)


PLACES = [(0, 0), (4, 3), (-8, -2), (20, 36), (44, 1), (0, 40)]


@pytest.mark.parametrize(
    ("kind", "shape", "by_lane"),
    [
        ("Load", (1, 32, 8, 2), lambda block: block.reshape(8, 16, 2).swapaxes(0, 1)),
        ("Load", (2, 16, 16, 2), lambda block: block.T),
        ("Load", (4, 8, 8, 2), lambda block: block.reshape(4, 2, 8).transpose(1, 2, 0)),
        ("LoadTransform", (1, 16, 32, 2), lambda block: block.T),
        ("LoadTransform", (2, 16, 16, 2), lambda block: block.T),
        ("LoadTranspose", (4, 8, 16, 1), lambda block: block),
    ],
)
def test_loads(kind, shape, by_lane):
    size, width, height, count = shape
    run = build(block_module(kind, shape))
    for x, y in PLACES:
        memory, _, own, is_sound = run_block(run, x=x, y=y)
        tile = padded_region(memory, size)[64 + y :, 64 + x :][:height, : width * count]
        expected = np.hstack([by_lane(block).reshape(16, -1) for block in np.hsplit(tile, count)])
        np.testing.assert_array_equal(own, registers(expected))
        assert is_sound


@pytest.mark.parametrize("shape", [(1, 32, 8, 1), (4, 16, 4, 1)])
def test_stores(shape):
    size, width, height, _ = shape
    run = build(block_module("Store", shape))
    tile = np.arange(height * width, dtype=f"u{size}").reshape(height, width)
    for x, y in PLACES:
        expected, memory, _, is_sound = run_block(run, tile.reshape(height, 16, -1).swapaxes(0, 1), x=x, y=y)
        region = padded_region(expected, size)
        region[64 + y :, 64 + x :][:height, :width] = tile
        expected.view(tile.dtype).reshape(48, -1)[:40, : 96 // size] = region[64:-64, 64:-64]
        np.testing.assert_array_equal(memory, expected)
        assert is_sound


@functools.cache
def resettable_load():
    """The flag stays set for as long as a module is loaded. This one clears it, to save a build for each case."""
    text = block_module("Load", (2, 16, 8, 1))
    return build(text.replace("%operands =", "store volatile i32 0, ptr addrspace(1) @stand_in.failed\n%operands ="))


def in_one_lane(usual, other):
    return np.where(np.arange(16) == 9, other, usual)


@pytest.mark.parametrize(
    "operands",
    [
        {"offset": 32},
        {"width": 60},
        {"width": 66},
        {"width": 132},
        {"height": 0},
        {"height": 2**24 + 1},
        {"pitch": 104},
        {"pitch": -128},
        {"pitch": 2**24 + 16},
        {"x": 1},
        {"offset": in_one_lane(0, 64)},
        {"width": in_one_lane(96, 64)},
        {"height": in_one_lane(40, 41)},
        {"pitch": in_one_lane(128, 112)},
        {"x": in_one_lane(0, 2)},
        {"y": in_one_lane(0, 1)},
    ],
    ids=lambda operands: str(operands).replace(" ", ""),
)
def test_a_broken_restriction_poisons_the_load_and_what_follows(operands):
    _, _, own, is_sound = run_block(resettable_load(), **operands)
    assert (own[:, :16] == 255).all() and not is_sound


@pytest.mark.parametrize("operands", [{"width": 64, "pitch": 64}, {"height": 2**24}, {"height": 1, "pitch": 2**24}])
def test_the_limits_themselves_are_allowed(operands):
    memory, _, own, is_sound = run_block(resettable_load(), **operands)
    np.testing.assert_array_equal(own[:, :2].ravel(), memory[:32])
    assert is_sound


@pytest.mark.parametrize("kind", ["Prefetch", "Store"])
def test_a_bad_prefetch_or_store_poisons_what_follows(kind):
    run = build(block_module(kind, (2, 16, 8, 1)))
    assert run_block(run)[3]
    before, after, _, is_sound = run_block(run, pitch=104)
    assert not is_sound and (before == after).all()


@pytest.mark.parametrize(
    ("kind", "shape", "sub_group"),
    [
        ("Load", (2, 32, 8, 1), 16),
        ("Load", (4, 16, 8, 2), 16),
        ("Load", (2, 16, 3, 1), 16),
        ("Load", (2, 16, 8, 1), 32),
        ("Load", (2, 16, "%height", 1), 16),
        ("LoadTransform", (1, 16, 16, 1), 16),
        ("LoadTranspose", (2, 16, 16, 1), 16),
        ("LoadTranspose", (4, 8, 32, 1), 16),
        ("Store", (2, 16, 16, 1), 16),
        ("Prefetch", (2, 16, 8, 4), 16),
    ],
)
def test_invalid_blocks_are_refused(kind, shape, sub_group):
    with pytest.raises(InternalError, match=f"2-D block {kind}"):
        define_stand_ins(block_module(kind, shape, sub_group), sub_group)


@pytest.mark.parametrize(
    "operands",
    [
        (SHORTS, INTS, FLOATS, 32, 0xC00, 16),
        (SHORTS, INTS, FLOATS, 16, 0x2400, 16),
        (SHORTS, INTS, FLOATS, 16, 0xC00, 8),
        (SHORTS, INTS, FLOATS, 16, 0xC00, 32),
        (SHORTS, INTS, FLOATS, 16, "%lane", 16),
        (SHORTS, INTS, FLOATS, 32, 0x33, 16),
        (SHORTS, INTS, "<4 x float>", 16, 0xC00, 16),
        (INTS, INTS, "<8 x half>", 16, 0xC00, 8),
        (FLOATS, FLOATS, FLOATS, 8, 0x300, 8),
    ],
)
def test_invalid_products_are_refused(operands):
    with pytest.raises(InternalError, match="DPAS"):
        define_stand_ins(product(*operands), operands[-1])


def test_a_module_that_only_mentions_an_instruction_is_left_alone():
    text = module(f'@text = constant [99 x i8] c"call void {DPAS}(i32 1)"', "")
    assert define_stand_ins(text, 16) == text
