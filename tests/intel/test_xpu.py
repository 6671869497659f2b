"""Launches on `xpu` tensors, with right values on SYCL's CPU device. `mock_xpu.py` stands in for PyTorch's part."""

import contextlib
import gc
import importlib.util
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from tilewright.cli import info
from tilewright.compat import driver as triton_driver
from tilewright.compat import target_info
from tilewright.debug.sanitizer import instrument
from tilewright.errors import KernelError, LaunchError
from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.types import U64
from tilewright.runtime import arrays, dlpack
from tilewright.runtime.drivers import active_driver, driver_for
from tilewright.runtime.intel.opencl import api
from tilewright.runtime.introspection.precompile import compile
from tilewright.runtime.introspection.source import ASTSource
from tilewright.runtime.jit import JITFunction
from tilewright.runtime.xpu import device, pytorch, sycl
from tilewright.testing import do_bench

torch = pytest.importorskip("torch")
if not (importlib.util.find_spec("dpctl") and api.packaged_runtime()):
    pytest.skip("needs tilewright[intel,xpu]", allow_module_level=True)

import mock_xpu  # noqa: E402
from mock_xpu import as_xpu, bare  # noqa: E402

LOST = "level_zero backend failed with error: 20 (UR_RESULT_ERROR_DEVICE_LOST)"


@pytest.fixture(scope="module")
def machine():
    with pytest.MonkeyPatch.context() as patch, api.keeping_signal_handlers():
        patch.setenv("OCL_ICD_FILENAMES", api.packaged_runtime())
        cpu = mock_xpu.find_device("opencl:cpu")
        assert cpu, "SYCL finds no CPU device"
        machine = mock_xpu.Machine(cpu)
    with pytest.MonkeyPatch.context() as patch:
        machine.plug_in(lambda *arguments: patch.setattr(*arguments, raising=False))
        yield machine
        machine.close()
    device.device_numbered.cache_clear()
    driver_for.cache_clear()


@pytest.fixture
def xpu(machine):
    yield machine
    machine.fault, machine.captured, machine.free = "", None, 1 << 32


@pytest.fixture
def plain(xpu, monkeypatch):
    """Makes tensors of PyTorch's own class, the only kind that the native launcher reads. All seem to be on xpu:0."""
    monkeypatch.setattr(arrays, "_device_of", lambda _: arrays.Device("xpu", 0))
    return xpu.plain


@pytest.fixture
def python_launches(monkeypatch):
    launches, select = [], JITFunction._select
    monkeypatch.setattr(JITFunction, "_select", lambda *arguments: launches.append(1) or select(*arguments))
    return launches


def axpy(x, out, scale, n):
    i = tl.program_id(0) * 64 + tl.arange(0, 64)
    tl.store(out + i, tl.load(out + i, i < n) + scale * tl.load(x + i, i < n), i < n)


@pytest.fixture
def kernel():
    """One that has no plans yet."""
    return tw.jit(axpy, do_not_specialize=["n"])


@tw.jit
def spin(flag):
    while tl.atomic_add(flag, 0, scope="sys") == 0:
        pass


@contextlib.contextmanager
def held(xpu, ordinal=0):
    """Nothing that is launched on the current stream within this can start."""
    flag = xpu.tensor([0], torch.int32, ordinal)
    watchdog = threading.Timer(60, flag.numpy().fill, [2])  # so that a wait fails the test, and does not hang it
    watchdog.start()
    try:
        spin[(1,)](flag)
        yield
        assert flag.item() == 0, "something waited"
    finally:
        watchdog.cancel()
        flag.numpy().fill(1)


def test_views_and_overlapping_arguments(xpu, kernel):
    x = xpu.plain(torch.arange(300.0))
    kernel[(2,)](as_xpu(x[3:]), as_xpu(x[201:]), 2.0, 99)
    assert xpu.read(x) == [*range(201), *(201 + i + 2 * (3 + i) for i in range(99))]


@pytest.mark.parametrize("is_native", [False, True], ids=["python", "native"])
def test_scalars_of_every_size_and_the_axes_of_the_grid(xpu, plain, python_launches, is_native):
    @tw.jit
    def scalars(out, flag, word, long, single, double: tl.float64):
        at = out + 6 * (tl.program_id(0) + 2 * tl.program_id(1) + 6 * tl.program_id(2))
        sizes = tl.num_programs(0) + 10 * tl.num_programs(1) + 100 * tl.num_programs(2)
        values = flag, word, long, single, double, sizes
        for index in tl.static_range(6):
            tl.store(at + index, values[index].to(tl.float64))

    for round in range(4):
        out, values = plain(torch.zeros(25, 6, dtype=torch.float64)), (round > 2, -3 - round, 2**40 + 1, 0.5, 0.1)
        scalars[(2, 3, 4)](out if is_native else as_xpu(out), *values)
        assert xpu.read(out) == [[*values, 432]] * 24 + [[0] * 6]
    assert (len(python_launches) < 4) == is_native


def test_narrow_scalars(xpu):
    @tw.jit
    def narrow(out, byte: tl.int8, short: tl.int16, half: tl.float16):
        tl.store(out, byte.to(tl.float32) + short.to(tl.float32) + half.to(tl.float32))

    narrow[(1,)](out := xpu.tensor([0.0]), -3, -300, 0.25)
    assert xpu.read(out) == [-302.75]


def test_a_matmul_through_local_memory(xpu):
    @tw.jit
    def matmul(a, b, c):
        at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)
        tl.store(c + at, tl.dot(tl.load(a + at), tl.load(b + at)))

    a, b = torch.randint(-3, 4, (2, 32, 32), generator=torch.Generator().manual_seed(0)).half()
    matmul[(1,)](xpu.tensor(a), xpu.tensor(b), c := xpu.tensor(torch.zeros(32, 32)))
    assert xpu.read(c) == (a.float() @ b.float()).tolist()


@pytest.mark.parametrize("is_native", [False, True], ids=["python", "native"])
def test_each_launch_goes_to_the_current_stream_and_does_not_wait(xpu, plain, kernel, python_launches, is_native):
    x, out = (plain([value] * 8) if is_native else xpu.tensor([value] * 8) for value in (1.0, 0.0))
    for _ in range(3):
        kernel[(1,)](x, out, 1.0, 8)
    assert xpu.read(out) == [3] * 8
    default, side = torch.xpu.current_stream(), torch.xpu.Stream()
    with torch.xpu.stream(side), held(xpu):
        python_launches.clear()
        for scale in (10.0, 100.0):
            kernel[(1,)](x, out, scale, 8)
        default.synchronize()
        assert out.tolist() == [3] * 8 and len(python_launches) == (0 if is_native else 2)
    side.synchronize()
    assert out.tolist() == [113] * 8


def test_the_tensors_choose_the_device(xpu, kernel):
    x, out = (xpu.tensor([value], ordinal=1) for value in (2.0, 0.0))
    with held(xpu, ordinal=1):
        assert kernel[(1,)](x, out, 3.0, 1).driver.ordinal == 1 and torch.xpu.current_device() == 0
        torch.xpu.synchronize(0)
        assert out.item() == 0
    assert xpu.read(out) == [6]
    with pytest.raises(LaunchError, match="x is on xpu:0, out is on xpu:1"):
        kernel[(1,)](xpu.tensor([1.0]), out, 1.0, 1)
    with pytest.raises(LaunchError, match="x is on cpu, out is on xpu:1"):
        kernel[(1,)](np.ones(1, np.float32), out, 1.0, 1)
    with pytest.raises(LaunchError, match="there is no xpu:2: PyTorch sees 2"):
        kernel[(1,)](as_xpu(x, 2), as_xpu(out, 2), 1.0, 1)


def test_threads_launch_one_kernel_on_their_own_streams(xpu, plain, kernel):
    x, outs, streams = plain([1.0] * 8), [plain([0.0] * 8) for _ in range(3)], [torch.xpu.Stream() for _ in range(3)]

    def work(number):
        with torch.xpu.stream(streams[number]):
            for _ in range(100):
                kernel[(1,)](x, outs[number], float(number), 8)

    threads = [threading.Thread(target=work, args=(number,)) for number in range(3)]
    for action in (threading.Thread.start, threading.Thread.join):
        [*map(action, threads)]
    assert [xpu.read(out) for out in outs] == [[100 * number] * 8 for number in range(3)]


def test_a_queued_launch_outlives_its_kernel(xpu):
    out = xpu.tensor([0.0])
    with held(xpu):
        tw.jit(axpy)[(1,)](xpu.tensor([7.0]), out, 3.0, 1)
        gc.collect()
    assert xpu.read(out) == [21]


def test_null_pinned_and_stored_pointers(xpu, kernel):
    @tw.jit
    def follow(table, out):
        tl.store(out, tl.load(tl.load(table).to(tl.pointer_type(tl.float32))))

    out, empty = xpu.tensor([1.0]), as_xpu(torch.empty(0))
    assert empty.data_ptr() == 0
    kernel[(1,)](empty, out, 1.0, 0)
    kernel[(1,)](xpu.plain([4.0], kind="host").numpy(), out, 2.0, 1)
    assert xpu.read(out) == [9]
    follow[(1,)](xpu.tensor([xpu.tensor([5.0]).data_ptr()]), out)
    assert xpu.read(out) == [5]


def test_a_bare_address_is_found_or_refused(xpu, kernel):
    x, out, host = xpu.tensor([2.0]), xpu.tensor([0.0]), np.ones(1, np.float32)
    compiled = kernel[(1,)](bare(x.data_ptr()), bare(out.data_ptr()), 1.0, 1)
    compiled[(1,)](x.data_ptr(), out.data_ptr(), 10.0, 1)
    assert xpu.read(out) == [22] and compiled.driver.info.memory == "xpu"
    assert arrays.reader_for(bare(1))(bare(host.ctypes.data)).device == arrays.HOST
    with pytest.raises(LaunchError, match=r"argument x: 0x\w+ is not in memory that xpu:0 can reach"):
        compiled[(1,)](host.ctypes.data, out.data_ptr(), 1.0, 1)


def test_dlpack_is_refused(kernel):
    class Foreign:
        def __dlpack__(self):
            capsule = np.ones(1, np.float32).__dlpack__()
            dlpack.DLTensor.from_address(dlpack.capsule_pointer(capsule, b"dltensor")).device_type = 14
            return capsule

    with pytest.raises(LaunchError, match=r"(?s)x: the Foreign is on xpu, where DLPack cannot order.*from_dlpack"):
        kernel[(1,)](Foreign(), Foreign(), 1.0, 1)


@pytest.mark.parametrize("launches", [0, 3], ids=["python", "native"])
def test_bad_launches_are_errors(xpu, plain, kernel, launches):
    x, out = plain([1.0]), plain([0.0])
    for _ in range(launches):
        kernel[(1,)](x, out, 0.0, 1)
    for grid in [(2**25,), (2**9, 2**8, 2**8), (2**31 - 1, 2**31 - 1)]:
        with pytest.raises(LaunchError, match=r"(?s)takes at most 33554431 programs of 64 threads.*def axpy"):
            kernel[grid](x, out, 1.0, 1)
    program = kernel.warmup(x, out, 1.0, 1, grid=(1,)).program
    program.work_group[2] = 32
    with pytest.raises(LaunchError, match=r"(?s)SYCL refused the launch of axpy.*def axpy.*DPCTL_VERBOSITY"):
        kernel[(1,)](x, out, 1.0, 1)
    xpu.fault = LOST
    with pytest.raises(KernelError, match=r"(?s)a kernel failed on the GPU: .*DEVICE_LOST.*def axpy"):
        kernel[(1,)](x, out, 1.0, 1)
    program.work_group[2], xpu.fault = 64, ""
    kernel[(1,)](x, out, 5.0, 1)
    assert xpu.read(out) == [5]


@tw.jit(debug=True)
def chatty(x):
    tl.device_print("x", tl.load(x))
    tl.device_assert(tl.load(x) < 50, "too large")


def test_a_kernel_with_a_log_is_waited_for(xpu, plain, capsys):
    for value in (41, 42, 43, 44):
        chatty[(1,)](plain([value]))
        assert capsys.readouterr().out == f"pid (0, 0, 0) x {value}\n"
    with pytest.raises(KernelError, match=r"(?s)too large.*tl.device_assert"):
        chatty[(1,)](plain([50]))
    xpu.fault = LOST
    with pytest.raises(KernelError, match=r"(?s)a kernel failed on the GPU: .*DEVICE_LOST.*def chatty"):
        chatty[(1,)](plain([1]))


def test_the_sanitizer(xpu, kernel):
    x, out = xpu.tensor([1.0] * 70), xpu.tensor([0.0] * 69)
    kernel[(2,)](x, out, 2.0, 69, sanitize=True)
    assert out.tolist() == [2] * 69
    with pytest.raises(KernelError, match="reaches index 69 of `out`, which has size 69"):
        kernel[(2,)](x, out, 2.0, 70, sanitize=True)


class High:
    """A tensor at an address such as Intel's GPUs give, with the top bit set."""

    def __init__(self, tensor):
        self.shape, self.stride, self.dtype, self.device = tensor.shape, tensor.stride, tensor.dtype, tensor.device
        self._address, self.nbytes, self.untyped_storage = tensor.data_ptr(), lambda: tensor.nbytes, lambda: self

    def data_ptr(self):
        return self._address | 0xFFFF << 48


def test_the_sanitizer_on_addresses_with_the_top_bit_set(xpu, monkeypatch, tmp_path):
    def ignoring_the_top(module, *arguments, sanitize=instrument.sanitize, **keywords):
        """The checks see the high addresses, and the accesses go to the real ones."""
        checks = sanitize(module, *arguments, **keywords)
        for access in list(module.kernel.ops(ops.LOAD, ops.STORE)):
            b, pointer = Builder.before(access), access.operands[0]
            low = b.and_(b.cast(pointer, U64), (1 << 48) - 1)
            access.set_operand(0, b.value(ops.CAST, [low], pointer.type))
        return checks

    @tw.jit(do_not_specialize=["step"])
    def spread(out, step):
        tl.store(out + tl.program_id(0) * step + tl.arange(0, 32), 1.0)

    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(instrument, "sanitize", ignoring_the_top)
    monkeypatch.setattr(device.SyclDevice, "memory_kind", lambda *_: 1)
    out = xpu.tensor([0.0] * 70)
    spread[(2,)](High(out), 32, sanitize=True)
    assert out.tolist() == [1] * 64 + [0] * 6
    with pytest.raises(KernelError, match="reaches index 70 of `out`, which has size 70"):
        spread[(2,)](High(out), 40, sanitize=True)
    spread[(2,)](bare(High(out).data_ptr(), device=out.device), 38, sanitize=True)
    assert out[69] == 1


def tuned(**settings):
    @tw.autotune([tw.Config({"STEP": step}) for step in (1, 2)], key=[], cache_results=False, **settings)
    @tw.jit
    def count(x, STEP: tl.constexpr):
        tl.store(x, tl.load(x) + 1 + STEP // 3)

    return count


@pytest.fixture
def allocations(monkeypatch):
    """Those of ours that have not been freed."""
    live, call = set(), sycl.call

    def noted(name, *arguments):
        result = call(name, *arguments)
        if name == "malloc_device":
            live.add(result)
        elif name == "free_with_context":
            live.remove(arguments[0])
        return result

    monkeypatch.setattr(sycl, "call", noted)
    return live


def test_the_tuner_times_copies_and_frees_them(xpu, allocations):
    x, count = xpu.tensor([7, 8]), tuned()
    count[(1,)](x)
    assert xpu.read(x) == [8, 8] and not allocations
    assert len(count.configs_timings) == 2 and all(0 < time < np.inf for time in count.configs_timings.values())


def test_hooks_see_copies_in_the_devices_memory(xpu, plain):
    x, seen = plain([7, 8]), set()

    def hook(named, reset_only=False):
        if not reset_only:
            seen.add((named["x"].data_ptr(), xpu.read(named["x"])[1]))

    tuned(pre_hook=hook, do_bench=lambda call, quantiles: [call() or 1.0] * 3)[(1,)](x)
    ((address, value),) = seen
    assert address != x.data_ptr() and value == 8 and xpu.read(x) == [8, 8]


def test_with_no_room_nothing_is_tried(xpu, allocations):
    xpu.free, x, count = 0, xpu.tensor([7]), tuned()
    count[(1,)](x)
    assert xpu.read(x) == [8] and not count.configs_timings and not allocations


def test_nothing_waits_while_a_graph_is_captured(xpu):
    x, count, stream = xpu.tensor([7], ordinal=1), tuned(), torch.xpu.Stream(1)
    xpu.captured = stream
    with torch.xpu.stream(stream):
        count[(1,)](x)
        with pytest.raises(LaunchError, match=r"(?s)an XPU graph cannot capture.*def chatty"):
            chatty[(1,)](x)
        with torch.xpu.device(1), pytest.raises(LaunchError, match="nothing can be timed"):
            do_bench(lambda: None)
    assert stream.waits == 0 and xpu.read(x) == [8] and not count.cache
    count[(1,)](x)
    assert xpu.read(x) == [9] and len(count.configs_timings) == 2


def test_timing_is_by_the_streams_own_clock(xpu, kernel, monkeypatch, allocations):
    x, out, order = xpu.tensor([1.0]), xpu.tensor([0.0]), []
    assert do_bench(lambda: kernel[(1,)](x, out, 0.0, 1), warmup=1, rep=1) > 0
    monkeypatch.setattr(mock_xpu.Event, "record", lambda event, stream: order.append(stream))
    monkeypatch.setattr(mock_xpu.Event, "elapsed_time", lambda start, end: 250)
    with torch.xpu.stream(side := torch.xpu.Stream()):
        assert active_driver().time(lambda: order.append("work"), 2, lambda: order.append("prepare")) == [0.25] * 2
    assert order == ["prepare", side, "work", side] * 2 and side.waits and not allocations


def test_libraries_see_what_intels_triton_shows(xpu, kernel):
    @tw.jit
    def where(out):
        tl.store(out, 1 if target_info.is_xpu() else 2)

    active, x, out = triton_driver.active, xpu.tensor([1.0]), xpu.tensor([0.0])
    target = active.get_current_target()
    assert (target.backend, target.warp_size, target.arch["arch"], target.arch["gpu_eu_count"]) == (
        "xpu",
        32,
        "opencl-cpu",
        160,
    )
    assert {target: 1}[target_info.current_target()] and active.get_device_interface() is torch.xpu
    assert active.get_active_torch_device() == torch.device("xpu", 0)
    assert active.get_current_stream(1) == torch.xpu.current_stream(1).sycl_queue
    properties = active.utils.get_device_properties(1)
    assert set(properties["sub_group_sizes"]) == {16} and properties["max_shared_mem"] >= 32 << 10
    assert properties["max_work_group_size"] == 1024 and properties["mem_bus_width"] == 192
    where[(1,)](out)
    kernel[(1,)](x, out, 2.0, 1, grf_mode="256")
    compiled = compile(ASTSource(kernel, {"x": "*fp32", "out": "*fp32", "scale": "fp32", "n": "i32"}), target)
    compiled[(1,)](x, out, 4.0, 1, stream=active.get_current_stream(0))
    assert xpu.read(out) == [7] and compiled.metadata.target == target and compiled.function
    with pytest.raises(LaunchError, match=r"within torch.xpu.stream"):
        compiled[(1,)](x, out, 4.0, 1, stream=torch.xpu.Stream().sycl_queue)
    absent = compile(compiled.src, triton_driver.GPUTarget("xpu", {"arch": "dg2"}, 32))
    assert absent.metadata.arch == "dg2" and absent.metadata.target.arch["arch"] == "dg2"


def finding():
    return dict(info._topics())["xpu"]()


def test_info_names_each_device_and_the_runtime(xpu):
    text = finding()
    assert text.startswith("xpu:0, ") and "; xpu:1, " in text and "no DPAS" in text and "libsycl.so" in text


def test_what_is_missing_or_mismatched_is_named(xpu, monkeypatch, tmp_path):
    load = sycl.library.__wrapped__
    other = tmp_path / "libsycl.so.8"
    with monkeypatch.context() as patch:
        files = iter([str(other), sycl.runtime_path()])
        patch.setattr(sycl, "_sycl_of", lambda library: next(files))
        with pytest.raises(LaunchError, match=r"dpctl uses the SYCL runtime \S+, but PyTorch uses \S+libsycl.so.8"):
            load()
    with monkeypatch.context() as patch:
        patch.setattr(pytorch, "linked_library", lambda: "libm.so.6")
        with pytest.raises(LaunchError, match="PyTorch has loaded no SYCL runtime"):
            load()
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: SimpleNamespace(origin=other))
    with pytest.raises(LaunchError, match=r"dpctl cannot be loaded beside PyTorch's \S+libsycl"):
        load()
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(LaunchError, match=r"(?s)needs the package dpctl.*tilewright\[xpu\]"):
        load()
    monkeypatch.setattr(torch.version, "xpu", None)
    with pytest.raises(LaunchError, match="was built without xpu"):
        finding()
