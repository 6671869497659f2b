"""`python -m tilewright.fuzz`: check a range of seeds, or files that an earlier run wrote."""

from __future__ import annotations

import argparse
import contextlib
import sys
import tempfile
import textwrap
from collections import Counter
from pathlib import Path

from tilewright.fuzz.running import OPTIMIZED, OTHER_UNITS, REFUSED, TOO_LARGE, Failure, check
from tilewright.fuzz.shrinking import shrink
from tilewright.fuzz.statements import IDIOMS, generate, generate_only
from tilewright.fuzz.strays import with_strays
from tilewright.fuzz.tree import Case
from tilewright.fuzz.worker import Worker


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m tilewright.fuzz", description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="kernels to check again, in this process")
    parser.add_argument(
        "--target",
        default="cpu",
        help=f"cpu, {', '.join(OTHER_UNITS)}, opencl, sim:sm_80, sim:bmg, or {OPTIMIZED} for the passes alone",
    )
    parser.add_argument("--sanitize", action="store_true", help="with the sanitizer, which must find nothing")
    parser.add_argument("--strays", action="store_true", help="with an array cut short, on the CPU")
    parser.add_argument("--wide", action="store_true", help="with the 64-bit indices that large arrays get")
    parser.add_argument("--only", nargs="+", choices=IDIOMS, help="small kernels, each of just one of these idioms")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000, help="how many kernels to check")
    parser.add_argument("--keep", type=int, default=3, help="how many failures of each kind to shrink and write")
    parser.add_argument("--output", type=Path, default=Path("fuzz-failures"), help="the folder for them")
    parser.add_argument("--timeout", type=float, default=120, help="the seconds after which a kernel has hung")
    options = parser.parse_args(arguments)
    if options.files:
        failures = {path: check(path, options.target) for path in options.files}
        for path, failure in failures.items():
            print(f"{path}: {': '.join(failure) if failure else 'agrees'}")
        return any(failures.values())
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Worker(Path(folder), options.timeout)) as worker:
        return _search(worker, options)


def _case(seed: int, options: argparse.Namespace) -> Case:
    idiom = options.only and IDIOMS[options.only[seed % len(options.only)]]
    case = generate_only(idiom, seed, options.sanitize) if idiom else generate(seed, options.sanitize)
    if options.wide:
        case = case._replace(options=case.options | {"wide_indices": True})
    return with_strays(case, seed) if options.strays else case


def _search(worker: Worker, options: argparse.Namespace) -> bool:
    counts: Counter[str] = Counter()
    for seed in range(options.first, options.first + options.count):
        failure = worker.check(_case(seed, options).source(), options.target)
        counts[kind := failure.kind if failure else "agree"] += 1
        if failure and failure not in (TOO_LARGE, REFUSED):
            is_kept = counts[kind] <= options.keep
            print(f"seed {seed}: {kind}", _write_shrunk(worker, seed, failure, options) if is_kept else "", flush=True)
        if counts.total() % 250 == 0:
            print(f"{counts.total()} checked, {counts['agree']} agree", flush=True)
    for kind, count in counts.most_common():
        print(f"{count:6} {kind}")
    return bool(counts.keys() - {"agree", TOO_LARGE.kind, REFUSED.kind})


def _write_shrunk(worker: Worker, seed: int, failure: Failure, options: argparse.Namespace) -> Path:
    def fails_alike(source: str) -> bool:
        found = worker.check(source, options.target)
        return found is not None and found.kind == failure.kind

    case = _case(seed, options)
    if failure.kind != "hang":
        case = shrink(case, lambda smaller: fails_alike(smaller.source()))
        failure = worker.check(case.source(), options.target) or failure
    source = case.source()
    verdict = "fails too" if worker.check(source, OPTIMIZED) else "agrees"
    heading = f"On {options.target}: {failure.detail.rstrip()}\nThe optimised IR, interpreted, {verdict}."
    options.output.mkdir(parents=True, exist_ok=True)
    path = options.output / f"{options.target.replace(':', '-')}-{seed}.py"
    path.write_text(f"{textwrap.indent(heading, '# ', lambda line: True)}\n{source}")
    return path


if __name__ == "__main__":
    sys.exit(main())
