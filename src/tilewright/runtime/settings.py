"""The environment variables that a launch obeys, and the options that its keywords set."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

from tilewright.errors import BadOption, LaunchError
from tilewright.language.constants import unwrap
from tilewright.language.guards import ENVIRONMENT
from tilewright.options import Options

MOST_THREADS = 1024


def is_on(text: str) -> bool:
    return text.lower() in ("1", "true", "on", "yes")


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.replace(",", " ").split())


# Variables that give a field of `Options` its default.
OPTION_VARIABLES: dict[str, tuple[str, Callable[[str], Any]]] = {
    "TRITON_DEBUG": ("debug", is_on),
    "TRITON_DEFAULT_FP_FUSION": ("enable_fp_fusion", is_on),
    "TRITON_F32_DEFAULT": ("default_dot_input_precision", str),
    "TILEWRIGHT_DEBUG": ("debug", is_on),
    "TILEWRIGHT_SANITIZE": ("sanitize", is_on),
    "TILEWRIGHT_DISABLE_PASSES": ("disabled_passes", _names),
    "TILEWRIGHT_HOPPER": ("hopper", is_on),
    "TILEWRIGHT_ON_SPILL": ("on_spill", str),
}
_VARIABLES = ("TILEWRIGHT_TARGET", "TILEWRIGHT_NUM_THREADS", *OPTION_VARIABLES)

# Keywords that only tune Triton's own back ends.
FOREIGN_OPTIONS = frozenset({
    "clc", "cluster_dims", "enable_fast_math", "enable_reflect_ftz", "extern_libs", "fpsan_homomorphic_casts",
    "generate_native_code", "grf_mode", "instrumentation_mode", "ir_override", "kpack", "launch_pdl",
    "matrix_instr_nonkdim", "max_num_imprecise_acc_default", "min_shared_mem", "num_buffers_warp_spec",
    "num_consumer_groups", "ptx_options", "ptx_version", "reg_dec_producer", "reg_inc_consumer", "sanitize_overflow",
    "sched4reg", "schedule_hint", "ukernels", "vec_lib", "waves_per_eu",
})  # fmt: skip
# Those that ask for other code or for checks, which their user must not believe to be in force; and what to do instead.
_UNHEEDED_OPTIONS = {
    "ir_override": "the kernel is compiled from its source",
    "instrumentation_mode": "sanitize=True and the simulator are Tilewright's checkers",
    "ptx_options": "TILEWRIGHT_PTXAS may name a program that adds flags",
}
# Libraries that triton-cpu calls. We have our own mathematics and multiplies, but a wrong name is still an error.
_FOREIGN_CHOICES = {"vec_lib": ("libsleef", "libmvec"), "ukernels": ("OneDNN", "XSMM", "None")}
OPTION_NAMES = frozenset(Options._fields) | FOREIGN_OPTIONS
# A keyword that names a parameter is only that, unless it is one of these, which kernels declare in order to read.
READABLE_OPTIONS = frozenset({"num_warps", "num_stages", "num_ctas", "maxnreg"})

ENVIRONMENT_KEYS = tuple(map(os.environ.encodekey, _VARIABLES))


class Settings(NamedTuple):
    target: str
    threads: int
    options: Options
    has_own_threads: bool = False

    @property
    def thread_request(self) -> int:
        """As the thread pool takes it: negative if PyTorch's number of threads may lower it."""
        return self.threads if self.has_own_threads else -self.threads


_thread_limit: ContextVar[int] = ContextVar("thread_limit", default=0)


def current_settings() -> Settings:
    settings = _parse(*map(ENVIRONMENT.get, ENVIRONMENT_KEYS))
    return settings._replace(threads=min(settings.threads, most)) if (most := _thread_limit.get()) else settings


@contextlib.contextmanager
def limiting_threads(most: int) -> Iterator[None]:
    """Within this, the settings have no more threads than `most`, unless that is 0."""
    token = _thread_limit.set(most)
    try:
        yield
    finally:
        _thread_limit.reset(token)


@functools.lru_cache(maxsize=16)
def _parse(*encoded: Any) -> Settings:
    texts = {name: os.environ.decodevalue(text).strip() for name, text in zip(_VARIABLES, encoded, strict=True) if text}
    options = {field: parse(texts[name]) for name, (field, parse) in OPTION_VARIABLES.items() if name in texts}
    threads = texts.get("TILEWRIGHT_NUM_THREADS") or str(usable_cores())
    if not threads.isdecimal() or not 1 <= int(threads) <= MOST_THREADS:
        raise LaunchError(f"TILEWRIGHT_NUM_THREADS must be a number from 1 to {MOST_THREADS}, not {threads!r}")
    has_own_threads = bool(texts.get("TILEWRIGHT_NUM_THREADS"))
    return Settings(texts.get("TILEWRIGHT_TARGET", ""), int(threads), Options(**options), has_own_threads)


def usable_cores() -> int:
    """How many cores the process may run on, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
    except (OSError, ValueError):  # no container, or no quota
        return min(cores, MOST_THREADS)
    return min(cores, math.ceil(quota / period), MOST_THREADS)


def choose_options(defaults: Options, keywords: Mapping[str, Any], ignored: tuple[str, ...]) -> Options:
    """The options that a launch's keywords ask for. Those that the target ignores keep their usual values."""
    chosen = {name: unwrap(keywords[name]) for name in Options._fields if keywords.get(name) is not None}
    for name, least in (("num_warps", 1), ("num_stages", 0), ("num_ctas", 1), ("maxnreg", 1), ("num_cpu_threads", 0)):
        if name in chosen and (not isinstance(chosen[name], int) or chosen[name] < least):
            raise BadOption(f"{name} must be an integer of at least {least}, not {chosen[name]!r}")
    for name, choices in _FOREIGN_CHOICES.items():
        if (choice := keywords.get(name)) is not None and choice not in choices:
            raise BadOption(f"{name} must be None or one of {', '.join(map(repr, choices))}, not {choice!r}")
    for name, advice in _UNHEEDED_OPTIONS.items():
        if keywords.get(name):
            warnings.warn(f"{name}={keywords[name]!r} has no effect: {advice}", RuntimeWarning, stacklevel=2)
    if (version := keywords.get("ptx_version")) is not None and not isinstance(version, int):
        raise BadOption(f"ptx_version must be an integer, such as 84 for PTX 8.4, not {version!r}")
    if (warps := chosen.get("num_warps", 1)).bit_count() != 1:
        raise BadOption(f"num_warps is {warps}, which is not a power of 2")
    if (on_spill := chosen.get("on_spill", defaults.on_spill)) not in ("error", "warn", "ignore"):
        raise BadOption(f"on_spill and TILEWRIGHT_ON_SPILL are error, warn or ignore, not {on_spill!r}")
    chosen["debug"] = bool(chosen.get("debug")) or defaults.debug
    disabled = chosen.get("disabled_passes", ())
    chosen["disabled_passes"] = (
        *defaults.disabled_passes,
        *(_names(disabled) if isinstance(disabled, str) else disabled),
    )
    for name in chosen["disabled_passes"]:
        _warn_if_unknown_pass(name)
    return defaults._replace(**chosen | {name: Options._field_defaults[name] for name in ignored})


def _warn_if_unknown_pass(name: object) -> None:
    """Not an error, since a program that names a pass must still run once that pass is gone."""
    import difflib

    from tilewright.compiler.pipeline import optional_passes, pipelines  # which a launch that names no pass is spared

    if any(name in pipeline.optional for pipeline in pipelines()):
        return
    nearest = difflib.get_close_matches(str(name), optional_passes(), 1)
    advice = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(optional_passes())}"
    message = f"disabled_passes or TILEWRIGHT_DISABLE_PASSES names {name!r}, which is not an optional pass; {advice}"
    warnings.warn(message, RuntimeWarning, stacklevel=2)
