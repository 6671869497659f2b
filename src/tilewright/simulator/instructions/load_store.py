"""`ld` and `st` in every state space."""

import numpy as np

from ..accesses import Access
from ..block import Block, Paths, Step
from ..decoding import SCOPES, Decoding, do_nothing, instruction
from ..syntax import Address, Operand
from ..types import BITS, FLOATS, INTEGERS, RAW, Array, Type
from .synchronizing import Polls, Releases

_TYPES = ("b8", "u8", "s8", *BITS, *INTEGERS, *FLOATS)
_VECTORS = {"v2": 2, "v4": 4, None: 1}


def _shape(op: Decoding) -> tuple[Type, int]:
    type, count = op.type(*_TYPES), _VECTORS[op.option(("v2", "v4"))]
    if type.bytes * count > 16:
        raise op.error("an access has at most 16 bytes")
    return type, count


def _semantics(op: Decoding, ordering: str) -> str:
    semantics = op.option(("weak", "volatile", "relaxed", ordering)) or "weak"
    if semantics in ("relaxed", ordering):
        op.choice(SCOPES)
    return semantics


def _space(op: Decoding, address: Operand, *allowed: str) -> str:
    """The parameters of device functions live in local memory."""
    space = op.space(*allowed)
    if space != "param":
        return space
    base = op.expect(address, Address, "an address in brackets").base
    symbol = op.kernel.symbol(base, op.syntax.scope) if isinstance(base, str) else None
    return symbol.space if symbol else "param" if op.function.is_entry else "local"


@instruction("ld", "ldu")
def _load(op: Decoding) -> Step:
    destination, address, *_ = op.operands(2 + op.skip_cache_hints())
    semantics, space = _semantics(op, "acquire"), _space(op, address, "global", "const", "shared", "local", "param")
    non_coherent = op.name == "ldu" or (space == "global" and semantics == "weak" and op.flag("nc"))
    if semantics == "weak":
        op.option(("ca", "cg", "cs", "lu", "cv"))
    type, count = _shape(op)
    targets = [op.target(each, type, wider=True) for each in op.vector(destination, count)]
    register = RAW[op.bits(targets[0])]
    if any(op.bits(target) != op.bits(targets[0]) for target in targets):
        raise op.error("the registers of a vector must have one size")
    addresses, site, size, strong = op.addresses(address, space), op.site, type.bytes * count, semantics != "weak"
    extended = type.dtype if type.kind == "s" else type.raw

    def step(block: Block, mask: Array) -> Paths | None:
        threads = mask.nonzero()[0]
        access = Access(site, threads, addresses(block, threads), size, None, strong, False, non_coherent)
        items = block.memory.load(space, access)
        columns = items.view(extended).reshape(-1, count).T.astype(register, order="C")
        for target, column in zip(targets, columns, strict=True):
            block.scatter(target, column, threads)
        if not strong:
            return None
        block.state(Releases).read(access, acquires=semantics == "acquire")
        return block.state(Polls).yield_if_unchanged(op.pc, mask, access.addresses, items)

    return step


@instruction("st")
def _store(op: Decoding) -> Step:
    address, value, *_ = op.operands(2 + op.skip_cache_hints())
    semantics, space = _semantics(op, "release"), _space(op, address, "global", "shared", "local", "param")
    if semantics == "weak":
        op.option(("wb", "cg", "cs", "wt"))
    type, count = _shape(op)
    sources = [op.source(each, type, wider=True) for each in op.vector(value, count)]
    addresses, site, size, strong = op.addresses(address, space), op.site, type.bytes * count, semantics != "weak"

    def step(block: Block, mask: Array) -> None:
        threads = mask.nonzero()[0]
        data = np.empty((block.width, count), type.raw)
        for position, source in enumerate(sources):
            data[:, position] = block.registers[source]
        access = Access(site, threads, addresses(block, threads), size, None, strong)
        block.memory.store(space, access, data if len(threads) == block.width else data.take(threads, axis=0))
        if strong:
            block.state(Releases).write(access, releases=semantics == "release")

    return step


@instruction("prefetch", "prefetchu")
def _prefetch(op: Decoding) -> Step:
    space = op.space("global", "local", "const", "param")
    if op.flag("tensormap"):
        op.require(90, ".tensormap")
    else:
        op.choice(("L1", "L2", "L2::evict_last", "L2::evict_normal"))
    op.addresses(op.operands(1)[0], space)
    return do_nothing


@instruction("createpolicy.fractional")
def _create_policy(op: Decoding) -> Step:
    op.skip_cache_hints()
    type = op.type("b64")
    target = op.target(op.operands(1, 2)[0], type)
    return lambda block, mask: block.write(target, np.zeros(block.width, type.raw), mask)
