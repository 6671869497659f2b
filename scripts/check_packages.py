#!/usr/bin/env python3
"""Installs Tilewright as users do, from a wheel and from a git URL, and runs it with no compiler on the PATH.

Each goes into a new environment away from the checkout. The wheel is of the files as they are; the URL gives HEAD.
"""

import os
import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CHILD = "import importlib.metadata, triton; assert importlib.metadata.version('triton') == triton.__version__"


def check(requirement, folder):
    print(f"\n== {requirement}", flush=True)
    venv.create(folder, with_pip=True)
    programs = folder / ("Scripts" if os.name == "nt" else "bin")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "TILEWRIGHT"))}
    subprocess.run([programs / "pip", "install", "--quiet", requirement], env=inherited, check=True)
    (folder / "parent.py").write_text(
        f"import subprocess, sys\nsubprocess.run([sys.executable, '-c', {CHILD!r}], check=True)"
    )
    bare = inherited | {"PATH": str(programs), "TILEWRIGHT_CACHE_DIR": str(folder / "cache")}
    for words in (["info"], ["demo"], ["run", "parent.py"]):
        subprocess.run([programs / "tilewright", *words], cwd=folder, env=bare, check=True)


def check_contents(wheel):
    """The demo reads only some of the files that are not Python, so look for them all."""
    with zipfile.ZipFile(wheel) as archive:
        packed = set(archive.namelist())
    files = [path.relative_to(ROOT / "src") for path in (ROOT / "src" / "tilewright").rglob("*") if path.is_file()]
    wanted = {path.as_posix() for path in files if path.suffix != ".pyc" and not path.name.startswith(".")}
    if absent := sorted(wanted - packed):
        sys.exit(f"the wheel lacks {', '.join(absent)}")


def main():
    with tempfile.TemporaryDirectory(prefix="tilewright packages ") as name:
        scratch = Path(name)
        subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", scratch, ROOT], check=True)
        (wheel,) = scratch.glob("*.whl")
        check_contents(wheel)
        check(wheel, scratch / "from-wheel")
        if (ROOT / ".git").exists():
            check(f"git+{ROOT.as_uri()}", scratch / "from-git")


if __name__ == "__main__":
    main()
