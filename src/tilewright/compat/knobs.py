"""`triton.knobs`. Those that stand for a variable of the environment set it; the others are only there to be read."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from tilewright.compiler.cache import cache_folder
from tilewright.runtime.settings import is_on


class _Variable:
    def __init__(self, name: str, default: Any = None) -> None:
        self.name, self._default = name, default

    def __get__(self, group: Any, owner: Any = None) -> Any:
        text = os.environ.get(self.name)
        if text is None:
            return self._default() if callable(self._default) else self._default
        return is_on(text) if isinstance(self._default, bool) else text

    def __set__(self, group: Any, value: Any) -> None:
        _put(self.name, None if value is None else str(int(value) if isinstance(value, bool) else value))

    def __delete__(self, group: Any) -> None:
        _put(self.name, None)


def _put(name: str, text: str | None) -> None:
    if text is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = text


class _Group:
    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Undo, on leaving, what was set inside."""
        names = [knob.name for knob in vars(type(self)).values() if isinstance(knob, _Variable)]
        texts, attributes = {name: os.environ.get(name) for name in names}, dict(vars(self))
        try:
            yield
        finally:
            self.__dict__ = attributes
            for name, text in texts.items():
                _put(name, text)


class _Autotuning(_Group):
    cache = True
    print = _Variable("TRITON_PRINT_AUTOTUNING", False)


class _Cache(_Group):
    dir = _Variable("TRITON_CACHE_DIR", lambda: str(cache_folder() / "libraries"))


class _Compilation(_Group):
    always_compile = disable_line_info = front_end_debugging = False
    listener = None


class _Language(_Group):
    default_fp_fusion = _Variable("TRITON_DEFAULT_FP_FUSION", True)
    fp32_default = _Variable("TRITON_F32_DEFAULT")


class _Nvidia(_Group):
    libdevice_path = None


class _Runtime(_Group):
    debug = _Variable("TRITON_DEBUG", False)
    interpret = False
    jit_cache_hook = jit_post_compile_hook = launch_enter_hook = launch_exit_hook = override_arch = None


autotuning, cache, compilation = _Autotuning(), _Cache(), _Compilation()
language, nvidia, runtime = _Language(), _Nvidia(), _Runtime()
