"""Narrows each element of an accumulator just before it is used.

Intel's compiler gives a lone half a whole register, and frees an accumulator's eight only together. A tile that is
narrowed all at once, and then goes out in chunks, would need twice its registers.

    %a = cast (extract %v, 0); %b = cast (extract %v, 1)      ->      %a = cast (extract %v, 0); store %a; barrier
    store %a; barrier; store %b                                       %b = cast (extract %v, 1); store %b
"""

from __future__ import annotations

from tilewright.ir import ops
from tilewright.ir.clone import clone_op
from tilewright.ir.graph import Function
from tilewright.ir.loops import Loops
from tilewright.ir.match import made_by
from tilewright.ir.types import F32
from tilewright.ir.values import Value


def sink_narrowing(function: Function) -> None:
    loops = Loops(function)
    for cast in list(function.ops(ops.CAST)):
        uses, loop = list(cast.result.uses), loops.innermost(cast.home)
        blocks = {user.home for user, _ in uses}
        is_narrowing = cast.operands[0].type is F32 and cast.result.type.bits < 32
        if not is_narrowing or len(blocks) < len(uses) or any(loops.innermost(each) is not loop for each in blocks):
            continue
        extract = made_by(cast.operands[0], ops.EXTRACT)
        for user, index in uses:
            mapping: dict[Value, Value] = {}
            for op in filter(None, (extract, cast)):
                user.home.insert(clone_op(op, mapping), user)
            user.set_operand(index, mapping[cast.result])
        cast.erase()
