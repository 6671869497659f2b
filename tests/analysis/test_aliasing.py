"""Which pointers may meet, and which values are live."""

import pytest

from tilewright.analysis.aliasing import Aliases
from tilewright.analysis.liveness import Liveness, bytes_held
from tilewright.ir.cfg import walk_values
from tilewright.ir.parser import parse_module

TEXT = """
func @f(%a: ptr<i8>, %b: ptr<i8>, %x: ptr<i8> {disjoint = true}, %y: ptr<i8> {disjoint = true}, %c: i1, %n: i64) {
  %slot = alloca {count = 4} : ptr<i8>
  %either = select %c, %x, %a : ptr<i8>
  %forged = cast %n : ptr<i8>
  jump ^head(%x, %y)
^head(%first: ptr<i8>, %second: ptr<i8>):
  %moved = addptr %first, %n : ptr<i8>
  branch %c, ^body, ^done
^body:
  jump ^head(%second, %moved)
^done:
  store %moved, i8 0, %c
  return
}
"""


@pytest.mark.parametrize(
    ("first", "second", "may_alias"),
    [
        ("a", "b", True),
        ("a", "x", False),
        ("x", "y", False),
        ("slot", "a", False),
        ("either", "b", True),
        ("either", "y", False),
        ("forged", "x", True),
        ("moved", "y", True),
        ("moved", "a", False),
    ],
)
def test_aliases(first, second, may_alias):
    function = parse_module(TEXT).kernel
    values = {value.name: value for value in walk_values(function)}
    assert Aliases(function).may_alias(values[first], values[second]) == may_alias


def test_liveness():
    function = parse_module(TEXT).kernel
    liveness, blocks = Liveness(function), {block.name: block for block in function.blocks}
    assert {value.name for value in liveness.live_in[blocks["head"]]} == {"c", "n"}
    assert {value.name for value in liveness.live_in[blocks["body"]]} == {"c", "n", "second", "moved"}
    assert liveness.pressure(blocks["done"], bytes_held) == [9, 0]
