"""The smooth functions of one argument that a graph may hold. Each states here all that is needed of it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.call import Array
from ...core.compile.lanes import Lanes, maximum, minimum, power_of_two
from ...core.compile.lanes import where as select
from ..functions.primitives import density_at_zero, exp, exponential, log, log1p, mills, sin
from ..numbers.real import Real, where
from .nodes import Node, apply

_SLOPE_OF_ERF = 2 / math.sqrt(math.pi)


@dataclass(frozen=True)
class Function:
    plain: Callable[[Array], Array]  # in NumPy
    precise: Callable[[Any, Any], Any]  # from an mpmath context and a number
    value: Callable[[Real], Real]  # compiled
    # From a tangent or a gradient, the argument and the result: their product with the derivative.
    times_slope: Callable[[Node, Node, Node], Node]
    # From the argument, the result and a distance: how steep a chord from the argument can be within it.
    gain: Callable[[Lanes, Lanes, Lanes], Lanes]
    ulps: float  # OpenCL's bound
    # An error of this many roundings of 1 instead, where the usual implementations are no better.
    absolute: float = 0
    # Whether it is worked out from e^x as 2^(x log2 e), which magnifies the product's rounding by x.
    by_exp: bool = False
    # Under `fast-math`: its relative and its absolute error, from the PTX manual.
    fast: tuple[float, float] = (0, 0)
    pole: float | None = None


def _growth(reach: Lanes) -> Lanes:
    """At least (e^reach - 1) / reach: by how much a chord of e^x is steeper than its tangent."""
    far = power_of_two(minimum((reach * math.log2(math.e)).rint(), 1023))
    return select(reach < 1.75, 1 + reach, far)


def _nearest(x: Lanes, reach: Lanes) -> Lanes:
    """The least magnitude within reach of x."""
    return maximum(abs(x) - reach, 0)


def _sigmoid(x: Real) -> Real:
    decay = exp(-abs(x))
    return where(x.signbit(), decay, 1) / (1 + decay)


def _tanh(x: Real) -> Real:
    less = exponential(abs(x) * -2)[1]
    return _signed(-less / (2 + less), x)


def _signed(size: Real, x: Real) -> Real:
    return where(x.signbit(), -size, size)


def _erfc_of_size(x: Real) -> Real:
    a = where(abs(x) > 32, 32, abs(x))
    return 2 * density_at_zero(x) * exp(-(a * a)) * mills(a * x.like(2).sqrt())


def _erf(x: Real) -> Real:
    square = x * x  # the series keeps a small result's relative accuracy, which 1 - erfc would lose
    series = x * (1 + square * (square * 3 - 10) / 30) * density_at_zero(x) * x.like(8).sqrt()
    return where(abs(x) < 2.0**-9, series, _signed(1 - _erfc_of_size(x), x))


def _atan(x: Real) -> Real:
    """The angle is halved four times, after which 12 terms of the series give 85 bits."""
    steep = abs(x) > 1
    ratio = where(steep, 1 / abs(x), abs(x))
    t = where(steep, 1, ratio) / (where(steep, ratio, 1) + (ratio * ratio + 1).sqrt())
    for _ in range(3):
        t = t / (1 + (t * t + 1).sqrt())
    series = x.like(0)
    for n in range(23, 0, -2):
        series = x.like(1) / n - t * t * series
    return where(abs(x) < 2.0**-60, x, _signed(t * series * 16, x))


def _bell(x: Lanes, y: Lanes, reach: Lanes) -> Lanes:
    """erf's largest slope, within a factor of 1.5."""
    exponent = minimum(_nearest(x, reach) * _nearest(x, reach) * math.log2(math.e), 1000)
    whole = exponent.rint()
    return power_of_two(-whole) * (1.06 + 0.72 * (whole - exponent)) * _SLOPE_OF_ERF


def _times_bell(t: Node, x: Node, y: Node) -> Node:
    return t * (apply("exp", -(x * x)) * _SLOPE_OF_ERF)


def _each(function: Callable[[float], float]) -> Callable[[Array], Array]:
    return np.vectorize(function, otypes=[float])


FUNCTIONS = {
    "exp": Function(
        np.exp,
        lambda mp, x: mp.exp(x),
        exp,
        lambda t, x, y: t * y,
        lambda x, y, reach: y * _growth(reach),
        ulps=3,
        by_exp=True,
    ),
    "expm1": Function(
        np.expm1,
        lambda mp, x: mp.expm1(x),
        lambda x: exponential(x)[1],
        lambda t, x, y: t * (y + 1),
        lambda x, y, reach: (y + 1) * _growth(reach),
        ulps=3,
        fast=(2.0**-21, 2.0**-21),
    ),
    "log": Function(
        np.log,
        lambda mp, x: mp.log(x),
        log,
        lambda t, x, y: t / x,
        lambda x, y, reach: 1 / _nearest(x, reach),
        ulps=3,
        fast=(0, 2.0**-21),
        pole=0,
    ),
    "log1p": Function(
        np.log1p,
        lambda mp, x: mp.log1p(x),
        log1p,
        lambda t, x, y: t / (x + 1),
        lambda x, y, reach: 1 / _nearest(x + 1, reach),
        ulps=2,
        fast=(0, 2.0**-21),
        pole=-1,
    ),
    "sqrt": Function(
        np.sqrt,
        lambda mp, x: mp.sqrt(x),
        lambda x: x.sqrt(),
        lambda t, x, y: t / (2 * y),
        lambda x, y, reach: 1 / maximum(y + _nearest(x, reach).sqrt(), minimum(reach, x + reach).sqrt()),
        ulps=3,
    ),
    "rsqrt": Function(
        lambda x: 1 / np.sqrt(x),
        lambda mp, x: 1 / mp.sqrt(x),
        lambda x: 1 / x.sqrt(),
        lambda t, x, y: -0.5 * t * (y * y * y),
        lambda x, y, reach: 0.5 * y / _nearest(x, reach),
        ulps=2,
        pole=0,
    ),
    "sigmoid": Function(
        lambda x: 1 / (1 + np.exp(-x)),
        lambda mp, x: 1 / (1 + mp.exp(-x)),
        _sigmoid,
        lambda t, x, y: t * (1 - y) * y,
        lambda x, y, reach: minimum(y * (1 - y) * _growth(reach), 0.25),
        ulps=4,  # exp, a sum and a quotient
        by_exp=True,
        fast=(0, 2.0**-12),  # by way of tanh
    ),
    "tanh": Function(
        np.tanh,
        lambda mp, x: mp.tanh(x),
        _tanh,
        lambda t, x, y: t * (1 - y * y),
        lambda x, y, reach: minimum((1 - y * y) * _growth(2 * reach), 1),
        ulps=5,
        fast=(2.0**-11, 2.0**-22),
    ),
    "erf": Function(_each(math.erf), lambda mp, x: mp.erf(x), _erf, _times_bell, _bell, ulps=0, absolute=10),
    "erfc": Function(
        _each(math.erfc),
        lambda mp, x: mp.erfc(x),
        lambda x: where(x.signbit(), 2 - _erfc_of_size(x), _erfc_of_size(x)),
        lambda t, x, y: -_times_bell(t, x, y),
        _bell,
        ulps=16,
    ),
    "atan": Function(
        np.arctan,
        lambda mp, x: mp.atan(x),
        _atan,
        lambda t, x, y: t / (x * x + 1),
        lambda x, y, reach: 1 / (_nearest(x, reach) * _nearest(x, reach) + 1),
        ulps=5,
    ),
    "sin": Function(
        np.sin,
        lambda mp, x: mp.sin(x),
        sin,
        lambda t, x, y: t * apply("cos", x),
        lambda x, y, reach: minimum(abs(1 - y * y).sqrt() + reach, 1),
        ulps=4,
        fast=(0, 2.0**-20),
    ),
    "cos": Function(
        np.cos,
        lambda mp, x: mp.cos(x),
        lambda x: sin(x, 1),
        lambda t, x, y: -t * apply("sin", x),
        lambda x, y, reach: minimum(abs(1 - y * y).sqrt() + reach, 1),
        ulps=4,
        fast=(0, 2.0**-20),
    ),
}
