"""The log in which a kernel leaves its prints and its failed assertion. SPIR-V can neither stop nor call the host.

It starts with `HEADER_WORDS` 64-bit words, all zero at the launch. Records of prints follow, in the order in which
programs claimed them. A record is one more than the number of its report, and the program's three ids, as 32-bit
integers; then each value's elements, padded to `ALIGNMENT`. A record that does not fit is counted, but not written.
"""

from __future__ import annotations

CLAIMED = 0  # the word with the bytes that records have asked for
FAILED = 1  # the word with one more than the number of the first assertion's report to fail; its program's ids follow
HEADER_WORDS = 8
RECORD_HEADER = ALIGNMENT = 16  # bytes
ROOM = 16 << 20  # bytes for records, if the kernel prints


def padded(size: int) -> int:
    return size + -size % ALIGNMENT
