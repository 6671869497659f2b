"""Turns lane IR into PTX, has ptxas accept it, and runs it on the simulator."""

import numpy as np

from tilewright import simulator
from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.types import I32
from tilewright.options import Options
from tilewright.passes.runner import Runner
from tilewright.targets.nvidia.architectures import Architecture
from tilewright.targets.nvidia.build import lanes_to_ptx
from tilewright.targets.nvidia.ptxas import assemble


def ptx_of(module, arch=80, threads=32, **options):
    ptx = lanes_to_ptx(module, Runner(Options(**options)), Architecture(arch), threads)
    assemble(ptx, Architecture(arch))
    return ptx


def simulate(ptx, arguments, threads=32, grid=1, shared=0):
    memory = [(str(k), a.ctypes.data, a.nbytes) for k, a in enumerate(arguments) if isinstance(a, np.ndarray)]
    values = [each.ctypes.data if isinstance(each, np.ndarray) else each for each in arguments]
    program = simulator.load(ptx)
    return program.launch(program.entries[0], grid, threads, shared, values, memory)


def spread_over_threads(module, lanes):
    """Move each pointer parameter on by `lanes` elements for each thread."""
    builder = Builder.before(module.kernel.entry.first)
    thread = builder.value(ops.ASM, (), I32, text="mov.u32 $0, %tid.x;", constraints="=r", pure=True)
    offset = builder.mul(thread, lanes)
    for parameter in module.kernel.parameters:
        moved = builder.addptr(parameter, offset)
        parameter.replace_all_uses_with(moved)
        moved.op.set_operand(0, parameter)
    return module
