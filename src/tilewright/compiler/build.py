"""From the front end's IR to a target's binary. Importing this loads the compiler."""

from __future__ import annotations

from tilewright.compiler.accesses import describe_accesses
from tilewright.compiler.pipeline import optimize
from tilewright.ir.graph import Module
from tilewright.ir.printer import print_module
from tilewright.options import Options
from tilewright.passes.runner import Record, Runner
from tilewright.targets.base import Build, Target


def build_for(target: Target, module: Module, options: Options, record: Record | None = None) -> Build:
    """Optimise the module, in place, and hand it to the target."""
    runner = Runner(options, record)
    runner.step("frontend", module, lambda: None)
    runner.stage("tile", lambda: print_module(module))
    optimize(module, runner)
    runner.stage("optimized", lambda: print_module(module))
    accesses = describe_accesses(module.kernel)
    binary, metadata = target.compile(module, runner)
    return Build(binary, {**metadata, "accesses": accesses})
