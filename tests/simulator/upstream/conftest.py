"""Upstream Triton as a witness: it runs on real GPUs every day, so the simulator must accept its PTX and be right.

TILEWRIGHT_TEST_UPSTREAM_PYTHON names a Python that has it installed. No GPU is needed.
"""

import json
import math
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from simulator.launching import launch, zeros

from tilewright.simulator import encode_tensor_map

_FLOATS = {"float8_e4m3fn": "fp8e4nv", "float8_e5m2": "fp8e5", "bfloat16": "bf16"}
_TENSOR_MAP_TYPES = {"float16": 6, "float32": 7, "bfloat16": 9}


def pytest_configure(config):
    config.addinivalue_line("markers", "upstream: needs TILEWRIGHT_TEST_UPSTREAM_PYTHON, a Python with upstream Triton")


def _type_name(dtype):
    return _FLOATS.get(dtype.name) or f"{'fp' if dtype.kind == 'f' else dtype.kind}{8 * dtype.itemsize}"


def _signature(argument):
    if isinstance(argument, tuple):
        return f"tensordesc<{_type_name(argument[0].dtype)}{list(argument[1])}>"
    return "*" + _type_name(argument.dtype) if isinstance(argument, np.ndarray) else "i32"


def _descriptor_parameters(array, facts):
    box, sizes, strides = facts["block_size"][::-1], array.shape[::-1], array.strides[-2::-1]
    data_type, steps = _TENSOR_MAP_TYPES[array.dtype.name], [1] * array.ndim
    encoded = encode_tensor_map(
        data_type, array.ndim, array.ctypes.data, sizes, strides, box, steps, 0, facts["swizzle"]
    )
    return [encoded, *array.shape, *(stride // array.itemsize for stride in array.strides)]


@dataclass
class Built:
    """A compiled kernel with its run-time arguments. A descriptor is given as (array, box)."""

    arguments: list
    ptx: str
    threads: int
    shared: int
    scratch: int
    descriptors: list

    def run(self, *grid, ptx=None):
        parameters, described, facts = [], [], iter(self.descriptors or ())
        for each in self.arguments:
            if isinstance(each, tuple):
                described.append(each[0])
                parameters += _descriptor_parameters(each[0], next(facts))
            else:
                parameters.append(each)
        scratch = zeros(self.scratch * math.prod(grid), np.uint8)
        return launch(ptx or self.ptx, [*parameters, scratch, 0], grid or 1, self.threads, self.shared, described)


@pytest.fixture(scope="session")
def compile_server():
    python = os.environ.get("TILEWRIGHT_TEST_UPSTREAM_PYTHON")
    if not python:
        pytest.skip("TILEWRIGHT_TEST_UPSTREAM_PYTHON is not set")
    command = [python, "-B", "-W", "ignore", Path(__file__).with_name("compile_server.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        yield server


@pytest.fixture
def upstream(compile_server):
    """`upstream(arch, "kernel", argument=value, ...)`. Upper-case arguments and ones are constants."""

    def build(arch, kernel, num_warps=4, num_stages=3, debug=False, **arguments):
        constants = {name: x for name, x in arguments.items() if name.isupper() or (isinstance(x, int) and x == 1)}
        variables = {name: x for name, x in arguments.items() if name not in constants}
        request = {
            "kernel": kernel,
            "arch": arch,
            "signature": {name: _signature(x) for name, x in variables.items()},
            "constants": constants,
            "aligned": [
                n for n, x in variables.items() if isinstance(x, np.ndarray) or (type(x) is int and x % 16 == 0)
            ],
            "options": {"num_warps": num_warps, "num_stages": num_stages, "debug": debug},
        }
        print(json.dumps(request), file=compile_server.stdin, flush=True)
        reply = json.loads(compile_server.stdout.readline())
        assert "error" not in reply, reply["error"]
        return Built(list(variables.values()), **reply)

    return build
