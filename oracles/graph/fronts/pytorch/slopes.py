"""Operators that have a kernel for their values, but none for their gradients.

Autograd puts each of those together from other operators, and every one of them rounds to the dtype. That is
the reference as written, so the gradients here take the same steps.
"""

import math
from collections.abc import Sequence
from functools import partial

from .....core.formats import Format
from ... import nodes
from ...nodes import Node, Term, apply, cast, reshape, scalar, total, where, working
from ..arithmetic import Formula, both, compute, equal, exp, log, log1p, number_of, rsqrt


def times(x: Node, factor: Term) -> Node:
    """PyTorch keeps a number that it multiplies by in float32."""
    if (factor if not isinstance(factor, Node) else number_of(factor)) == 1:
        return x
    return apply("mul", x, factor if isinstance(factor, Node) else scalar(factor, working(x.fmt)), fmt=x.fmt)


def _call(name: str, *terms: Node) -> Node:
    return compute(name, terms[0].fmt, *terms)


def _of_base(g: Node, x: Node, n: Node) -> Node:
    known = number_of(n)
    lower = compute("power", g.fmt, x, n - 1 if known is None else known - 1)
    return where(equal(n, 0), 0, g * times(lower, n))


def _of_exponent(g: Node, x: Node, n: Node) -> Node:
    return g * where(both(equal(x, 0), n >= 0), 0, compute("power", g.fmt, x, n) * log(x))


def _of_factor(logarithm: Formula, pole: float, g: Node, x: Node, y: Node) -> Node:
    return where(both(equal(x, 0), y <= pole), 0, g * logarithm(y))


def _of_sinc(g: Node, x: Node) -> Node:
    safe = where(zero := equal(x, 0), 1, x)
    angle = times(safe, math.pi)
    return where(
        zero, 0, g * ((angle * apply("cos", angle) - apply("sin", angle)) / times(safe * safe, math.pi))
    )


def _square(x: Node) -> Node:
    return x * x


def _whole(g: Node, *_: Node) -> Node:
    return g


# For each operand: from the result's gradient and all the operands, its terms of that operand's gradient.
SLOPES: dict[str, Sequence[Formula]] = {
    "arcsin": [lambda g, x: g * rsqrt(1 - x * x)],
    "arccos": [lambda g, x: -g * rsqrt(1 - x * x)],
    "arcsinh": [lambda g, x: g * rsqrt(x * x + 1)],
    "arccosh": [lambda g, x: g * rsqrt(x * x - 1)],
    "arctanh": [lambda g, x: g / (1 - x * x)],
    "arctan2": [
        lambda g, y, x: g * x * (1 / (y * y + x * x)),
        lambda g, y, x: -g * y * (1 / (y * y + x * x)),
    ],
    "log2": [lambda g, x: g / times(x, math.log(2))],
    "log10": [lambda g, x: g / times(x, math.log(10))],
    "exp2": [lambda g, x: times(g * _call("exp2", x), math.log(2))],
    "tan": [lambda g, x: g * (1 + _square(_call("tan", x)))],
    "sinh": [lambda g, x: g * _call("cosh", x)],
    "cosh": [lambda g, x: g * _call("sinh", x)],
    "sinc": [_of_sinc],
    "reciprocal": [lambda g, x: -g * _square(1 / x)],
    "hypot": [lambda g, a, b: g * a / _call("hypot", a, b), lambda g, a, b: g * b / _call("hypot", a, b)],
    "logaddexp": [lambda g, a, b: g / (1 + exp(b - a)), lambda g, a, b: g / (1 + exp(a - b))],
    "logaddexp2": [
        lambda g, a, b: g / (1 + _call("exp2", b - a)),
        lambda g, a, b: g / (1 + _call("exp2", a - b)),
    ],
    "xlogy": [partial(_of_factor, log, 0), lambda g, x, y: g * x / y],
    "xlog1py": [partial(_of_factor, log1p, -1), lambda g, x, y: g * x / (y + 1)],
    "power": [_of_base, _of_exponent],
    "fmod": [_whole, lambda g, a, b: -g * apply("trunc", a / b)],
    "remainder": [_whole, lambda g, a, b: -g * _call("floor_divide", a, b)],
    "add_scaled": [_whole, lambda g, a, b, alpha: times(g, alpha)],
    "subtract_scaled": [_whole, lambda g, a, b, alpha: -times(g, alpha)],
    "addcmul": [_whole, lambda g, x, a, b, k: g * times(b, k), lambda g, x, a, b, k: g * times(a, k)],
    "addcdiv": [
        _whole,
        lambda g, x, a, b, k: g * times(1 / b, k),
        lambda g, x, a, b, k: -g * (times(a, k) / (b * b)),
    ],
    "lerp": [
        lambda g, a, b, w: times(g, 1 - w),
        lambda g, a, b, w: times(g, w),
        lambda g, a, b, w: g * (b - a),
    ],
}


def with_slopes(y: Node, operands: Sequence[Node], slopes: Sequence[Formula]) -> Node:
    """The terms of a broadcast operand's gradient are rounded before they are added up."""

    def pullback(k: int, fmt: Format, g: Node, *given: Node) -> Node:
        terms, shape = cast(slopes[k](cast(g, fmt), *given), fmt), given[k].shape
        own = (1,) * (terms.ndim - len(shape)) + shape
        return reshape(total(terms, [i for i, n in enumerate(own) if n == 1]), shape)

    return nodes.with_pullbacks(y, operands, [partial(pullback, k, y.fmt) for k in range(len(slopes))])


def computed(name: str, fmt: Format, *terms: Term) -> Node:
    """`compute`, with autograd's gradients."""
    y, last = compute(name, fmt, *terms), terms[-1]
    # A square has the same steps either way, and in float32 any whole power has as good as the same.
    plain = (
        name == "power" and not isinstance(last, Node) and (last == 2 or (fmt.bits > 16 and last % 1 == 0))
    )
    if plain or name not in SLOPES or not fmt.floating:
        return y
    operands = [cast(x, fmt) if isinstance(x, Node) else scalar(x, working(fmt)) for x in terms]
    return with_slopes(y, operands, SLOPES[name])
