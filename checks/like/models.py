"""Models of how kernels break. Each replaces steps of the reference's graph, and says so in words."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from math import pi, sqrt
from typing import NamedTuple

import numpy as np

from ...core.call import Array
from ...core.formats import BF16, F16, F32, Format, holds, of
from ...core.ops import SIGNATURES
from ...oracles.graph.boxes import reduced_axes
from ...oracles.graph.functions import FUNCTIONS
from ...oracles.graph.nodes import TESTS, VIEWS, Node, rounds
from ...oracles.numbers.axes import as_rows
from ...oracles.numbers.rounding import rounded
from .evidence import Hook, Key, Trial

Step = Callable[..., Array]
_TILES = (2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096)
_TF32 = Format("TF32", (), "real", 19, 11, F32.emin, F32.emax)
_NOUNS = {"add": "addition", "sub": "subtraction", "mul": "product", "div": "division", "neg": "negation"}
_NOUNS |= {"where": "mask", "maximum": "clamp", "max": "maximum", "cumsum": "running sum"}
# Operations that are one step, whose name would add nothing.
_OPERATORS = (
    "",
    "add",
    "sub",
    "mul",
    "div",
    "pow",
    "to",
    "float",
    "astype",
    "multiply",
    "subtract",
    "divide",
)


class Model(NamedTuple):
    cause: str
    text: str
    keys: Sequence[Key]
    hook: Callable[[Node], Hook]
    least: float = 0.9  # the share of the wrong elements that it must give

    def hooks(self, trial: Trial) -> Mapping[Node, Hook]:
        return {node: self.hook(node) for key in self.keys if (node := trial.nodes.get(key))}


def line_of(node: Node) -> str:
    return f"line {node.origin.line}: " if node.origin.line else ""


def shown(x: float) -> str:
    return f"{x:.6g}".replace("e-0", "e-").replace("e+0", "e")


def noun(node: Node) -> str:
    """What the user would call the step."""
    name, own = node.origin.name.strip("_"), _NOUNS.get(node.op, node.op)
    if node.origin.backward:
        return f"the {own} in the gradient of {name}" if name not in _OPERATORS else f"the gradient's {own}"
    if name in ("mean", "variance", "sum", "matmul") and node.op in ("sum", "matmul"):
        return f"the {name}"
    return f"the {own}" if name in (node.op, *_OPERATORS) else f"the {own} in {name}"


def _same(hook: Hook) -> Callable[[Node], Hook]:
    return lambda node: hook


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
        yield Model("missing-gradient", text, [key], _same(lambda step, *args: np.zeros_like(step(*args))))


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
                "missing-step", f"{line_of(node)}{what} is left out", [key], _same(partial(_operand, k))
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
                "wrong-function", line_of(node) + text, [key], _same(lambda step, x, own=function: own(x))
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
                    "shifted", f"{line_of(node)}the mask is off by one", [key], _same(partial(_moved, by))
                )
            elif counts:
                yield Model(
                    "shifted",
                    f"{line_of(node)}the positions are off by one",
                    [key],
                    _same(partial(_moved, by)),
                )
            elif node.op == "gather":
                yield Model("shifted", f"{line_of(node)}the index is off by one", [key], partial(_picked, by))


def _rolled(by: int, axis: int, step: Step, x: Array) -> Array:
    return np.roll(x, by, axis) if axis < x.ndim else x


def _name_of(node: Node, trial: Trial) -> str:
    names = SIGNATURES[trial.call.op].input_names
    return names[node.detail] if node.detail < len(names) else "the incoming gradient"


def misread_inputs(trial: Trial) -> Iterator[Model]:
    for key, node in trial.nodes.items():
        if node.op != "input":
            continue
        name = _name_of(node, trial)
        if node.fmt.floating:
            yield Model("missing-step", f"{name} is ignored", [key], _same(lambda step, x: np.ones_like(x)))
        for by in (1, -1):
            if node.fmt.kind == "integer":
                yield Model(
                    "shifted", f"the values of {name} are off by one", [key], _same(partial(_moved, by))
                )
            for axis in (i for i, n in enumerate(node.shape) if n > 1):
                text = f"{name} is read one place off, along axis {axis}"
                yield Model("shifted", text, [key], _same(partial(_rolled, by, axis)), 0.7)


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
        for size in _TILES[2:]:
            node = sums[keys[-1]]
            text = f"{line_of(node)}{noun(node)} is not rescaled when a block of {size} brings a new maximum"
            yield Model("missing-step", text, keys, _same(partial(_unrescaled, size)), 0.7)


def _reductions(trial: Trial, *ops: str) -> Iterator[tuple[list[Key], Node]]:
    """Each alone; and those of one length together, since one loop often makes several."""
    groups: dict[tuple[int, bool], list[Key]] = {}
    for key, node in trial.nodes.items():
        if node.op in ops and node.fmt.floating:
            groups.setdefault((_length(node), node.origin.backward), []).append(key)
            yield [key], node
    for keys in (keys for keys in groups.values() if keys[1:]):
        yield keys, min(map(trial.nodes.__getitem__, keys), key=lambda node: node.op == "max")


def _length(node: Node) -> int:
    return int(np.prod([node.args[0].shape[i] for i in reduced_axes(node)]))


def _keeping(kept: Callable[[Array, int], Array], node: Node) -> Hook:
    def hook(step: Step, x: Array, *other: Array) -> Array:
        shape = [n if i in reduced_axes(node) else 1 for i, n in enumerate(x.shape)]
        mask = kept(np.arange(_length(node)), _length(node)).reshape(shape)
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
    for keys, node in _reductions(trial, "sum", "matmul", "max"):
        for (text, kept), size in product(_KEPT.items(), (1, *_TILES)):
            if size > 1 if "whole" in text else size < _length(node):
                words = text.replace("block", "term") if size == 1 else text
                hook = partial(_keeping, partial(kept, size))
                yield Model("dropped-terms", f"{line_of(node)}{noun(node)} leaves out {words}", keys, hook)


def _narrow_formats(trial: Trial) -> list[Format]:
    own = [fmt for fmt in (BF16, F16) if any(of(x.dtype) is fmt for x in trial.call.arrays)]
    return own or [BF16, F16, *[F32] * (trial.fmt.bits == 64)]


def _cut(fmt: Format, whole: Callable[[Array], Array], step: Step, *args: Array) -> Array:
    return step(*(rounded(x, fmt, whole) for x in args))


def _stored(fmt: Format, whole: Callable[[Array], Array], step: Step, *args: Array) -> Array:
    return rounded(step(*args), fmt, whole)


def _half_up(x: Array) -> Array:
    return np.asarray(np.floor(x + 0.5))


def tf32(trial: Trial) -> Iterator[Model]:
    products = {key: x for key, x in trial.nodes.items() if x.op == "matmul" and x.fmt is F32}
    for keys in [list(products), *([key] for key in products if len(products) > 1)] if products else []:
        for whole in (_half_up, np.trunc):
            text = f"{line_of(products[keys[0]])}the operands of the matmul are cut to TF32"
            yield Model("tf32", text, keys, _same(partial(_cut, _TF32, whole)), 0.7)


def truncations(trial: Trial) -> Iterator[Model]:
    for key, node in reversed(trial.nodes.items()):
        if node.elementwise and rounds(node) and node.fmt.bits < 32:
            text = f"{line_of(node)}the result is cut toward zero, and not rounded to the nearest {node.fmt}"
            yield Model("truncation", text, [key], _same(partial(_stored, node.fmt, np.trunc)))


def narrow_steps(trial: Trial) -> Iterator[Model]:
    for fmt in _narrow_formats(trial):
        steps = {
            key: x
            for key, x in trial.nodes.items()
            if x.fmt.floating and x.op not in VIEWS and x.op != "constant"
        }
        steps = {
            key: x
            for key, x in steps.items()
            if not holds(fmt, x.fmt) and not (x.op == "cast" and holds(fmt, x.args[0].fmt))
        }
        hook = _same(partial(_stored, fmt, np.rint))
        for key, node in steps.items():
            what = (
                shown(node.detail)
                if node.op == "scalar"
                else _name_of(node, trial)
                if node.op == "input"
                else noun(node)
            )
            yield Model("narrow-step", f"{line_of(node)}{what} is rounded to {fmt}", [key], hook)
            if node.op == "matmul":
                text = f"{line_of(node)}the operands of {noun(node)} are rounded to {fmt}"
                yield Model("narrow-step", text, [key], _same(partial(_cut, fmt, np.rint)), 0.7)
        if len(inputs := [key for key, x in steps.items() if x.op == "input"][1:]) > 1:
            names = " and ".join(_name_of(trial.nodes[key], trial) for key in inputs)
            yield Model("narrow-step", f"{names} are rounded to {fmt}", inputs, hook)
        computed = [key for key, x in steps.items() if x.args]
        yield Model("narrow-step", f"every step is rounded to {fmt}", computed, hook, 0.7)
        for key, node in trial.nodes.items():  # a reference that is narrow throughout, but for one overflow
            if fmt is F16 and node.fmt is F16 and node.op in ("square", "mul", "exp"):
                yield Model("overflow", f"{line_of(node)}{noun(node)} overflows in {fmt}", [key], hook)


def _running(terms: Array, fmt: Format) -> Array:
    """Along the first axis, with each partial sum rounded."""
    if len(terms) > 64 and np.array_equal(held := terms.astype(fmt.dtype), terms, equal_nan=True):
        return np.asarray(np.add.accumulate(held), float)
    total, found = np.zeros(terms.shape[1:], np.float32), np.empty(terms.shape)
    for k, term in enumerate(terms.astype(np.float32)):
        found[k] = total = (total + term).astype(fmt.dtype).astype(np.float32)
    return found


def _narrow_sum(fmt: Format, size: int, lanes: bool, first: bool, node: Node) -> Hook:
    """A running total of blocks of this size, or one in each of so many lanes. `first` rounds the terms."""

    def total(terms: Array) -> Array:
        return _running(rounded(terms, fmt) if first else terms, fmt)

    def hook(step: Step, x: Array, other: Array | None = None) -> Array:
        if node.op == "cumsum":
            return step(
                np.diff(np.moveaxis(total(np.moveaxis(x, node.detail, 0)), 0, node.detail), 1, node.detail, 0)
            )
        if other is not None:
            starts = range(0, x.shape[-1], size)
            return np.asarray(
                total(np.stack([x[..., k : k + size] @ other[..., k : k + size, :] for k in starts]))[-1]
            )
        rows = as_rows(x, list(reduced_axes(node)))
        rows = np.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, -rows.shape[-1] % size)])
        blocks = np.moveaxis(rows.reshape(*rows.shape[:-1], -1, size), -2, 0)
        found = total(blocks)[-1].sum(-1) if lanes else total(blocks.sum(-1))[-1]
        return np.reshape(found, [1 if i in reduced_axes(node) else n for i, n in enumerate(x.shape)])

    return hook


def narrow_sums(trial: Trial) -> Iterator[Model]:
    for keys, node in _reductions(trial, "sum", "matmul", "cumsum"):
        sizes = (
            [1] if node.op == "cumsum" else [n for n in (1, *_TILES[1:8]) if n < _length(node) <= 2**13 * n]
        )
        ways = [
            (n, lanes) for n in sizes for lanes in (False, True) if not lanes or (n > 1 and node.op == "sum")
        ]
        for fmt, (size, lanes), first in (
            (fmt, way, first) for fmt in _narrow_formats(trial) for way in ways for first in (True, False)
        ):
            text = f"{line_of(node)}{noun(node)} is summed in {fmt}"
            if first or _length(node) <= 512 * size:
                yield Model(
                    "narrow-accumulation", text, keys, partial(_narrow_sum, fmt, size, lanes, first), 0.6
                )


def unshifted(trial: Trial) -> Iterator[Model]:
    """exp of the logits themselves, in float32."""
    tops = [key for key, x in trial.nodes.items() if x.op == "max"]
    powers = [key for key, x in trial.nodes.items() if x.op in ("exp", "sum") and not x.origin.backward]

    def hook(node: Node) -> Hook:
        return (
            (lambda step, x: np.zeros_like(step(x))) if node.op == "max" else partial(_stored, F32, np.rint)
        )

    for key in tops:
        text = f"{line_of(trial.nodes[key])}the maximum is not subtracted, so exp overflows"
        yield Model("overflow", text, [key, *powers], hook, 0.7)
