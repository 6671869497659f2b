"""The options of one compilation."""

from __future__ import annotations

from typing import NamedTuple


class Options(NamedTuple):
    """Launch options and environment switches that can change the generated code. Each target reads those it needs."""

    num_warps: int = 4
    num_stages: int = 3
    num_ctas: int = 1
    maxnreg: int | None = None
    enable_fp_fusion: bool = True
    debug: bool = False  # whether `device_assert` is compiled in
    disabled_passes: tuple[str, ...] = ()
