"""The program that runs LLVM's SPIR-V back end. It reads a module's text, and answers with SPIR-V's words or text.

That back end is right only once in a process. It keeps the ids of labels in a static table, by the address of their
function, so a later module whose function is allocated there gets ids that are defined twice. It also ends the process
at anything that it cannot translate. So each module has a fresh child of this program, which is forked in advance.
Where there is no `fork`, the program serves one module itself.

It imports nothing of ours, so as to start quickly.
"""

from __future__ import annotations

import os
import pickle
import signal
import sys

import llvmlite.binding as llvm

# A module declares only those that it uses.
_EXTENSIONS = (
    "SPV_EXT_shader_atomic_float_add",
    "SPV_INTEL_2d_block_io",
    "SPV_INTEL_bfloat16_conversion",
    "SPV_INTEL_subgroup_matrix_multiply_accumulate",
)


def _serve() -> None:
    text, as_text = pickle.load(sys.stdin.buffer)
    try:
        module = llvm.parse_assembly(text)
        module.verify()
    except RuntimeError as error:
        sys.exit(str(error))
    machine = llvm.Target.from_triple(module.triple).create_target_machine(opt=0)
    module.data_layout = str(machine.target_data)
    pickle.dump(machine.emit_assembly(module).encode() if as_text else machine.emit_object(module), sys.stdout.buffer)
    sys.stdout.flush()
    os._exit(0)


def main() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.set_option("tilewright", f"--spirv-ext={','.join(f'+{name}' for name in _EXTENSIONS)}")
    if sys.platform != "win32":
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # a caller that ignores it would leave no status to wait for
        while child := os.fork():
            if status := os.waitpid(child, 0)[1]:
                sys.exit(f"it ended with status {os.waitstatus_to_exitcode(status)}")
    _serve()
