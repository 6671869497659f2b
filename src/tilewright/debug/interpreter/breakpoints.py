"""`breakpoint()` in a kernel: the debugger stops at that line, in a frame that holds the kernel's variables."""

from __future__ import annotations

import ast
import contextlib
import sys
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tilewright.debug.interpreter.numbers import Array
from tilewright.errors import Location
from tilewright.ir.graph import Operation

if TYPE_CHECKING:
    from tilewright.debug.interpreter.machine import Machine


class Pointers(NamedTuple):
    """How a pointer is shown: the argument that it is nearest to, and its offsets from that, in elements."""

    base: str
    offsets: Array

    def __repr__(self) -> str:
        return f"{self.base} + {self.offsets}"


def stop(machine: Machine, op: Operation, *values: Array) -> list[Array]:
    variables = {name: _constant(text) for name, text in op.attrs.get("constants", ())}
    for name, operand, value in zip(op.attrs["names"], op.operands, values, strict=True):
        if operand.type.is_pointer and (found := machine.memory.offsets(value, operand.type.pointee.element_bytes)):
            _bind(variables, name, Pointers(*found))
        else:
            _bind(variables, name, value.copy()[()])
    where = op.location or Location("<kernel>", 1)
    # Until Python 3.13 the debugger stops only at the next new line, so the call itself is put on the line before.
    call, after = (ast.parse(text).body[0] for text in ("breakpoint()", "None"))
    ast.increment_lineno(call, max(where.line - 1 - (sys.version_info < (3, 13)), 0))
    ast.increment_lineno(after, where.line - 1)
    code = compile(ast.Module([call, after], []), where.file, "exec")
    exec(code.replace(co_name=where.function or "kernel"), {"np": np, "program_id": machine.program} | variables)
    return []


def _bind(variables: dict[str, Any], name: str, value: Any) -> None:
    """The run-time parts of a tuple or a block pointer, named `pair[1]` and so on, go into one dictionary."""
    whole, _, position = name.removesuffix("]").partition("[")
    variables[whole] = variables.get(whole, {}) | {int(position): value} if position else value


def _constant(text: str) -> Any:
    with contextlib.suppress(ValueError, SyntaxError):
        return ast.literal_eval(text)
    return text
