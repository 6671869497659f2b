"""`tilewright compile`."""

from __future__ import annotations

import argparse
import runpy
import sys
from pathlib import Path
from typing import Any

from tilewright.cli.signatures import ARGUMENT_HELP, parse_specs
from tilewright.compat import install_as_triton
from tilewright.compiler.compilation import Compilation
from tilewright.errors import TilewrightError
from tilewright.language.function import KernelFunction
from tilewright.runtime.backends import Backend, backend_compiling_for
from tilewright.runtime.gpu.program import check_spills
from tilewright.runtime.launchable import KernelInterface, layers
from tilewright.runtime.settings import choose_options, current_settings

_OPTIONS = ("num_warps", "num_stages", "maxnreg", "on_spill")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kernel", metavar="FILE:KERNEL", help="the file is imported, not run as the main program")
    # With "*", argparse would take none of these if an option came first.
    parser.add_argument("arguments", nargs="+", default=[], metavar="NAME=VALUE", help=ARGUMENT_HELP).required = False
    parser.add_argument("--target", default="cpu", help="cpu (the default), or a GPU such as sm_80, sm_90 or bmg")
    parser.add_argument(
        "--stage",
        help="tile, optimized, lanes, llvm, then ptx, sass or cubin for NVIDIA, spirv, xe or spv for Intel, "
        "and asm for the CPU; or all, into the folder named by -o. The default is ptx, spirv or asm",
    )
    parser.add_argument("-o", "--output", type=Path, help="where to write it; by default, standard output")
    for name in ("--num-warps", "--num-stages", "--maxnreg"):
        parser.add_argument(name, type=int, metavar="N")
    parser.add_argument("--on-spill", choices=("error", "warn", "ignore"))


def main(arguments: argparse.Namespace) -> int:
    backend = backend_compiling_for(arguments.target)
    target = backend.target(arguments.target)
    defaults = current_settings().options  # before the alias changes them
    kernel = _find_kernel(arguments.kernel)
    function = layers(kernel)[-2]
    configs = next((layer.configs for layer in layers(kernel) if getattr(layer, "configs", None)), None)
    tuned = configs[0].all_kwargs() if configs else {}
    chosen = {name: value for name in _OPTIONS if (value := getattr(arguments, name)) is not None}
    options = choose_options(defaults, tuned | chosen, backend.ignored_options)
    compilation = Compilation(function, parse_specs(function, arguments.arguments, tuned), options, target)

    _write(compilation, backend, arguments.stage or backend.assembly, arguments.output)
    if not target.is_host:
        metadata = compilation.build.metadata
        usage = "{registers} registers, {spill_bytes} bytes spilled" if metadata["registers"] else "registers unknown"
        summary = f"{{arch}}: {usage}, {{shared}} bytes of shared memory".format_map(metadata)
        print(f"{compilation.name} for {summary}", file=sys.stderr)
        check_spills(compilation)
    return 0


def _find_kernel(text: str) -> Any:
    file, _, name = text.rpartition(":")
    if not Path(file).is_file():
        raise TilewrightError(f"there is no file {file or text}", hint="name the kernel as in kernels.py:matmul")
    install_as_triton()
    sys.path.insert(0, str(Path(file).resolve().parent))
    names = runpy.run_path(str(Path(file).resolve()), run_name=Path(file).stem)
    kernels = {key: value for key, value in names.items() if _is_kernel(value)}
    if name not in kernels:
        raise TilewrightError(f"{file} has no kernel {name}", hint=f"it has {', '.join(kernels) or 'none'}")
    return kernels[name]


def _is_kernel(value: Any) -> bool:
    return isinstance(value, KernelInterface) and isinstance(layers(value)[-2], KernelFunction)


def _write(compilation: Compilation, backend: Backend, stage: str, output: Path | None) -> None:
    if stage in ("all", backend.binary) and output is None:
        raise TilewrightError(f"--stage {stage} needs -o")
    stages = {name: text.encode() for name, text in compilation.record.stages.items()}
    if backend.binary:
        stages[backend.binary] = compilation.build.binary
    if require_tool := backend.optional_stages.get(stage):
        require_tool()
    if stage not in (*stages, "all"):
        raise TilewrightError(f"there is no stage {stage} for this target", hint=f"choose from {', '.join(stages)}")
    try:
        if output is None:
            sys.stdout.write(stages[stage].decode())
        elif stage == "all":
            output.mkdir(parents=True, exist_ok=True)
            for name, content in stages.items():
                (output / f"{compilation.name}.{name}").write_bytes(content)
        else:
            output.write_bytes(stages[stage])
    except OSError as error:
        raise TilewrightError(f"cannot write {output or 'the output'}: {error.strerror}") from None
