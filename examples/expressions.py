"""Evaluates array expressions that are given at run time, all with one compiled kernel.

    python examples/expressions.py "sqrt(a * a + b * b)" "max(a, 0) / (1 + exp(-b))"

An expression becomes a short program for a machine whose registers are tiles. The kernel is that machine: it loops over
the instructions and dispatches on each opcode. Nothing is compiled for a new expression, and no intermediate array is
ever written to memory.
"""

import argparse
import ast
import enum
import math
import time

import numpy as np

import tilewright
import tilewright.language as tl

INPUTS = "abcdef"
SPARE_REGISTERS = 3
BLOCK = 1024

# The machine computes in `x`. An operation with two operands takes its right one from `y`.
Op = enum.IntEnum(
    "Op",
    "LOAD_X LOAD_Y NUMBER_X NUMBER_Y SWAP SAVE_0 SAVE_1 SAVE_2 RESTORE_0 RESTORE_1 RESTORE_2 "
    "ADD SUB MUL DIV MIN MAX LESS GREATER NEG ABS SQRT EXP LOG SIN COS ERF",
    start=0,
)
OPERATORS = {ast.Add: Op.ADD, ast.Sub: Op.SUB, ast.Mult: Op.MUL, ast.Div: Op.DIV, ast.Lt: Op.LESS, ast.Gt: Op.GREATER}
FUNCTIONS = {(op.name.lower(), 1): op for op in Op if op >= Op.ABS} | {("min", 2): Op.MIN, ("max", 2): Op.MAX}


@tilewright.jit
def load_input(inputs, number, offsets, mask):
    source = inputs[0]
    for k in tl.static_range(1, len(inputs)):
        if number == k:
            source = inputs[k]
    return tl.load(source + offsets, mask=mask, other=1.0)


@tilewright.jit(do_not_specialize=["length", "n"])
def machine(opcodes, operands, length, inputs, out, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    x = y = spare_0 = spare_1 = spare_2 = tl.zeros((BLOCK,), tl.float32)
    for pc in range(length):
        operand = tl.load(operands + pc)
        match tl.load(opcodes + pc):
            case Op.LOAD_X:
                x = load_input(inputs, operand, offsets, mask)
            case Op.LOAD_Y:
                y = load_input(inputs, operand, offsets, mask)
            case Op.NUMBER_X:
                x = tl.full((BLOCK,), operand, tl.float32)
            case Op.NUMBER_Y:
                y = tl.full((BLOCK,), operand, tl.float32)
            case Op.SWAP:
                x, y = y, x
            case Op.SAVE_0:
                spare_0 = x
            case Op.SAVE_1:
                spare_1 = x
            case Op.SAVE_2:
                spare_2 = x
            case Op.RESTORE_0:
                y = spare_0
            case Op.RESTORE_1:
                y = spare_1
            case Op.RESTORE_2:
                y = spare_2
            case Op.ADD:
                x += y
            case Op.SUB:
                x -= y
            case Op.MUL:
                x *= y
            case Op.DIV:
                x /= y
            case Op.MIN:
                x = tl.minimum(x, y)
            case Op.MAX:
                x = tl.maximum(x, y)
            case Op.LESS:
                x = (x < y).to(tl.float32)
            case Op.GREATER:
                x = (x > y).to(tl.float32)
            case Op.NEG:
                x = -x
            case Op.ABS:
                x = tl.abs(x)
            case Op.SQRT:
                x = tl.sqrt(x)
            case Op.EXP:
                x = tl.exp(x)
            case Op.LOG:
                x = tl.log(x)
            case Op.SIN:
                x = tl.sin(x)
            case Op.COS:
                x = tl.cos(x)
            case Op.ERF:
                x = tl.erf(x)
    tl.store(out + offsets, x, mask=mask)


def translate(node):
    """The instructions that leave the node's value in `x`, and how many spare registers they need."""
    match node:
        case ast.Name(name) if name in set(INPUTS):
            return [(Op.LOAD_X, INPUTS.index(name))], 0
        case ast.Constant(int(number) | float(number)):
            return [(Op.NUMBER_X, number)], 0
        case ast.UnaryOp(ast.USub(), operand):
            return apply(Op.NEG, operand)
        case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]) if type(operator) in OPERATORS:
            return apply(OPERATORS[type(operator)], left, right)
        case ast.Call(ast.Name(name), arguments, []) if (name, len(arguments)) in FUNCTIONS:
            return apply(FUNCTIONS[name, len(arguments)], *arguments)
    raise ValueError(f"cannot evaluate `{ast.unparse(node)}`")


def apply(op, first, second=None):
    left, left_needs = translate(first)
    if second is None:
        return [*left, (op, 0)], left_needs
    right, right_needs = translate(second)
    if len(right) == 1:
        ((load, operand),) = right
        return [*left, (Op(load + 1), operand), (op, 0)], left_needs
    # The side that needs more registers goes first, and waits in one that the other side leaves alone.
    early, late, swap = (right, left, []) if right_needs >= left_needs else (left, right, [(Op.SWAP, 0)])
    spare = min(left_needs, right_needs)
    if spare >= SPARE_REGISTERS:
        raise ValueError(f"the expression needs more than {SPARE_REGISTERS} spare registers")
    program = [*early, (Op(Op.SAVE_0 + spare), 0), *late, (Op(Op.RESTORE_0 + spare), 0), *swap, (op, 0)]
    return program, max(left_needs, right_needs, spare + 1)


def evaluate(expression, **arrays):
    """The expression's value, and the compiled kernel. `arrays` are float32 vectors of one length, named a to f."""
    program, _ = translate(ast.parse(expression, mode="eval").body)
    used = [INPUTS[operand] for op, operand in program if op in (Op.LOAD_X, Op.LOAD_Y)]
    if missing := sorted(set(used) - set(arrays)):
        raise ValueError(f"no array is given for {', '.join(missing)}")
    arrays = {name: np.ascontiguousarray(array, np.float32) for name, array in arrays.items()}
    if len({array.shape for array in arrays.values()}) != 1:
        raise ValueError("the arrays must have one shape")
    out = np.empty_like(next(iter(arrays.values())))
    opcodes, operands = (np.array(column, type) for column, type in zip(zip(*program, strict=True), "if", strict=True))
    inputs = tuple(arrays.get(name, out) for name in INPUTS)
    grid = (tilewright.cdiv(out.size, BLOCK),)
    return out, machine[grid](opcodes, operands, len(program), inputs, out, out.size, BLOCK)


def main():
    examples = ["a * b + c", "sqrt(a * a + b * b + c * c)", "(a - b) * (c - d) / (1 + exp(-e * f)) + (a > 0)"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("expressions", nargs="*", default=examples, help=f"of the arrays {', '.join(INPUTS)}")
    parser.add_argument("--size", type=int, default=1 << 22)
    arguments = parser.parse_args()
    random = np.random.default_rng(0)
    arrays = {name: random.standard_normal(arguments.size, np.float32) for name in INPUTS}
    in_numpy = vars(np) | arrays | {"min": np.fmin, "max": np.fmax, "erf": np.vectorize(math.erf)}
    kernels = {evaluate("a", **arrays)[1]}
    for expression in arguments.expressions:
        start = time.perf_counter()
        try:
            found, kernel = evaluate(expression, **arrays)
        except (SyntaxError, ValueError) as error:
            parser.error(f"{expression}: {error}")
        middle = time.perf_counter()
        expected = eval(expression, in_numpy)  # `translate` has let only arithmetic through
        end = time.perf_counter()
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)
        kernels.add(kernel)
        print(f"{expression}: {(middle - start) * 1e3:.1f} ms, NumPy {(end - middle) * 1e3:.1f} ms")
    print(f"compiled kernels: {len(kernels)}")


if __name__ == "__main__":
    main()
