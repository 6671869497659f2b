"""A kernel that is right at a limit runs, and one just past it is refused. The front end's tests have more."""

import numpy as np
import pytest
from evaluating import kernel_from

from tilewright import CompilationError

NEST = """
@tilewright.jit
def nest(x, DEPTH):
    if DEPTH > 1:
        if tl.program_id(0) == 0:
            x = nest(x, DEPTH - 1)
    return x + 1
"""


@pytest.mark.parametrize(
    ("body", "most", "result", "complaint"),
    [
        ("y = tl.arange(0, {}) % 2", 2**20, 2**19, "at most 1048576 elements"),
        ("y = tl.sum(x.reshape((2, 2) + (1,) * ({} - 3) + (2,)), 1)", 24, 8, "at most 24 axes"),
        ("y = nest(x, {})", 64, 8 * 65, "depth of 64"),
    ],
    ids=["elements", "axes", "calls"],
)
def test_at_a_limit_and_past_it(body, most, result, complaint, tmp_path_factory):
    def run(size):
        values = np.ones(8, np.float32)
        kernel_from(tmp_path_factory.mktemp("k"), f"{body.format(size)}\ntl.store(p, tl.sum(y))", NEST)[(1,)](values, 3)
        return values[0]

    assert run(most) == result
    with pytest.raises(CompilationError, match=complaint):
        run(most + 1)


def test_a_loop_that_is_unrolled_a_thousand_times(tmp_path):
    values = np.arange(8, dtype=np.float32)
    body = "for i in tl.static_range(1000):\n    x += tl.load(p + i % 8)\ntl.store(p, tl.sum(x))"
    kernel_from(tmp_path, body)[(1,)](values, 3)
    assert values[0] == 28 + 8 * 125 * 28
