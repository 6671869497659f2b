"""The warp's tensor-core instructions: `mma`, and `ldmatrix`, `stmatrix` and `movmatrix`.

Every fragment is made of tiles of 8 rows, in which lane `4 * row + i` holds the i-th quarter of the row.
"""

import operator

import numpy as np

from ..accesses import Access
from ..block import Block, Step
from ..decoding import Decoding, instruction, pure_step
from ..types import B32, F64, WARP, Array, Type
from .warp import aligned

_FP8, _INT8 = ("e4m3", "e5m2"), ("s8", "u8")
# The types of A and B: the shapes, and the types of C and D.
_FORMS = {
    ("f16",): (("m16n8k8", "m16n8k16"), ("f16", "f32")),
    ("bf16",): (("m16n8k8", "m16n8k16"), ("f32",)),
    ("tf32",): (("m16n8k4", "m16n8k8"), ("f32",)),
    ("f64",): (("m8n8k4", "m16n8k4", "m16n8k8", "m16n8k16"), ("f64",)),
    _INT8: (("m8n8k16", "m16n8k16", "m16n8k32"), ("s32",)),
    _FP8: (("m16n8k16", "m16n8k32"), ("f16", "f32")),
}
INPUT_TYPES = tuple(name for family in _FORMS for name in family)
_ACCUMULATOR_TYPES = ("f16", "f32", "f64", "s32")


def as_doubles(raw: Array, type: Type) -> Array:
    """The elements in some contiguous bits. Tensor cores ignore the 13 low bits of a tf32."""
    if type.name == "tf32":
        raw = raw.view(np.uint32) & np.uint32(0xFFFFE000)
    return raw.view(type.dtype).astype(np.float64)


def gather(block: Block, slots: list[int], mask: Array) -> Array:
    """A row for each register, with the values of the threads of the mask."""
    rows = np.array([block.registers[slot] for slot in slots])
    return rows if mask is block.everyone else rows.compress(mask, axis=1)


def scatter(block: Block, slots: list[int], rows: Array, mask: Array) -> None:
    if mask is not block.everyone:
        rows, given = gather(block, slots, block.everyone), rows
        rows[:, mask] = given
    for slot, row in zip(slots, rows, strict=True):
        block.registers[slot] = row


def operand_matrices(registers: Array, type: Type, rows: int) -> Array:
    """Each warp's A, or transposed B, from registers that go down the tiles first, then along k."""
    count, warps = len(registers), registers.shape[1] // WARP
    tiles = as_doubles(registers, type).reshape(count * 8 // rows, rows // 8, warps, 8, -1)
    return tiles.transpose(2, 1, 3, 0, 4).reshape(warps, rows, -1)


def accumulator_matrices(registers: Array, type: Type, rows: int) -> Array:
    """Each warp's C. A lane holds two neighbours in each 8 by 8 tile, in one register or in two."""
    per_register = 2 if type.bits == 16 else 1
    warps = registers.shape[1] // WARP
    tiles = as_doubles(registers, type).reshape(-1, rows // 8, 2 // per_register, warps, 8, 4, per_register)
    return tiles.transpose(3, 1, 4, 0, 5, 2, 6).reshape(warps, rows, -1)


def accumulator_registers(matrices: Array, type: Type, saturates: bool) -> Array:
    """The inverse of `accumulator_matrices`, with rounding to the type."""
    warps, rows, _ = matrices.shape
    if type.kind == "s":
        matrices = np.clip(matrices, -(2**31), 2**31 - 1) if saturates else matrices.astype(np.int64)
    per_register = 2 if type.bits == 16 else 1
    tiles = matrices.reshape(warps, rows // 8, 8, -1, 4, 2 // per_register, per_register)
    elements = tiles.transpose(3, 1, 5, 0, 2, 4, 6).astype(type.dtype, order="C")
    return elements.reshape(-1, warps * WARP * per_register).view(register_type(type).raw)


def register_type(element: Type) -> Type:
    return F64 if element is F64 else B32


class _Fragments:
    """A fragment of A or B usually serves several `mma`s, so its matrices are kept until its registers change."""

    def __init__(self, block: Block) -> None:
        self._block = block
        self._kept: dict[tuple[object, ...], tuple[list[Array], Array]] = {}

    def matrices(self, slots: list[int], type: Type, rows: int, mask: Array) -> Array:
        key, arrays = (type, rows, *slots), [mask, *map(self._block.registers.__getitem__, slots)]
        if key not in self._kept or not all(map(operator.is_, arrays, self._kept[key][0])):
            self._kept[key] = arrays, operand_matrices(gather(self._block, slots, mask), type, rows)
        return self._kept[key][1]


@instruction("mma.sync.aligned")
def _multiply_accumulate(op: Decoding) -> Step:
    d_type, a_type = op.type(*_ACCUMULATOR_TYPES), op.type(*INPUT_TYPES)
    family = next(each for each in _FORMS if a_type.name in each)
    shapes, accumulators = _FORMS[family]
    b_type, c_type, shape = op.type(*family), op.type(*accumulators), op.choice(shapes)
    if d_type is not c_type:
        raise op.error("C and D must have one type")
    op.choice(("row",))
    op.choice(("col",))
    m, k = int(shape[1 : shape.index("n")]), int(shape.partition("k")[2])
    if family == _FP8:
        op.require(89, "an 8-bit float")
    if a_type is F64 and m == 16:
        op.require(90, f".{shape}.f64")
    saturates = family == _INT8 and op.flag("satfinite")

    def fragment(position: int, type: Type, elements: int) -> list[int]:
        register = register_type(type)
        names = op.vector(op.operands(4)[position], elements * type.bits // (WARP * register.bits))
        return [op.source(name, register) if position else op.target(name, register) for name in names]

    d, a, b = fragment(0, d_type, m * 8), fragment(1, a_type, m * k), fragment(2, b_type, 8 * k)
    c = fragment(3, c_type, m * 8)

    def step(block: Block, mask: Array) -> None:
        fragments = block.state(_Fragments)
        left, right = fragments.matrices(a, a_type, m, mask), fragments.matrices(b, b_type, 8, mask)
        result = left @ right.transpose(0, 2, 1) + accumulator_matrices(gather(block, c, mask), c_type, m)
        scatter(block, d, accumulator_registers(result, d_type, saturates), mask)

    return aligned(op, step)


def _transpose_tiles(words: Array) -> Array:
    return words.view(np.uint16).reshape(-1, 8, 8).transpose(0, 2, 1).copy().reshape(-1).view(np.uint32)


@instruction("ldmatrix.sync.aligned", "stmatrix.sync.aligned")
def _move_matrices(op: Decoding) -> Step:
    """The first 8, 16 or 32 lanes each give the address of one row."""
    loads = op.name.startswith("ld")
    if not loads:
        op.require(90)
    op.choice(("m8n8",))
    op.type("b16")
    count, transposes, space = int(op.choice(("x1", "x2", "x4"))[1]), op.flag("trans"), op.space("shared")
    vector, address = op.operands(2) if loads else op.operands(2)[::-1]
    slots = [op.target(each, B32) if loads else op.source(each, B32) for each in op.vector(vector, count)]
    addresses = op.addresses(address, space)

    def rows(block: Block, mask: Array) -> Access:
        threads = mask.nonzero()[0].reshape(-1, WARP)[:, : 8 * count].ravel()
        return Access(op.site, threads, addresses(block, threads), 16)

    def load(block: Block, mask: Array) -> None:
        words = block.memory.load(space, rows(block, mask)).view(np.uint32)
        tiles = (_transpose_tiles(words) if transposes else words).reshape(-1, count, WARP)
        scatter(block, slots, tiles.transpose(1, 0, 2).reshape(count, -1), mask)

    def store(block: Block, mask: Array) -> None:
        words = gather(block, slots, mask).reshape(count, -1, WARP).transpose(1, 0, 2).ravel()
        block.memory.store(space, rows(block, mask), _transpose_tiles(words) if transposes else words)

    return aligned(op, load if loads else store)


@instruction("movmatrix.sync.aligned.m8n8.trans.b16")
def _transpose(op: Decoding) -> Step:
    target, source = op.operands(2)
    return aligned(
        op, pure_step(_transpose_tiles, op.target(target, B32), B32.raw, [(op.source(source, B32), B32.raw)])
    )
