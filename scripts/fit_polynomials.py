"""Prints src/tilewright/targets/numerics/coefficients.py: polynomials of least maximum error, with f32 coefficients."""

import math

import numpy as np

HALF_LN2 = 0.5001 * math.log(2)
# Near 2^20 the number of quarter turns may be off by one, which leaves a rest beyond pi / 4.
WIDEST_REST = math.pi / 4 + 0.045
LOG_RANGE = math.sqrt(0.5) - 1, math.sqrt(2) - 1

erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)


def fit(function, interval, powers, known=lambda x: 0, tolerance=None):
    """Coefficients of `powers` that, added to `known`, give `function`. Errors count in units of `tolerance`."""
    low, high = interval
    x = low + (high - low) * (1 - np.cos(np.pi * (np.arange(2000) + 0.5) / 2000)) / 2
    scale = np.abs((tolerance or function)(x))
    columns = np.stack([x**power / scale for power in powers], axis=1)
    wanted = (function(x) - known(x)) / scale
    coefficients = []
    for first in range(len(powers)):  # the later coefficients make up for the rounding of the earlier
        coefficients.append(np.float32(minimax(columns[:, first:], wanted)[0]))
        wanted = wanted - float(coefficients[-1]) * columns[:, first]
    return coefficients


def minimax(columns, wanted):
    """Lawson's method: least squares, with ever more weight on the points of greatest error."""
    weights = np.ones(len(wanted))
    for _ in range(300):
        root = np.sqrt(weights)
        solution = np.linalg.lstsq(columns * root[:, None], wanted * root, rcond=None)[0]
        weights *= np.abs(columns @ solution - wanted)
        weights /= weights.sum()
    return solution


def main():
    near_zero, rest = (-HALF_LN2, HALF_LN2), (0, WIDEST_REST)
    log_of_erfc = fit(lambda x: np.log(erfc(x)), (0, 4), range(1, 11), np.negative, lambda x: erf(x) / erfc(x))
    table = [
        ("EXP", "exp(r) = P(r)", [1.0, *fit(np.exp, near_zero, range(1, 6), np.ones_like)]),
        ("EXP2", "exp2(r) = P(r)", [1.0, *fit(np.exp2, (-0.5, 0.5), range(1, 6), np.ones_like)]),
        ("EXPM1", "expm1(r) = r + r^2 P(r)", fit(np.expm1, near_zero, range(2, 7), np.positive)),
        ("LOG_ERFC", "log(erfc(x)) = x P(x) - x", log_of_erfc),
        ("LOG1P", "log(1 + f) = f + f^2 P(f)", fit(np.log1p, LOG_RANGE, range(2, 10), np.positive)),
        ("LOG2", "log2(1 + f) = f P(f)", fit(lambda f: np.log1p(f) / math.log(2), LOG_RANGE, range(1, 10))),
        ("SIN", "sin(r) = r + r^3 P(r^2)", fit(np.sin, rest, (3, 5, 7), np.positive)),
        ("COS", "cos(r) = P(r^2)", [1.0, *fit(np.cos, rest, (2, 4, 6, 8), np.ones_like)]),
        ("ATAN", "atan(x) = x + x^3 P(x^2)", fit(np.arctan, (0, 1), range(3, 19, 2), np.positive)),
    ]
    print('"""The polynomials P of the f32 functions, constant term first. Made by scripts/fit_polynomials.py."""\n')
    for name, formula, coefficients in table:
        print(f"# {formula}\n{name} = ({', '.join(map(str, coefficients))})")


if __name__ == "__main__":
    main()
