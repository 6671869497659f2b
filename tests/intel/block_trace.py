"""Finds which block instructions a launch really ran: each one also sets a byte of this process's memory."""

import contextlib
from unittest import mock

import numpy as np

from tilewright.ir.types import U8, U64, PointerType
from tilewright.ir.values import Constant
from tilewright.targets.intel.blocks import lanes

_FLAGS, _FORMS = np.zeros(256, np.uint8), {}


@contextlib.contextmanager
def tracing():
    """For the kernels that are built within it. They hold an address, so no other process may share their cache."""
    move = lanes._Mover.move

    def traced(mover, name, shape, *rest):
        b, slot = mover._x.b, _FORMS.setdefault((name, *shape), len(_FORMS))
        b.store(b.cast(Constant(U64, _FLAGS[slot:].ctypes.data), PointerType(U8)), Constant(U8, 1))
        move(mover, name, shape, *rest)

    with mock.patch.object(lanes._Mover, "move", traced):
        yield


def forms_run():
    """Since the last call, each as (name, element bytes, width, height, count)."""
    found = {form for form, slot in _FORMS.items() if _FLAGS[slot]}
    _FLAGS[:] = 0
    return found
