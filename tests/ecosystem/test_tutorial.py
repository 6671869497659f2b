"""The tutorial's code blocks, run as one program. They check their own results."""

import re
import runpy
from pathlib import Path

import pytest

import tilewright as tw

TUTORIAL = Path(__file__).parents[2] / "docs" / "tutorial.md"


def run(folder, edit=lambda text: text):
    program = "\n\n".join(re.findall(r"```python\n(.*?)```", TUTORIAL.read_text(encoding="utf-8"), re.DOTALL))
    (folder / "tutorial.py").write_text(edit(program), encoding="utf-8")
    return runpy.run_path(str(folder / "tutorial.py"))


@pytest.mark.parametrize("name", ["interpret", "cpu", "sim:sm_80", "sim:sm_90"])
def test_it_runs_to_its_end(name, tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_TARGET", name)
    assert run(tmp_path)["out"].shape == (2, 100, 32)


def test_the_sanitizer_finds_the_fault_that_it_suggests(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_SANITIZE", "1")
    with pytest.raises(tw.KernelError, match="5000"):
        run(tmp_path, lambda text: text.replace("inside), inside)", "inside))"))
