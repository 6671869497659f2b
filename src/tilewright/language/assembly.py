"""Inline PTX."""

from __future__ import annotations

from typing import Any

from tilewright.errors import CompilationError
from tilewright.ir import ops
from tilewright.ir.types import tile_of
from tilewright.language.constants import unwrap
from tilewright.language.context import builder, flags
from tilewright.language.tensors import as_dtype, broadcast_all, static_int, tensor, to_tensor


def inline_asm_elementwise(
    asm: str,
    constraints: str,
    args: Any,
    dtype: Any,
    is_pure: bool,
    pack: int,
    *,
    _semantic: Any = None,
    _builder: Any = None,
) -> Any:
    """Apply PTX to `pack` elements of each argument at a time. A tuple of types gives a tuple of results.

    Elements narrower than 32 bits are packed into 32-bit registers. `$0`, `$1`, ... are the results' registers and
    then the arguments'. Targets other than NVIDIA translate the common arithmetic instructions.
    """
    asm, constraints, args, dtype = unwrap((asm, constraints, args, dtype))
    if not isinstance(asm, str) or not isinstance(constraints, str) or static_int(pack, "pack") < 1:
        raise CompilationError("inline assembly needs its text and constraints as strings, and a positive `pack`")
    types = [as_dtype(type) for type in (dtype if isinstance(dtype, tuple) else (dtype,))]
    operands = broadcast_all(*map(to_tensor, args))
    shape = operands[0].shape if operands else ()
    op = builder().op(
        ops.INLINE_ASM,
        [operand.handle for operand in operands],
        [tile_of(shape, type.ir) for type in types],
        text=asm,
        constraints=constraints,
        pack=static_int(pack, "pack"),
        **flags(pure=is_pure),
    )
    results = tuple(map(tensor, op.results, types))
    return results if isinstance(dtype, tuple) else results[0]
