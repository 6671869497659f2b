"""The passes that a second build starts with, when the first one ran out of registers. No CSE may follow them."""

from __future__ import annotations

from tilewright.passes.recompute_indices import recompute_indices
from tilewright.passes.runner import Pass
from tilewright.passes.sink import sink_to_uses

LOW_PRESSURE: tuple[Pass, ...] = (sink_to_uses, recompute_indices)
