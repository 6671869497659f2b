"""Builds a kernel again when the first build wants more than the GPU has, and keeps the best build.

If shared memory doesn't fit, loops get fewer stages. Then come the registers. The first build hoists work out of loops
and loads above their uses, which is quicker until they run out. One for low pressure is made if that spills, or if the
kernel is an interpreter: there every hoisted value is live through all the cases, to serve one of them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from tilewright.errors import OutOfResources
from tilewright.ir import ops
from tilewright.ir.clone import clone_module
from tilewright.ir.graph import Module
from tilewright.passes.runner import Record, Runner
from tilewright.targets.base import Build

RETRY = "retry"  # in `disabled_passes`, keeps the first build whatever it spills

# Builds a module, for low pressure or not. The metadata has `shared`, and unless that is too much, `spill_bytes` and
# `registers`, which are None if they are unknown.
BuildOnce = Callable[[Module, Runner, bool], Build]


class _Attempt(NamedTuple):
    build: Build
    record: Record
    facts: dict[str, Any]  # its entry in the metadata's `attempts`


def build_with_retry(
    module: Module, runner: Runner, build_once: BuildOnce, shared_limit: int, forced: str = ""
) -> Build:
    """`forced` is a reason to retry without a spill. The runner's record gets the passes of the build that is kept."""
    attempts: list[_Attempt] = []

    def attempt(stages: int, low_pressure: bool, cause: str) -> _Attempt:
        copy, record = clone_module(module), Record()
        for loop in copy.kernel.ops(ops.LOOP):
            if loop.attrs.get("num_stages"):
                loop.attrs["num_stages"] = min(loop.attrs["num_stages"], stages)
        options = runner.options._replace(num_stages=min(runner.options.num_stages, stages))
        build = build_once(copy, Runner(options, runner.record and record), low_pressure)
        figures = {key: build.metadata.get(key) for key in ("registers", "spill_bytes", "shared")}
        name = "low pressure" if low_pressure else "fewer stages" if attempts else "default"
        facts = {"name": name, "cause": cause, "stages": stages, **figures, "kept": False, "verdict": ""}
        attempts.append(_Attempt(build, record, facts))
        return attempts[-1]

    stages = max([runner.options.num_stages, *(op.attrs.get("num_stages") or 0 for op in module.kernel.ops(ops.LOOP))])
    best = attempt(stages, False, "the first build")
    while (needed := best.facts["shared"]) > shared_limit:
        best.facts["verdict"] = "it does not fit in shared memory"
        if stages <= 1 or not any(module.kernel.ops(ops.LOOP)):
            raise _too_much_shared(module, needed, shared_limit)
        stages = 1 if len(attempts) > 1 and attempts[-2].facts["shared"] == needed else stages - 1
        best = attempt(stages, False, f"{needed} bytes of shared memory are more than the {shared_limit} there are")

    verdict = "it fits" if len(attempts) > 1 else "no other was needed"
    spilled = best.facts["spill_bytes"]
    if (spilled or (forced and spilled is not None)) and RETRY not in runner.options.disabled_passes:
        second = attempt(stages, True, f"the first build spills {spilled} bytes" if spilled else forced)
        best, verdict = _judge(best, second, shared_limit)
    best.facts.update(kept=True, verdict=verdict)
    if runner.record:
        runner.record.passes += best.record.passes
        runner.record.stages |= best.record.stages
        runner.record.notes += best.record.notes
    return Build(best.build.binary, best.build.metadata | {"attempts": [each.facts for each in attempts]})


def _judge(first: _Attempt, second: _Attempt, shared_limit: int) -> tuple[_Attempt, str]:
    if second.facts["shared"] > shared_limit:
        return first, "the other does not fit in shared memory"
    for key, verdict in (("spill_bytes", "it spills less"), ("registers", "it needs fewer registers")):
        if first.facts[key] != second.facts[key]:
            return second if second.facts[key] < first.facts[key] else first, verdict
    return first, "the other is no better"


def _too_much_shared(module: Module, needed: int, limit: int) -> OutOfResources:
    """The largest tile is the likeliest cause."""
    tiles = [(op.results[0].type, op.location) for op in module.kernel.ops() if op.results and op.location]
    data = [(type.size * type.bits, location) for type, location in tiles if not type.is_pointer]
    return OutOfResources(
        f"{module.kernel.name} needs {needed} bytes of shared memory, even with one stage, but the limit is {limit}",
        max(data, key=lambda pair: pair[0])[1] if data else None,
        "use smaller tiles",
    )
