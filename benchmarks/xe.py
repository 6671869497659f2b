"""Counts the Xe instructions that Intel's compiler makes of our kernels. It needs ocloc, but no GPU.

A kernel with DPAS is counted by one trip of its inner loop, and any other as a whole, for one sub-group. Counts are not
times: they say nothing of latency, caches or occupancy.
"""

import argparse
import base64
import re
from pathlib import Path
from typing import NamedTuple

from tilewright.compat import install_as_triton
from tilewright.compiler.compilation import Compilation
from tilewright.errors import OutOfResources
from tilewright.options import Options
from tilewright.targets.intel.architectures import ARCHITECTURES
from tilewright.targets.intel.ocloc import Ocloc, disassemble
from tilewright.targets.intel.target import IntelTarget
from tilewright.targets.intel.zebin import read_resources

STAGES = 3
# A `goto` has two labels. The second is where its lanes go, and the first is only where the others may be waiting.
JUMP = re.compile(r"(?:\((?P<guard>[^)]*)\))?\s*(?:jmpi|goto|while)\b.*\b(?P<label>L\d+)")
# On dg2 the compiler adds DPAS of its own, which multiply a register by itself. They are instructions, but no work.
PRODUCT = re.compile(r"\bdpasw?\..* (r\d+):\w+ +(?!\1\.)r\d+\.\d+:")


class Counts(NamedTuple):
    dpas: int = 0
    block_loads: int = 0
    instructions: int = 0
    prefetches: int = 0

    def plus(self, line):
        is_block = "load_block2d" in line
        is_prefetch = is_block and "rd:0;" in line
        own = (bool(PRODUCT.search(line)), is_block and not is_prefetch, 1, is_prefetch)
        return Counts(*(total + each for total, each in zip(self, own, strict=True)))


def count(assembly):
    """Of the innermost loops with the most DPAS, that with the most block loads, and then the shortest."""
    lines, labels = [], {}
    for line in map(str.strip, assembly.splitlines()):
        if line.endswith(":"):
            labels[line[:-1]] = len(lines)
        elif line and line != "illegal" and not line.startswith("//"):
            lines.append(line)
    jumps = {index: found for index, line in enumerate(lines) if (found := JUMP.match(line))}
    targets = {index: labels[found["label"]] for index, found in jumps.items()}
    always = {index for index, found in jumps.items() if not re.search(r"f\d", found["guard"] or "")}
    trips = {(head, end): one_trip(lines, head, end, targets, always) for end, head in targets.items() if head <= end}
    loops = {span: trip for span, trip in trips.items() if trip.dpas}
    inner = [trip for (head, end), trip in loops.items() if not any(head < h and e <= end for h, e in loops)]
    if inner:
        return max(inner, key=lambda trip: (trip.dpas, trip.block_loads, -trip.instructions))
    whole = Counts()
    for line in lines[: max(index for index, line in enumerate(lines) if "EOT" in line) + 1]:
        whole = whole.plus(line)
    return whole


def one_trip(lines, head, end, targets, always):
    """Of the paths from the head to the jump back, that with the most DPAS, then block loads, and then the longest."""
    reaching = {head: Counts()}
    for index in range(head, end):
        if index in reaching:
            successors = [targets[index]] if index in targets else []
            for successor in successors + [index + 1] * (index not in always):
                if successor > index:
                    reaching[successor] = max(reaching.get(successor, Counts()), reaching[index].plus(lines[index]))
    return reaching.get(end, Counts()).plus(lines[end])


def build(case, device):
    target = IntelTarget(ARCHITECTURES[device], Ocloc(device))
    source = case.source([["tilewright.disjoint", 1]])  # as a launch finds, for arrays that do not overlap
    options = Options(num_warps=case.num_warps, num_stages=STAGES)
    metadata = Compilation(source.fn, source.arguments(), options, target).build.metadata
    return base64.b64decode(metadata["native"]), metadata["threads"]


def measure(binary, threads, device):
    """The table's cells, and the instructions for a unit of work: one DPAS, or else one program."""
    assembly, resources = disassemble(binary, device), read_resources(binary)
    counts, sub_groups = count(assembly), threads // resources.simd
    cells = [f"{sub_groups}x{resources.simd}", counts.instructions, counts.dpas, counts.block_loads, counts.prefetches]
    cost = counts.instructions / counts.dpas if counts.dpas else counts.instructions * sub_groups
    return [*cells, resources.registers, resources.spill_bytes], cost, assembly


def main():
    install_as_triton()
    from xe_kernels import CASES

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(CASES)}; by default all")
    parser.add_argument("--device", nargs="+", choices=ARCHITECTURES, default=["bmg", "pvc", "dg2"])
    parser.add_argument("--beside", type=Path, help="a folder of another compiler's zebins, named NAME.DEVICE.bin")
    parser.add_argument("--keep", type=Path, help="a folder for our assembly")
    parser.add_argument("--assembly", type=Path, nargs="+", help="count these files from `ocloc disasm`, and no more")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(CASES):
        parser.error(f"there is no case {min(unknown)}")
    if arguments.assembly:
        for file in arguments.assembly:
            print(file, *(f"{name}={each}" for name, each in count(file.read_text("utf-8"))._asdict().items()))
        return

    def row(cells):
        return "".join(f"{cell:>9}" for cell in cells)

    heading = row(["group", "instr", "dpas", "blocks", "prefetch", "grf", "spill"])
    for device in arguments.device:
        print(f"{device:25}{heading}" + (f"  |{heading}    ratio" if arguments.beside else ""))
        for name in arguments.names or CASES:
            try:
                cells, cost, assembly = measure(*build(CASES[name], device), device)
            except OutOfResources as error:
                print(f"{name:25}    {error.message}")
                continue
            line = f"{name:25}{row(cells)}"
            if arguments.keep:
                arguments.keep.mkdir(parents=True, exist_ok=True)
                (arguments.keep / f"{name}.{device}.asm").write_text(assembly, "utf-8")
            if arguments.beside and (file := arguments.beside / f"{name}.{device}.bin").exists():
                binary = file.read_bytes()
                others, other_cost, _ = measure(binary, CASES[name].num_warps * read_resources(binary).simd, device)
                is_comparable = bool(cells[2]) == bool(others[2])
                line += f"  |{row(others)}" + (f"{cost / other_cost:9.2f}" if is_comparable else "")
            print(line, flush=True)


if __name__ == "__main__":
    main()
