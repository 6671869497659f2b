"""Bessel functions of orders 0 and 1, for targets whose library lacks them. They need no fitted coefficients.

Near zero it is Miller's algorithm: run the recurrence of J down from a high order, starting from anything, and scale by
1 = J0 + 2 J2 + 2 J4 + ... The terms are u(k) = J(k) k! / (x / 2)^k, so that none overflows at a small x. Y follows from
Neumann's series in the same terms. Further out it is Hankel's asymptotic series.

The error is absolute near a function's zeros: see docs/numerics.md.
"""

from __future__ import annotations

import math

from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.graph import Function
from tilewright.ir.types import F32, F64, Type
from tilewright.targets.numerics.lanes import Lanes

_EULER = 0.5772156649015329
# Where the asymptotic series takes over, whose least term there is about exp(-2 x), and where the recurrence starts.
_LIMITS: dict[Type, tuple[int, int]] = {F32: (8, 24), F64: (18, 52)}


def expand_bessel(function: Function) -> None:
    for op in function.ops(ops.MATH):
        if (name := op.attrs["fn"]) in ("j0", "j1", "y0", "y1"):
            x = Lanes(Builder.before(op), op.operands[0])
            op.replace_with(_bessel(x, int(name[1]), is_second_kind=name[0] == "y").value)


def _bessel(x: Lanes, order: int, is_second_kind: bool) -> Lanes:
    size, (limit, start) = abs(x), _LIMITS[x.element]
    far = _by_hankel(size, order, is_second_kind, 2 * limit).unless(size.equals(math.inf), 0)
    result = far.unless(size < limit, _by_miller(size, order, is_second_kind, start))
    if is_second_kind:
        return result.unless(x < 0, math.nan).unless(x.equals(0), -math.inf)
    return result.with_sign_flipped(x.sign_bit) if order else result


def _by_miller(x: Lanes, order: int, is_second_kind: bool, start: int) -> Lanes:
    square = x * x * 0.25
    u = {start + 1: x.like(0), start: x.like(1)}
    for k in range(start, 0, -1):
        u[k - 1] = (square * (-1 / (k * (k + 1)))).fma(u[k + 1], u[k])

    def series(weights: dict[int, float]) -> Lanes:
        """The sum of weight times J(k), unscaled, for every other k from 0 or 1."""
        total = x.like(0)
        for k in sorted(weights, reverse=True):
            total = (square * (1 / ((k + 1) * (k + 2)))).fma(total, u[k] * weights[k])
        return total * x * 0.5 if min(weights) else total

    scale = series({k: 2 if k else 1 for k in range(0, start, 2)})
    first_kind = u[1] * x * 0.5 if order else u[0]
    if not is_second_kind:
        return first_kind / scale
    factor = x.math("log") + (_EULER - math.log(2) - order)
    halves = range(1, start // 2)
    if order:
        rest = series({1: 0} | {2 * k + 1: (-1) ** k * (2 * k + 1) / (k * (k + 1)) for k in halves})
        return (factor.fma(first_kind, -rest) / scale) * (2 / math.pi) - u[0] / scale * (2 / math.pi) / x
    rest = series({0: 0} | {2 * k: (-1) ** k * 2 / k for k in halves})
    return factor.fma(first_kind, -rest) / scale * (2 / math.pi)


def _by_hankel(x: Lanes, order: int, is_second_kind: bool, count: int) -> Lanes:
    terms = [1.0]
    for k in range(1, count):
        terms.append(terms[-1] * (4 * order - (2 * k - 1) ** 2) / (8 * k))
    inverse = 1 / x
    p, q = (-(inverse * inverse)).polynomial(terms[::2]), (-(inverse * inverse)).polynomial(terms[1::2]) * inverse
    # These are sqrt(2) times the cosine and sine of x - pi / 4, which would round if it were worked out.
    sine, cosine = x.math("sin"), x.math("cos")
    cosine, sine = cosine + sine, sine - cosine
    for _ in range(order + is_second_kind):  # each is a quarter turn later
        cosine, sine = sine, -cosine
    return (p * cosine - q * sine) * x.math("rsqrt") * (1 / math.sqrt(math.pi))
