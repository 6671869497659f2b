import pytest
from devices import has_opencl


@pytest.fixture(autouse=True)
def on_opencl(monkeypatch):
    if not has_opencl():
        pytest.skip("needs tilewright[intel]")
    monkeypatch.setenv("TILEWRIGHT_TARGET", "opencl")
