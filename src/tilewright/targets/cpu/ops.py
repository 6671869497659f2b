"""Operations that only the CPU target has."""

from __future__ import annotations

from tilewright.ir import rules
from tilewright.ir.kinds import Effect, OpKind

# Its operand, laid out as a dot's micro-kernel reads its right side: in contiguous panels of `width` columns.
PACK = OpKind("cpu.pack", 1, 1, rules.unchanged, Effect.NONE, ("width",))

# Lane IR.
TEXT = OpKind("cpu.text", 0, 1, rules.gives_pointer, Effect.NONE, ("text",))  # a NUL-terminated constant
FENCE_STREAMS = OpKind("cpu.fence_streams", 0, 0, rules.anything)  # orders streaming stores before all later ones
