"""Saved tuning results. The samples are files as a release wrote them: never change one."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import tilewright
import tilewright.language as tl
from tilewright import Config
from tilewright.runtime.tuning.saved import SavedResult

SAMPLES = Path(__file__).parent / "saved_tuning"
CONFIGS = [Config({"BLOCK": 16}), Config({"BLOCK": 64}, num_warps=8, maxnreg=128)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    return tmp_path / "tuning"


@tilewright.jit
def fill(out, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + offsets, BLOCK, offsets < n)


def chosen(n=100, configs=CONFIGS, **settings):
    """The block that a new tuner launches with."""
    out = np.zeros(n, np.int32)
    tilewright.autotune(configs, key=[], **settings)(fill)[lambda meta: (tilewright.cdiv(n, meta["BLOCK"]),)](out, n)
    return out[-1]


def reverse_ranking(folder):
    (path,) = folder.glob("1/*.json")
    stored = json.loads(path.read_text())
    stored["ranking"].reverse()
    path.write_text(json.dumps(stored))
    return path


def test_a_sample_of_format_1_is_found_and_read(folder):
    shutil.copytree(SAMPLES, folder)
    saved = SavedResult("fill", "def fill(out):\n    pass\n", "cpu znver3 x2", (100, "torch.float32"), 4, CONFIGS)
    assert list(saved.load().items()) == [(CONFIGS[1], 0.25), (CONFIGS[0], 1.5)]


def test_the_next_tuner_takes_the_saved_winner(folder):
    winner = chosen()
    reverse_ranking(folder)
    assert chosen() == 80 - winner
    assert chosen(configs=CONFIGS[::-1]) == 80 - winner


def test_the_problem_is_described_as_format_1_has_it(folder):
    chosen()
    (path,) = folder.glob("1/*.json")
    problem = json.loads(path.read_text())["problem"]
    assert problem["source"] == hashlib.sha256(fill.src.encode()).hexdigest()
    assert (problem["kernel"], problem["key"], problem["scale"]) == ("fill", ["'int32'"], 4)
    assert problem["machine"].startswith("cpu ")


def test_another_scale_or_other_configurations_are_tuned_afresh(folder):
    chosen(), chosen(n=100_000), chosen(configs=[*CONFIGS, Config({"BLOCK": 32})])
    assert len(list(folder.glob("1/*.json"))) == 3


@pytest.mark.parametrize("damage", [b"", b"[]", b"\xff\x00", b'{"format": 1}', b'{"format": 1, "problem": 3}'])
def test_a_damaged_file_is_replaced(folder, damage):
    chosen()
    path = reverse_ranking(folder)
    path.write_bytes(damage)
    assert chosen() in (16, 64)
    assert len(json.loads(path.read_text())["ranking"]) == 2


def test_nothing_is_saved_if_the_user_says_so_or_has_hooks(folder):
    chosen(cache_results=False), chosen(pre_hook=lambda named, reset_only=False: None)
    assert not folder.exists()
    chosen(pre_hook=lambda named, reset_only=False: None, cache_results=True)
    assert folder.exists()
