"""A failure's cause: a model that gives the kernel's wrong numbers on every trial, or else none."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import log
from typing import NamedTuple

import numpy as np

from ....core.call import Array
from ....core.formats import BF16, F16
from ....core.ops import SIGNATURES
from ....oracles.graph.boxes import cut
from ....oracles.graph.nodes import Node
from . import logic, precision
from .evidence import MOST_COST, Fit, Trial
from .model import Model, line_of, shown
from .stability import one_pass_explains

_CHANCE = 16  # bits of evidence that a model needs, beside the thousand others that were tried
_FITTED = 12  # more for each number that is fitted
_SPOILED = 0.05


class Cause(NamedTuple):
    name: str
    text: str


def _holds(fits: Iterator[Fit], least: float = 0.9, fitted: int = 0) -> bool:
    """Most models fail on the first trial, and are not worked out on the rest."""
    seen = []
    for fit in fits:
        if fit.hits < least - 0.25 or fit.spoiled > _SPOILED + (0.9 - least):
            return False
        seen.append(fit)
    hits = [fit.hits for fit in seen if fit.bits]
    return sum(fit.bits for fit in seen) >= _CHANCE + _FITTED * fitted and bool(np.mean(hits) >= least)


def _modelled(kind: Callable[[Trial], Iterator[Model]]) -> Callable[[Sequence[Trial]], Cause | None]:
    def find(trials: Sequence[Trial]) -> Cause | None:
        # The models come from the graph with the most steps: at a size of one, a sum is no step.
        for model in kind(
            max(
                (x for x in trials if x.found.failures),
                key=lambda x: (len(x.order), min(x.call.inputs[0].shape, default=1)),
            )
        ):
            if _holds((x.fit(x.values(own)) for x in trials if (own := model.hooks(x))), model.least):
                return Cause(model.cause, model.text)
        return None

    return find


def _with_value(trial: Trial, nodes: Sequence[Node], value: float) -> Array:
    return trial.values(dict.fromkeys(nodes, lambda step, x: np.array(value)))


@np.errstate(all="ignore")
def _fitted(trial: Trial, nodes: Sequence[Node]) -> float | None:
    """The value of these scalars that gives the wrong elements best, by Newton's method on their median."""
    value, wrong = float(nodes[0].detail), trial.wrong & np.isfinite(trial.got)
    for _ in range(32):
        step = 2.0**-10 * (abs(value) or 1e-9)
        here, there = (_with_value(trial, nodes, x)[wrong] for x in (value, value + step))
        slopes = (there - here) / step / trial.marks.limit[wrong]
        if not (usable := np.isfinite(slopes) & (slopes != 0)).any():
            return None
        moves = ((trial.got[wrong] - here) / trial.marks.limit[wrong])[usable]
        move = float(moves @ slopes[usable] / (slopes[usable] @ slopes[usable]))
        if not np.isfinite(move):
            return None
        value = value + move if (value + move) * value > 0 or value < 0 else value / 16
        if abs(move) < 2.0**-24 * abs(value):
            break
    return value


def _plainest(value: float) -> list[float]:
    return [0.0, *(float(f"{value:.{digits}g}") for digits in (1, 2, 3, 4, 6, 9))]


def _rules(old: float) -> dict[str, Callable[[float], float]]:
    """How a constant that follows a size may be off, at every size alike."""
    rules: dict[str, Callable[[float], float]] = {}
    if old == round(old) > 2:
        rules |= {
            "the count n behaves as n - 1": lambda n: n - 1,
            "the count n behaves as n + 1": lambda n: n + 1,
        }
        rules["the count is rounded up to a power of two"] = lambda n: 2.0 ** np.ceil(np.log2(n))
        for tile in (8, 16, 32, 64, 128, 256, 512, 1024):
            rules[f"the count is padded, as to a multiple of {tile}"] = partial(
                lambda n, t: -(-n // t) * t, t=tile
            )
        for fmt in (BF16, F16):
            rules[f"the count is kept in {fmt}, and stops at {2**fmt.precision}"] = partial(
                min, 2.0**fmt.precision
            )
    return rules | {
        f"{shown(old)} behaves as its square": lambda c: c * c,
        f"{shown(old)} behaves as its square root": lambda c: abs(c) ** 0.5,
        f"{shown(old)} behaves as {shown(old * log(2))}, as if log2(e) were left out": lambda c: c * log(2),
    }


def _constant(trials: Sequence[Trial]) -> Cause | None:
    first = max(
        (x for x in trials if x.found.failures), key=lambda x: (x.wrong.sum() > 3, len(x.order), -x.cost)
    )
    scalars = {
        key: x
        for key, x in first.nodes.items()
        if x.op == "scalar" and x.fmt.floating and 0 < abs(x.detail) < np.inf
    }
    # One constant may be written in several places, and a count is there again in the gradient.
    alike = {x.detail: [key for key, y in scalars.items() if y.detail == x.detail] for x in scalars.values()}
    found = []
    for keys in [*(keys for keys in alike.values() if keys[1:]), *([key] for key in scalars)]:
        own, nodes = (
            [scalars[key] for key in keys],
            [[node for key in keys if (node := x.nodes.get(key))] for x in trials],
        )
        old, fitted = own[0].detail, _fitted(first, own)
        if fitted is None or not all(nodes) or first.fit(_with_value(first, own, fitted)).hits < 0.5:
            continue
        values = [
            new for new in _plainest(fitted) if new == round(new) or not old == round(old) > 2
        ]  # a count stays whole
        fixed = {
            f"{shown(old)} behaves as {shown(new)}": partial(lambda c, new: new, new=new) for new in values
        }
        for text, rule in (_rules(old) | fixed).items():
            fits = (
                x.fit(_with_value(x, at, rule(at[0].detail))) for x, at in zip(trials, nodes, strict=True)
            )
            if abs(rule(old) - fitted) < 0.3 * abs(old - fitted) and _holds(fits, fitted=text in fixed):
                found.append(
                    (
                        len(f"{rule(old):e}".partition("e")[0].rstrip("0")) * (text in fixed),
                        line_of(own[0]) + text,
                    )
                )
                break
    # On few inputs, one constant can stand in for another. That with the fewest digits is likeliest.
    return Cause("wrong-constant", min(found, key=lambda pair: pair[0])[1]) if found else None


@np.errstate(all="ignore")
def _scale(trials: Sequence[Trial]) -> Cause | None:
    """The factor may follow a size, so each trial has its own."""
    failing = [x for x in trials if x.wrong.sum() > 2]
    factors = [float(np.median(np.nan_to_num(x.got / x.marks.exact)[x.wrong])) for x in failing]
    if not factors or not all(0 < abs(factor) < np.inf for factor in factors):
        return None
    fits = [x.fit(x.marks.exact * factor) for x, factor in zip(failing, factors, strict=True)]
    # A change that the allowance just fails to hide is near a factor of one, whatever it is.
    if _holds(iter(fits), fitted=len(fits)) and max(abs(factor - 1) for factor in factors) > 2.0**-4:
        return Cause("scale", f"the whole result is off by one factor, such as {factors[0]:.4g}")
    return None


def _stale(trials: Sequence[Trial]) -> Cause | None:
    for k, name in enumerate(SIGNATURES[trials[0].call.op].input_names):
        if trials[0].call.mode == "forward" and all(x.call.inputs[k].shape == x.output.shape for x in trials):
            same = [(cut(x.call.inputs[k], x.box).astype(float) == x.got)[x.wrong] for x in trials]
            if all(own.all() for own in same) and sum(map(len, same)) > 3:
                return Cause("unwritten", f"the wrong elements hold the values of {name}, unchanged")
    return None


def _no_gradient(trials: Sequence[Trial]) -> bool:
    """One or two zeros may as well be terms that were lost in a sum."""
    zeros = sum(x.found.beyond for x in trials)
    return trials[0].call.mode != "forward" and zeros > 2 and not any(x.output.any() for x in trials)


def _zeros(trials: Sequence[Trial]) -> Cause | None:
    if not all((x.got[x.wrong] == 0).all() for x in trials):
        return None
    if _no_gradient(trials):
        return Cause("missing-gradient", "the gradient is zero throughout")
    # A zero on ordinary inputs is no underflow, and whole rows or columns of them are no rounding.
    for x in trials:
        plain = x.call.recipe is None or x.call.recipe.inputs in ("given", "typical")
        block = x.output[np.ix_(*x.found.places.values())] if x.found.beyond > 3 else np.ones(1)
        if plain and x.fmt.floating and not block.any() and block.size <= 2 * x.found.beyond:
            return Cause("unwritten", "the wrong elements are all zero, as if they were never written")
    return None


def _not_finite(trials: Sequence[Trial]) -> Cause | None:
    if all((~np.isfinite(x.got[x.wrong])).all() for x in trials):
        return Cause("overflow", "the wrong elements are NaN or infinite, where the exact values are finite")
    return None


def _cancellation(trials: Sequence[Trial]) -> Cause | None:
    node = one_pass_explains(trials)
    return (
        Cause("cancellation", f"{line_of(node)}the variance cancels, as E[x^2] - E[x]^2 does")
        if node
        else None
    )


def cause_of(trials: Sequence[Trial]) -> Cause | None:
    """Where two models give the same numbers, the one that comes first here tells more."""
    cheap = sorted(
        (x for x in trials if x.cost <= MOST_COST),
        key=lambda x: (not x.found.failures, x.wrong.sum() < 4, x.cost),
    )
    if not any(x.found.failures for x in cheap):
        return _zeros(trials) or _not_finite(trials)
    if lost := _not_finite(trials):  # many models give a NaN, and it cannot tell them apart
        with np.errstate(all="ignore"):
            return _modelled(precision.unshifted)(cheap) or _modelled(precision.narrow_steps)(cheap) or lost
    finders = [
        *[_zeros] * _no_gradient(trials),
        *map(
            _modelled, (logic.missing_gradients, precision.unshifted, precision.truncations, precision.tf32)
        ),
        *map(_modelled, (logic.wrong_functions, logic.shifts, logic.missing_steps, logic.misplaced_eps)),
        _constant,
        *map(
            _modelled,
            (
                logic.misread_inputs,
                precision.narrow_steps,
                logic.dropped_terms,
                logic.unrescaled,
                precision.narrow_sums,
            ),
        ),
        _stale,
        _scale,
        _zeros,
        _cancellation,
    ]
    with np.errstate(all="ignore"):
        return next(filter(None, (find(cheap) for find in finders)), None)
