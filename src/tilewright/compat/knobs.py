"""`triton.knobs`: the settings that libraries read. They may be assigned to, but Tilewright does not look at them."""

from __future__ import annotations

import os
from functools import cached_property
from types import SimpleNamespace

from tilewright.compiler.cache import cache_folder


class _Cache:
    @cached_property
    def dir(self) -> str:
        return os.environ.get("TRITON_CACHE_DIR") or str(cache_folder() / "libraries")


cache = _Cache()
autotuning = SimpleNamespace(cache=True, print=False)
compilation = SimpleNamespace(always_compile=False, disable_line_info=False, front_end_debugging=False, listener=None)
language = SimpleNamespace(default_fp_fusion=True, fp32_default=None)
nvidia = SimpleNamespace(libdevice_path=None)
runtime = SimpleNamespace(
    debug=False,
    interpret=False,
    jit_cache_hook=None,
    jit_post_compile_hook=None,
    launch_enter_hook=None,
    launch_exit_hook=None,
    override_arch=None,
)
