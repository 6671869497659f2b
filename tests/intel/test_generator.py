"""The process in which LLVM writes SPIR-V."""

import os
import signal
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from intel.building import compilation_for, complaints, needs_validator
from processes import python, write

import tilewright
import tilewright.language as tl
from tilewright.errors import InternalError
from tilewright.targets.intel import build
from tilewright.targets.intel.spirv import codegen
from tilewright.targets.intel.spirv.codegen import TRIPLE, generate_spirv

needs_fork = pytest.mark.skipif(sys.platform == "win32", reason="there, each module has a process of its own")


def module(branches=1, type="i32"):
    arms = "".join(
        f"br i1 %c, label %a{n}, label %b{n}\na{n}: store {type} %v, ptr addrspace(1) %p\nbr label %b{n}\nb{n}:\n"
        for n in range(branches)
    )
    return f"""target triple = "{TRIPLE}"
define spir_kernel void @k(ptr addrspace(1) %p, i32 %n) {{
%v = load {type}, ptr addrspace(1) %p
%c = icmp eq i32 %n, 0
{arms}ret void
}}"""


def generator_process():
    generate_spirv(module())
    return codegen._running[os.getpid()]._process


@needs_validator
def test_many_modules_from_one_process_are_valid():
    """LLVM remembers the labels of an earlier module whose function had the same address."""
    modules = [generate_spirv(module(1 + number % 5)) for number in range(30)]
    assert modules == modules[:5] * 6 and {complaints(each) for each in modules[:5]} == {None}


@tilewright.jit
def fill(out, N: tl.constexpr):
    tl.store(out + tl.arange(0, 32), N)


@pytest.mark.parametrize(("text", "reason"), [(module(type="bfloat"), "bfloat"), ("nonsense", "parsing error")])
def test_a_failure_of_llvms_comes_with_a_reproducer(text, reason, monkeypatch, tmp_path):
    expected = generate_spirv(module())
    monkeypatch.setattr(build, "emit_llvm", lambda *arguments, **keywords: text)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(InternalError, match=rf"(?s)could not write SPIR-V.*{reason}.*fault in Tilewright") as caught:
        _ = compilation_for("bmg", fill, np.zeros(32, "i4"), -1).build
    assert "Traceback" not in str(caught.value) and generate_spirv(module()) == expected


@needs_fork
@pytest.mark.parametrize("kill", ["kill", "killpg"])
def test_a_generator_that_was_killed_is_replaced(kill):
    expected = generate_spirv(module())
    getattr(os, kill)(generator_process().pid, signal.SIGKILL)
    assert [generate_spirv(module()) for _ in range(3)] == [expected] * 3


@needs_fork
def test_an_interrupted_request_leaves_no_answer_for_the_next(monkeypatch):
    def interrupt(file):
        raise KeyboardInterrupt

    expected, process = generate_spirv(module()), generator_process()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(codegen.pickle, "load", interrupt)
        generate_spirv(module(9))
    assert process.returncode == -signal.SIGKILL and generate_spirv(module()) == expected


def test_threads_get_their_own_kernels():
    compilations = [compilation_for("bmg", fill, np.zeros(32, "i4"), 0x5A5A00 + n) for n in range(8)]
    with ThreadPoolExecutor(4) as pool:
        binaries = list(pool.map(lambda each: each.build.binary, compilations))
    assert all(np.uint32(0x5A5A00 + n).tobytes() in binary for n, binary in enumerate(binaries))


@needs_fork
def test_from_an_archive_with_children_and_an_unfriendly_environment(tmp_path):
    package = Path(tilewright.__file__).parent
    with zipfile.ZipFile(tmp_path / "packed.zip", "w") as archive:
        for path in package.rglob("*.py"):
            archive.write(path, path.relative_to(package.parent))
    write(tmp_path / "generator.py", "raise SystemExit('the module of another program')")
    program = f"""
        import os, signal
        from tilewright.targets.intel.spirv import codegen

        assert "packed.zip" in codegen.__file__
        texts = {[module(1), module(2)]!r}
        expected = list(map(codegen.generate_spirv, texts))
        child = os.fork()
        assert all(codegen.generate_spirv(texts[not child]) == expected[not child] for _ in range(5))
        if child:
            assert os.waitpid(child, 0)[1] == 0
            generator = codegen._running[os.getpid()]
            assert codegen.generate_spirv(texts[0]) == expected[0] and codegen._running[os.getpid()] is generator
            codegen._stop_generator()
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
            assert list(map(codegen.generate_spirv, texts)) == expected
    """
    path = os.pathsep.join(map(str, [tmp_path / "packed.zip", tmp_path]))
    assert python(write(tmp_path / "main.py", program), cwd=tmp_path, PYTHONPATH=path) == ("", "")
