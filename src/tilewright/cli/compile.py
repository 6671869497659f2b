"""`tilewright compile`."""

from __future__ import annotations

import argparse
import ast
import runpy
import sys
from pathlib import Path
from typing import Any

from tilewright.compat import install_as_triton
from tilewright.compiler.compilation import Compilation
from tilewright.errors import TilewrightError
from tilewright.ir.types import I1, PointerType
from tilewright.language.dtypes import parse_dtype, pointer_type
from tilewright.language.function import KernelFunction, KernelParam
from tilewright.language.signature import Dynamic, Spec, Static
from tilewright.runtime.arguments import ALIGNMENT, natural_type
from tilewright.runtime.launchable import KernelInterface, layers
from tilewright.runtime.settings import choose_options, current_settings
from tilewright.targets.base import Target

_OPTIONS = ("num_warps", "num_stages", "maxnreg", "on_spill")
_ARGUMENT_HELP = (
    "a type (x_ptr=*fp16, n=i32, or n=i32:16 for a multiple of 16), or a value (BLOCK=1024, n=4096, bias=None). "
    "Arrays are taken to be 16-byte aligned, unless written as *fp16:1, and not to overlap"
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kernel", metavar="FILE:KERNEL", help="the file is imported, not run as the main program")
    # With "*", argparse would take none of these if an option came first.
    parser.add_argument("arguments", nargs="+", default=[], metavar="NAME=VALUE", help=_ARGUMENT_HELP).required = False
    parser.add_argument("--target", default="cpu", help="cpu (the default), or a GPU such as sm_80 or sm_90")
    parser.add_argument(
        "--stage",
        help="tile, optimized, lanes, llvm, then ptx, sass or cubin for a GPU and asm for the CPU; "
        "or all, into the folder named by -o. The default is ptx or asm",
    )
    parser.add_argument("-o", "--output", type=Path, help="where to write it; by default, standard output")
    for name in ("--num-warps", "--num-stages", "--maxnreg"):
        parser.add_argument(name, type=int, metavar="N")
    parser.add_argument("--on-spill", choices=("error", "warn", "ignore"))


def main(arguments: argparse.Namespace) -> int:
    target = _target(arguments.target)
    defaults = current_settings().options  # before the alias changes them
    kernel = _find_kernel(arguments.kernel)
    function = layers(kernel)[-2]
    configs = next((layer.configs for layer in layers(kernel) if getattr(layer, "configs", None)), None)
    tuned = configs[0].all_kwargs() if configs else {}
    chosen = {name: value for name in _OPTIONS if (value := getattr(arguments, name)) is not None}
    options = choose_options(defaults, tuned | chosen, target.ignored_options)
    compilation = Compilation(function, _specs(function, arguments.arguments, tuned), options, target)

    is_gpu = arguments.target != "cpu"
    _write(compilation, arguments.stage or ("ptx" if is_gpu else "asm"), arguments.output, is_gpu)
    if is_gpu:
        from tilewright.runtime.cuda.program import check_spills

        summary = "{arch}: {registers} registers, {spill_bytes} bytes spilled, {shared} bytes of shared memory"
        print(f"{compilation.name} for {summary.format_map(compilation.build.metadata)}", file=sys.stderr)
        check_spills(compilation)
    return 0


def _target(name: str) -> Target:
    if name == "cpu":
        from tilewright.targets.cpu.target import CpuTarget

        return CpuTarget()
    from tilewright.targets.nvidia.target import NvidiaTarget

    return NvidiaTarget(name)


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


def _specs(function: KernelFunction, words: list[str], tuned: dict[str, Any]) -> dict[str, Spec]:
    if bare := [word for word in words if not word.partition("=")[2]]:
        raise TilewrightError(f"{bare[0]} needs a type or a value", hint=f"write NAME=, then {_ARGUMENT_HELP}")
    given = {name: text for name, _, text in (word.partition("=") for word in words)}
    if unknown := [name for name in given if name not in function.arg_names]:
        hint = f"it takes {', '.join(function.arg_names)}"
        raise TilewrightError(f"{function.__name__} has no parameter {unknown[0]}", hint=hint)
    specs, missing = {}, []
    for param in function.params:
        if param.name in given:
            specs[param.name] = _parse(param, given[param.name])
        elif param.name in tuned or param.has_default:
            specs[param.name] = _from_value(param, tuned.get(param.name, param.default))
        elif param.declared_type:
            specs[param.name] = _from_type(param.declared_type, None)
        else:
            missing.append(param)
    if missing:
        example = " ".join(
            f"{p.name}=64" if p.is_constexpr else f"'{p.name}=*fp32'" if "ptr" in p.name.lower() else f"{p.name}=i32"
            for p in missing
        )
        names = ", ".join(param.name for param in missing)
        raise TilewrightError(f"give a type or a value for {names}", hint=f"for example, {example}")
    return specs


def _parse(param: KernelParam, text: str) -> Spec:
    try:
        return _from_value(param, ast.literal_eval(text))
    except (ValueError, SyntaxError):
        spelled, _, multiple = text.partition(":")
    type = parse_dtype(spelled)
    if param.is_constexpr:
        return Static(type or text)
    if type is None or multiple not in ("", "1", str(ALIGNMENT)):
        raise TilewrightError(f"{param.name}={text} is neither a type nor a value", hint=f"give {_ARGUMENT_HELP}")
    return _from_type(type, int(multiple) if multiple else None)


def _from_type(type: Any, multiple: int | None) -> Spec:
    if isinstance(type, pointer_type):
        return Dynamic(PointerType(I1) if type.element_ty.is_bool() else type.ir, multiple or ALIGNMENT, disjoint=True)
    return Dynamic(type.ir, multiple or 1)


def _from_value(param: KernelParam, value: Any) -> Spec:
    """What a launch with this value would tell the compiler."""
    if param.is_constexpr or not isinstance(value, int | float):
        return Static(value)
    type = param.declared_type.ir if param.declared_type else natural_type(value)
    if type.is_float or type is I1 or param.do_not_specialize:
        return Dynamic(type)
    return Dynamic(type, 1 if value % ALIGNMENT else ALIGNMENT, value == 1)


def _write(compilation: Compilation, stage: str, output: Path | None, is_gpu: bool) -> None:
    if stage in ("all", "cubin") and output is None:
        raise TilewrightError(f"--stage {stage} needs -o")
    stages = {name: text.encode() for name, text in compilation.record.stages.items()}
    if is_gpu:
        stages["cubin"] = compilation.build.binary
    if is_gpu and stage == "sass":
        from tilewright.targets.nvidia.tools import require_program

        require_program("nvdisasm")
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
