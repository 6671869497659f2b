"""`wgmma`: a warpgroup of four warps multiplies 64 rows of A by B in the background.

The product is computed at once. The shared memory that it read belongs to the warpgroup's unit, and its registers
are watched (see `wgmma_registers`), until a wait says that it has finished.
"""

import re
from functools import lru_cache

import numpy as np

from ..accesses import Access
from ..block import Block, Step
from ..decoding import Decoding, instruction
from ..errors import IllegalInstructionError
from ..syntax import Operand
from ..tensor_map import swizzled
from ..types import B32, B64, WARPGROUP, Array, Type
from .matrix import accumulator_matrices, accumulator_registers, as_doubles, gather, operand_matrices, scatter
from .warp import aligned
from .wgmma_registers import Warpgroup, warpgroups

_SHAPE = re.compile(r"m64n(\d{1,3})k(\d{1,2})")
# The types of A and B, and those of D.
_FORMS = {
    ("f16",): ("f16", "f32"),
    ("bf16",): ("f32",),
    ("tf32",): ("f32",),
    ("e4m3", "e5m2"): ("f16", "f32"),
    ("s8", "u8"): ("s32",),
}
_K_BYTES = 32
_SWIZZLE_SPANS = (16, 128, 64, 32)


@lru_cache(maxsize=1024)
def _chunks(descriptor: int, rows: int, transposed: bool) -> Array:
    """The addresses of an operand's 16-byte chunks: row after row, or if it is transposed, k after k."""
    start, leading, stride = ((descriptor >> shift & 0x3FFF) << 4 for shift in (0, 16, 32))
    span = _SWIZZLE_SPANS[descriptor >> 62]
    if not transposed:
        row, chunk = np.ogrid[:rows, : _K_BYTES // 16]
        offsets = row // 8 * stride + row % 8 * span + chunk * (leading if span == 16 else 16)
    else:
        k, chunk = np.ogrid[:16, : rows // 8]
        along_k, along_rows = (leading, stride) if span == 16 else (stride, leading)
        offsets = k // 8 * along_k + k % 8 * span + chunk * 16 // span * along_rows + chunk * 16 % span
    return swizzled(start + offsets.ravel(), span, descriptor >> 49 & 7)


def _read_operand(
    block: Block, op: Decoding, group: Warpgroup, slot: int, type: Type, rows: int, transposed: bool
) -> Array:
    descriptors = block.registers[slot][group.span]
    if (descriptors != descriptors[0]).any():
        raise IllegalInstructionError("the threads of a warpgroup give different matrix descriptors")
    chunks = _chunks(int(descriptors[0]), rows, transposed)
    access = Access(op.site, group.threads, chunks, 16, np.full(len(chunks), group.agent), proxy=True)
    elements = as_doubles(block.memory.load("shared", access), type)
    return elements.reshape(-1, rows).T if transposed else elements.reshape(rows, -1)


def _form(op: Decoding) -> tuple[int, Type, Type, Type]:
    shape = next(filter(None, map(_SHAPE.fullmatch, op.modifiers)), None)
    d_type, a_type = op.type("f16", "f32", "s32"), op.type(*(name for family in _FORMS for name in family))
    family = next(each for each in _FORMS if a_type.name in each)
    n = int(shape[1]) if shape else 0
    widths = range(8, 257, 8) if a_type.kind == "f" else (8, 16, 24, *range(32, 257, 16))
    if not shape or n not in widths or int(shape[2]) * a_type.bytes != _K_BYTES or d_type.name not in _FORMS[family]:
        raise op.error(f"there is no such shape or result type for .{a_type.name}")
    op.flag(shape[0])
    return n, d_type, a_type, op.type(*family)


def _immediates(op: Decoding, operands: list[Operand], a_in_registers: bool) -> tuple[int, bool, bool]:
    """The product's sign, and whether A and B are transposed."""
    signs = [op.immediate(each, (1, -1)) for each in operands[:2]] or [1, 1]
    flags = [False] * a_in_registers + [bool(op.immediate(each, (0, 1))) for each in operands[2:]] + [False, False]
    return signs[0] * signs[1], flags[0], flags[1]


def _prepare(op: Decoding) -> None:
    op.require_target("sm_90a")
    op.kernel.uses_async_proxy = True


@instruction("wgmma.mma_async.sync.aligned")
def _multiply(op: Decoding) -> Step:
    _prepare(op)
    n, d_type, a_type, b_type = _form(op)
    saturates = d_type.kind == "s" and op.flag("satfinite")
    a_in_registers = isinstance(op.operands(4, 8)[1], list)
    extra = 0 if d_type.kind == "s" else 2 if a_type.bits != 16 else 4 - a_in_registers
    d_operand, a_operand, b_operand, scale, *rest = op.operands(4 + extra)
    sign, a_transposed, b_transposed = _immediates(op, rest, a_in_registers)
    d = [op.target(each, B32) for each in op.vector(d_operand, n * d_type.bits // 64)]
    a = [op.source(each, B32) for each in op.vector(a_operand, 4)] if a_in_registers else [op.source(a_operand, B64)]
    b, accumulates = op.source(b_operand, B64), op.predicate(scale)
    op.asynchronous = (d, a if a_in_registers else [])

    def step(block: Block, mask: Array) -> None:
        totals = accumulator_matrices(gather(block, d, mask), d_type, 16).reshape(-1, 64, n)
        for total, group in zip(totals, warpgroups(block, mask), strict=True):
            if a_in_registers:
                left = operand_matrices(gather(block, a, group.mask), a_type, 16).reshape(64, -1)
            else:
                left = _read_operand(block, op, group, a[0], a_type, 64, a_transposed)
            product = sign * left @ _read_operand(block, op, group, b, b_type, n, b_transposed).T
            total[...] = total + product if accumulates(block)[group.span.start] else product
            group.issue(op.site, *op.asynchronous, block.clocks.now)
        scatter(block, d, accumulator_registers(totals.reshape(-1, 16, n), d_type, saturates), mask)

    return aligned(op, step, WARPGROUP)


@instruction("wgmma.fence.sync.aligned", "wgmma.commit_group.sync.aligned", "wgmma.wait_group.sync.aligned")
def _order(op: Decoding) -> Step:
    _prepare(op)
    action = op.name.split(".")[1]
    operands = op.operands(int(action == "wait_group"))
    pending = op.immediate(operands[0], range(1 << 16)) if operands else 0

    def step(block: Block, mask: Array) -> None:
        for group in warpgroups(block, mask):
            if action == "fence":
                group.fence()
            elif action == "commit_group":
                group.commits.append(block.clocks.now)
            elif len(group.commits) > pending:
                group.finished = max(group.finished, group.commits[-1 - pending])
                block.clocks.observe(group.threads, group.agent, np.full(WARPGROUP, group.finished))

    return aligned(op, step, WARPGROUP)
