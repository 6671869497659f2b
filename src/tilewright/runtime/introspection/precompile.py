"""`triton.compile`: compiling from a signature, with no arguments at hand."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tilewright.compiler.compilation import Compilation
from tilewright.errors import CompilationError
from tilewright.runtime import pytorch
from tilewright.runtime.arrays import HOST
from tilewright.runtime.backends import backend_named
from tilewright.runtime.compiled import CompiledKernel, deferred_launches
from tilewright.runtime.drivers import active_driver, driver_for
from tilewright.runtime.introspection.backend import describe_target, make_backend
from tilewright.runtime.introspection.source import ASTSource
from tilewright.runtime.settings import choose_options, current_settings


def compile(src: ASTSource, target: Any = None, options: Mapping[str, Any] | None = None) -> CompiledKernel:
    """Compile for a `GPUTarget`, which need not be present, or else for the default device."""
    if not isinstance(src, ASTSource):
        raise CompilationError("only an ASTSource can be compiled", hint="Tilewright cannot read Triton's own IR")
    src.fn.check_language()
    if pytorch.pretence and pytorch.pretence.is_own(target):
        target = None  # a kernel for the pretended GPU must run where its tensors really are
    if target and target.backend == HOST.kind and not (own := active_driver()).target.is_host:
        target = None if target == describe_target(own.target, own) else target  # a GPU that runs on host arrays
    backend = make_backend(target) if target else None
    driver = driver_for(HOST, backend.record.name) if backend and target.backend == HOST.kind else active_driver()
    machine = backend.machine() if backend else driver.target
    given = {**src.parse_options(), **(options or {})}
    chosen = choose_options(current_settings().options, given, backend_named(machine.backend).ignored_options)
    kernel = CompiledKernel(Compilation(src.fn, src.arguments(), chosen, machine), driver, source=src)
    if deferred_launches.get() is None:
        kernel.compile()
    return kernel
