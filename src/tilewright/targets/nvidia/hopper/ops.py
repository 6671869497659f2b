"""The tile operations of the Hopper schedule.

A *channel* is some rings that the producer fills and the consumers empty, a slot at a time. It is named by the buffer
of its mbarriers: a full one and an empty one for each slot. Every thread keeps its own place in each channel.
"""

from __future__ import annotations

from tilewright.ir import rules
from tilewright.ir.kinds import OpKind
from tilewright.targets.gpu import ops as gpu

# a, b, accumulator, condition, then the buffer and slot of each operand that is in shared memory. Such an operand is an
# undefined constant of its type, and `inner` has the axis along which its elements are adjacent, or None. The result
# may only be awaited, or be the accumulator of this operation's next round. It is the accumulator if not `condition`.
MULTIPLY = OpKind("hopper.multiply", None, 1, rules.anything, attrs=("inner",))
# The result of a multiply, if any, then the buffers and slots that it read. Waits until `pending` are in flight.
AWAIT = OpKind("hopper.await", None, None, rules.anything, attrs=("pending",))

# Sets up the channels that are its operands, with all threads. Gives the number of the warp.
START = OpKind("hopper.start", None, 1, rules.anything)
SET_REGISTERS = OpKind("hopper.set_registers", 0, 0, rules.anything, attrs=("count", "grows"))
# A channel, then for each of its rings the buffer and a box. Fills the next slot once it is empty.
FETCH = OpKind("hopper.fetch", None, 0, rules.anything, attrs=("inner",))
ACQUIRE = OpKind("hopper.acquire", 1, 1, rules.anything)  # a channel; gives its next slot once that is full
# channel, slot, condition. It `fences` if threads have read the slot themselves, and not only through `wgmma`.
RELEASE = OpKind("hopper.release", 3, 0, rules.anything, attrs=("fences",))
SEND = OpKind("hopper.send", None, 0, rules.anything, attrs=("inner",))  # a buffer, its slot, and a box to store it in

# A box is: whether the copy engine may be used, a tensor map, three coordinates; and for when not, pointers and a mask.
BOX_OPERANDS = 7

gpu.ACCESSES |= {MULTIPLY: gpu.Access.ASYNC_READ, SEND: gpu.Access.ASYNC_READ, AWAIT: gpu.Access.READ}
