"""The OpenCL runtime in a user's process: found with no setting, and a good neighbour to signals, forks and PyTorch."""

import signal
import sys

import pytest
from processes import command, finish, python, start, write

from tilewright.runtime.intel.opencl import devices

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and fork")
START = """
    import os, signal, sys, threading, numpy as np, tilewright as tw, tilewright.language as tl

    @tw.jit
    def add_one(x):
        tl.store(x + tl.arange(0, 4), tl.load(x + tl.arange(0, 4)) + 1)

    def launch():
        add_one[(1,)](x := np.arange(4, dtype=np.int32))
        return x.tolist()
"""


def test_a_warm_start_compiles_nothing_and_leaves_no_trace(tmp_path):
    rest = """
    from tilewright.runtime.intel.opencl.queue import Queue
    if sys.argv[1] == "warm":
        Queue.build = None
    print(launch(), "tilewright.compiler.build" in sys.modules, [name for name in os.environ if "OCL_ICD" in name])
    """
    script, home = write(tmp_path / "script.py", START, rest), tmp_path / "home"
    settings = {"TILEWRIGHT_CACHE_DIR": tmp_path / "cache", "XDG_CACHE_HOME": home, devices.VARIABLE: ""}
    output, errors = python(script, "cold", **settings)
    assert output == "[1, 2, 3, 4] True []\n"
    assert errors.count(f"opencl runs on {devices.title(devices.all_devices()[devices.choose_device()])}") == 1
    settings[devices.VARIABLE] = devices.choose_device()
    assert python(script, "warm", **settings) == ("[1, 2, 3, 4] False []\n", "")
    assert not (home / "pytools").exists()


@posix
def test_signal_handlers_are_kept_and_a_forked_child_is_told_what_to_do(tmp_path):
    rest = """
    def in_child():
        if not os.fork():
            try:
                print(launch(), flush=True)
            except tw.LaunchError as error:
                print(error.hint, flush=True)
            sys.exit()
        assert os.wait()[1] == 0

    in_child()
    signal.signal(signal.SIGUSR1, lambda *_: print("handled", flush=True))
    launch()
    os.kill(os.getpid(), signal.SIGUSR1)
    in_child()
    print(launch())
    """
    lines = python(write(tmp_path / "script.py", START, rest))[0].splitlines()
    assert lines == ["[1, 2, 3, 4]", "handled", "start processes with multiprocessing.get_context('spawn')", lines[0]]


SPIN = """
    @tw.jit
    def spin(flags):
        tl.atomic_xchg(flags, 1, scope="sys")
        while tl.atomic_add(flags + 1, 0, scope="sys") == 0:
            pass

    def interrupt():
        while not flags[0]:
            os.sched_yield()
        os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with it ignored
    flags = np.zeros(2, np.int32)
    threading.Thread(target=interrupt, daemon=True).start()
"""


@posix
def test_ctrl_c_ends_the_wait_and_later_launches_follow_the_kernel(tmp_path):
    rest = """
    try:
        spin[(1,)](flags)
    except KeyboardInterrupt:
        flags[1] = 1
        print(launch())
    """
    script = write(tmp_path / "script.py", START, SPIN, rest)
    assert python(script, **{devices.VARIABLE: "cpu"})[0] == "[1, 2, 3, 4]\n"


@posix
def test_ctrl_c_ends_a_process_whose_kernel_never_will(tmp_path):
    script = write(tmp_path / "script.py", START, SPIN, "spin[(1,)](flags)")
    assert "KeyboardInterrupt" in finish(start(script, **{devices.VARIABLE: "cpu"}), -signal.SIGINT)[1]


def test_it_works_beside_pytorch_and_the_cpu_target(tmp_path):
    pytest.importorskip("torch")
    rest = """
    launch()
    import torch
    x = (torch.ones(256, 256) @ torch.ones(256, 256)).int()
    for os.environ["TILEWRIGHT_TARGET"] in ("opencl", "cpu", "opencl"):
        add_one[(1,)](x)
    print(x[0, 3:5].tolist(), int(x.sum()) - 256**3)
    """
    assert python(write(tmp_path / "script.py", START, rest))[0] == "[259, 256] 12\n"


@pytest.mark.parametrize(
    ("absence", "cause"),
    [
        ("sys.modules['pyopencl'] = None", "needs PyOpenCL"),
        ("from tilewright.runtime.intel.opencl import api\napi.packaged_runtime = str", "no OpenCL runtime"),
    ],
)
def test_without_a_runtime_the_error_says_what_to_install_and_explain_still_works(tmp_path, absence, cause):
    rest = """
    print(launch())
    os.environ["TILEWRIGHT_TARGET"] = "opencl"
    try:
        launch()
    except tw.LaunchError as error:
        print(error)
    """
    script = write(tmp_path / "script.py", START, f"{absence}\n", rest)
    output, _ = command("explain", "--target", "bmg", script, cwd=tmp_path, OCL_ICD_VENDORS=tmp_path)
    assert output.startswith("[1, 2, 3, 4]") and cause in output and "pip install 'tilewright[intel]'" in output
    assert "bmg" in (tmp_path / "explain" / "add_one.html").read_text(encoding="utf-8")


def test_the_commands(tmp_path):
    script = write(tmp_path / "script.py", START, "if __name__ == '__main__':\n    print(launch())")
    assert "add_one" in "".join(command("profile", "--target", "opencl", script))
    command("compile", f"{script}:add_one", "x=*i32", "--target", "dg2", "--stage", "all", "-o", tmp_path)
    assert (tmp_path / "add_one.spv").read_bytes()[:8] == bytes([3, 2, 0x23, 7, 0, 4, 1, 0])  # the magic number, 1.4
    assert devices.title(devices.all_devices()[devices.choose_device()]) in command("info")[0]
