"""Finding and running ocloc: scripts in its place for how it fails, and the real one where it is installed."""

import os
import sys

import pytest

from tilewright.errors import CompilationError, OutOfResources
from tilewright.targets.intel.architectures import LARGE_REGISTERS_OPTION
from tilewright.targets.intel.ocloc import OCLOC_VARIABLE, Ocloc, disassemble, find_ocloc
from tilewright.targets.intel.spirv.codegen import TRIPLE, generate_spirv
from tilewright.targets.intel.zebin import Resources, read_resources

needs_ocloc = pytest.mark.skipif(not find_ocloc(), reason="Intel's ocloc is not installed")


@pytest.fixture(autouse=True)
def leaves_no_files(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("user"))
    yield
    assert os.listdir() == []


@pytest.fixture
def script(tmp_path, monkeypatch):
    if sys.platform == "win32":
        pytest.skip("the scripts need a POSIX shell")

    def install(body):
        program = tmp_path / "bin" / "ocloc"
        program.parent.mkdir(exist_ok=True)
        program.write_text(f"#!/bin/sh\n{body}\n")
        program.chmod(0o755)
        monkeypatch.setenv(OCLOC_VARIABLE, os.path.relpath(program))
        return program

    return install


def test_a_missing_ocloc_says_what_to_install(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv(OCLOC_VARIABLE, raising=False)
    assert find_ocloc() is None
    with pytest.raises(CompilationError, match=r"(?s)not found.*intel-ocloc"):
        Ocloc("bmg")
    monkeypatch.setenv(OCLOC_VARIABLE, "nowhere")
    with pytest.raises(CompilationError, match="'nowhere', which is not a program"):
        find_ocloc()


def test_the_key_follows_the_device_the_program_and_its_compiler_and_runs_nothing(script, tmp_path):
    script(f"touch '{tmp_path}/ran'")
    keys = [Ocloc("bmg").key, Ocloc("pvc").key]
    assert Ocloc("bmg").key == keys[0]
    (tmp_path / "lib").mkdir()
    for content in ("old", "newer"):
        (tmp_path / "lib" / "libigc.so.2").write_text(content)
        keys.append(Ocloc("bmg").key)
    script(f"touch '{tmp_path}/ran' # newer")
    assert len({*keys, Ocloc("bmg").key}) == 5 and not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        ("touch build.log; kill -KILL $$", CompilationError, "for bmg: it was killed by signal 9"),
        ("exit 0", CompilationError, "exit status 0"),
        ("echo error: no; echo error: no >&2; echo Command was: x; exit 1", CompilationError, "for bmg: no$"),
        ("echo error: total scratch space exceeds HW supported limit; exit 1", OutOfResources, "smaller blocks"),
    ],
)
def test_failures(script, body, error, message):
    script(body)
    with pytest.raises(error, match=message):
        Ocloc("bmg").finalize(b"", "")


def test_a_program_for_another_system(script):
    script("").write_bytes(b"\0\0\0\0")
    with pytest.raises(CompilationError, match="cannot be run"):
        Ocloc("bmg").finalize(b"", "")


def holding(count, type="float"):
    """A kernel whose lanes each hold this many values at once."""
    loads = [f"%v{n} = load volatile {type}, ptr addrspace(1) %own" for n in range(count)]
    sums = [f"%w{n} = fadd {type} %v{n}, %v{count - 1}" for n in range(count)]
    stores = [f"store volatile {type} %w{n}, ptr addrspace(1) %own" for n in range(count)]
    body = "\n".join([*loads, *sums, *stores])
    return generate_spirv(f"""target triple = "{TRIPLE}"
declare spir_func i64 @_Z13get_global_idj(i32)
define spir_kernel void @k(ptr addrspace(1) %p) !intel_reqd_sub_group_size !0 {{
%id = call spir_func i64 @_Z13get_global_idj(i32 0)
%own = getelementptr {type}, ptr addrspace(1) %p, i64 %id
{body}
ret void
}}
!0 = !{{i32 16}}""")


@needs_ocloc
def test_a_kernel_that_spills_fits_the_large_register_file():
    spirv, ocloc = holding(180), Ocloc("bmg")
    small = read_resources(ocloc.finalize(spirv, ""))
    assert small.registers == 128 and (180 - 128) * 64 <= small.spill_bytes <= 180 * 64
    assert read_resources(ocloc.finalize(spirv, LARGE_REGISTERS_OPTION)) == Resources(256, 0, 0, 16)


@needs_ocloc
def test_disassembly():
    assembly = disassemble(Ocloc("pvc").finalize(holding(2), ""), "pvc")
    assert assembly.count("store.ugm.d32") == 2 and "EOT" in assembly and "illegal" not in assembly
    with pytest.raises(CompilationError, match="could not disassemble"):
        disassemble(b"no binary", "pvc")


@needs_ocloc
def test_real_refusals():
    with pytest.raises(CompilationError, match=r"(?s)for future: Could not determine device.*too old"):
        Ocloc("future").finalize(holding(1), "")
    with pytest.raises(CompilationError, match=r"for dg2: .*Double type is not supported"):
        Ocloc("dg2").finalize(holding(1, "double"), "")
