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


def kernel(body, target="sm_80", declarations=""):
    """A module around a body. It starts with two pointers, `%a` and `%b`, and dynamic shared memory at `%shared`.

    `%t` is the thread's number, and `%my_a`, `%my_b` and `%mine` are the addresses of its word in each of the three.
    """
    return f""".version 8.7
.target {target}
.address_size 64
.extern .shared .align 1024 .b8 dynamic[];
{declarations}
.visible .entry main(.param .u64 first, .param .u64 second) {{
    .reg .pred %p<8>; .reg .b16 %h<8>; .reg .b32 %r<32>, %t, %shared, %mine; .reg .b64 %d<8>, %a, %b, %my_a, %my_b;
    ld.param.u64 %a, [first]; ld.param.u64 %b, [second]; mov.u32 %t, %tid.x; mov.u32 %shared, dynamic;
    mad.wide.u32 %my_a, %t, 4, %a; mad.wide.u32 %my_b, %t, 4, %b; mad.lo.u32 %mine, %t, 4, %shared;
    {body}
}}
.file 1 "kernel.py"
"""


def run(body, threads=32, target="sm_80", grid=1, a=None, b=None, declarations=""):
    """Runs `kernel(body)`, by default with 0, 1, 2, ... in `a` and zeros in `b`. Returns `b` and the report."""
    a = aligned(np.arange(1024, dtype=np.uint32)) if a is None else a
    b = zeros(threads) if b is None else b
    return b, launch(kernel(body, target, declarations), [a, b], grid, threads, 16384)
