"""Control flow means what it means in Python: each function is run by both."""

import itertools
import random

import numpy as np
import pytest
from evaluating import front_end, import_file, interpret, kernel_from

import tilewright
import tilewright.language as tl
from tilewright.compiler.pipeline import optimize
from tilewright.ir import ops
from tilewright.options import Options
from tilewright.passes.runner import Runner


@tilewright.jit
def _tabulate(out, first, second, FUNCTION: tl.constexpr):
    i = tl.program_id(0)
    tl.store(out + i, FUNCTION(tl.load(first + i), tl.load(second + i)))


def assert_as_python(launch, function, numbers=(0, 1, 2, 5, 9)):
    pairs = list(itertools.product(numbers, repeat=2))
    out, (first, second) = np.zeros(len(pairs), "i4"), np.int32(pairs).T.copy()
    launch(_tabulate, (len(pairs),), out, first, second, function)
    assert out.tolist() == [function.fn(*pair) for pair in pairs], function.src


@tilewright.jit
def exits(a, b):
    total = 0
    for i in range(a):
        if i == 1:
            continue
        for j in range(b, 0, -2):
            if j == i:
                break
            if total > 60:
                return -total
            total += i * j
        else:
            total += 1
    return total


@tilewright.jit
def dispatch(a, b):
    while (a := a - 1) >= 0:
        match a:
            case 0 | 3:
                b += 10
            case 1 if b > 4:
                b *= 2
            case 4:
                break
            case other if other > 6:
                b -= other
            case _:
                pass
    return b


@tilewright.jit
def _count_down_unsigned(out, n):
    for i in range(n.to(tl.uint32), -1, -1):
        tl.store(out + i, i + 1)


def test_an_unsigned_range_can_end_below_zero(launch):
    launch(_count_down_unsigned, (1,), out := np.zeros(4, "i4"), 2)
    assert out.tolist() == [1, 2, 3, 0]


@pytest.mark.parametrize("function", [exits, dispatch])
def test_on_every_target(launch, function):
    assert_as_python(launch, function)


def test_match_becomes_one_branch(tmp_path):
    cases = "".join(f"    case {2 * k} | {2 * k + 1}:\n        tl.store(p + {k}, 1.0)\n" for k in range(10))
    module = front_end(kernel_from(tmp_path, f"match n:\n{cases}"))
    optimize(module, Runner(Options()))
    (switch,) = module.kernel.ops(ops.SWITCH, ops.BRANCH)
    assert sorted(switch.attrs["cases"]) == list(range(20))


@tilewright.jit
def endless_loop(a, b):
    while True:
        doubled = a * 2
        if doubled > b:
            break
        a += 1
    return doubled


@tilewright.jit
def unrolled_with_exits(a, b):
    for index, weight in enumerate((3, 5, 7, 11)):
        if index == a:
            continue
        if b > 20:
            break
        b += weight
    return b


@tilewright.jit
def index_outlives_loop(a, b):
    i = -1
    for i in range(a, b):
        i += 100
    return i


@tilewright.jit
def constexprs_become_carried(a, b, count=0, pair=(1, 2)):
    for _ in range(a):
        for _ in range(b):
            count += 1
        pair = (pair[1], pair[0] + count)
    return count + pair[0]


@tilewright.jit
def name_reused_with_another_type(a, b):
    scratch = 0.5
    for i in range(a):
        scratch = i > 2
        b += scratch
    return b


@tilewright.jit
def expressions(a, b):
    first, *rest = (n * a for n in range(4) if n != 2)
    clamp = lambda x: max(min(x, 7, b + 3), 1)  # noqa: E731
    return first + sum(rest) + clamp(a) + (1 < a <= b) * 100 + (a in (2, 9) or not b) * 1000 + (a if a > b else 3)


@pytest.mark.parametrize(
    "function",
    [endless_loop, unrolled_with_exits, index_outlives_loop, constexprs_become_carried, name_reused_with_another_type,
     expressions],
)  # fmt: skip
def test_constructs(function):
    assert_as_python(interpret, function)


@tilewright.jit
def _walk_range(out, start, stop, step, STEP: tl.constexpr):
    count = 0
    for i in range(start, stop, STEP or step):
        tl.store(out + count, i)
        count += 1
    tl.store(out + 7, count)


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize(
    "bounds",
    [(2**31 - 5, 2**31 - 1, 3), (-(2**31), 2**31 - 1, 2**30), (2**31 - 1, -(2**31), -(2**31)), (5, 5, 2), (3, 9, -1),
     (2**40, 2**40 + 9, 4), (1, 2**31 - 1, 2**31 - 1)],
)  # fmt: skip
def test_ranges_do_not_overflow(bounds, is_constant):
    out = np.zeros(8, "i8")
    interpret(_walk_range, (1,), out, *bounds, bounds[2] if is_constant else None)
    assert out[: out[7]].tolist() == list(range(*bounds))


def _random_block(rng, depth, in_loop):
    def value():
        return f"({rng.choice('abc')} * {rng.randint(1, 5)} + {rng.choice('abc17')}) % 11"

    def nested(header, in_loop=in_loop):
        return [header, *(f"    {line}" for line in _random_block(rng, depth - 1, in_loop))]

    lines = []
    for _ in range(rng.randint(1, 3)):
        kind = rng.choice(["assign", "swap", "exit"] + ["if", "for", "while", "unrolled"] * (depth > 0))
        if kind == "assign":
            lines.append(f"{rng.choice('abc')} = {rng.choice([value(), '3'])}")
        elif kind == "swap":
            lines.append("a, b, c = c, a, b")
        elif kind == "exit":
            lines.append(f"if {value()} < 3: {rng.choice(['return a + 20 * b'] + ['break', 'continue'] * 2 * in_loop)}")
        elif kind == "if":
            lines += nested(f"if {value()} < 5:") + nested(f"elif {value()} < 5:") * rng.randint(0, 1)
        elif kind == "while":
            header, *body = nested(f"while n{depth} < {value()} % 4:", True)
            lines += [f"n{depth} = 0", header, f"    n{depth} += 1", *body]
        else:
            lines += nested(
                f"for {rng.choice('_c')} in {f'range({value()} % 4)' if kind == 'for' else '(1, 4)'}:", True
            )
        if kind in ("if", "for", "while", "unrolled") and rng.random() < 0.4:
            lines += nested("else:")
    return lines


@pytest.mark.parametrize("seed", range(25))
def test_random_programs(seed, tmp_path):
    body = ["c = 1", *_random_block(random.Random(seed), 3, False), "return a + 20 * b + 400 * c"]
    path = tmp_path / "program.py"
    path.write_text("import tilewright\n@tilewright.jit\ndef f(a, b):\n" + "".join(f"    {line}\n" for line in body))
    assert_as_python(interpret, import_file(path).f, (0, 3, 7))
