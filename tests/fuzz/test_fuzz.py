"""A short run of the fuzzer on each target, and proof that a run of that size finds miscompiles."""

import contextlib
import itertools
import math
import runpy

import numpy as np
import pytest
from devices import has_opencl

from tilewright import KernelError
from tilewright.fuzz import running
from tilewright.fuzz.__main__ import main
from tilewright.fuzz.running import OPTIMIZED, REFUSED, TOO_LARGE, check, make_arrays
from tilewright.fuzz.shrinking import shrink
from tilewright.fuzz.statements import generate
from tilewright.fuzz.strays import with_strays
from tilewright.fuzz.worker import Worker
from tilewright.ir.values import Constant
from tilewright.passes import branches_to_selects, carry_offsets, cse, hoist_invariants
from tilewright.passes.rules import arithmetic
from tilewright.targets.cpu.codegen import lower
from tilewright.targets.cpu.fusion import planner
from tilewright.targets.cpu.memory import accesses, alias_checks

SEEDS = {OPTIMIZED: range(100), "cpu": range(24), "sim:sm_80": range(30, 38), "sim:sm_90": range(38, 44)}
if has_opencl():
    SEEDS |= {"opencl": range(44, 56), "sim:bmg": range(60, 66)}


def small_seeds(first=0, overlapping=False):
    for seed in itertools.count(first):
        case = generate(seed)
        overlaps = any(spec.view_of for spec in case.arrays.values())
        if len(case.arrays) <= 4 and math.prod(case.grid) < 4 and overlaps == overlapping:
            yield seed


def short_run(name):
    """Only the CPU tests at run time whether arguments overlap, so it gets more that do."""
    more = itertools.islice(small_seeds(SEEDS[name].stop, overlapping=True), 30 if name == "cpu" else 0)
    return itertools.chain(more, SEEDS[name])


@pytest.fixture
def worker(tmp_path):
    with contextlib.closing(Worker(tmp_path, seconds=120)) as started:
        yield started


@pytest.mark.parametrize("name", SEEDS)
def test_each_target_agrees_with_the_interpreter(name, worker):
    failures = {seed: worker.check(generate(seed).source(), name) for seed in short_run(name)}
    assert {seed: failure for seed, failure in failures.items() if failure not in (None, TOO_LARGE)} == {}
    assert list(failures.values()).count(TOO_LARGE) <= 2


def test_strays_change_nothing_outside_an_array(worker):
    outcomes = [worker.check(with_strays(generate(seed), seed).source(), "cpu") for seed in range(16)]
    assert set(outcomes) == {None, REFUSED}


@pytest.mark.parametrize(
    ("owner", "check_name", "finding"),
    [(lower, "check_write", "stray write"), (accesses.NestAccess, "stays_inside_until", "wrong values")],
)
def test_a_missing_bounds_check_is_found(owner, check_name, finding, monkeypatch, tmp_path):
    monkeypatch.setattr(owner, check_name, lambda *_: None)
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))

    def finds_it(seed):
        (path := tmp_path / f"kernel{seed}.py").write_text(with_strays(generate(seed), seed).source())
        return (failure := check(path, "cpu")) and failure.kind == finding

    assert any(map(finds_it, small_seeds_below(200)))


def small_seeds_below(limit):
    return itertools.takewhile(lambda seed: seed < limit, small_seeds())


@pytest.mark.parametrize("name", ["cpu", "sim:sm_80"])
def test_wide_indices_agree_with_the_interpreter(name, tmp_path):
    assert not main(["--wide", "--target", name, "--first", "50", "--count", "4", "--output", str(tmp_path)])


def test_the_sanitizer_is_silent_and_changes_no_result(tmp_path, capsys):
    assert not main(["--sanitize", "--first", "10", "--count", "3", "--output", str(tmp_path)])
    assert capsys.readouterr().out.split() == ["3", "agree"]


def test_the_sanitizer_sees_every_bad_access_that_the_interpreter_does(tmp_path, monkeypatch):
    """With an array cut short. This checks the extremes by which whole tiles are passed."""
    monkeypatch.setenv("TILEWRIGHT_TARGET", "interpret")
    faults = 0
    for seed in itertools.islice(small_seeds(), 8):
        (path := tmp_path / f"kernel{seed}.py").write_text(generate(seed).source())
        names = runpy.run_path(str(path))
        for short in names["ARRAYS"]:
            verdicts = []
            for sanitize in (False, True):
                arrays = make_arrays(names["ARRAYS"])
                arrays[short] = arrays[short][: len(arrays[short]) * 3 // 4].copy()
                try:
                    names["kernel"][names["GRID"]](**arrays, **names["SCALARS"], sanitize=sanitize)
                except KernelError as error:
                    verdicts.append(error)
            if verdicts:
                faults += 1
                assert verdicts[-1].message.startswith("out of bounds") and f"`{short}`" in verdicts[-1].message, seed
    assert faults > 5


def miscompiled(case, name, folder):
    path = folder / f"kernel{abs(hash(case.source()))}.py"
    path.write_text(case.source())
    failure = check(path, name)
    return failure is not None and failure.kind == "wrong values"


PLANTS = {
    "cse merges loads across a store": (OPTIMIZED, cse._Memory, "record", lambda old: lambda *_: None),
    "a select takes the wrong arm": (OPTIMIZED, branches_to_selects, "_pairs", lambda old: lambda a, b: old(b, a)),
    "simplify skips a lossy cast": (OPTIMIZED, arithmetic, "_holds", lambda old: lambda *_: True),
    "a load leaves a loop that writes it": (
        OPTIMIZED, hoist_invariants, "_reads_outside", lambda old: lambda op, _, aliases: old(op, 0, aliases)
    ),
    "carried pointers step by one": (
        OPTIMIZED, carry_offsets, "scalar_of", lambda old: lambda step: Constant(step.type.element, 1)
    ),
    "the CPU fuses a shifted store with its load": ("cpu", planner, "is_in_place", lambda old: lambda *_: True),
    "the CPU takes overlapping arguments to be apart": (
        "cpu", alias_checks, "extent_of", lambda old: lambda *given: (found := old(*given))._replace(high=found.low)
    ),
}  # fmt: skip


def plant(monkeypatch, tmp_path, fault):
    name, owner, attribute, spoil = PLANTS[fault]
    monkeypatch.setattr(owner, attribute, spoil(getattr(owner, attribute)))
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TILEWRIGHT_VERIFY", "0")
    return name


@pytest.mark.parametrize("fault", PLANTS)
def test_the_short_run_finds_a_planted_miscompile(fault, monkeypatch, tmp_path):
    name = plant(monkeypatch, tmp_path, fault)
    assert any(miscompiled(generate(seed), name, tmp_path) for seed in short_run(name))


def test_the_sign_of_a_zero_counts_where_it_is_definite(monkeypatch, tmp_path):
    monkeypatch.setattr(
        running, "_run", lambda names, target: ({names["NAME"]: np.float32([zeros[target], np.nan])}, None)
    )
    zeros, path = {"interpret": 0.0, "cpu": -0.0}, tmp_path / "case.py"
    path.write_text("NAME = 'work0'")
    assert check(path, "cpu") is None
    path.write_text("NAME = 'signed0'")
    assert check(path, "cpu").detail.startswith("1 of 2 elements of signed0 differ")


def test_a_failure_shrinks_to_a_few_lines(monkeypatch, tmp_path):
    name = plant(monkeypatch, tmp_path, "cse merges loads across a store")
    case = next(case for case in map(generate, SEEDS[name]) if miscompiled(case, name, tmp_path))
    small = shrink(case, lambda smaller: miscompiled(smaller, name, tmp_path))
    assert miscompiled(small, name, tmp_path)
    assert len(small.source()) < 0.7 * len(case.source())
    assert small.source().count("tl.store") <= 2


def test_a_crash_and_a_hang_are_findings(tmp_path):
    with contextlib.closing(Worker(tmp_path, seconds=120)) as worker:
        assert worker.check("import os\nos._exit(3)", "cpu") == ("crash", "the process ended with status 3")
        assert worker.check(generate(0).source(), OPTIMIZED) is None
    with contextlib.closing(Worker(tmp_path, seconds=0.1)) as worker:
        assert worker.check("while True: pass", "cpu").kind == "hang"


def test_the_command_replays_a_file(tmp_path, capsys):
    (path := tmp_path / "case.py").write_text(generate(1).source())
    assert not main([str(path)])
    assert capsys.readouterr().out == f"{path}: agrees\n"
