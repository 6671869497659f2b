"""`tilewright run`, `demo` and `info`."""

import json

from processes import command, python, write

from tilewright.cli import main

REPORT = """
import json, os, sys
import neighbour, triton
print(json.dumps([__name__, sys.argv, triton.jit.__module__, os.environ.get("TILEWRIGHT_SANITIZE")]))
sys.exit(3)
"""


def test_a_script_runs_as_under_python(tmp_path):
    write(tmp_path / "neighbour.py", "")
    script = write(tmp_path / "my script.py", REPORT)
    output, _ = command("run", "--sanitize", script, "-m", "--sanitize", "--", "x", status=3)
    assert json.loads(output) == [
        "__main__",
        [str(script), "-m", "--sanitize", "--", "x"],
        "tilewright.runtime.jit",
        "1",
    ]


def test_a_module_and_a_folder_run_too(tmp_path):
    (tmp_path / "package").mkdir()
    for folder in (tmp_path, tmp_path / "package"):
        write(folder / "neighbour.py", "")
    script = write(tmp_path / "package" / "__main__.py", REPORT)
    assert json.loads(command("run", "-m", "package", "-h", cwd=tmp_path, status=3)[0])[:2] == [
        "__main__",
        [str(script), "-h"],
    ]
    assert json.loads(command("run", script.parent, status=3)[0])[0] == "__main__"


def test_an_error_in_a_kernel_shows_only_the_users_frames(tmp_path):
    script = write(
        tmp_path / "wrong.py",
        """
        import triton, triton.language as tl

        @triton.jit
        def kernel():
            tl.arange(0, 4) + tl.arange(0, 8)

        kernel[(1,)]()
        """,
    )
    _, errors = command("run", script, status=1)
    assert "kernel[(1,)]()" in errors and "tl.arange(0, 4) + tl.arange(0, 8)\n    ^" in errors
    assert all("wrong.py" in line for line in errors.splitlines() if line.startswith("  File"))


def test_a_missing_program(capsys):
    assert main(["run", "absent.py"]) == main(["run"]) == 1
    assert capsys.readouterr().err.splitlines() == [
        "tilewright run: there is no file absent.py",
        "hint: name a module, such as pytest, after -m",
        "tilewright run: name a script, or a module after -m",
    ]


def test_importing_the_package_loads_no_compiler():
    loaded = python("-c", "import sys, tilewright.language; tilewright.jit; print(*sys.modules)")[0].split()
    assert "tilewright.runtime.jit" in loaded
    assert not {"llvmlite.binding", "tilewright.frontend", "tilewright.passes", "torch"} & set(loaded)


def test_the_demo_checks_its_kernels(capsys, monkeypatch):
    monkeypatch.setattr("tilewright.cli.demo._milliseconds", lambda *_: 1.0)
    assert main(["demo"]) == 0
    assert "matmul" in capsys.readouterr().out
    monkeypatch.setattr("tilewright.cli.demo._softmax", lambda x: x)
    assert main(["demo"]) == 1
    assert "WRONG: softmax" in capsys.readouterr().out


def test_info_says_what_is_missing(capsys, monkeypatch):
    monkeypatch.setattr("tilewright.targets.nvidia.tools.find_program", lambda name: None)
    assert main(["info"]) == 0
    lines = {line[:12].strip(): line[12:] for line in capsys.readouterr().out.splitlines()}
    assert "threads" in lines["cpu"]
    assert lines["ptxas"].startswith("missing") and "pip install" in lines["ptxas"]
