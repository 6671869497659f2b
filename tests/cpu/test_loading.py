"""Code reaches its constants by 32-bit distances, so all of a kernel must be loaded in one place."""

from processes import python, write

PROGRAM = """
    import mmap

    import numpy as np

    import tilewright
    import tilewright.language as tl
    from tilewright.runtime.native.loader import Library
    from tilewright.targets.cpu import abi

    @tilewright.jit
    def scaled(x):
        tl.store(x + tl.arange(0, 8), tl.load(x + tl.arange(0, 8)) * 1.5)

    binary = scaled[(1,)](np.ones(8, np.float32)).compilation.build.binary
    pages, huge = [], []
    for _ in range(100):
        pages.append([mmap.mmap(-1, mmap.PAGESIZE) for _ in range(200)])
        huge.append(mmap.mmap(-1, 5 << 30, mmap.MAP_PRIVATE, prot=0))
    for group in pages[-8:]:
        group[-1].close()  # now the only gaps are single pages, gigabytes apart
    print(Library(binary, [abi.ENTRY], {})[abi.ENTRY])
"""


def test_a_kernel_loads_among_huge_arrays(tmp_path):
    address, _ = python(write(tmp_path / "program.py", PROGRAM))
    assert int(address)
