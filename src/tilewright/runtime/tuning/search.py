"""Tunes one launch: compiles the configurations that differ, passes over the unfit, and times the rest."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tilewright.compiler.workers import build_all
from tilewright.errors import CompilationError
from tilewright.runtime.compiled import CompiledKernel
from tilewright.runtime.settings import current_settings
from tilewright.runtime.tuning.contest import run_contest
from tilewright.runtime.tuning.progress import Progress
from tilewright.runtime.tuning.protection import arguments_at_risk, arrays_in, snapshot
from tilewright.runtime.tuning.saved import SavedResult
from tilewright.runtime.tuning.trial import UNFIT, Trial

if TYPE_CHECKING:
    from tilewright.runtime.autotuner import Autotuner
    from tilewright.runtime.config import Config

Kernels = dict[Trial, CompiledKernel]


def search(
    tuner: Autotuner, key: tuple[Any, ...], configs: Sequence[Config], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Config:
    trials = [Trial(tuner, config, args, kwargs) for config in configs]
    first = trials[0].select()
    is_timed = len(trials) > 1 and (first.driver.is_timeable or tuner.own_bench is not None)
    saved = _place_for(tuner, key, trials, first) if is_timed else None
    best = saved and _recall(tuner, saved, trials)
    if not best:
        kernels = _distinct(trials)
        with contextlib.closing(Progress(f"tuning {tuner.__name__}", 2 * len(kernels))) as progress:
            kernels = _fit(kernels, progress, is_one_enough=not is_timed)
            best = _quickest(tuner, kernels, progress) if len(kernels) > 1 else next(iter(kernels))
        if saved and len(kernels) > 1:
            saved.save(tuner.configs_timings)
    tuner.pre_hook(best.named, reset_only=True)
    return best.config


def _place_for(
    tuner: Autotuner, key: tuple[Any, ...], trials: Sequence[Trial], kernel: CompiledKernel
) -> SavedResult | None:
    """Unless told to, a tuner that has the user's own hooks or timer keeps nothing: they expect to be called."""
    is_customised = tuner.user_defined_pre_hook or tuner.user_defined_post_hook or tuner.own_bench
    options, info = kernel.compilation.options, kernel.driver.info
    if options.sanitize or any(arrays_in(key)):
        return None
    if not (not is_customised if tuner.cache_results is None else tuner.cache_results):
        return None
    machine = f"{info.backend} {info.arch} x{info.processors}" + " hopper" * bool(options.hopper)
    scale = sum(len(array.extent()) for _, array in arrays_in(tuple(trials[0].named.values()))).bit_length() // 2
    source = kernel.compilation.function.src
    return SavedResult(tuner.__name__, source, machine, key, scale, [trial.config for trial in trials])


def _recall(tuner: Autotuner, saved: SavedResult, trials: Sequence[Trial]) -> Trial | None:
    """The saved winner, if it still fits: constexprs that are not in the key may have changed."""
    if not (timings := saved.load()):
        return None
    best = next(trial for trial in trials if trial.config is next(iter(timings)))
    tuner.configs_timings = timings
    return best if _loads(best, best.select(), {}) else None


def _distinct(trials: Sequence[Trial]) -> Kernels:
    """The first of each group that differ only in options that the target ignores."""
    firsts: dict[Any, tuple[Trial, CompiledKernel]] = {}
    for trial in trials:
        kernel = trial.select()
        firsts.setdefault((kernel.compilation.key, repr(trial.config.kwargs)), (trial, kernel))
    return dict(firsts.values())


def _fit(kernels: Kernels, progress: Progress, is_one_enough: bool = False) -> Kernels:
    """The trials that compile, load and do not spill; or those that spill, if there are no others."""
    by_compilation: dict[Any, list[Trial]] = {}
    for trial, kernel in kernels.items():
        by_compilation.setdefault(kernel.compilation, []).append(trial)
    errors: dict[Trial, CompilationError] = {}
    clean, spilling = set(), set()
    outcomes: Any = build_all(list(by_compilation), 1 if is_one_enough else current_settings().threads)
    with contextlib.closing(outcomes):
        for compilation, error in outcomes:
            progress.step()
            if error and not isinstance(error, UNFIT):
                raise error
            for trial in by_compilation[compilation]:
                if error:
                    errors[trial] = error
                elif kernels[trial].n_spills:
                    spilling.add(trial)
                elif _loads(trial, kernels[trial], errors):
                    clean.add(trial)
            if clean and is_one_enough:
                break
    fit = clean or {trial for trial in spilling if _loads(trial, kernels[trial], errors)}
    for trial, error in errors.items():
        trial.fail(error)
    if not fit:
        raise errors[next(iter(kernels))]
    return {trial: kernel for trial, kernel in kernels.items() if trial in fit}


def _loads(trial: Trial, kernel: CompiledKernel, errors: dict[Trial, CompilationError]) -> bool:
    try:
        kernel.load()
    except UNFIT as error:
        errors[trial] = error
    return trial not in errors


def _quickest(tuner: Autotuner, kernels: Kernels, progress: Progress) -> Trial:
    first = next(iter(kernels))
    updated, outputs = arguments_at_risk((kernel.compilation for kernel in kernels.values()), first.named)
    handled = *tuner.reset_to_zero, *tuner.restore_value
    restore = snapshot(first.named.get(name) for name in updated if name not in handled)
    restore_outputs = snapshot((first.named.get(name) for name in outputs if name not in handled), must=False)
    timer = kernels[first].driver.time
    try:
        if tuner.own_bench:
            results = {}
            for trial in kernels:
                results[trial] = _median(trial.bench(restore))
                progress.step()
            ranked = dict(sorted(results.items(), key=lambda result: result[1]))
        else:
            seconds = run_contest(list(kernels), lambda trial, runs: trial.time(timer, runs, restore), progress.step)
            ranked = {trial: each * 1e3 for trial, each in seconds.items()}
    finally:
        restore_outputs()
        restore()
    tuner.configs_timings = {trial.config: milliseconds for trial, milliseconds in ranked.items()}
    return next(iter(ranked))


def _median(result: Any) -> float:
    """From what a `do_bench` gives: its quantiles, or one number."""
    return float(result[0] if isinstance(result, Sequence) else result)
