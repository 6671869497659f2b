"""Runs Python programs in processes of their own, as a user would."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import tilewright

_SOURCE = str(Path(tilewright.__file__).parent.parent)


def environment(**variables):
    path = os.pathsep.join(filter(None, [_SOURCE, os.environ.get("PYTHONPATH")]))
    return os.environ | {"PYTHONPATH": path} | {name: str(value) for name, value in variables.items()}


def start(*words, cwd=None, **variables):
    command = [sys.executable, *map(str, words)]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, cwd=cwd, env=environment(**variables), stdout=pipe, stderr=pipe, text=True)


def finish(process, status=0):
    """Its output and its errors, once it has ended with this status."""
    try:
        output, errors = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == status, f"{output}\n{errors}"
    return output, errors


def python(*words, status=0, cwd=None, **variables):
    return finish(start(*words, cwd=cwd, **variables), status)


def command(*words, **settings):
    """`tilewright WORDS`."""
    return python("-m", "tilewright", *words, **settings)


def write(path, *texts):
    path.write_text("".join(map(textwrap.dedent, texts)), encoding="utf-8")
    return path
