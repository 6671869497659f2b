"""Choosing and describing a device, and what becomes of its driver's errors."""

from types import SimpleNamespace

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from tilewright.compat import driver as triton_driver
from tilewright.compiler.workers import build_in_worker
from tilewright.errors import CompilationError, LaunchError, OutOfResources
from tilewright.runtime.compiled import deferring
from tilewright.runtime.drivers import active_driver
from tilewright.runtime.intel.opencl import devices, memory
from tilewright.runtime.intel.opencl.queue import queue_of
from tilewright.runtime.introspection.precompile import compile
from tilewright.runtime.introspection.source import ASTSource
from tilewright.targets.base import Build
from tilewright.testing import do_bench

XMX = "cl_intel_subgroup_matrix_multiply_accumulate"


def fake(name, kind=4, unified=False, il="SPIR-V_1.0 SPIR-V_1.4", sizes=(16, 32), ip=(20, 1), extensions=""):
    answers = {0x4108: sizes, 0x4250: [ip[0] << 22 | ip[1] << 14 | 4], 0x4231: [7], 0x4232: [1]}
    limits = {"local_mem_size": 65536, "max_work_group_size": 512, "max_num_sub_groups": 32, "svm_capabilities": 1}
    facts = {"host_unified_memory": unified, "il_version": il, "extensions": extensions, "driver_version": "1"}
    return SimpleNamespace(name=name, type=kind, answers=answers, **limits, **facts)


@pytest.fixture
def present(monkeypatch):
    found = []
    monkeypatch.delenv(devices.VARIABLE, raising=False)
    monkeypatch.setattr(devices, "all_devices", lambda: found)
    monkeypatch.setattr(devices, "device_info", lambda device, query, _: list(device.answers.get(query, ())))
    return found


def test_a_usable_discrete_gpu_comes_first_unless_another_is_named(present, monkeypatch):
    present += fake("Core", 2, True), fake("Old", il="SPIR-V_1.2"), fake("Iris", unified=True), fake("Arc B580")
    assert (devices.choose_device(), devices.choose_device("cpu")) == (3, 0)
    for wanted, number in {"cpu": 0, "GPU": 3, "2": 2, "iris": 2}.items():
        monkeypatch.setenv(devices.VARIABLE, wanted)
        assert devices.choose_device() == number
    monkeypatch.setenv(devices.VARIABLE, "580")
    with pytest.raises(LaunchError, match=r"=580 names no device: 0 is Core \(CPU"):
        devices.choose_device()


@pytest.mark.parametrize(
    ("device", "reason"),
    [
        (fake("A", il="SPIR-V_1.3 SPIR-V_1.0"), "takes SPIR-V up to 1.3, and kernels are 1.4"),
        (fake("A", il=""), "takes no SPIR-V"),
        (fake("A", sizes=()), "sub-groups of 16 or 32"),
    ],
)
def test_an_unfit_device_is_refused_with_the_reason(present, device, reason):
    present.append(device)
    with pytest.raises(LaunchError, match=reason):
        devices.choose_device()


def test_the_architecture_is_what_the_device_says(present):
    arc = devices.architecture_of(fake("A770", sizes=(8, 16, 32), ip=(12, 55), extensions=XMX))
    assert (arc.name, arc.dpas_width, arc.has_fp64, arc.has_block_io, arc.register_bytes) == (
        "dg2",
        8,
        False,
        False,
        32,
    )
    assert (arc.shared_limit, arc.max_threads, arc.atomic_sum_bits) == (65536, 512, (32,))
    later = devices.architecture_of(fake("", ip=(30, 0), extensions=f"{XMX} cl_khr_fp64 cl_intel_subgroup_2d_block_io"))
    assert (later.name, later.dpas_width, later.has_fp64, later.has_block_io) == ("xe-30.0", 16, True, True)
    assert not devices.architecture_of(fake("Arrow Lake", ip=(12, 74), extensions=XMX)).dpas_width
    assert not devices.architecture_of(fake("Iris", ip=(12, 0))).has_large_registers


@tw.jit
def fill(out, value):
    tl.store(out + tl.program_id(1) + 2 * tl.program_id(2), value)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"sub_group": 64}, CompilationError, "needs sub-groups of 64, but the driver has given it"),
        ({"threads": 1 << 20}, OutOfResources, "this device runs at most"),
        ({"entry": "absent"}, LaunchError, "clCreateKernel failed with CL_INVALID_KERNEL_NAME"),
        ({"native": None, "options": "-no-such-option"}, CompilationError, "refuses the kernel: .*clBuildProgram"),
    ],
)
def test_what_the_driver_refuses_is_an_error_of_ours(change, error, message, monkeypatch):
    compilation = fill[(1,)](np.zeros(1, np.int32), 5).compilation
    monkeypatch.setattr(compilation, "_build", Build(compilation.build.binary, compilation.build.metadata | change))
    with pytest.raises(error, match=message):
        active_driver().load(compilation)


def test_a_copy_that_is_too_large_is_refused(monkeypatch):
    monkeypatch.setenv(memory.VARIABLE, memory.COPY)
    monkeypatch.setattr(memory._pool_of(queue_of(devices.all_devices()[active_driver().number])), "_largest", 1 << 20)
    with pytest.raises(OutOfResources, match="argument out needs a copy of"):
        fill[(1,)](np.zeros(1 << 20, np.int32)[:1], 5)


def test_each_launch_has_its_own_arguments_and_grid():
    outs = np.zeros((3, 8), np.int32)
    for row, value in [(0, 5), (1, 5), (1, -7), (2, 5)]:
        fill[(1, 2, row + 1)](outs[row], value)
    assert outs.tolist() == [[5] * 2 + [0] * 6, [-7] * 4 + [0] * 4, [5] * 6 + [0] * 2]


def test_timing_counts_the_kernels_and_else_the_host(monkeypatch):
    driver, out = active_driver(), np.zeros(1, np.int32)
    clock = iter(range(1 << 30))
    monkeypatch.setattr(
        "tilewright.runtime.intel.opencl.driver.time", SimpleNamespace(perf_counter=lambda: next(clock))
    )
    assert driver.time(lambda: None, 5, lambda: None) == [1] * 5
    times = driver.time(lambda: fill[(1,)](out, 5), 50, lambda: None)
    assert len(times) == 3 and all(0 < each != 1 for each in times)  # by that clock nearly all was waste
    assert do_bench(lambda: fill[(1,)](out, 5)) > 0


def test_tritons_introspection_describes_the_device():
    target, out = triton_driver.active.get_current_target(), np.zeros(1, np.int32)
    architecture = active_driver().target.architecture
    assert (target.backend, target.arch) == ("cpu", architecture.name)
    assert triton_driver.active.utils.get_device_properties(0)["max_shared_mem"] == architecture.shared_limit
    kernel = compile(ASTSource(fill, {"out": "*i32", "value": "i32"}), target)
    kernel[(1, 1, 1)](out, 9)
    assert out[0] == 9 and kernel.metadata.target == target
    assert kernel.asm["spv"] == kernel.kernel and "spir_kernel" in kernel.asm["llir"]
    assert kernel.n_regs > 0 and kernel.n_spills == 0


def test_a_worker_builds_the_devices_own_binary():
    out = np.zeros(1, np.int8)
    with deferring():
        kernel = fill.warmup(out, 3, grid=(1,))
    build_in_worker(kernel.compilation)
    assert kernel.compilation._build.metadata["native"]
    assert fill[(1,)](out, 3) is kernel and out[0] == 3 and "compile" not in kernel.compilation.seconds
