"""Launches PTX on NumPy arrays."""

import numpy as np

from tilewright import simulator


def aligned(values, dtype=None):
    """A copy that is aligned as a GPU's allocations are, with a gap on both sides."""
    values = np.asarray(values, dtype)
    storage = np.zeros(values.nbytes + 512, np.uint8)
    start = 256 - storage.ctypes.data % 256
    copy = storage[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


def zeros(shape, dtype=np.uint32):
    return aligned(np.zeros(shape, dtype))


def launch(ptx, arguments, grid=1, threads=32, shared=0, also=()):
    """Arrays among the arguments become pointers. The kernel may touch those, and the arrays in `also`."""
    program = simulator.load(ptx)
    parameters = [each.ctypes.data if isinstance(each, np.ndarray) else each for each in arguments]
    arrays = [(i, each) for i, each in enumerate([*arguments, *also]) if isinstance(each, np.ndarray)]
    memory = [(f"argument {i}", array.ctypes.data, array.nbytes) for i, array in arrays]
    return program.launch(program.entries[0], grid, threads, shared, parameters, memory)


def without_each(ptx, *opcodes):
    """The text with each of the given instructions left out in turn."""
    lines = ptx.splitlines()
    for number, line in enumerate(lines):
        if any(opcode in line for opcode in opcodes):
            yield line.strip(), "\n".join([*lines[:number], "", *lines[number + 1 :]])
