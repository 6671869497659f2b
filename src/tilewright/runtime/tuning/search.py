"""Tunes one launch: compiles the configurations that differ, passes over the unfit, and times the rest."""

from __future__ import annotations

import contextlib
import math
import sys
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tilewright.compiler.workers import build_all
from tilewright.errors import KernelError
from tilewright.runtime.settings import current_settings
from tilewright.runtime.tuning.arguments import arrays_in
from tilewright.runtime.tuning.climb import Timings, can_climb, climb
from tilewright.runtime.tuning.contest import run_contest
from tilewright.runtime.tuning.memory import NoTrial, NoTrialYet
from tilewright.runtime.tuning.progress import Progress
from tilewright.runtime.tuning.saved import SavedResult
from tilewright.runtime.tuning.trial import UNFIT, Trial, Workspace

if TYPE_CHECKING:
    from tilewright.runtime.autotuner import Autotuner
    from tilewright.runtime.config import Config


class Choice(NamedTuple):
    config: Config
    why_untimed: str = ""  # if it should have been timed
    is_final: bool = True
    is_recalled: bool = False  # from an earlier process


def search(
    tuner: Autotuner, key: tuple[Any, ...], configs: Sequence[Config], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Choice:
    tuner.configs_timings = {}
    with contextlib.closing(Workspace(tuner, configs, args, kwargs)) as workspace:
        trials = [Trial(workspace, config) for config in configs]
        try:
            return _recall_or_choose(workspace, key, trials)
        except NoTrial as reason:  # not even which kernel a configuration means can be found out safely
            return _untimed(trials[0], reason)


def _recall_or_choose(workspace: Workspace, key: tuple[Any, ...], trials: Sequence[Trial]) -> Choice:
    tuner, first = workspace.tuner, next(filter(Trial.select, trials), None)
    if first is None:
        raise _first_error(trials)
    is_timed = len(trials) > 1 and (first.kernel.driver.is_timeable or tuner.own_bench is not None)
    saved = _place_for(tuner, key, trials, first) if is_timed else None
    if saved and (best := _recall(tuner, saved, trials)):
        return Choice(best.config, is_recalled=True)
    distinct = _distinct(trials)
    choice = (_climb(workspace, distinct) if is_timed else None) or _choose(workspace, distinct, is_timed)
    if saved and len(tuner.configs_timings) > 1:
        saved.save(tuner.configs_timings)
    return choice


def _climb(whole: Workspace, trials: Sequence[Trial]) -> Choice | None:
    """None if they should all be timed. What has been compiled by then is kept."""
    tuner, cores, usable = whole.tuner, current_settings().threads, [trial for trial in trials if not trial.error]
    configs = [trial.config for trial in usable]
    is_on_cpu = all(trial.kernel.driver.target.is_host for trial in usable)
    if not is_on_cpu or tuner.own_bench or any(trial.why_guessed for trial in usable) or not can_climb(configs, cores):
        return None
    if not (first := next(filter(Trial.analyse, usable), None)) or not first.has_dots:
        return None

    def time_wave(wave: list[Config]) -> Timings:
        tuner.configs_timings = {}
        with contextlib.closing(Workspace(tuner, wave, whole.args, whole.kwargs)) as own, contextlib.suppress(*UNFIT):
            _choose(own, _distinct([Trial(own, config) for config in wave]), is_timed=True)
        return tuner.configs_timings

    tuner.configs_timings = climb(configs, cores, time_wave)
    return Choice(next(iter(tuner.configs_timings))) if tuner.configs_timings else None


def _untimed(trial: Trial, reason: NoTrial) -> Choice:
    return Choice(trial.config, str(reason), is_final=not isinstance(reason, NoTrialYet))


def bench_one(tuner: Autotuner, config: Config, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """See `Autotuner._bench`."""
    with contextlib.closing(Workspace(tuner, [config], args, kwargs)) as workspace:
        trial = Trial(workspace, config)
        try:
            if trial.select() and trial.why_guessed:
                raise trial.why_guessed
            if trial.select() and trial.analyse() and trial.load():
                workspace.check([trial])
                workspace.prepare([trial])
                return trial.bench()
        except NoTrial:
            return [sys.float_info.max] * 3
        trial.show_failure()
        return [math.inf] * 3


def _place_for(tuner: Autotuner, key: tuple[Any, ...], trials: Sequence[Trial], first: Trial) -> SavedResult | None:
    """Unless told to, a tuner that has the user's own hooks or timer keeps nothing: they expect to be called."""
    is_customised = tuner.user_defined_pre_hook or tuner.user_defined_post_hook or tuner.own_bench
    options, info = first.kernel.compilation.options, first.kernel.driver.info
    if options.sanitize or any(arrays_in(key)):
        return None
    if not (not is_customised if tuner.cache_results is None else tuner.cache_results):
        return None
    machine = f"{info.memory} {info.arch} x{info.processors}" + " hopper" * bool(options.hopper)
    scale = sum(len(array.extent()) for _, array in arrays_in(tuple(trials[0].named.values()))).bit_length() // 2
    source = first.kernel.compilation.function.src
    return SavedResult(tuner.__name__, source, machine, key, scale, [trial.config for trial in trials])


def _recall(tuner: Autotuner, saved: SavedResult, trials: Sequence[Trial]) -> Trial | None:
    """The saved winner, if it still fits: constexprs that are not in the key may have changed."""
    if not (timings := saved.load()):
        return None
    best = next(trial for trial in trials if trial.config is next(iter(timings)))
    if not (best.select() and (best.why_guessed or best.load())):
        return None
    tuner.configs_timings = timings
    return best


def _distinct(trials: Sequence[Trial]) -> list[Trial]:
    """The first of each group that differ only in options that the target ignores, which share a compiled kernel."""
    firsts: dict[Any, Trial] = {}
    for trial in trials:
        firsts.setdefault((trial.kernel, repr(trial.config.kwargs)) if trial.select() else trial, trial)
    return list(firsts.values())


def _choose(workspace: Workspace, trials: Sequence[Trial], is_timed: bool) -> Choice:
    with contextlib.closing(Progress(f"tuning {workspace.tuner.__name__}", 2 * len(trials))) as progress:
        fit: list[Trial] = []
        try:
            for trial in trials:
                if trial.why_guessed:
                    raise trial.why_guessed
            if is_timed and len(left := [trial for trial in trials if not trial.error and trial.analyse()]) > 1:
                workspace.check(left)
            fit = _fit(trials, progress, is_one_enough=not is_timed)
            if len(fit) == 1:
                return Choice(fit[0].config)
            workspace.prepare(fit)
            return Choice(_quickest(workspace, fit, progress).config)
        except NoTrial as reason:
            # Without its hook a kernel may not compile, though it will at the launch.
            unchecked = [trial for trial in trials if trial.why_guessed]
            fit = fit or unchecked or _fit(trials, progress, is_one_enough=True)
            return _untimed(next((trial for trial in fit if not trial.error), fit[0]), reason)


def _fit(trials: Sequence[Trial], progress: Progress, is_one_enough: bool) -> list[Trial]:
    """The trials that compile, load and do not spill; or those that spill, if there are no others."""
    by_compilation: dict[Any, list[Trial]] = {}
    for trial in trials:
        if not trial.error:
            by_compilation.setdefault(trial.kernel.compilation, []).append(trial)
    clean, spilling = set(), set()
    outcomes: Any = build_all(list(by_compilation), 1 if is_one_enough else current_settings().threads)
    with contextlib.closing(outcomes):
        for compilation, error in outcomes:
            progress.step()
            if error and not isinstance(error, UNFIT):
                raise error
            for trial in by_compilation[compilation]:
                if error:
                    trial.error = error
                elif trial.kernel.n_spills:
                    spilling.add(trial)
                elif trial.load():
                    clean.add(trial)
            if clean and is_one_enough:
                break
    fit = clean or set(filter(Trial.load, spilling))
    for trial in trials:
        if trial.error:
            trial.show_failure()
    if not fit:
        raise _first_error(trials)
    return [trial for trial in trials if trial in fit][: 1 if is_one_enough else None]


def _first_error(trials: Sequence[Trial]) -> Exception:
    return next(trial.error for trial in trials if trial.error)


def _quickest(workspace: Workspace, trials: Sequence[Trial], progress: Progress) -> Trial:
    """If every trial fails, the first: its real launch then fails as it would have without a tuner."""
    tuner = workspace.tuner
    if tuner.own_bench:
        results = {}
        for trial in trials:
            results[trial] = _median(trial.bench())
            progress.step()
        ranked = dict(sorted(results.items(), key=lambda result: result[1]))
    else:
        seconds = run_contest(trials, Trial.time, progress.step, lambda: workspace.overhead)
        ranked = {trial: each * 1e3 for trial, each in seconds.items()}
    sound = [trial for trial in ranked if not trial.error]
    tuner.configs_timings = {trial.config: ranked[trial] for trial in sound}
    for trial in trials if sound else ():
        if isinstance(trial.error, KernelError):
            place = trial.error.location or trial.kernel.compilation.function.location
            message = f"{tuner.__name__} is not launched with {trial.config}, whose trial failed: {trial.error.message}"
            warnings.warn_explicit(message, RuntimeWarning, place.file, place.line)
    return (sound or trials)[0]


def _median(result: Any) -> float:
    """From what a `do_bench` gives: its quantiles, or one number."""
    return float(result[0] if isinstance(result, Sequence) else result)
