"""Programs that wait for each other, and outnumber the threads."""

import concurrent.futures
import os
import sys
import threading

import numpy as np
import pytest

import tilewright
import tilewright.language as tl
from tilewright import KernelError, LaunchError

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")


@tilewright.jit
def adding_zero(count, goal):
    while tl.atomic_add(count, 0) < goal:
        pass


@tilewright.jit
def volatile(count, goal):
    seen = 0
    while seen < goal:
        seen = tl.load(count, volatile=True)


@tilewright.jit
def swapping(count, goal):
    done = False
    while not done:
        if tl.atomic_cas(count, goal, goal) == goal:
            done = True


@tilewright.jit
def polling(count, goal):
    tl.atomic_poll(count, goal)


@tilewright.jit
def in_a_tile(count, goal):
    seen = tl.zeros((4,), tl.int32)
    while tl.min(seen) < goal:
        seen = tl.load(count + tl.zeros((4,), tl.int32), volatile=True)


@tilewright.jit
def under_a_lock(count, goal):
    seen = 0
    while seen < goal:
        while tl.atomic_cas(count + 1, 0, 1) == 1:
            pass
        seen = tl.atomic_add(count, 0)
        tl.atomic_xchg(count + 1, 0)


@tilewright.jit
def counting_tries(count, goal):
    tries = 0
    while tl.atomic_add(count, 0) < goal:
        tries += 1
    tl.atomic_max(count + 1, tries)


@tilewright.jit
def with_patience(count, goal):
    for _ in range(2**62):
        if tl.load(count, volatile=True) >= goal:
            break


@tilewright.jit
def never_the_same(count, goal):
    while (tl.atomic_add(count + 1, 1) == -1) | (tl.atomic_add(count, 0) < goal):
        pass


@tilewright.jit
def uncached(count, goal):
    while tl.load(count, cache_modifier=".cv") < goal:
        pass


@tilewright.jit
def between_barriers(count, goal):
    while tl.load(count) < goal:
        tl.debug_barrier()


WAITS = [adding_zero, volatile, swapping, polling, in_a_tile, under_a_lock, counting_tries, with_patience]
WAITS += [never_the_same]


def name_of(wait):
    return wait.__name__


@tilewright.jit
def barrier(count, seen, wait: tl.constexpr):
    tl.atomic_add(count, 1)
    wait(count, tl.num_programs(0) * tl.num_programs(1))
    tl.atomic_add(seen, tl.atomic_add(count, 0))


def check_barrier(grid, wait=adding_zero, **options):
    seen = np.zeros(1, np.int32)
    barrier[grid](np.zeros(2, np.int32), seen, wait, **options)
    assert seen[0] == np.prod(grid) ** 2


@pytest.fixture
def all_at_once(target):
    if target in ("opencl", "xpu"):
        pytest.skip("Intel's drivers do not promise to start a program before another has ended")


@pytest.fixture(params=[1, 3])
def threads(request, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_NUM_THREADS", str(request.param))


@pytest.mark.parametrize("wait", WAITS, ids=name_of)
def test_a_barrier_on_every_target(all_at_once, wait):
    check_barrier((3, 2), wait)


@pytest.mark.parametrize("wait", WAITS, ids=name_of)
def test_a_barrier_of_more_programs_than_threads(threads, wait):
    for grid in (1,), (2,), (40,), (5, 3), (40,):
        check_barrier(grid, wait)
    check_barrier((9,), wait, sanitize=True)


@pytest.mark.parametrize("name", ["cpu", "interpret"])
def test_a_barrier_at_the_limit_and_past_it(monkeypatch, name):
    monkeypatch.setenv("TILEWRIGHT_TARGET", name)
    check_barrier((1024,))
    with pytest.raises(KernelError, match=r"(?s)deadlock: 1024 of the grid's 1025 programs.*atomic_add\(count, 0\)"):
        check_barrier((1025,))
    check_barrier((7,))


@pytest.mark.parametrize("wait", [swapping, under_a_lock], ids=name_of)
def test_a_barrier_far_past_the_limit(wait):
    with pytest.raises(KernelError, match="deadlock"):
        check_barrier((2**31 - 1,), wait)


@pytest.mark.parametrize("name", ["cpu", "interpret"])
@pytest.mark.parametrize("wait", [uncached, between_barriers], ids=name_of)
def test_a_barrier_of_plain_loads(monkeypatch, name, wait):
    monkeypatch.setenv("TILEWRIGHT_TARGET", name)
    check_barrier((9,), wait)


def test_a_tuned_barrier(all_at_once):
    @tilewright.autotune([tilewright.Config({"BLOCK": size}) for size in (8, 16)], [])
    @tilewright.jit
    def flagged(flags, BLOCK: tl.constexpr):
        tl.store(flags + tl.program_id(0), 1)
        while tl.min(tl.load(flags + tl.arange(0, BLOCK) % 6, volatile=True)) == 0:
            pass

    flags = np.zeros(6, np.int32)
    flagged[(6,)](flags)
    assert flags.all()


def test_a_cooperative_grid_past_the_limit_does_not_start():
    check_barrier((5,), launch_cooperative_grid=True)
    with pytest.raises(LaunchError, match="1024 programs at most"):
        check_barrier((1025,), launch_cooperative_grid=True)


def test_barriers_from_many_threads(threads):
    with concurrent.futures.ThreadPoolExecutor(6) as executor:
        assert len(list(executor.map(check_barrier, 10 * [(2,), (3,), (20,)]))) == 30


@tilewright.jit
def chain(values, direction):
    own = values + 1 + tl.program_id(0)
    adding_zero(own - direction, 1)
    tl.atomic_xchg(own, tl.atomic_add(own - direction, 0) + 1)


def check_chain(programs, direction):
    values = np.zeros(programs + 2, np.int32)
    values[::direction][0] = 1
    chain[(programs,)](values, direction)
    assert values[::direction].tolist() == [*range(1, programs + 2), 0]


def test_waiting_for_a_later_program(all_at_once):
    check_chain(12, -1)


def test_any_number_may_wait_for_earlier_programs(threads):
    check_chain(3000, 1)


def test_any_number_of_groups_may_meet_in_rounds(threads):
    @tilewright.jit
    def groups(counts):
        count = counts + tl.program_id(0) // 5
        for turn in range(3):
            tl.atomic_add(count, 1)
            volatile(count, 5 * (turn + 1))

    counts = np.zeros(300, np.int32)
    groups[(1500,)](counts)
    assert (counts == 15).all()


def test_a_lock_with_a_huge_grid(threads):
    @tilewright.jit
    def locked(lock, total):
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
        tl.store(total, tl.load(total) + 1)
        tl.atomic_xchg(lock, 0)

    total = np.zeros(1, np.int32)
    locked[(500_000,)](np.zeros(1, np.int32), total)
    assert total[0] == 500_000


@on_linux
def test_no_threads_are_started_while_a_program_works(monkeypatch):
    @tilewright.jit
    def produce(flag, steps):
        if tl.program_id(0) == 0:
            for _ in range(steps):
                tl.load(flag, volatile=True)
            tl.atomic_xchg(flag, 1)
        adding_zero(flag, 1)

    monkeypatch.setenv("TILEWRIGHT_NUM_THREADS", "3")
    produce[(3,)](np.zeros(1, np.int32), 1)
    launch = threading.Thread(target=produce[(5000,)], args=(np.zeros(1, np.int32), 300_000_000))
    before = most = len(os.listdir("/proc/self/task"))
    launch.start()
    while launch.is_alive():
        most = max(most, len(os.listdir("/proc/self/task")))
        launch.join(0.005)
    assert most <= before + 1


@pytest.mark.parametrize("name", ["cpu", "interpret"])
def test_waiting_for_the_host(monkeypatch, name):
    monkeypatch.setenv("TILEWRIGHT_TARGET", name)
    count = np.zeros(1, np.int32)
    threading.Timer(0.3, count.fill, (1,)).start()
    volatile[(8,)](count, 1)
    assert count[0] == 1


@pytest.mark.parametrize("wait", [adding_zero, with_patience], ids=name_of)
@pytest.mark.parametrize("bad", [0, 5])
def test_a_fault_releases_those_that_wait(all_at_once, wait, bad):
    @tilewright.jit(debug=True)
    def fails(count, bad, wait: tl.constexpr):
        tl.device_assert(tl.program_id(0) != bad, "here")
        tl.atomic_add(count, 1)
        wait(count, 6)

    with pytest.raises(KernelError, match="here"):
        fails[(6,)](np.zeros(1, np.int32), bad, wait)


@pytest.mark.parametrize("wait", [adding_zero, counting_tries], ids=name_of)
def test_the_simulator_has_a_limit_too(monkeypatch, wait):
    monkeypatch.setenv("TILEWRIGHT_TARGET", "sim:sm_80")
    monkeypatch.setattr("tilewright.simulator.scheduler._MOST_RESIDENT_BLOCKS", 20)
    check_barrier((20,), wait)
    with pytest.raises(KernelError, match=r"deadlock.*at most 20 blocks"):
        check_barrier((21,), wait)


@pytest.mark.parametrize("sanitize", [False, True])
def test_a_stray_store_under_a_lock_releases_those_that_wait(threads, sanitize):
    @tilewright.jit
    def strays(lock, out):
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
        tl.store(out + tl.program_id(0), 1)
        tl.atomic_xchg(lock, 0)

    with pytest.raises(KernelError, match="out of bounds"):
        strays[(100_000,)](np.zeros(1, np.int32), np.zeros(50_000, np.int32), sanitize=sanitize)
