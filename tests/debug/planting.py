"""What the sanitizer's tests share."""

import linecache

import numpy as np
import pytest

from tilewright import KernelError


def fault(launch, *arguments):
    """The message, and the word after `#` on the line that it blames."""
    with pytest.raises(KernelError) as caught:
        launch(*arguments)
    location = caught.value.location
    return caught.value.message, linecache.getline(location.file, location.line).partition("#")[2].strip()


def floats(count):
    return np.arange(count, dtype=np.float32)
