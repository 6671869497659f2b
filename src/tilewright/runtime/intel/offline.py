"""Compiling for one of Intel's GPUs with no device at hand."""

from __future__ import annotations

from tilewright.targets.intel.architectures import architecture_named
from tilewright.targets.intel.ocloc import Ocloc, find_ocloc
from tilewright.targets.intel.target import IntelTarget


def offline_target(name: str) -> IntelTarget:
    """Without `ocloc` it stops at SPIR-V, and knows nothing of registers or spills."""
    return IntelTarget(architecture_named(name), Ocloc(name) if find_ocloc() else None)
