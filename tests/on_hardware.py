"""A pytest plugin (`-p on_hardware`) that repeats each simulated launch on the GPU, so that the test judges the GPU.

The simulator goes first, and a kernel that it refuses never reaches the hardware. Tests reach it in two ways: by
launching a kernel, and by giving PTX to `lane_ptx.simulate`.
"""

import contextlib
import ctypes
import re
import struct

import lane_ptx
import numpy as np
import pytest

from tilewright.compiler.compilation import Compilation
from tilewright.runtime.arrays import Array, Device, reader_for
from tilewright.runtime.cuda.api import call
from tilewright.runtime.cuda.simulated import SimulatedProgram
from tilewright.runtime.drivers import driver_for
from tilewright.targets.base import Build

ALIGNMENT = 256
simulate, simulate_ptx = SimulatedProgram.launch, lane_ptx.simulate


def merged_storage(arrays):
    spans = []
    for span in sorted(filter(None, (array.storage() for array in arrays)), key=lambda span: span.start):
        if spans and span.start < spans[-1].stop:
            span = range(spans[-1].start, max(span.stop, spans.pop().stop))
        spans.append(span)
    return spans


def run_twice(arguments, on_simulator, on_gpu):
    """`on_gpu` is given the driver, and the arguments as they were before, on the device. Its results are kept."""
    spans = merged_storage(each for each in arguments if isinstance(each, Array))
    hosts = [np.frombuffer((ctypes.c_uint8 * len(span)).from_address(span.start), np.uint8) for span in spans]
    copies = [np.pad(host, (span.start % ALIGNMENT, 0)) for span, host in zip(spans, hosts, strict=True)]
    report = on_simulator()

    driver = driver_for(Device("cuda"), "")
    with contextlib.ExitStack() as stack:
        mirrors = [stack.enter_context(driver.mirror(copy)) for copy in copies]

        def moved(value):
            for span, mirror in zip(spans, mirrors, strict=True):
                if isinstance(value, Array) and value.storage().start in span:
                    return mirror._replace(address=mirror.address + value.address - span.start // ALIGNMENT * ALIGNMENT)
            return value

        on_gpu(driver, [*map(moved, arguments)])
    for host, copy in zip(hosts, copies, strict=True):
        if not np.array_equal(host, copy[-len(host) :]):  # memory that is only read may not be writable
            host[:] = copy[-len(host) :]
    return report


def launch_twice(program, grid, arguments):
    def on_gpu(driver, moved):
        given = program.compilation
        options = given.options._replace(hopper=program.metadata["arch"] == "sm_90a", on_spill="ignore")
        driver.load(Compilation(given.function, given.arguments, options, driver.target)).launch(grid, moved)

    run_twice(arguments, lambda: simulate(program, grid, arguments), on_gpu)


def run_ptx_twice(ptx, arguments, threads=32, grid=1, shared=0):
    """The driver assembles the PTX. A float is taken for an f32."""

    def on_gpu(driver, moved):
        if int(re.search(r"\.target sm_(\d+)", ptx)[1]) > driver.info.arch:
            pytest.skip("the PTX is for a later GPU")
        metadata = {"entry": re.search(r"\.entry (\w+)", ptx)[1], "shared": shared}
        function = driver.function_of(Build(ptx.encode() + b"\0", metadata))
        numbers = (each.address if isinstance(each, Array) else each for each in moved)
        slots = [ctypes.create_string_buffer(struct.pack("f" if type(n) is float else "q", n)) for n in numbers]
        pointers = (ctypes.c_void_p * len(slots))(*map(ctypes.addressof, slots))
        with driver.current():
            call("cuLaunchKernel", function, grid, 1, 1, threads, 1, 1, shared, 0, ctypes.addressof(pointers), 0)

    described = [read(each) if (read := reader_for(each)) else each for each in arguments]
    return run_twice(described, lambda: simulate_ptx(ptx, arguments, threads, grid, shared), on_gpu)


def pytest_configure():
    """Before the tests are imported, since they take `simulate` by name."""
    SimulatedProgram.launch, lane_ptx.simulate = launch_twice, run_ptx_twice
