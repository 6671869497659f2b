"""What a sanitized kernel and its launcher share.

The kernel has two more parameters. The first is a table of i64, laid out below. The second has a u16 cell for each
element that the kernel may store to, holding the tag of the last program that did. Tags rise from launch to launch,
so the cells seldom need clearing.
"""

# The first program to fail fills these in: 1 + the index of its check, its three ids, and then the details.
CHECK, PROGRAM, DETAILS = 0, 1, 4
FIRST_TAG = 8  # that of program 0
TAGS = (1 << 16) - 1  # programs whose numbers differ by a multiple of this share one
_PARAMETERS = 9

# Then, for each parameter: the addresses that it may reach, and what to add to an address, counted in elements, to
# get the number of its cell (0 if it has no cells). An entry before the first stands for pointers of unknown origin.
START, END, CELLS = range(3)
ENTRY_SLOTS = 3
UNKNOWN = -1


def slot(parameter: int, field: int = 0) -> int:
    return _PARAMETERS + (parameter - UNKNOWN) * ENTRY_SLOTS + field
