"""Tensor maps in memory: changing one, the fences that publish it, and reading it for a bulk copy."""

import numpy as np

from .. import tensor_map
from ..accesses import Access
from ..block import Block, Step
from ..decoding import SCOPES, Decoding, do_nothing, instruction
from ..errors import IllegalInstructionError, MisalignedAddressError, MissingFenceError, Site
from ..tensor_map import TensorMap
from ..types import Array
from .warp import aligned

_MAP_OFFSETS = np.arange(0, tensor_map.SIZE, 16)


class _Changes:
    def __init__(self, block: Block) -> None:
        self.unfenced: dict[int, Site] = {}  # by address: where the map was changed


def _map_access(site: Site, thread: Array, address: int, alignment: int) -> Access:
    if address % alignment:
        raise MisalignedAddressError(f"this tensor map must be aligned to {alignment} bytes")
    return Access(site, thread.repeat(len(_MAP_OFFSETS)), address + _MAP_OFFSETS, 16)


def read_map(block: Block, site: Site, thread: Array, address: int) -> TensorMap:
    if changed_at := block.state(_Changes).unfenced.get(address):
        raise MissingFenceError(f"the tensor map was changed at {changed_at}, and no fence.proxy.tensormap acquired it")
    map = TensorMap(block.memory.load("generic", _map_access(site, thread, address, 64), counted=False).tobytes())
    if problem := map.problem():
        raise IllegalInstructionError(f"invalid tensor map: {problem}")
    return map


@instruction("tensormap.replace.tile")
def _replace(op: Decoding) -> Step:
    op.require_target("sm_90a")
    name, space = op.choice(tensor_map.FIELDS), op.space("global", "shared")
    op.choice(("b1024",))
    field, offset = tensor_map.FIELDS[name][:2]
    type = op.type(f"b{8 * field.base.itemsize}")
    operands = op.operands(3 if field.shape else 2)
    if field.shape:
        offset += op.immediate(operands[1], range(field.shape[0])) * type.bytes
    maps, values = op.addresses(operands[0], space), op.source(operands[-1], type)

    def step(block: Block, mask: Array) -> None:
        threads = mask.nonzero()[0]
        addresses = maps(block, threads)
        block.memory.store(
            space, Access(op.site, threads, addresses + offset, type.bytes), block.registers[values][mask]
        )
        block.state(_Changes).unfenced.update(dict.fromkeys(addresses.tolist(), op.site))

    return step


@instruction("tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic")
def _publish_map(op: Decoding) -> Step:
    op.require(90)
    for required in (("release",), SCOPES, ("sync",), ("aligned",)):
        op.choice(required)
    destination, source, size = op.operands(3)
    op.immediate(size, (tensor_map.SIZE,))
    far, near = op.addresses(destination, "global"), op.addresses(source, "shared")

    def step(block: Block, mask: Array) -> None:
        for thread in mask.nonzero()[0][::32, None]:
            address = int(far(block, thread)[0])
            encoded = block.memory.load("shared", _map_access(op.site, thread, int(near(block, thread)[0]), 128))
            block.memory.store("global", _map_access(op.site, thread, address, 128), encoded)
            block.state(_Changes).unfenced[address] = op.site

    return aligned(op, step)


@instruction("fence.proxy.tensormap::generic")
def _tensor_map_fence(op: Decoding) -> Step:
    op.require(90)
    op.choice(SCOPES)
    if op.choice(("acquire", "release")) == "release":
        op.operands(0)
        return do_nothing
    address, size = op.operands(2)
    op.immediate(size, (tensor_map.SIZE,))
    maps = op.addresses(address, "generic")

    def step(block: Block, mask: Array) -> None:
        for acquired in set(maps(block, mask.nonzero()[0]).tolist()):
            block.state(_Changes).unfenced.pop(acquired, None)

    return step
