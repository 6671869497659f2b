"""`tilewright explain`."""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections import Counter
from pathlib import Path

from tilewright.cli.script import add_script_arguments, run_script
from tilewright.cli.signatures import show_spec
from tilewright.debug.explain import Subject, render_page
from tilewright.errors import TilewrightError
from tilewright.runtime import observers
from tilewright.runtime.backends import REGISTRY, backend_compiling_for
from tilewright.runtime.compiled import CompiledKernel


class _Collector(observers.Observer):
    def __init__(self) -> None:
        self.kernels: list[CompiledKernel] = []

    def loaded(self, kernel: CompiledKernel) -> None:
        kernel.compilation.record  # noqa: B018  (now, while the kernel's globals are as they were)
        self.kernels.append(kernel)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--target",
        help="a GPU such as sm_80 or bmg, which need not be present: the script then runs on the CPU. "
        "With sim:sm_80 it runs on the simulator, and the page counts bank conflicts",
    )
    parser.add_argument("-o", "--output", type=Path, default=Path("explain"), help="the folder for the pages")
    add_script_arguments(parser)


def main(arguments: argparse.Namespace) -> int:
    if (target := arguments.target) and target not in REGISTRY and ":" not in target:
        backend_compiling_for(target).target(target)  # refuses a bad name before the script runs
        target = f"explain:{target}"
    if target:
        os.environ["TILEWRIGHT_TARGET"] = target
    folder = arguments.output.resolve()  # the script may change its working folder
    kernels = (collector := _Collector()).kernels
    observers.add(collector)
    try:
        status = run_script(arguments)
    finally:
        observers.remove(collector)
        if kernels:
            _write_pages(kernels, folder)
    if not kernels and not status:
        raise TilewrightError("the script launched no kernel")
    return status


def _write_pages(kernels: list[CompiledKernel], folder: Path) -> None:
    counts: Counter[str] = Counter()
    for kernel in kernels:
        stem = re.sub(r"\W", "_", kernel.name)[:100]
        counts[stem.lower()] += 1
        path = folder / (f"{stem}.html" if counts[stem.lower()] == 1 else f"{stem}-{counts[stem.lower()]}.html")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            path.write_text(render_page(_subject(kernel)), encoding="utf-8")
        except OSError as error:
            raise TilewrightError(f"cannot write {path}: {error.strerror}") from None
        print(f"wrote {path}", file=sys.stderr)
        advice = [fact for topic, fact in kernel.compilation.record.notes if topic == "advice" and fact.location]
        for line in dict.fromkeys(f"{each.location.file}:{each.location.line}: {each}" for each in advice):
            print(line, file=sys.stderr)


def _subject(kernel: CompiledKernel) -> Subject:
    compilation, report = kernel.compilation, getattr(kernel.program, "report", None)
    source, metadata = compilation.function.source, compilation.build.metadata
    settings = {name: show_spec(spec) for name, spec in compilation.arguments.items()}
    if not compilation.target.is_host:
        settings |= {name: str(getattr(compilation.options, name)) for name in ("num_warps", "num_stages")}
    traffic = {}
    if report:
        for topic in ("bank_conflicts", "global_sectors"):
            by_line = getattr(report, f"{topic}_by_line").items()
            traffic[topic] = {(place.file, place.line): count for place, count in by_line if place}
    target = metadata.get("arch") or str(kernel.driver.info.arch)
    return Subject(
        kernel.name, target, (source.file, source.first_line), settings, compilation.record, metadata, traffic
    )
