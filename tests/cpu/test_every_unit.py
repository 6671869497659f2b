"""The tests of whole kernels again, on the vector units that the host doesn't have. aarch64 runs under emulation."""

import runpy
from pathlib import Path

import pytest

pytestmark = pytest.mark.parametrize("cpu", ["avx512", "sse2", "neon"], indirect=True)

for _file in ("test_rows.py", "test_matrices.py"):
    _names = runpy.run_path(Path(__file__).parent.parent / "kernels" / _file)
    globals().update({name: test for name, test in _names.items() if name.startswith("test_")})
