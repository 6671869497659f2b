"""Values, uses and names."""

import pytest

from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.graph import Function, Module
from tilewright.ir.parser import parse_module
from tilewright.ir.printer import print_module
from tilewright.ir.types import BF16, F8E4M3, F16, F32, I8, I32, U8, PointerType, TileType
from tilewright.ir.values import Constant
from tilewright.ir.verifier import verify
from tilewright.passes.dead_code import dead_code

TEXT = """
func @f(%p: ptr<i32>, %x: i32, %y: i32) {
  %square = mul %x, %x : i32
  %token = add %y, i32 1 : i32
  %sum = add %square, %x : i32
  store %p, %sum, i1 1 hidden(%token)
  return
}
"""


@pytest.fixture
def module():
    return parse_module(TEXT)


def test_setting_an_operand_leaves_no_use_behind(module):
    _, x, y = module.kernel.parameters
    square, token, total, *_ = module.kernel.entry.ops
    total.set_operand(1, y)
    assert list(x.uses) == [(square, 0), (square, 1)]
    assert list(y.uses) == [(token, 0), (total, 1)]
    assert "%sum = add %square, %y" in print_module(module)
    verify(module)


def test_an_operand_used_twice_counts_twice(module):
    _, x, y = module.kernel.parameters
    square, _, total, *_ = module.kernel.entry.ops
    assert len(x.uses) == 3 and x.users == [square, total]
    square.set_operand(0, y)
    assert list(x.uses) == [(square, 1), (total, 1)]


def test_users_come_in_the_order_of_their_making():
    function = Function("f", [I32])
    builder, (x,) = Builder(function.entry), function.parameters
    made = [builder.op(ops.NEG, [x], [I32]) for _ in range(200)]
    for op in made[::2]:
        op.erase()
    later = [builder.op(ops.ABS, [x], [I32]) for _ in range(100)]  # these reuse the freed addresses
    assert x.users == made[1::2] + later


def test_replace_all_uses_with_reaches_every_use(module):
    _, x, y = module.kernel.parameters
    x.replace_all_uses_with(y)
    assert not x.uses and len(y.uses) == 4
    assert "%square = mul %y, %y" in print_module(module)
    verify(module)


def test_replace_uses_of_with_changes_one_user(module):
    _, x, y = module.kernel.parameters
    square, _, total, *_ = module.kernel.entry.ops
    square.replace_uses_of_with(x, y)
    assert square.operands == [y, y] and x.users == [total]
    verify(module)


def test_a_hidden_operand_is_kept_alive_and_rewritten_but_not_in_the_signature(module):
    dead_code(module.kernel)
    _, token, total, store, _ = module.kernel.entry.ops
    assert len(store.operands) == 3 and store.hidden == [token.result]
    token.result.replace_all_uses_with(total.result)
    assert "store %p, %sum, i1 1 hidden(%sum)" in print_module(module)
    verify(module)


def test_erasing_an_operation_takes_its_uses_with_it(module):
    pointer = module.kernel.parameters[0]
    _, token, total, store, _ = module.kernel.entry.ops
    store.erase()
    assert not pointer.uses and not total.result.uses and not token.result.uses


def test_operations_are_visited_by_kind(module):
    assert [op.result.name for op in module.kernel.ops(ops.ADD)] == ["token", "sum"]
    assert [op.kind for op in module.kernel.ops(ops.MUL, ops.STORE)] == [ops.MUL, ops.STORE]


def test_names_are_made_unique(module):
    _, x, y = module.kernel.parameters
    square, token, total, *_ = module.kernel.entry.ops
    y.name, square.result.name, token.result.name, total.result.name = "x.1", x.name, x.name, "größe"
    text = print_module(module)
    assert "%x.2 = mul %x, %x" in text and "%x.3 = add %x.1" in text and "%gr__e = add %x.2, %x" in text
    assert print_module(parse_module(text)) == text


def test_functions_get_unique_names():
    module = Module([Function("f"), Function("f"), Function("f")])
    assert [function.name for function in module.functions] == ["f", "f.1", "f.2"]


def test_types_are_interned():
    assert TileType((3, 5), PointerType(F32)) is TileType((3, 5), PointerType(F32, "global"))
    assert TileType((3, 5), F32) is not TileType((5, 3), F32)


@pytest.mark.parametrize(
    ("type", "given", "held"),
    [
        (I8, 200, -56),
        (U8, -1, 255),
        (F16, 2049, 2048.0),
        (F16, 65520, float("inf")),
        (BF16, 259, 260.0),
        (F8E4M3, 1e9, 448),
    ],
)
def test_a_constant_holds_a_number_of_its_type(type, given, held):
    assert Constant(type, given).value == held


def test_constants_tell_the_zeros_apart():
    assert Constant(F32, 0.0).key != Constant(F32, -0.0).key
    assert Constant(F32, float("nan")).key == Constant(F32, float("nan")).key
