"""Arithmetic, comparisons and casts. LLVM leaves undefined some cases that our IR defines; these get guards."""

from __future__ import annotations

from tilewright.ir import ops
from tilewright.ir.graph import Operation
from tilewright.ir.kinds import OpKind
from tilewright.ir.types import I1, Type, integer_range
from tilewright.ir.values import literal
from tilewright.targets.llvm.dialect import Handler
from tilewright.targets.llvm.writer import FLOAT_NAMES, Writer

_MATH_INTRINSICS = {name: name for name in ("sqrt", "floor", "ceil", "trunc", "round", "copysign")}
_MATH_INTRINSICS |= {"precise_sqrt": "sqrt", "rsqrt": "sqrt", "rint": "roundeven"}


def _intrinsic(w: Writer, op: Operation, name: str, *extra: tuple[str, str]) -> str:
    type = op.result.type
    arguments = [(w.type(type), w.operand(operand)) for operand in op.operands]
    return w.call(f"llvm.{name}.{w.mangle(type)}", w.type(type), *arguments, *extra)


def _select(w: Writer, type: Type, condition: str, chosen: str, other: str) -> str:
    name = w.type(type)
    return w.value(f"select {w.type(type.with_element(I1))} {condition}, {name} {chosen}, {name} {other}")


def _plain(w: Writer, op: Operation) -> str:
    left, right = op.operands
    name = f"f{op.kind.name} {w.contract}" if left.type.is_float else f"{op.kind.name} "
    return w.value(f"{name}{w.typed(left)}, {w.operand(right)}")


def safe_divisor(w: Writer, op: Operation) -> str:
    """The divisor, or 1 where the division would trap: by zero, or of the least integer by -1."""
    dividend, divisor = op.operands
    type = divisor.type
    if literal(divisor) not in (None, 0, -1):
        return w.operand(divisor)
    traps = w.value(f"icmp eq {w.typed(divisor)}, zeroinitializer")
    if type.is_signed:
        flags = w.type(type.with_element(I1))
        least = w.value(f"icmp eq {w.typed(dividend)}, {w.constant(type, integer_range(type)[0])}")
        minus_one = w.value(f"icmp eq {w.typed(divisor)}, {w.constant(type, -1)}")
        overflows = w.value(f"and {flags} {least}, {minus_one}")
        traps = w.value(f"or {flags} {traps}, {overflows}")
    return _select(w, type, traps, w.constant(type, 1), w.operand(divisor))


def divide(w: Writer, op: Operation) -> str:
    dividend, divisor = op.operands
    if dividend.type.is_float:
        return w.value(f"f{op.kind.name} {w.typed(dividend)}, {w.operand(divisor)}")
    sign = "s" if dividend.type.is_signed else "u"
    return w.value(f"{sign}{op.kind.name} {w.typed(dividend)}, {safe_divisor(w, op)}")


def _extremum(w: Writer, op: Operation) -> str:
    type = op.result.type
    if type.is_float:
        return _intrinsic(w, op, op.kind.name + ("imum" if op.attrs.get("propagate_nan") else "num"))
    return _intrinsic(w, op, ("s" if type.is_signed else "u") + op.kind.name)


def _negate(w: Writer, op: Operation) -> str:
    (value,) = op.operands
    if value.type.is_float:
        return w.value(f"fneg {w.typed(value)}")
    return w.value(f"sub {w.type(value.type)} zeroinitializer, {w.operand(value)}")


def _absolute(w: Writer, op: Operation) -> str:
    type = op.result.type
    if type.is_float:
        return _intrinsic(w, op, "fabs")
    return _intrinsic(w, op, "abs", ("i1", "false")) if type.is_signed else w.operand(op.operands[0])


def math(w: Writer, op: Operation) -> str:
    """Only the functions that machines have instructions for; a target expands the others first."""
    type = op.result.type
    result = _intrinsic(w, op, _MATH_INTRINSICS[op.attrs["fn"]])
    return w.value(f"fdiv {w.type(type)} {w.constant(type, 1.0)}, {result}") if op.attrs["fn"] == "rsqrt" else result


def _shift(w: Writer, op: Operation) -> str:
    value, count = op.operands
    type = value.type
    name = "shl" if op.kind is ops.SHL else "ashr" if type.is_signed else "lshr"
    if literal(count) in range(type.bits):
        return w.value(f"{name} {w.typed(value)}, {w.operand(count)}")
    last_bit = w.constant(type, type.bits - 1)
    inside = w.value(f"icmp ule {w.typed(count)}, {last_bit}")
    if name == "ashr":
        return w.value(f"ashr {w.typed(value)}, {_select(w, type, inside, w.operand(count), last_bit)}")
    return _select(w, type, inside, w.value(f"{name} {w.typed(value)}, {w.operand(count)}"), "zeroinitializer")


def _multiply_high(w: Writer, op: Operation) -> str:
    type = op.result.type
    wide = w.shaped(type, f"i{2 * type.bits}")
    left, right = (w.value(f"{'s' if type.is_signed else 'z'}ext {w.typed(x)} to {wide}") for x in op.operands)
    product = w.value(f"mul {wide} {left}, {right}")
    count = f"splat (i{2 * type.bits} {type.bits})" if type.shape else type.bits
    high = w.value(f"lshr {wide} {product}, {count}")
    return w.value(f"trunc {wide} {high} to {w.type(type)}")


def _compare(w: Writer, op: Operation) -> str:
    left, right = op.operands
    name = op.kind.name
    if left.type.is_float:
        predicate = "fcmp une" if op.kind is ops.NE else f"fcmp o{name}"
    else:
        predicate = f"icmp {'' if op.kind.is_commutative else 's' if left.type.is_signed else 'u'}{name}"
    return w.value(f"{predicate} {w.typed(left)}, {w.operand(right)}")


def _float_to_integer(w: Writer, source: Type, result: Type, value: str) -> str:
    source_name = w.shaped(source, FLOAT_NAMES[source.element])
    name = f"fpto{'s' if result.is_signed else 'u'}i"
    if not source.shape or source.bits < 32:
        suffix = f"v{source.size}{source.element}" if source.shape else str(source)
        return w.call(f"llvm.{name}.sat.{w.mangle(result)}.{suffix}", w.type(result), (source_name, value))
    return saturate_by_selects(w, source, result, value)  # LLVM takes the intrinsic apart lane by lane on x86


def saturate_by_selects(w: Writer, source: Type, result: Type, value: str) -> str:
    """A float of at least 32 bits as an integer, with 0 for a NaN."""
    source_name = w.shaped(source, FLOAT_NAMES[source.element])
    name = f"fpto{'s' if result.is_signed else 'u'}i"
    least, greatest = integer_range(result)
    converted = w.value(f"{name} {source_name} {value} to {w.type(result)}")
    for predicate, limit, clamped in (("oge", greatest + 1, greatest), ("ole", least, least), ("uno", 0, 0)):
        beyond = w.value(f"fcmp {predicate} {source_name} {value}, {w.constant(source, float(limit))}")
        converted = _select(w, result, beyond, w.constant(result, clamped), converted)
    return converted


def cast(w: Writer, op: Operation) -> str:
    """Only casts that round to nearest; a target expands the others first."""
    (operand,) = op.operands
    source, result = operand.type, op.result.type
    assert not (op.attrs.get("rounding") and result.is_float), "a directed rounding reached the emitter"
    source_name, result_name = (
        w.shaped(t, FLOAT_NAMES[t.element]) if t.is_float else w.type(t) for t in (source, result)
    )
    value = w.reinterpret(w.operand(operand), w.type(source), source_name)
    if result.bits == 1:
        return w.value(f"{'fcmp une' if source.is_float else 'icmp ne'} {source_name} {value}, zeroinitializer")
    if source.is_float and not result.is_float:
        return _float_to_integer(w, source, result, value)
    if source_name != result_name:
        value = w.value(f"{_conversion(source, result)} {source_name} {value} to {result_name}")
    return w.reinterpret(value, result_name, w.type(result))


def _conversion(source: Type, result: Type) -> str:
    if source.is_pointer or result.is_pointer:
        return "ptrtoint" if source.is_pointer else "inttoptr"
    if source.is_float:
        return "fpext" if result.bits > source.bits else "fptrunc"
    if result.is_float:
        return "sitofp" if source.is_signed else "uitofp"
    return "trunc" if result.bits < source.bits else "sext" if source.is_signed else "zext"


def _bitcast(w: Writer, op: Operation) -> str:
    (operand,) = op.operands
    result = w.type(op.result.type)
    if w.type(operand.type) == result:
        return w.operand(operand)
    return w.value(f"{'addrspacecast' if operand.type.is_pointer else 'bitcast'} {w.typed(operand)} to {result}")


HANDLERS: dict[OpKind, Handler] = {
    **dict.fromkeys((ops.ADD, ops.SUB, ops.MUL, ops.AND, ops.OR, ops.XOR), _plain),
    **dict.fromkeys(ops.COMPARISONS, _compare),
    ops.DIV: divide,
    ops.REM: divide,
    ops.MIN: _extremum,
    ops.MAX: _extremum,
    ops.NEG: _negate,
    ops.ABS: _absolute,
    ops.FMA: lambda w, op: _intrinsic(w, op, "fma"),
    ops.MATH: math,
    ops.SHL: _shift,
    ops.SHR: _shift,
    ops.MULHI: _multiply_high,
    ops.POPCOUNT: lambda w, op: _intrinsic(w, op, "ctpop"),
    ops.CLZ: lambda w, op: _intrinsic(w, op, "ctlz", ("i1", "false")),
    ops.CTZ: lambda w, op: _intrinsic(w, op, "cttz", ("i1", "false")),
    ops.SELECT: lambda w, op: w.value(f"select {', '.join(map(w.typed, op.operands))}"),
    ops.CAST: cast,
    ops.BITCAST: _bitcast,
    ops.HINT: lambda w, op: w.operand(op.operands[0]),
}
