"""`tilewright compile` and `tilewright explain`, with no GPU."""

import importlib.util
import json
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from processes import command, python, write

from tilewright.debug.explain.listings import listings
from tilewright.passes.runner import Record, Step

KERNELS = Path(__file__).parents[2] / "benchmarks" / "kernels.py"
MATMUL = [f"{KERNELS}:matmul", "a_ptr=*fp16", "b_ptr=*fp16", "c_ptr=*fp16", "a_col=1", "b_col=1", "c_col=1", "GROUP=8"]
MATMUL += [f"{name}=i32:16" for name in ("M", "N", "K", "a_row", "b_row", "c_row")]

SCRIPT = """
    import numpy as np, triton, triton.language as tl

    @triton.jit
    def twice(x):
        return x + x  # </script><script>document.title = "markup"</script>

    @triton.jit
    def kernel(a, rows, c, LABEL: tl.constexpr):
        i = tl.arange(0, 32)
        picked = tl.load(a + tl.load(rows + i))
        tile = tl.load(a + i[:, None] * 32 + i[None, :])
        tl.store(c + i[:, None] * 32 + i[None, :], tl.dot(twice(tile), tile) + picked[:, None])

    c = np.zeros((32, 32), np.float32)
    kernel[(1,)](np.ones((32, 32), np.float16), np.zeros(32, np.int32), c, "<b>")
    print(c[0, 0])
"""


def test_the_large_matmul_does_not_spill_and_its_loop_is_tensor_core_work(tmp_path):
    tiles = "BM=128", "BN=256", "BK=64", "--num-warps", 8
    _, summary = command("compile", "--target", "sm_80", "--stage", "all", "-o", tmp_path, *MATMUL, *tiles)
    assert ", 0 bytes spilled" in summary
    assert {path.suffix for path in tmp_path.iterdir()} >= {".tile", ".optimized", ".llvm", ".ptx", ".sass", ".cubin"}
    assert (tmp_path / "matmul.cubin").read_bytes().startswith(b"\x7fELF")
    loops = re.findall(r"(?s)(\.L_x_\d+):(?=(.*?)BRA `\(\1\))", (tmp_path / "matmul.sass").read_text())
    (body,) = (body for _, body in loops if "HMMA" in body)
    counts = Counter(re.findall(r"\*/\s+(?:@!?U?P\d\s+)?([A-Z0-9]+)", body))
    assert (counts["HMMA"], counts["LDSM"], counts["LDGSTS"], counts["BAR"]) == (128, 32, 12, 1)
    assert not counts.keys() & {"LDL", "STL", "FFMA"}


def test_compile_fails_on_a_spill_but_still_writes_the_code():
    softmax = f"{KERNELS}:softmax", "x_ptr=*fp32", "out_ptr=*fp32", "row_stride=4096", "n_cols=i32", "BLOCK=2048"
    ptx, errors = command("compile", *softmax, "--target", "sm_89", "--num-warps", 1, "--maxnreg", 32, status=1)
    assert ".target sm_89" in ptx and re.search(r"softmax spills \d+ bytes", errors)


def test_compile_says_what_is_wrong():
    mistakes = {
        "there is no file missing.py": ["missing.py:add"],
        "it has add, swiglu": [f"{KERNELS}:sub"],
        "sm_70 is too old": [f"{KERNELS}:add", "--target", "sm_70"],
        "give a type or a value for x_ptr, y_ptr, out_ptr, BLOCK": [f"{KERNELS}:add", "n=i32"],
        "n=i33 is neither a type nor a value": [f"{KERNELS}:add", "--target", "sm_80", "n=i33"],
    }
    code = f"from tilewright.cli import main; print([main(['compile', *words]) for words in {[*mistakes.values()]}])"
    statuses, errors = python("-c", code)
    assert statuses == "[1, 1, 1, 1, 1]\n" and all(complaint in errors for complaint in mistakes)


@pytest.fixture(scope="module", params=["cpu", "sm_80"])
def page(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("explain")
    output, _ = command("explain", "--target", request.param, write(folder / "é <i>.py", SCRIPT), cwd=folder)
    assert output == "65.0\n"
    return folder / "explain" / "kernel.html"


def test_the_page_links_every_kind_of_code_to_the_source(page):
    text = page.read_text()
    assert text.count("</script>") == 2 and not re.search(r"(src|href)=", text)
    data = json.loads(re.search(r'type="application/json">(.*?)</script>', text)[1])
    assert [section["lines"][0].split("(")[0] for section in data["sources"]] == ["def kernel", "def twice"]
    doubling = data["places"].index([data["sources"][0]["file"], 6])
    steps = {step["name"]: step["lines"] for step in data["steps"]}
    for name in ("frontend", "llvm", *(("ptx", "sass") if data["target"] == "sm_80" else ("asm",))):
        assert any(place == doubling for _, place, _ in steps[name]), name
    kinds = {data["places"][note["place"]][1]: note["kind"] for note in data["notes"] if note["topic"] == "access"}
    assert kinds[12] == "vector"
    if data["target"] == "sm_80":
        assert {"layout", "swizzle", "vectorizer"} <= {note["topic"] for note in data["notes"]}
        assert data["attempts"][0]["kept"] and "registers" in [label for _, label in data["figures"]]


@pytest.mark.skipif(not shutil.which("chromium"), reason="there is no browser")
def test_the_page_works_in_a_browser(page, tmp_path):
    flags = "--headless", "--no-sandbox", "--disable-background-networking", f"--user-data-dir={tmp_path}", "--dump-dom"
    document = subprocess.run(["chromium", *flags, f"{page.as_uri()}#llvm:12"], capture_output=True, timeout=60).stdout
    shown = document.decode().partition('<script id="data"')[0]
    assert "<title>kernel · Tilewright</title>" in shown and "LABEL='&lt;b&gt;'" in shown
    assert re.search(r'class="line chosen"[^>]*> *tile = tl\.load', shown) and shown.count("line chosen") > 1


def test_a_pass_is_shown_by_what_it_changed():
    before = 'func @k() {\n  %0 = a loc("f.py":1:0)\n  %1 = b loc("f.py":2:0)\n  use %1, f32 1.5 loc("f.py":3:0)\n}'
    after = 'func @k() {\n  %0 = b loc("f.py":2:0)\n  use %0, f32 1.25 loc("f.py":3:0)\n}'
    record = Record()
    record.passes += Step("first", before), Step("second", after), Step("third", after)
    _, changed, idle = listings(record)
    assert [(line.mark, line.place[1]) for line in changed.lines[1:-1]] == [("-", 1), ("", 2), ("-", 3), ("+", 3)]
    assert idle.lines is None


@pytest.mark.skipif(not importlib.util.find_spec("liger_kernel"), reason="liger-kernel is not installed")
def test_ligers_operations_on_the_simulator():
    program = Path(__file__).parents[1] / "compat" / "programs" / "liger_operations.py"
    errors = json.loads(command("run", "--target", "sim:sm_80", program)[0].splitlines()[-1])
    assert len(errors) == 12
    for name, found in errors.items():
        assert max(found) < (1e-2 if name.endswith("bfloat16") else 2e-6), name


def test_a_spill_only_warns_under_the_alias(tmp_path):
    script = """
        import numpy as np, triton, triton.language as tl

        @triton.jit
        def centre(x):
            row = tl.load(x + tl.arange(0, 2048))
            tl.store(x + tl.arange(0, 2048), row - tl.max(row))

        centre[(1,)](np.ones(2048, np.float32), num_warps=1, maxnreg=32)
    """
    _, errors = command("run", "--target", "sim:sm_80", write(tmp_path / "spill.py", script))
    assert re.search(r"SpillWarning: centre spills \d+ bytes", errors)
