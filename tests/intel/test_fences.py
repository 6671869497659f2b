"""What orders global memory: in the IR, and in the code that Intel's compiler makes of it."""

import re

import numpy as np
import pytest
from intel.building import assembly_of, compilation_for, needs_ocloc
from irtext import check_pass

import tilewright
import tilewright.language as tl
from tilewright.ir import ops
from tilewright.ir.parser import parse_module
from tilewright.ir.verifier import verify
from tilewright.options import Options
from tilewright.passes.runner import Runner
from tilewright.targets.intel.architectures import ARCHITECTURES
from tilewright.targets.intel.build import context_for
from tilewright.targets.intel.fences import ORDERS_GLOBAL, fence_accesses
from tilewright.targets.intel.passes import INTEL


def kernel_text(body):
    return f"""func @k(%x: ptr<f32>, %y: ptr<f32>, %z: ptr<f32> {{disjoint = true}}) {{
      %i = arange : i32[128]
      %xs = splat %x : ptr<f32>[128]
      %ys = splat %y : ptr<f32>[128]
      %zs = splat %z : ptr<f32>[128]
      %px = addptr %xs, %i : ptr<f32>[128]
      %py = addptr %ys, %i : ptr<f32>[128]
      %pz = addptr %zs, %i : ptr<f32>[128]
      {body.replace("ON", "i1[128] 1").replace("ZERO", "f32[128] 0.0")}
      return
    }}"""


SUM = """
    %v = load %pz, ON, ZERO : f32[128]
    %s = reduce %v {axis = 0, combine = @add} : f32
    %t = splat %s : f32[128]
"""
ADD = "\nfunc @add(%a: f32, %b: f32) -> (f32) {\n %c = add %a, %b : f32\n return %c\n}"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("store %px, ZERO, ON\n %v = load %py, ON, ZERO : f32[128]\n store %pz, %v, ON", "store global load store"),
        ("%v = load %px, ON, ZERO : f32[128]\n store %px, %v, ON", "load store"),
        ("barrier", "global"),
        (f"{SUM} store %pz, %t, ON", "load local store"),
        # A reduction's own barrier does not order global memory, so it cannot serve the stores too.
        (f"store %px, ZERO, ON {SUM} store %py, %t, ON", "store load local global store"),
        (
            'store %pz, ZERO, ON\n %o = atomic %px, ZERO, ON {op = "xchg", sem = "release", scope = "gpu"} : f32[128]',
            "store global intel.fence atomic",
        ),
    ],
)
def test_fence_global_memory(body, expected):
    module, runner = parse_module(kernel_text(body) + ADD), Runner(Options())
    runner.run(module, INTEL, context_for(ARCHITECTURES["bmg"], 32, runner))
    verify(module)

    def describe(op):
        if op.kind is ops.BARRIER:
            return "global" if ORDERS_GLOBAL in op.attrs else "local"
        is_local = op.operands and getattr(op.operands[0].type, "space", "") == "shared"
        return op.kind.name if op.effects and not is_local and op.kind is not ops.EXTERN else ""

    assert " ".join(filter(None, map(describe, module.kernel.ops()))) == expected


def fence(sem, scope="gpu"):
    return f'\nintel.fence {{sem = "{sem}", scope = "{scope}"}}\n'


def update(sem, scope="gpu"):
    return f'%o = atomic %px, ZERO, ON {{op = "add", sem = "{sem}", scope = "{scope}"}} : f32[128]'


POLL = "%v = load %x, i1 1, f32 0.0 {volatile = true} : f32"
FRESH = '%v = load %px, ON, ZERO {cache = ".cv"} : f32[128]'
THROUGH = 'store %px, ZERO, ON {cache = ".wt"}'
LOCK = '%o = cas %x, f32 0.0, f32 1.0, i1 1 {sem = "acquire", scope = "gpu"} : f32'


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (update("acq_rel"), fence("release") + update("relaxed") + fence("acquire")),
        (update("release", "sys"), fence("release", "sys") + update("relaxed", "sys")),
        (update("acquire", "cta"), update("relaxed", "cta") + fence("acquire", "cta")),
        (update("relaxed"), update("relaxed")),
        (LOCK, LOCK),
        (POLL, fence("acq_rel") + POLL),
        (FRESH, fence("acq_rel") + FRESH),
        (THROUGH, THROUGH + fence("release")),
    ],
)
def test_fence_accesses(before, after):
    check_pass(fence_accesses, kernel_text(before), kernel_text(after), inputs=[])


@tilewright.jit
def protocol(flag, x, HOW: tl.constexpr):
    at = tl.arange(0, 128)
    if HOW == "lock":
        while tl.atomic_cas(flag, 0, 1, sem="acquire") != 0:
            pass
        tl.store(x + at, tl.load(x + at) + 1)
        tl.atomic_xchg(flag, 0, sem="release")
    elif HOW == "poll":
        tl.store(x, 1.0)
        while tl.load(flag, volatile=True) == 0:
            pass
    else:
        tl.atomic_add(x + tl.arange(0, 512), 1.0)


@needs_ocloc
@pytest.mark.parametrize(
    ("how", "device", "expected"),
    [
        ("lock", "bmg", "atomic invalidate.gpu none.group load store none.group none.gpu atomic"),
        ("lock", "dg2", "atomic invalidate.tile none.group load store none.group evict.tile atomic"),
        ("poll", "dg2", "store evict.tile load"),
        ("tile", "bmg", "none.gpu atomic invalidate.gpu"),
    ],
)
def test_the_fences_in_the_machine_code(how, device, expected):
    assembly = assembly_of(compilation_for(device, protocol, np.zeros(1, "i4"), np.zeros(512, "f4"), how).build)
    found = " ".join(map("".join, re.findall(r"; (?:fence\.ugm\.(\S+)|(load|store|atomic)\w*\.ugm\S*a64)", assembly)))
    assert re.sub(r"\b(\w+)( \1)+", r"\1", found).endswith(expected)
