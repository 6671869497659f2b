"""Whole processes: crowds, kills, forks, Ctrl-C and leaks."""

import os
import signal
import time

import pytest
from processes import finish, python, start, write

on_posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")

PRELUDE = """
import os, signal, sys, threading, time
import numpy as np
import tilewright
import tilewright.language as tl

@tilewright.jit
def ramp(out, step, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + offsets, offsets * step)

def check(block=64, programs=4096):
    out = np.zeros(block * programs, np.int32)
    for step in (2, 3, 4):
        ramp[(programs,)](out, step, block)
        assert (out == step * np.arange(out.size)).all()
"""


@pytest.fixture
def script(tmp_path):
    return lambda text: write(tmp_path / "script.py", PRELUDE, text)


def test_eight_processes_share_a_cold_cache_and_the_next_loads_no_compiler(script, tmp_path):
    path = script("""
        check()
        print([name for name in ("tilewright.frontend", "tilewright.passes", "torch") if name in sys.modules])
    """)
    for process in [start(path, TILEWRIGHT_CACHE_DIR=tmp_path / "cache") for _ in range(8)]:
        assert finish(process)[1] == ""
    assert python(path, TILEWRIGHT_CACHE_DIR=tmp_path / "cache")[0] == "[]\n"
    assert not list(tmp_path.rglob("*.draft"))


@on_posix
def test_a_process_is_killed_while_it_writes(script, tmp_path):
    path = script("""
        import pathlib

        def die(path, data, write=pathlib.Path.write_bytes):
            write(path, data[: len(data) // 2])
            os.kill(os.getpid(), signal.SIGKILL)

        if sys.argv[1:]:
            pathlib.Path.write_bytes = die
        check()
    """)
    python(path, "die", status=-signal.SIGKILL, TILEWRIGHT_CACHE_DIR=tmp_path / "cache")
    assert list(tmp_path.rglob("*.draft"))
    assert python(path, TILEWRIGHT_CACHE_DIR=tmp_path / "cache") == ("", "")


@on_posix
def test_fork_while_other_threads_launch_and_compile(script):
    path = script("""
        check()
        is_over = threading.Event()

        def launch():
            while not is_over.is_set():
                check()

        threads = [threading.Thread(target=launch), threading.Thread(target=lambda: [check(n) for n in (3, 5, 7)])]
        for thread in threads:
            thread.start()
        for block in (9, 10, 11):
            if not (child := os.fork()):
                signal.alarm(100)
                check(), check(block)
                os._exit(7 if len(os.listdir("/proc/self/task") if sys.platform == "linux" else "..") > 1 else 1)
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
        is_over.set()
    """)
    python("-W", "ignore", path, TILEWRIGHT_NUM_THREADS=3)


@on_posix
def test_ctrl_c_ends_a_long_grid_and_autotuning(script):
    path = script("""
        @tilewright.jit
        def count(total, STEPS: tl.constexpr):
            for _ in range(STEPS):
                tl.atomic_add(total, 1)

        def interrupted(launch):
            print("ready", flush=True)
            try:
                launch()
            except KeyboardInterrupt:
                check()
                return True

        signal.signal(signal.SIGINT, signal.default_int_handler)
        total = np.zeros(1, np.int64)
        tuned = tilewright.autotune([tilewright.Config({"STEPS": steps}) for steps in (100, 200)], [])(count)
        for steps in (100, 100, 200):
            count[(1,)](total, steps)
        forever = (2**31 - 1, 1000)
        assert interrupted(lambda: count[forever](total, 100))
        total[0] = 5
        assert interrupted(lambda: tuned[forever](total)) and total[0] == 5
        tuned[(1,)](total)
        assert total[0] in (105, 205)
    """)
    process = start(path)
    try:
        for _ in range(2):
            assert process.stdout.readline() == "ready\n"
            time.sleep(0.5)
            process.send_signal(signal.SIGINT)
    finally:
        finish(process)


@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="reads Linux's count of resident pages")
def test_launches_and_compiles_leak_nothing(script):
    path = script("""
        import gc
        from tilewright.runtime import jit

        def growth(work, rounds):
            sizes = []
            for part in (range(rounds // 2), range(rounds // 2, rounds // 2 + rounds)):
                for number in part:
                    work(number)
                gc.collect()
                sizes.append(int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE"))
            return (sizes[1] - sizes[0]) / rounds

        @tilewright.jit
        def constant(out, VALUE: tl.constexpr):
            tl.store(out, VALUE)

        jit.MOST_SPECIALIZATIONS = 8
        out = np.zeros(64, np.int32)
        ruled = tilewright.heuristics({"BLOCK": lambda named: 16})(ramp)
        print(growth(lambda n: ruled[lambda meta: (4,)](out, n), 1_000_000))
        print(growth(lambda n: constant[(1,)](out, n), int(sys.argv[1])))
    """)
    for_launch, for_compile = map(float, python(path, os.environ.get("TILEWRIGHT_TEST_COMPILES", 200))[0].split())
    assert for_launch < 0.5 and for_compile < 8000  # bytes; a kernel's code alone takes more pages than that
