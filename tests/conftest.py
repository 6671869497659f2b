"""Settings for every test, and the fixtures that run a test on each target."""

import os
import tempfile

import pytest
from devices import TARGETS

os.environ["TILEWRIGHT_VERIFY"] = "1"
os.environ.pop("TILEWRIGHT_TARGET", None)


def pytest_configure(config):
    cache = tempfile.TemporaryDirectory(prefix="tilewright-tests-")
    config.add_cleanup(cache.cleanup)
    os.environ["TILEWRIGHT_CACHE_DIR"] = cache.name


@pytest.fixture(params=list(TARGETS))
def target(request, monkeypatch):
    """The name of each target in turn. Launches go to it."""
    monkeypatch.setenv("TILEWRIGHT_TARGET", request.param)
    return request.param


@pytest.fixture
def launch(target):
    """`launch(kernel, grid, *arguments, **keywords)` on each target in turn, with NumPy arrays wherever it runs."""
    return TARGETS[target]
