"""The element-wise operations of both libraries, from the graph's steps."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from operator import mul

from ....core.formats import BOOL, F64, INT64, Format, holds
from .. import nodes
from ..functions import FUNCTIONS
from ..nodes import Node, Term, apply, cast, maximum, scalar, where, working

LONGEST_PRODUCT = 64  # a higher power goes by way of its logarithm
Formula = Callable[..., Node]

exp, expm1, log, log1p, sqrt, rsqrt, tanh, sigmoid, equal, isnan = (
    partial(apply, name)
    for name in ("exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "tanh", "sigmoid", "equal", "isnan")
)
both, either = partial(apply, "and"), partial(apply, "or")


def converted(x: Term, fmt: Format) -> Node:
    if isinstance(x, Node):
        return cast(x, fmt)
    return scalar(x if fmt.floating else bool(x) if fmt is BOOL else int(x), fmt)


def taken(x: Term, fmt: Format) -> Node:
    """An operand of a step in this format. It needs a cast only if that may change it."""
    return x if isinstance(x, Node) and holds(fmt, x.fmt) else converted(x, fmt)


def widened(x: Node) -> Node:
    return cast(x, working(x.fmt))


def inside(fmt: Format, formula: Formula, *terms: Term) -> Node:
    """A composite: worked out in float32 or wider, and rounded once."""
    wide = working(fmt) if fmt.floating else INT64
    return cast(formula(*(converted(taken(x, fmt) if isinstance(x, Node) else x, wide) for x in terms)), fmt)


def negation(x: Node) -> Node:
    return equal(x, 0)


def truth(x: Term) -> Node:
    return converted(x, BOOL)


def isinf(x: Node) -> Node:
    return equal(abs(x), math.inf) if x.fmt.floating else nodes.full(x.shape, 0, BOOL)


def isfinite(x: Node) -> Node:
    return abs(x) < math.inf if x.fmt.floating else nodes.full(x.shape, 1, BOOL)


def minimum(a: Term, b: Term, tie: float = 0.5) -> Node:
    return -maximum(-a, -b, tie)


def clamp(x: Node, low: Term | None = None, high: Term | None = None, tie: float = 1) -> Node:
    """At a bound, `x` has the share `tie` of the derivative."""
    x = x if low is None else maximum(x, low, tie)
    return x if high is None else minimum(x, high, tie)


def number_of(x: Node) -> float | None:
    x = x.args[0] if x.op == "cast" and not nodes.rounds(x) else x
    return float(x.detail) if x.op == "scalar" else None


def _product(x: Node, n: int) -> Node:
    if n == 1:
        return x
    half = _product(x, n // 2)
    return half * half * x if n % 2 else half * half


def _integer_power(x: Node, y: Node) -> Node:
    """By the six bits of the exponent that can matter in 64 bits."""
    factors = []
    for bit in range(6):
        factors.append(where(equal(both(y, 1 << bit), 0), 1, x))
        x = x * x
    return where(both(y < 0, abs(x) > 1), 0, reduce(mul, factors))


def power(x: Node, y: Node) -> Node:
    base, n = number_of(x), number_of(y)
    if n == 0:
        return nodes.full(x.shape, 1, x.fmt)
    if n is not None and n.is_integer() and abs(n) <= LONGEST_PRODUCT and (n > 0 or x.fmt.floating):
        return _product(x, int(n)) if n > 0 else 1 / _product(x, int(-n))
    if not x.fmt.floating:
        return _integer_power(x, y)
    if n in (0.5, -0.5):
        return sqrt(x) if n == 0.5 else rsqrt(x)
    if base is not None and base > 0:
        return exp(y * log(x))
    zero = equal(x, 0)
    safe = where(zero, 1, x)  # the logarithm's pole would put NaN in the derivative
    if n is not None and not n.is_integer():
        return where(zero, 0 if n > 0 else math.inf, exp(y * log(safe)))
    sign = where(equal(apply("floor", y), y), 1 - 2 * _remainder("floor", nodes.detach(y), 2), math.nan)
    size = exp(y * log(abs(safe)))
    at_zero = where(equal(y, 1), x, where(y > 0, 0, where(y < 0, math.inf, 1, x.fmt)))
    return where(zero, at_zero, size * where(x < 0, sign, 1))


def _whole_quotient(rounding: str, a: Node, b: Term) -> Node:
    return cast(apply(rounding, apply("quotient", a, b, fmt=a.fmt if a.fmt.floating else F64)), a.fmt)


def _remainder(rounding: str, a: Node, b: Term) -> Node:
    return a - b * _whole_quotient(rounding, a, b)


def _two_to(n: Node) -> Term:
    return _integer_power(scalar(2, INT64), n) if (known := number_of(n)) is None else 2**known


def _whole(name: str, x: Node) -> Node:
    return apply(name, x) if x.fmt.floating else x


def _negative(x: Node) -> Node:
    """Also for -0."""
    return either(x < 0, apply("quotient", 1, nodes.detach(x)) < 0) if x.fmt.floating else x < 0


def logaddexp(a: Node, b: Node) -> Node:
    twins = both(equal(a, b), isinf(a))  # their difference is NaN
    return maximum(a, b) + log1p(exp(-abs(where(twins, 0, a - b))))


def xlogy(x: Node, y: Node) -> Node:
    return x * log(where(both(equal(x, 0), y <= 0), 1, y))


def _asinh(x: Node) -> Node:
    a = where(x < 0, -x, x)  # unlike abs, this has a slope at 0
    size = log1p(a + a * (a / (1 + sqrt(a * a + 1))))
    return where(x < 0, -size, size)


def _sinc(x: Node) -> Node:
    angle = where(zero := equal(x, 0), 1, x) * math.pi
    return where(zero, 1, apply("sin", angle) / angle)


def _angle(y: Node, x: Node) -> Node:
    """From the flatter of the two slopes, so that none is infinite."""
    steep, left = abs(y) > abs(x), _negative(x)
    rise, run = where(steep, -x, y), where(steep, y, x)
    angle = apply("atan", rise / where(equal(run, 0), 1, run))
    turn = where(steep, math.pi / 2, where(left, math.pi, 0, x.fmt))
    return angle + where(_negative(y), -turn, turn)


def _unless_nan(choose: Formula, a: Node, b: Node) -> Node:
    return where(isnan(a), b, where(isnan(b), a, choose(a, b, 1)))


def nan_to_num(
    x: Node, nan: float | None = 0, posinf: float | None = None, neginf: float | None = None
) -> Node:
    if not x.fmt.floating:
        return x
    high, low = x.fmt.largest if posinf is None else posinf, -x.fmt.largest if neginf is None else neginf
    return where(isnan(x), nan or 0, where(equal(x, math.inf), high, where(equal(x, -math.inf), low, x)))


def isclose(a: Node, b: Node, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Node:
    close = either(equal(a, b), both(isfinite(b), abs(a - b) <= atol + rtol * abs(b)))
    return either(close, both(isnan(a), isnan(b))) if equal_nan else close


def rounded(x: Node, decimals: int = 0) -> Node:
    if not decimals:
        return _whole("round", x)
    return inside(x.fmt, lambda x: apply("round", x * 10.0**decimals) / 10.0**decimals, x)


def _scaled(x: Node, factor: Node) -> Node:
    return x if number_of(factor) == 1 else factor * x


def _lerp(a: Node, b: Node, w: Node) -> Node:
    """From the nearer end, as PyTorch does, so that both ends are exact."""
    # Kernels also write a moving average with two products, whose roundings cover those of either end.
    if 0 < (number_of(w) or 0) < 1:
        return a * (1 - w) + b * w
    gap = b - a
    return where(abs(w) < 0.5, a + w * gap, b - gap * (1 - w))


# The names are NumPy's. These give a bool.
TESTS: dict[str, Formula] = {
    "less": lambda a, b: a < b,
    "less_equal": lambda a, b: a <= b,
    "greater": lambda a, b: a > b,
    "greater_equal": lambda a, b: a >= b,
    "equal": equal,
    "not_equal": lambda a, b: negation(equal(a, b)),
    "isnan": isnan,
    "isinf": isinf,
    "isfinite": isfinite,
    "signbit": _negative,
    "logical_not": negation,
    "logical_and": lambda a, b: both(truth(a), truth(b)),
    "logical_or": lambda a, b: either(truth(a), truth(b)),
    "logical_xor": lambda a, b: apply("xor", truth(a), truth(b)),
}
# These round nothing, so they stay in their operands' format.
EXACT: dict[str, Formula] = {
    "positive": lambda x: x,
    "conjugate": lambda x: x,
    "absolute": lambda x: x if x.fmt is BOOL else abs(x),
    "fabs": abs,
    "maximum": maximum,
    "minimum": minimum,
    "fmax": partial(_unless_nan, maximum),
    "fmin": partial(_unless_nan, minimum),
    "clip": clamp,
    "floor": partial(_whole, "floor"),
    "ceil": lambda x: -apply("floor", -x) if x.fmt.floating else x,
    "trunc": partial(_whole, "trunc"),
    "rint": partial(_whole, "round"),
    "sign": lambda x: where(x > 0, 1, where(x < 0, -1, 0, x.fmt)),
    "heaviside": lambda x, at_zero: where(x > 0, 1, where(x < 0, 0, at_zero)),
    "copysign": lambda a, b: where(_negative(b), -abs(a), abs(a)),
    **{f"bitwise_{name}": partial(apply, name) for name in nodes.BITWISE},
}
# These are one step of the graph.
SINGLE = {
    **{"add": "add", "subtract": "sub", "multiply": "mul", "divide": "div"},
    **{"negative": "neg", "square": "square", "expit": "sigmoid", "arctan": "atan"},
    **{name: name for name in FUNCTIONS},
}
# These keep integers.
COMPOSITE: dict[str, Formula] = {
    "power": power,
    "floor_divide": partial(_whole_quotient, "floor"),
    "trunc_divide": partial(_whole_quotient, "trunc"),
    "remainder": partial(_remainder, "floor"),
    "fmod": partial(_remainder, "trunc"),
    "left_shift": lambda a, n: a * _two_to(n),
    "right_shift": lambda a, n: _whole_quotient("floor", a, _two_to(n)),
    "invert": lambda x: -1 - x,
    "frac": lambda x: x - apply("trunc", x),
    "addcmul": lambda x, a, b, value: x + _scaled(a, value) * b,
    "addcdiv": lambda x, a, b, value: x + _scaled(a, value) / b,
    "add_scaled": lambda a, b, alpha: a + alpha * b,
    "subtract_scaled": lambda a, b, alpha: a - alpha * b,
    "lerp": _lerp,
}
# These give floats.
REAL: dict[str, Formula] = {
    "reciprocal": lambda x: 1 / x,
    "exp2": lambda x: exp(x * math.log(2)),
    "log2": lambda x: log(x) / math.log(2),
    "log10": lambda x: log(x) / math.log(10),
    "tan": lambda x: apply("sin", x) / apply("cos", x),
    "sinc": _sinc,
    "sinh": lambda x: (expm1(x) - expm1(-x)) * 0.5,
    "cosh": lambda x: (exp(x) + exp(-x)) * 0.5,
    "arcsin": lambda x: 2 * apply("atan", x / (1 + sqrt((1 - x) * (1 + x)))),
    "arccos": lambda x: 2 * apply("atan", sqrt((1 - x) / (1 + x))),
    "arctan2": _angle,
    "arcsinh": _asinh,
    "arccosh": lambda x: log1p((x - 1) + sqrt((x - 1) * (x + 1))),
    "arctanh": lambda x: (log1p(x) - log1p(-x)) * 0.5,
    "hypot": lambda a, b: sqrt(a * a + b * b),
    "logaddexp": logaddexp,
    "logit": lambda x: log(x / (1 - x)),
    "log_expit": lambda x: minimum(x, 0) - log1p(exp(-abs(x))),
    "ndtr": lambda x: 0.5 * apply("erfc", x * -math.sqrt(0.5)),
    "xlogy": xlogy,
    "xlog1py": lambda x, y: x * log1p(where(both(equal(x, 0), y <= -1), 0, y)),
    "logaddexp2": lambda a, b: logaddexp(a * math.log(2), b * math.log(2)) / math.log(2),
    "deg2rad": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
}
NAMES = frozenset({*TESTS, *EXACT, *SINGLE, *COMPOSITE, *REAL})


def compute(name: str, fmt: Format, *terms: Term) -> Node:
    """One of the `NAMES`, on operands that are promoted to `fmt`."""
    if name in TESTS:  # an integer is compared as it is, and does not wrap first
        return TESTS[name](*(taken(x, fmt) if fmt.floating or not isinstance(x, Node) else x for x in terms))
    if name in EXACT:
        return EXACT[name](*(converted(x, fmt) for x in terms))
    if name == "invert" and fmt is BOOL:
        return negation(truth(terms[0]))
    if name in ("power", "add_scaled", "subtract_scaled"):  # on a CPU, their numbers are rounded to `fmt`
        terms = tuple(taken(x, fmt) if fmt.floating else x for x in terms)
    if name not in SINGLE:
        return inside(fmt, COMPOSITE.get(name) or REAL[name], *terms)
    if fmt.floating:
        return apply(SINGLE[name], *(taken(x, fmt) for x in terms), fmt=fmt)
    return cast(apply(SINGLE[name], *terms, fmt=INT64), fmt)
