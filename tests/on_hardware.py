"""A pytest plugin (`-p on_hardware`) that repeats each simulated launch on the GPU, so that the test judges the GPU.

The simulator goes first, and a kernel that it refuses never reaches the hardware.
"""

import contextlib
import ctypes

import numpy as np
import pytest

from tilewright.compiler.compilation import Compilation
from tilewright.runtime.arrays import Array, Device
from tilewright.runtime.cuda.simulated import SimulatedProgram
from tilewright.runtime.drivers import driver_for

ALIGNMENT = 256
simulate = SimulatedProgram.launch


def merged_storage(arrays):
    spans = []
    for span in sorted(filter(None, (array.storage() for array in arrays)), key=lambda span: span.start):
        if spans and span.start < spans[-1].stop:
            span = range(spans[-1].start, max(span.stop, spans.pop().stop))
        spans.append(span)
    return spans


def launch_twice(program, grid, arguments):
    spans = merged_storage(each for each in arguments if isinstance(each, Array))
    hosts = [np.frombuffer((ctypes.c_uint8 * len(span)).from_address(span.start), np.uint8) for span in spans]
    copies = [np.pad(host, (span.start % ALIGNMENT, 0)) for span, host in zip(spans, hosts, strict=True)]
    simulate(program, grid, arguments)

    driver, given = driver_for(Device("cuda"), ""), program.compilation
    options = given.options._replace(hopper=program.metadata["arch"] == "sm_90a", on_spill="ignore")
    loaded = driver.load(Compilation(given.function, given.arguments, options, driver.target))
    with contextlib.ExitStack() as stack:
        mirrors = [stack.enter_context(driver.mirror(copy)) for copy in copies]

        def moved(value):
            for span, mirror in zip(spans, mirrors, strict=True):
                if isinstance(value, Array) and value.storage().start in span:
                    return mirror._replace(address=mirror.address + value.address - span.start // ALIGNMENT * ALIGNMENT)
            return value

        loaded.launch(grid, [*map(moved, arguments)])
    for host, copy in zip(hosts, copies, strict=True):
        if not np.array_equal(host, copy[-len(host) :]):  # memory that is only read may not be writable
            host[:] = copy[-len(host) :]


@pytest.fixture(autouse=True)
def on_hardware(monkeypatch):
    monkeypatch.setattr(SimulatedProgram, "launch", launch_twice)
