"""The CUDA runtime, through the real cuda-bindings, against a mock of NVIDIA's driver library."""

import subprocess
import sys
import threading
from types import SimpleNamespace

import mock_cuda
import numpy as np
import on_hardware
import pytest
from devices import TARGETS
from mock_cuda import Foreign, on_device

import tilewright
import tilewright.language as tl
from tilewright.errors import KernelError, LaunchError
from tilewright.runtime import arrays
from tilewright.runtime.arrays import Device
from tilewright.runtime.cuda import api
from tilewright.runtime.cuda.simulated import SimulatedProgram
from tilewright.runtime.drivers import driver_for

pytestmark = pytest.mark.skipif("cuda" in TARGETS, reason="the mock cannot stand beside a real driver")


def scale(x, out, factor, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.device_assert(n < 1000, "n is small")
    tl.store(out + offsets, tl.load(x + offsets, offsets < n) * factor, offsets < n)


def matmul(a, b, c, K, stride, M: tl.constexpr, N: tl.constexpr):
    rows, columns, depth = tl.arange(0, M)[:, None], tl.arange(0, N)[None, :], tl.arange(0, 64)
    total = tl.zeros((M, N), tl.float32)
    for k in range(0, K, 64):
        left = tl.load(a + rows * stride + (k + depth)[None, :])
        total = tl.dot(left, tl.load(b + (k + depth)[:, None] * N + columns), total)
    tl.store(c + rows * N + columns, total)


@pytest.fixture
def kernel():
    return tilewright.jit(scale)


def test_a_dlpack_array_runs_on_its_own_device_and_the_legacy_stream(plug, kernel):
    machine = plug(80, 86)
    x, out = Foreign(machine, range(100), 1), Foreign(machine, np.zeros(100), 1)
    compiled = kernel[(2,)](x, out, 0.5, 100, BLOCK=64)
    assert out.array.tolist() == [k / 2 for k in range(100)]
    assert (machine.launches[0].context, machine.launches[0].stream) == (mock_cuda.FIRST_CONTEXT + 1, 0)
    assert compiled.metadata.arch == "sm_86" and compiled.n_regs > 0
    assert int(api.call("cuCtxGetCurrent")) == 0


@pytest.fixture
def cupy_array(gpu, monkeypatch):
    """The class of CuPy's arrays, whose current stream is 0x5150."""

    class ndarray:
        def __init__(self, values):
            self.array = array = on_device(gpu, values)
            self.dtype, self.shape, self.strides = array.dtype, array.shape, array.strides
            memory = SimpleNamespace(ptr=array.ctypes.data, size=array.nbytes)
            self.data, self.device = SimpleNamespace(ptr=memory.ptr, mem=memory), SimpleNamespace(id=0)

    streams = SimpleNamespace(get_current_stream=lambda ordinal: SimpleNamespace(ptr=0x5150))
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=ndarray, cuda=streams))
    return ndarray


def test_cupy_arrays_use_cupys_stream(gpu, kernel, cupy_array):
    out = cupy_array([0, 0])
    kernel[(1,)](cupy_array([1, 2]), out, 3.0, 2, BLOCK=64)
    assert out.array.tolist() == [3, 6] and gpu.launches[0].stream == 0x5150


@pytest.mark.parametrize("library", ["CuPy", "DLPack"])
def test_tensors_get_pytorchs_stream_though_another_library_launched_first(
    gpu, torch, kernel, python_launches, request, monkeypatch, library
):
    array = request.getfixturevalue("cupy_array") if library == "CuPy" else lambda values: Foreign(gpu, values)
    with monkeypatch.context() as earlier:
        earlier.setattr(torch.cuda, "is_initialized", lambda: False)
        for _ in range(3):
            kernel[(1,)](array([1, 2]), array([0, 0]), 3.0, 2, BLOCK=64)
    x, out = (torch.from_numpy(on_device(gpu, [0, 0])) for _ in range(2))
    gpu.is_lazy, torch.mock.stream = True, 0x700
    python_launches.clear()
    for value in range(1, 5):
        gpu.enqueue(0x700, lambda value=value: x.fill_(value))
        kernel[(1,)](x, out, 3.0, 2, BLOCK=64)
        gpu.finish(0x700)
        assert out.tolist() == [3 * value] * 2
    assert len(python_launches) < 3


def test_scalars_of_every_width_arrive(gpu):
    @tilewright.jit
    def keep(out, flag, byte: tl.int8, half: tl.float16, brain: tl.bfloat16, double: tl.float64, wide):
        values = (flag, byte, half, brain, double, wide)
        for index in tl.static_range(6):
            tl.store(out + index, values[index].to(tl.float64))

    out = Foreign(gpu, np.zeros(6), dtype=np.float64)
    keep[(1,)](out, True, -3, 1.5, -2.5, 0.1, -(2**40))
    assert out.array.tolist() == [1, -3, 1.5, -2.5, 0.1, -(2**40)]


def test_repeated_launches_are_native_and_follow_the_stream(gpu, torch, kernel, python_launches):
    for round in range(6):
        torch.mock.stream = 0x100 * round
        x, out = (torch.from_numpy(on_device(gpu, values)) for values in (range(96), np.zeros(96)))
        kernel[(2,)](x, out, float(round), 96, BLOCK=64)
        assert out.tolist() == [k * round for k in range(96)] and gpu.launches[-1].stream == 0x100 * round
    assert len(python_launches) == 2 and int(api.call("cuCtxGetCurrent")) == 0

    thread = threading.Thread(target=lambda: kernel[(2,)](x, out, -1.0, 96, BLOCK=64))
    thread.start()
    thread.join()
    assert out[95] == -95 and len(python_launches) == 2
    with pytest.raises(LaunchError, match="at most 65535 programs on axes 1 and 2"):
        kernel[(1, 65536)](x, out, 1.0, 96, BLOCK=64)


def test_native_launches_notice_alignment_and_overlap(gpu, torch, kernel):
    x, out = (torch.from_numpy(on_device(gpu, np.ones(600))) for _ in range(2))
    for _ in range(3):
        aligned = kernel[(1,)](x, out, 2.0, 512, BLOCK=512)
    assert kernel[(1,)](x[1:], out, 3.0, 512, BLOCK=512) is not aligned and out[511] == 3
    assert kernel[(1,)](x, x[4:], 2.0, 512, BLOCK=512) is not aligned and x[4:516].tolist() == [2] * 512


def test_a_graph_captures_a_first_launch_and_a_native_one(gpu, torch, kernel):
    x = torch.from_numpy(on_device(gpu, [1, 2]))
    torch.mock.stream = 0x700
    gpu.graphs[0x700] = []
    for factor in (2.0, 3.0, 5.0, 7.0):
        kernel[(1,)](x, x, factor, 2, BLOCK=64)
    kernel[(1,)](x, x, 10.0, 2, BLOCK=64, debug=True)
    assert x.tolist() == [1, 2]
    gpu.replay(0x700)
    assert x.tolist() == [2100, 4200]


def test_large_shared_memory_is_asked_for_and_hopper_waits_to_be(plug, torch):
    machine, random = plug(90), np.random.default_rng(0)
    a, b = (torch.from_numpy(on_device(machine, random.integers(-2, 3, (128, 128)), np.float16)) for _ in range(2))
    c = torch.from_numpy(on_device(machine, np.zeros((128, 128))))
    compiled = tilewright.jit(matmul)[(1,)](a, b, c, 128, 128, 128, 128, num_warps=8)
    assert torch.equal(c, a.float() @ b.float())
    assert compiled.metadata.shared > 48 << 10 and "wgmma" not in machine.launches[0].ptx


@pytest.mark.parametrize("maxnreg", [None, 200])
def test_a_block_never_has_more_registers_than_a_multiprocessor(gpu, maxnreg):
    @tilewright.jit
    def centre(x, N: tl.constexpr):
        row = tl.load(x + tl.arange(0, N))
        tl.store(x + tl.arange(0, N), row - tl.max(row))

    x = Foreign(gpu, range(1 << 16))
    compiled = centre[(1,)](x, 1 << 16, num_warps=32, maxnreg=maxnreg, on_spill="ignore", disabled_passes=("retry",))
    assert x.array[0] == -65535 and compiled.n_regs == 64 and ".reqntid 1024" in compiled.asm["ptx"]


def test_timing_does_without_a_flush_if_there_is_no_memory_for_one(gpu, kernel):
    x = Foreign(gpu, np.ones(256))
    gpu.capacity = gpu.used
    times = driver_for(arrays.Device("cuda"), "").time(lambda: kernel[(1,)](x, x, 2.0, 256, BLOCK=256), 2, print)
    assert x.array[0] == 4 and times[0] == times[1] > 0 and "cuMemsetD8Async" not in gpu.calls


def test_the_autotuner_times_with_events(gpu, kernel):
    x, out = Foreign(gpu, np.ones(256)), Foreign(gpu, np.zeros(256))
    tuned = tilewright.autotune([tilewright.Config({"BLOCK": size}) for size in (256, 32, 128)], key=["n"])(kernel)
    tuned[(1,)](x, out, 2.0, 256)
    assert tuned.best_config.kwargs == {"BLOCK": 32}  # the mock's clock counts memory traffic
    assert gpu.calls.count("cuEventCreate") == gpu.calls.count("cuEventDestroy") > 0 and len(gpu.memory) == 2


def test_timing_is_refused_while_a_graph_is_captured(gpu):
    gpu.graphs[0] = []
    with pytest.raises(LaunchError, match="while a CUDA graph is captured"):
        driver_for(arrays.Device("cuda"), "").time(print, 1, print)
    assert "cuMemAlloc" not in gpu.calls


def test_an_older_driver_assembles_the_ptx_itself(plug, kernel):
    machine = plug(80, version=12040)
    x = Foreign(machine, [1, 2])
    kernel[(1,)](x, x, 2.0, 2, BLOCK=64)
    assert x.array.tolist() == [2, 4] and machine.calls.count("cuModuleLoadData") == 1


@pytest.mark.parametrize("claimed", [12080, 13000], ids=["too old", "refuses the cubin"])
def test_the_ptx_that_a_driver_assembles_is_written_for_its_faults(plug, claimed):
    @tilewright.jit
    def distance(x):
        at = tl.arange(0, 2)
        values = tl.load(x + at).to(tl.int32)
        tl.store(x + at, tl.maximum(tl.maximum(values, at - values), at + 3))

    machine = plug(90, version=claimed)
    driver_for(Device("cuda", 0), "")
    machine.version = 12080
    x = Foreign(machine, [-7, 2])
    distance[(1,)](x)
    assert x.array.tolist() == [7, 4] and "__tilewright_zero" in machine.launches[0].ptx


def test_a_driver_that_is_too_old_for_the_ptx_is_named(plug, kernel):
    x = Foreign(plug(90, version=12020), [1, 2])
    with pytest.raises(LaunchError, match="driver is too old for this kernel's PTX on sm_90"):
        kernel[(1,)](x, x, 2.0, 2, BLOCK=64)


def test_native_launches_notice_the_hopper_switch(plug, torch, kernel, monkeypatch):
    x = torch.from_numpy(on_device(plug(90), [1, 2]))
    for switch, arch in (("0", "sm_90"), ("1", "sm_90a")) * 2:
        monkeypatch.setenv("TILEWRIGHT_HOPPER", switch)
        assert {kernel[(1,)](x, x, 1.0, 2, BLOCK=64).metadata.arch for _ in range(3)} == {arch}


def test_a_failed_assertion_is_raised_by_its_launch(gpu, kernel):
    x = Foreign(gpu, np.ones(64))
    with pytest.raises(KernelError, match=r"(?s)CUDA_ERROR_ASSERT.*def scale"):
        kernel[(1,)](x, x, 2.0, 1000, BLOCK=64, debug=True)


def test_a_launch_need_not_wait_for_its_assertions(gpu, torch, kernel):
    x = torch.from_numpy(on_device(gpu, np.ones(64)))
    for _ in range(3):
        compiled = kernel[(1,)](x, x, 2.0, 64, BLOCK=64, debug=True, defer_asserts=True)
    assert compiled.program.native_entry() and "__assertfail" in compiled.asm["ptx"]
    assert "cuStreamSynchronize" not in gpu.calls


def test_the_sanitizer_names_the_line_and_leaves_the_gpu_usable(gpu, kernel):
    x = Foreign(gpu, np.ones(40))
    with pytest.raises(KernelError, match=r"tl\.store\(out \+ offsets"):
        kernel[(1,)](x, x, 2.0, 41, BLOCK=64, sanitize=True)
    assert gpu.fault == 0 and len(gpu.memory) == 1


@pytest.mark.parametrize("name", ["cuCtxPushCurrent", "cuModuleLoadData", "cuModuleGetFunction", "cuLaunchKernel"])
def test_return_codes_are_checked(gpu, kernel, name):
    x = Foreign(gpu, [1, 2])
    gpu.failures[name] = 2
    with pytest.raises(LaunchError, match="CUDA_ERROR_OUT_OF_MEMORY"):
        kernel[(1,)](x, x, 2.0, 2, BLOCK=64)
    kernel[(1,)](x, x, 2.0, 2, BLOCK=64)
    assert x.array.tolist() == [2, 4] and int(api.call("cuCtxGetCurrent")) == 0


@pytest.mark.parametrize("name", ["cuCtxGetCurrent", "cuCtxPushCurrent", "cuLaunchKernel"])
def test_return_codes_are_checked_natively(gpu, torch, kernel, name):
    x = torch.from_numpy(on_device(gpu, [1, 2]))
    for _ in range(3):
        kernel[(1,)](x, x, 1.0, 2, BLOCK=64)
    gpu.failures[name] = mock_cuda.ILLEGAL_ADDRESS
    with pytest.raises(KernelError, match="CUDA_ERROR_ILLEGAL_ADDRESS"):
        kernel[(1,)](x, x, 1.0, 2, BLOCK=64)
    assert int(api.call("cuCtxGetCurrent")) == 0


def test_misplaced_arrays_and_old_cards_are_named(plug, kernel):
    machine = plug(80, 75)
    with pytest.raises(LaunchError, match="x is on cuda:0, out is on cpu"):
        kernel[(1,)](Foreign(machine, [1]), np.zeros(1, np.float32), 2.0, 1, BLOCK=64)
    for ordinal, message in ((1, "Mock GPU: sm_75 is too old"), (2, "there is no GPU 2")):
        x = Foreign(machine, [1], ordinal)
        with pytest.raises(LaunchError, match=message):
            kernel[(1,)](x, x, 2.0, 1, BLOCK=64)


@pytest.mark.parametrize(
    ("setup", "message"),
    [("pass", "(libcuda) was not found"), ("sys.modules['cuda'] = None", "pip install cuda-bindings")],
)
def test_what_is_missing_is_named(setup, message):
    code = f"import sys; {setup}; from tilewright.runtime.cuda.driver import CudaDriver; CudaDriver(0)"
    assert message in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr


@pytest.mark.parametrize("is_native", [True, False], ids=["native", "python"])
def test_tensor_maps_are_encoded_once_and_follow_the_arrays(plug, torch, python_launches, is_native):
    machine, random, kernel = plug(90), np.random.default_rng(0), tilewright.jit(matmul)

    def launch(a, b, stride=128):
        c = torch.from_numpy(on_device(machine, np.zeros((64, 64)))) if is_native else out
        kernel[(1,)](a, b, c, 128, stride, 64, 64, hopper=True, debug=not is_native)
        assert torch.equal(c, a.as_strided((64, 128), (stride, 1)).float() @ b.float())
        return machine.calls.count("cuTensorMapEncodeTiled")

    def operands():
        shapes = (64, 160), (128, 64)
        return [torch.from_numpy(on_device(machine, random.integers(-2, 3, each), np.float16)) for each in shapes]

    a, b = operands()
    out = torch.from_numpy(on_device(machine, np.zeros((64, 64))))
    encoded = [launch(a, b) for _ in range(4)][-2:]
    assert encoded[0] == encoded[1] > 0 and "cp.async.bulk.tensor" in machine.launches[-1].ptx
    assert (launch(*operands()) == encoded[1]) == is_native  # native code only changes the address
    assert launch(a, b, stride=160) > encoded[1]
    launch(a, b, stride=0)  # no tensor map has this stride
    assert "cp.async.bulk.tensor" not in machine.launches[-1].ptx
    assert len(python_launches) == (2 if is_native else 7)


def test_the_hardware_plugin_gives_a_test_the_gpus_results(gpu, kernel, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_TARGET", "sim:sm_80")
    monkeypatch.setattr(SimulatedProgram, "launch", on_hardware.launch_twice)
    monkeypatch.setattr(on_hardware, "simulate", lambda *launch: None)
    x = np.arange(9, dtype=np.float32)
    kernel[(1,)](x[1:], x[4:], 2.0, 3, BLOCK=64)
    assert x.tolist() == [0, 1, 2, 3, 2, 4, 6, 7, 8] and len(gpu.launches) == 1


def test_the_hardware_plugin_runs_bare_ptx_on_the_gpu(gpu, kernel, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_TARGET", "sim:sm_80")
    monkeypatch.setattr(on_hardware, "simulate_ptx", lambda *launch: "the simulator's report")
    x = np.arange(9, dtype=np.float32)
    arguments = x[1:], x[5:], 2.0, 3
    ptx = kernel.warmup(*arguments, BLOCK=64).asm["ptx"]
    assert on_hardware.run_ptx_twice(ptx, arguments, 128) == "the simulator's report"
    assert x.tolist() == [0, 1, 2, 3, 4, 2, 4, 6, 8] and len(gpu.launches) == 1
