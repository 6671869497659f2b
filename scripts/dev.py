#!/usr/bin/env python3
"""Runs a task in .venv, which it first makes and fills with what the task needs.

Words after the task go to its last command: `dev.py test -k softmax`, `dev.py bench shapes`.
"""

import argparse
import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

if sys.version_info < (3, 11):  # noqa: UP036 (this runs before pip can say so)
    sys.exit("Tilewright needs Python 3.11 or later")

import tomllib

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = ENVIRONMENT / "bin"


class Task(NamedTuple):
    project: str  # with its extras
    groups: tuple[str, ...]  # of pyproject.toml's dependency groups
    commands: tuple[str, ...]


TASKS = {
    "demo": Task(".", (), ("tilewright demo",)),
    "test": Task(".[test]", ("frameworks", "triton-libraries"), ("pytest -q -n auto --dist loadfile",)),
    "lint": Task(".", ("linters",), ("ruff check", "ruff format --check", "mypy", "lint-imports --no-logo")),
    "bench": Task(".", ("frameworks", "peers"), ("python benchmarks/cpu.py",)),
}


def run(*words):
    print("+", shlex.join(map(str, words)), flush=True)
    path = os.pathsep.join([str(PROGRAMS), os.environ.get("PATH", os.defpath)])
    return subprocess.run(words, cwd=ROOT, env=os.environ | {"PATH": path}).returncode


def must(*words):
    if status := run(*words):
        sys.exit(status)


def install(name, task):
    """Does nothing if the task was installed from the same pyproject.toml."""
    settings, stamp = (ROOT / "pyproject.toml").read_text(encoding="utf-8"), ENVIRONMENT / f"installed-for-{name}"
    if stamp.exists() and stamp.read_text(encoding="utf-8") == settings:
        return
    if not (PROGRAMS / "pip").exists():
        must(sys.executable, "-m", "venv", ENVIRONMENT)
    groups = tomllib.loads(settings)["dependency-groups"]
    must("pip", "install", "--quiet", "--editable", task.project)
    for group in task.groups:
        alone = ["--no-deps"] if group == "triton-libraries" else []  # they ask for upstream Triton
        must("pip", "install", "--quiet", *alone, *groups[group])
    must("python", "-m", "compileall", "-q", "src")  # as installing a wheel would
    stamp.write_text(settings, encoding="utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("words", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    task = TASKS[arguments.task]
    install(arguments.task, task)
    commands = [command.split() for command in task.commands]
    commands[-1] += arguments.words
    return max(abs(run(*command)) for command in commands)


if __name__ == "__main__":
    sys.exit(main())
