"""Models of kernels that compute something else than their reference."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import product
from math import pi, sqrt

import numpy as np

from ....core.call import Array
from ....oracles.graph.boxes import reduced_axes
from ....oracles.graph.functions import FUNCTIONS
from ....oracles.graph.nodes import TESTS, VIEWS, Node
from .evidence import MOST_COST, Hook, Trial
from .model import TILES, Model, Step, length_of, line_of, name_of, noun, reductions, same_hook, shown


def missing_gradients(trial: Trial) -> Iterator[Model]:
    """Of several steps in a row that would do, a reduction's line tells most."""
    steps = [
        (key, x)
        for key, x in trial.nodes.items()
        if x.origin.backward and x.fmt.floating and x.op not in VIEWS
    ]
    for key, node in sorted(steps, key=lambda pair: pair[1].origin.name not in ("mean", "sum", "variance")):
        name = f" ({node.origin.name.strip('_')})" if node.origin.name else ""
        text = f"the gradient through line {node.origin.line}{name} is missing"
        text = text if node.origin.line else f"the gradient through {node.origin.name or 'a step'} is missing"
        yield Model(
            "missing-gradient", text, [key], same_hook(lambda step, *args: np.zeros_like(step(*args)))
        )


def _operand(k: int, step: Step, *args: Array) -> Array:
    return args[k]


def missing_steps(trial: Trial) -> Iterator[Model]:
    for key, node in trial.nodes.items():
        if node.op in ("add", "mul", "maximum", "where"):
            kept = [k for k in range(node.op == "where", len(node.args)) if not _scalar_under(node.args[k])]
        else:
            kept = [0] if node.op in ("sub", "div", "neg", "abs", "round", *FUNCTIONS) else []
        for k in kept:
            eps = _scalar_under(node.args[-1]) if node.op == "add" else None
            what = f"the addition of {shown(eps.detail)}" if eps else noun(node)
            yield Model(
                "missing-step", f"{line_of(node)}{what} is left out", [key], same_hook(partial(_operand, k))
            )


def _scalar_under(node: Node) -> Node | None:
    while node.op in VIEWS:
        node = node.args[0]
    return node if node.op == "scalar" else None


def _cubic(x: Array) -> Array:
    return np.asarray(sqrt(2 / pi) * (x + 0.044715 * x**3))


def _erf_for_tanh(u: Array) -> Array:
    """Cardano's formula gives x back from gelu's cubic."""
    p, q = 1 / 0.044715, u / (sqrt(2 / pi) * 0.044715)
    root = np.sqrt(q * q / 4 + p**3 / 27)
    return FUNCTIONS["erf"].plain((np.cbrt(q / 2 + root) + np.cbrt(q / 2 - root)) / sqrt(2))


_STAND_INS: Mapping[str, Mapping[str, Callable[[Array], Array]]] = {
    "erf": {
        "gelu's tanh form stands for erf": lambda z: np.tanh(_cubic(z * sqrt(2))),
        "sigmoid(1.702 x) stands for gelu's erf": lambda z: np.tanh(0.851 * sqrt(2) * z),
        "silu stands for gelu": lambda z: np.tanh(z / sqrt(2)),
    },
    "tanh": {"erf stands for gelu's tanh form": _erf_for_tanh},
    "sigmoid": {"gelu stands for silu": lambda x: (1 + FUNCTIONS["erf"].plain(x / sqrt(2))) / 2},
    "exp": {"2^x stands for e^x": np.exp2},
    "log": {"log2 stands for log": np.log2},
    "round": {
        "the rounding goes down": np.floor,
        "the rounding goes toward zero": np.trunc,
        "ties are rounded away from zero": lambda x: np.trunc(x + np.copysign(0.5, x)),
    },
    "floor": {"floor rounds to the nearest": np.rint, "floor goes toward zero": np.trunc},
    "trunc": {"the conversion rounds to the nearest": np.rint, "the conversion goes down": np.floor},
}


def wrong_functions(trial: Trial) -> Iterator[Model]:
    for key, node in trial.nodes.items():
        for text, function in _STAND_INS.get(node.op, {}).items():
            yield Model(
                "wrong-function", line_of(node) + text, [key], same_hook(lambda step, x, own=function: own(x))
            )


def _outside(eps: float, node: Node) -> Hook:
    if node.op == "add":
        return lambda step, a, b: step(a, b) - eps
    return lambda step, x: 1 / (np.sqrt(x) + eps) if node.op == "rsqrt" else np.sqrt(x) + eps


def _inside(eps: float, node: Node) -> Hook:
    return lambda step, *args: step(*args) - eps if node.op == "add" else np.sqrt(args[0] + eps)


def misplaced_eps(trial: Trial) -> Iterator[Model]:
    keys = {node: key for key, node in trial.nodes.items()}
    for outer, inner in ((x, x.args[0]) for x in keys if x.args):
        add, root = (inner, outer) if inner.op == "add" else (outer, inner)
        if add.op == "add" and root.op in ("sqrt", "rsqrt") and (eps := _scalar_under(add.args[1])):
            when = "after" if add is inner else "before"
            text = f"{line_of(add)}{shown(eps.detail)} is added {when} the root is taken"
            hook = partial(_outside if add is inner else _inside, eps.detail)
            yield Model("wrong-constant", text, [keys[add], keys[root]], hook)


def _moved(by: int, step: Step, a: Array, *rest: Array) -> Array:
    return step(a + by, *rest)


def _picked(by: int, node: Node) -> Hook:
    return lambda step, x, index: step(x, (index + by) % node.args[0].shape[node.detail])


def shifts(trial: Trial) -> Iterator[Model]:
    for key, node in trial.nodes.items():
        counts = (
            node.op == "constant"
            and node.size > 1
            and (np.diff(node.detail.ravel().astype(float)) == 1).all()
        )
        for by in (1, -1):
            if node.op in TESTS and not any(x.fmt.floating for x in node.args):
                yield Model(
                    "shifted", f"{line_of(node)}the mask is off by one", [key], same_hook(partial(_moved, by))
                )
            elif counts:
                yield Model(
                    "shifted",
                    f"{line_of(node)}the positions are off by one",
                    [key],
                    same_hook(partial(_moved, by)),
                )
            elif node.op == "gather":
                yield Model("shifted", f"{line_of(node)}the index is off by one", [key], partial(_picked, by))


def _rolled(by: int, axis: int, step: Step, x: Array) -> Array:
    return np.roll(x, by, axis) if axis < x.ndim else x


def misread_inputs(trial: Trial) -> Iterator[Model]:
    for key, node in trial.nodes.items():
        if node.op != "input" or node.size > MOST_COST:
            continue
        name = name_of(node, trial)
        if node.fmt.floating:
            yield Model(
                "missing-step", f"{name} is ignored", [key], same_hook(lambda step, x: np.ones_like(x))
            )
        for by in (1, -1):
            if node.fmt.kind == "integer":
                yield Model(
                    "shifted", f"the values of {name} are off by one", [key], same_hook(partial(_moved, by))
                )
            for axis in (i for i, n in enumerate(node.shape) if n > 1):
                text = f"{name} is read one place off, along axis {axis}"
                yield Model("shifted", text, [key], same_hook(partial(_rolled, by, axis)), 0.7)


def _unrescaled(size: int, step: Step, weights: Array, *other: Array) -> Array:
    """Each block's weights stay relative to the maximum so far."""
    padded = np.pad(weights, [(0, 0)] * (weights.ndim - 1) + [(0, -weights.shape[-1] % size)])
    tops = np.maximum.accumulate(padded.reshape(*weights.shape[:-1], -1, size).max(-1), -1)
    gains = np.repeat(np.where(tops > 0, tops[..., -1:] / tops, 1), size, -1)[..., : weights.shape[-1]]
    return step(weights * gains, *other)


def _holds_weights(node: Node) -> bool:
    """Whether its first argument is the exponentials of a softmax, divided by their sum or not."""
    x = node.args[0]
    while x.op in ("cast", "rule", "div", "where"):
        x = x.args[-1 if x.op == "where" else 0]
    return x.op == "exp" and reduced_axes(node) == (node.ndim - 1,) and not node.origin.backward


def unrescaled(trial: Trial) -> Iterator[Model]:
    sums = {key: x for key, x in trial.nodes.items() if x.op in ("sum", "matmul") and _holds_weights(x)}
    for keys in [[key] for key in sums] + [list(sums)] * (len(sums) > 1):
        for size in TILES[2:]:
            node = sums[keys[-1]]
            text = f"{line_of(node)}{noun(node)} is not rescaled when a block of {size} brings a new maximum"
            yield Model("missing-step", text, keys, same_hook(partial(_unrescaled, size)), 0.7)


def _keeping(kept: Callable[[Array, int], Array], node: Node) -> Hook:
    def hook(step: Step, x: Array, *other: Array) -> Array:
        shape = [n if i in reduced_axes(node) else 1 for i, n in enumerate(x.shape)]
        mask = kept(np.arange(length_of(node)), length_of(node)).reshape(shape)
        return step(np.where(mask, x, -np.inf if node.op == "max" else 0), *other)

    return hook


# Which of n terms are kept, by a kernel that works in blocks of t.
_KEPT: Mapping[str, Callable[[int, Array, int], Array]] = {
    "the terms after its last whole block": lambda t, i, n: i < n // t * t,
    "all but its first block": lambda t, i, n: i < t,
    "all but its last block": lambda t, i, n: i >= (n - 1) // t * t,
    "its last block": lambda t, i, n: i < (n - 1) // t * t,
}


def dropped_terms(trial: Trial) -> Iterator[Model]:
    """The text gives no block's size, since a few trials may fit several."""
    for keys, node in reductions(trial, "sum", "matmul", "max"):
        for (text, kept), size in product(_KEPT.items(), (1, *TILES)):
            if size > 1 if "whole" in text else size < length_of(node):
                words = text.replace("block", "term") if size == 1 else text
                hook = partial(_keeping, partial(kept, size))
                yield Model("dropped-terms", f"{line_of(node)}{noun(node)} leaves out {words}", keys, hook)
