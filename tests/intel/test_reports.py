"""Prints and assertions, which a SPIR-V kernel writes to a log: as IR, on the interpreter, and on a device."""

import ml_dtypes
import numpy as np
import pytest
from intel.building import launch_on, needs_opencl
from irtext import anonymous_text
from processes import python, write

import tilewright
import tilewright.language as tl
from tilewright.debug.interpreter import interpret
from tilewright.errors import KernelError
from tilewright.ir import ops
from tilewright.ir.parser import parse_module
from tilewright.ir.verifier import verify
from tilewright.runtime.intel import log as host
from tilewright.targets.intel import log_format
from tilewright.targets.intel.log_reports import log_reports


def logging(text):
    module = parse_module(text)
    log_reports(module)
    verify(module)
    return module


def test_an_assertion_becomes_a_way_out():
    module = logging("""func @k(%x: ptr<i32>, %ok: i1) {
      assert %ok {message = "no"}
      store %x, i32 1, i1 1
      return
    }""")
    assert module.kernel.attrs.pop("reports") == (("assert", "no", None),)
    module.functions[1:] = []
    expected = parse_module("""func @k(%x: ptr<i32>, %ok: i1, %log: ptr<i64> {divisibility = 16, disjoint = true}) {
      %fails = xor %ok, i1 1 : i1
      branch %fails, ^failed, ^on {likely = false}
    ^on:
      store %x, i32 1, i1 1
      return
    ^failed:
      %word = addptr %log, i32 1 : ptr<i64>
      %old = cas %word, i64 0, i64 1, i1 1 {sem = "relaxed", scope = "gpu"} : i64
      %first = eq %old, i64 0 : i1
      %a = program_id {axis = 0} : i32
      %b = program_id {axis = 1} : i32
      %c = program_id {axis = 2} : i32
      %pa = addptr %log, i32 2 : ptr<i64>
      %wa = cast %a : i64
      store %pa, %wa, %first
      %pb = addptr %log, i32 3 : ptr<i64>
      %wb = cast %b : i64
      store %pb, %wb, %first
      %pc = addptr %log, i32 4 : ptr<i64>
      %wc = cast %c : i64
      store %pc, %wc, %first
      return
    }""")
    assert anonymous_text(module) == anonymous_text(expected)


def test_a_kernel_with_nothing_to_report_has_no_log():
    kernel = logging("func @k(%x: ptr<i32>) {\n return\n}").kernel
    assert len(kernel.parameters) == 1 and "reports" not in kernel.attrs


COUNTING = """func @k(%x: ptr<i32>, %limit: i32) {
      %id = program_id {axis = 0} : i32
      %i = arange : i32[6]
      %grid = reshape %i : i32[2, 3]
      %odd = cast %grid : i1[2, 3]
      %half = cast %id : bf16
      print %half, %grid, %odd {prefix = "before {} %s"}
      %ids = splat %id : i32[2, 3]
      %sums = add %grid, %ids : i32[2, 3]
      %limits = splat %limit : i32[2, 3]
      %ok = lt %sums, %limits : i1[2, 3]
      assert %ok {message = "too large"}
      print %half {prefix = "after", hex = true}
      %own = addptr %x, %id : ptr<i32>
      store %own, i32 1, i1 1
      %last = eq %id, i32 3 : i1
      branch %last, ^never, ^end
    ^never:
      assert i1 0 {message = "never"}
      jump ^end
    ^end:
      return
    }"""


def outcome(capsys, module, programs, limit):
    """What is printed, what is raised and what is stored."""
    x, reports, error = np.zeros(programs, np.int32), module.kernel.attrs.get("reports"), None
    try:
        if reports:
            log = host.new_log(reports)
            interpret(module, (programs,), [x, limit, log.view(np.int64)])
            host.read_log(log, reports, "k")
        else:
            interpret(module, (programs,), [x, limit])
    except KernelError as raised:
        error = raised.message
    return capsys.readouterr().out, error, x.tolist()


@pytest.mark.parametrize(
    ("programs", "limit", "failure"),
    [(3, 99, None), (3, 7, "(2, 0, 0): too large"), (4, 99, "(3, 0, 0): never")],
)
def test_the_log_says_what_the_interpreter_does(capsys, programs, limit, failure):
    module = logging(COUNTING)
    found = outcome(capsys, module, programs, limit)
    assert not any(module.kernel.ops(ops.PRINT, ops.ASSERT))
    assert found == outcome(capsys, parse_module(COUNTING), programs, limit)
    assert found[1] == (failure and f"assertion failed in program {failure}")


def test_a_full_log_keeps_its_first_records_and_its_assertion(capsys, monkeypatch):
    whole, error, stored = outcome(capsys, parse_module(COUNTING), 3, 7)
    for module in (log_format, host):
        monkeypatch.setattr(module, "ROOM", 160)
    with pytest.warns(RuntimeWarning, match="k printed 304 bytes of values, and only the first 112 are shown"):
        found = outcome(capsys, logging(COUNTING), 3, 7)
    assert found == (whole[: whole.index("pid (1, 0, 0)")], error, stored)


@tilewright.jit
def prints(x, n):
    row = tl.load(x + tl.arange(0, 6))
    tl.device_print("nothing")
    for step in range(n):
        if step != tl.program_id(1):
            tl.device_print('é "row"\n', step, row.reshape(2, 3) * step, row > 0, row.to(tl.float8e5))
    tl.device_print("bits", row.to(tl.int64), row.to(tl.float16), hex=True)
    print("pointer", x + n - x.to(tl.int64) // 2)


@needs_opencl
def test_prints_are_those_of_the_cpu(capsys):
    x = np.array([1.5, -2, np.inf, np.nan, 0, 1e-3], ml_dtypes.bfloat16)
    launch_on("cpu")(prints, (2, 2), x, 3, num_cpu_threads=1)
    expected = capsys.readouterr().out
    launch_on("opencl")(prints, (2, 2), x, 3)
    assert capsys.readouterr().out == expected and expected.count("pid") == 20


@tilewright.jit
def gathers(indices, x, out, n, size):
    at = tl.program_id(0) * 100 + tl.arange(0, 100)
    total = 0.0
    for step in range(n):
        index = tl.load(indices + step * 200 + at, at < 190, other=-1)
        if step > 0:
            tl.device_assert(((index >= 0) & (index < size)) | ~(at < 190), "index out of bounds")
        total += tl.sum(tl.load(x + index, at < 190, other=0.0))
        tl.store(out + tl.program_id(0), total)
    if size < 0:
        tl.device_assert(False, "never")


@needs_opencl
def test_a_program_stops_at_its_failed_assertion():
    indices, x, out = np.zeros((4, 200), np.int64), np.ones(5, "f4"), np.zeros(2, "f4")
    launch_on("opencl")(gathers, (2,), indices, x, out, 4, 5, debug=True)
    assert out.tolist() == [400, 360]
    indices[2, 189] = 1 << 45  # which would be a fault
    with pytest.raises(KernelError, match=r"(?s)in program \(1, 0, 0\): index out of bounds.*device_assert\(\(\(index"):
        launch_on("opencl")(gathers, (2,), indices, x, out, 4, 5, debug=True)
    assert out.tolist() == [400, 180]


@needs_opencl
def test_no_program_waits_for_ever_for_one_that_failed(tmp_path):
    program = """
        import numpy as np
        import tilewright
        import tilewright.language as tl

        @tilewright.jit
        def locked(lock, x):
            while tl.atomic_cas(lock, 0, 1) != 0:
                pass
            tl.device_assert(tl.load(x) > 0, "under the lock")
            tl.atomic_xchg(lock, 0)

        locked[(4,)](np.zeros(1, "i4"), np.zeros(1, "f4"), debug=True)
    """
    _, errors = python(write(tmp_path / "locked.py", program), status=1, TILEWRIGHT_TARGET="opencl")
    assert "KernelError: assertion failed" in errors
