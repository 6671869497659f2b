"""Runs under the Python that has upstream Triton: compiles one kernel of `kernels.py` for each line of JSON."""

import json
import sys
import traceback

import kernels
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


def build(kernel, arch, signature, constants, aligned, options):
    function = getattr(kernels, kernel)
    types = {name: signature.get(name, "constexpr") for name in function.arg_names}
    hints = {(function.arg_names.index(name),): [["tt.divisibility", 16]] for name in aligned}
    source = ASTSource(function, types, constants, hints)
    built = triton.compile(source, target=GPUTarget("cuda", arch, 32), options=options)
    return {
        "ptx": built.asm["ptx"],
        "threads": 32 * built.metadata.num_warps,
        "shared": built.metadata.shared,
        "scratch": built.metadata.global_scratch_size,
        "descriptors": built.metadata.tensordesc_meta,
    }


for line in sys.stdin:
    try:
        reply = build(**json.loads(line))
    except Exception:
        reply = {"error": traceback.format_exc()}
    print(json.dumps(reply), flush=True)
