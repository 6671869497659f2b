"""Kernels work wherever their text comes from."""

import linecache

import numpy as np
import pytest
from evaluating import import_file

import tilewright
import tilewright.language as tl

TEXT = '''\
import tilewright
import tilewright.language as tl

if True:
    @tilewright.jit
    def füllen(ausgabe, 数: tl.constexpr):
        """A docstring
with a line at the margin."""
# and a comment there
        größe = tl.arange(0, 数) + \\
  1
        tl.store(ausgabe + größe - 1, größe)
'''


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.replace("    ", "\t").rstrip().encode(),
        ("# coding: latin-1\n" + TEXT.replace("数", "n")).encode("latin-1"),
    ],
    ids=["plain", "crlf and bom", "tabs", "latin-1"],
)
def test_files(content, tmp_path, launch):
    path = tmp_path / 'a "name" with spaces é.py'
    path.write_bytes(content)
    out = np.zeros(3, "i4")
    launch(import_file(path).füllen, (1,), out, 3)
    assert out.tolist() == [1, 2, 3]


def test_a_notebook_cell_that_is_run_again(monkeypatch):
    """IPython keeps a cell's text in `linecache`, under a name that is no file."""
    namespace, out = {"tilewright": tilewright, "tl": tl}, np.zeros(1, "i4")
    for number in (1, 2):
        name, cell = "<ipython-input-7>", f"@tilewright.jit\ndef put(out):\n    tl.store(out, {number})\n"
        monkeypatch.setitem(linecache.cache, name, (len(cell), None, cell.splitlines(keepends=True), name))
        exec(compile(cell, name, "exec"), namespace)
        namespace["put"][(1,)](out)
        assert out == number


def test_text_that_was_not_kept_is_refused():
    namespace = {"tilewright": tilewright}
    exec("@tilewright.jit\ndef lost(out):\n    pass", namespace)
    with pytest.raises(tilewright.CompilationError, match="source of lost cannot be read"):
        namespace["lost"][(1,)](np.zeros(1))


def test_rewritten_text_and_captured_values():
    amount = 5

    @tilewright.jit
    def add(out):
        tl.store(out, tl.load(out) + amount)

    out = np.zeros(1, "i4")
    add[(1,)](out)
    amount = 7
    add[(1,)](out)
    add._unsafe_update_src(add.src.replace("+", "*"))
    add[(1,)](out)
    assert out == (5 + 7) * 7


def test_a_class_of_settings_is_watched():
    class Settings:
        AMOUNT = 5

    @tilewright.jit
    def put(out):
        tl.store(out, Settings.AMOUNT)

    out = np.zeros(1, "i4")
    for Settings.AMOUNT in (5, 5, 6):
        put[(1,)](out)
        assert out == Settings.AMOUNT


def test_an_aggregates_operators_count_in_the_cache_key():
    def key_with(amount):
        @tl.aggregate
        class Empty:
            @tilewright.jit
            def __neg__(self):
                return amount

        @tilewright.jit
        def put(out):
            tl.store(out, -Empty())

        return put.cache_key

    assert key_with(1) == key_with(1) != key_with(2)
