"""Builds a kernel a second time, for low register pressure, and keeps the better build.

The first build hoists work out of loops and loads above their uses, which is quicker until the registers run out. The
second is made if that one spills, or if the kernel is an interpreter: there every hoisted value is live through all the
cases, to serve one of them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilewright.ir.clone import clone_module
from tilewright.ir.graph import Module
from tilewright.passes.runner import Record, Runner
from tilewright.targets.base import Build

# Builds a module, for low pressure or not. The metadata has `spill_bytes` and `registers`, or None if they are unknown.
BuildOnce = Callable[[Module, Runner, bool], Build]


def build_with_retry(module: Module, runner: Runner, build_once: BuildOnce, is_forced: bool) -> Build:
    """The metadata gains `attempts`. The runner's record gets the passes of the build that is kept."""
    records: list[Record] = []

    def attempt(source: Module, low_pressure: bool) -> Build:
        records.append(Record())
        return build_once(source, Runner(runner.options, runner.record and records[-1]), low_pressure)

    builds = [attempt(clone_module(module), False)]
    attempts = [_describe(builds[0], "default", "the first build")]
    spilled = builds[0].metadata["spill_bytes"]
    if spilled or (is_forced and spilled is not None):
        builds.append(attempt(module, True))
        cause = f"the first build spills {spilled} bytes" if spilled else "the kernel is an interpreter"
        attempts.append(_describe(builds[1], "low pressure", cause))
    best, verdict = _judge(attempts)
    attempts[best].update(kept=True, verdict=verdict)
    if runner.record:
        runner.record.passes += records[best].passes
        runner.record.stages |= records[best].stages
        runner.record.notes += records[best].notes
    return Build(builds[best].binary, builds[best].metadata | {"attempts": attempts})


def _describe(build: Build, name: str, cause: str) -> dict[str, Any]:
    figures = {key: build.metadata[key] for key in ("registers", "spill_bytes", "shared")}
    return {"name": name, "cause": cause, **figures, "kept": False, "verdict": ""}


def _judge(attempts: list[dict[str, Any]]) -> tuple[int, str]:
    if len(attempts) == 1:
        return 0, "no other was needed"
    first, second = attempts
    for key, verdict in (("spill_bytes", "it spills less"), ("registers", "it needs fewer registers")):
        if first[key] != second[key]:
            return int(second[key] < first[key]), verdict
    return 0, "the second was no better"
