import pytest


@pytest.fixture
def sanitized(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_SANITIZE", "1")
