"""Which `Architecture` a GPU is, by the IP version that its driver reports."""

from __future__ import annotations

import dataclasses

from tilewright.targets.intel.architectures import ARCHITECTURES, Architecture

_NAMES = {
    **dict.fromkeys([(12, 55), (12, 56), (12, 57)], "dg2"),
    **dict.fromkeys([(12, 60), (12, 61)], "pvc"),
    **dict.fromkeys([(12, 70), (12, 71)], "mtl"),
    **dict.fromkeys([(20, 1), (20, 2)], "bmg"),
    (20, 4): "lnl",
}
_XE2 = 20


def architecture_for(ip_version: int) -> Architecture:
    """One with no name of ours is taken to be like bmg from Xe2 on, and before that like mtl."""
    generation, release = ip_version >> 22, ip_version >> 14 & 0xFF
    if name := _NAMES.get((generation, release)):
        return ARCHITECTURES[name]
    like = ARCHITECTURES["bmg" if generation >= _XE2 else "mtl"]
    is_recent = (generation, release) >= min(_NAMES)
    return dataclasses.replace(like, name=f"xe-{generation}.{release}", has_large_registers=is_recent)
