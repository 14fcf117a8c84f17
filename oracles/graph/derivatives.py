"""Derivatives, as more nodes. Each has the format of the step that it comes from, as in autograd."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np

from ...core.errors import InputError
from ...core.formats import holds
from . import nodes, stored
from .boxes import parts_of
from .functions import FUNCTIONS
from .nodes import VIEWS, Node, apply, at, broadcast, cast, matmul, ordered, total, transposed, where, working

# A linear map: from an argument's tangent to its part in the result's, or from the gradient back.
Linear = Callable[[Node], Node]


def _elementwise(y: Node) -> Sequence[Linear | None]:
    """One for each argument. Scaling each element is its own adjoint, so these serve both modes."""
    a, b = y.args[0], y.args[-1]
    if y.op in FUNCTIONS:
        return [lambda t: FUNCTIONS[y.op].times_slope(t, a, y)]
    if y.op == "mul" and a.op == "square" and a.args[0] is b:  # a cube
        return [None, lambda t: t * (3 * a)]
    rules: Mapping[str, Sequence[Linear | None]] = {
        "cast": [lambda t: t],
        "neg": [lambda t: -t],
        "abs": [lambda t: where(a > 0, t, where(a < 0, -t, 0))],
        "add": [lambda t: t, lambda t: t],
        "sub": [lambda t: t, lambda t: -t],
        "mul": [lambda t: t * b, lambda t: t * a],
        "square": [lambda t: t * (2 * a)],
        "div": [lambda t: t / b, lambda t: -t * (y / b)],
        "where": [None, lambda t: where(a, t, 0), lambda t: where(a, 0, t)],
        "maximum": [lambda t: _if_larger(a, b, t, y.detail), lambda t: _if_larger(b, a, t, 1 - y.detail)],
    }
    return rules.get(y.op, [None] * len(y.args))


def _if_larger(a: Node, b: Node, t: Node, tie: float) -> Node:
    if tie in (0, 1):
        return where(a >= b if tie else a > b, t, 0)
    return where(a > b, t, where(a < b, 0, t * tie))


def _shares(y: Node) -> Node:
    """Each element's share in the derivative of a maximum.

    `same` marks the maximum, and `reaches` is equal to it. But in a kernel, an element that is within its
    error of the maximum may take its place, and only `reaches` allows for that.
    """
    (x,), (axes, first), fmt = y.args, y.detail, working(y.fmt)
    same, reaches = (apply(op, x, y) for op in ("same", "reaches"))
    if first:
        own = cast(apply("and", same, nodes.cumsum(same, axes[0]) <= 1), fmt)
    else:
        own = apply("div", same, total(same, axes), fmt=fmt)
    rivals = apply("sub", reaches, same, fmt=fmt)
    return own * (1 - total(rivals, axes)) + rivals


def _by_rule(y: Node, t: Node, backward: bool) -> Node:
    """From the stored result, and in float32 or wider."""
    (name, axes), x = y.detail, y.args[1]
    if name == "refused":
        raise InputError(y.detail[1])
    if name == "stated":
        return t
    t, result = cast(t, working(y.fmt)), cast(y, working(y.fmt))
    if name == "softmax":
        return result * (t - total(t * result, axes))
    if name == "log_softmax":
        weights = apply("exp", result)
        return t - weights * total(t, axes) if backward else t - total(t * weights, axes)
    weights = apply("exp", apply("sub", x, y))
    return t * weights if backward else total(t * weights, axes)


def _onto(g: Node, x: Node) -> Node:
    """A gradient, summed over the axes along which `x` is broadcast."""
    return total(g, [i for i, n in enumerate(x.shape) if n != g.shape[i]])


def _product_onto(left: Node, right: Node, x: Node) -> Node:
    """`_onto(left @ right, x)`, as one contraction."""
    summed = [i for i, n in enumerate(x.shape[:-2]) if n == 1 and left.shape[i] == right.shape[i] != 1]
    if not summed:
        return _onto(matmul(left, right), x)

    def folded(z: Node) -> Node:
        kept = [i for i in range(z.ndim - 1) if i not in summed]
        lengths = [1 if i in summed else n for i, n in enumerate(z.shape[:-1])]
        terms = z.shape[-1] * int(np.prod([z.shape[i] for i in summed]))
        return nodes.reshape(nodes.permute(z, [*kept, *summed, z.ndim - 1]), [*lengths, terms])

    return _onto(matmul(folded(left), transposed(folded(transposed(right)))), x)


def _flipped(x: Node, axis: int) -> Node:
    return nodes.sliced(x, axis, range(x.shape[axis])[::-1])


def _backward(y: Node, g: Node, k: int) -> Node | None:
    """The part of argument `k`'s gradient that comes through `y`."""
    x = y.args[k]
    if y.elementwise:
        rule = _elementwise(y)[k]
        return rule(g) if rule else None
    match y.op:
        case "reshape":
            return nodes.reshape(g, x.shape)
        case "permute":
            return nodes.permute(g, np.argsort(y.detail).tolist())
        case "slice":
            return nodes.spread(g, y.detail[0], y.detail[1], x.shape[y.detail[0]])
        case "spread":
            return nodes.sliced(g, *y.detail)
        case "concat":
            return nodes.sliced(g, y.detail, parts_of(y)[k])
        case "broadcast":
            return _onto(g, x)
        case "window":
            return _onto(nodes.stagger(g, y.detail, x.shape[y.detail.axis]), x)
        case "stagger":
            return nodes.window(g, y.detail, x.shape[y.detail.taps], x.shape[y.detail.axis])
        case "rule" if y.detail[0] == "pullbacks":
            return y.detail[1][k - 1](g, *y.args[1:]) if k else None
        case "rule":
            return _by_rule(y, g, True) if k else None
        case "sum":
            return broadcast(g, x.shape)
        case "max":
            return g * _shares(y)
        case "cumsum":
            return _flipped(nodes.cumsum(_flipped(g, y.detail), y.detail), y.detail)
        case "matmul":
            a, b = y.args
            return _product_onto(transposed(a), g, b) if k else _product_onto(g, transposed(b), a)
        case "gather":
            return nodes.scatter_add(g, y.args[1], y.detail, x.shape[y.detail])
        case "scatter_add":
            return nodes.gather(g, y.args[1], y.detail)
    return None


def _forward(y: Node, tangents: Sequence[Node | None]) -> Node | None:
    t = tangents[0]
    if y.elementwise:
        pairs = zip(_elementwise(y), tangents, strict=True)
        parts = [
            rule(own if holds(own.fmt, y.fmt) else cast(own, y.fmt)) for rule, own in pairs if rule and own
        ]
    elif y.op == "matmul":
        a, b = y.args
        parts = [matmul(left, right, y.fmt) for left, right in ((t, b), (a, tangents[1])) if left and right]
    elif y.op == "concat":
        pieces = [own or nodes.full(x.shape, 0, y.fmt) for x, own in zip(y.args, tangents, strict=True)]
        parts = [nodes.concat(pieces, y.detail)]
    elif y.op == "rule" and y.detail[0] == "pullbacks":
        return t
    elif y.op == "rule":
        parts = [_by_rule(y, tangents[1], False)] if tangents[1] else []
    elif t is None or y.op == "detach":
        parts = []
    else:  # all other steps are linear in their first argument
        parts = [total(t * _shares(y), y.detail[0]) if y.op == "max" else replace(y, args=(t, *y.args[1:]))]
    return cast(reduce(add, parts), y.fmt) if parts else None


def jvp(outputs: Sequence[Node], tangents: Mapping[Node, Node]) -> list[Node]:
    """Each output's tangent, from those of some inputs."""
    found: dict[Node, Node | None] = dict(tangents)
    for y in ordered(outputs):
        if y.fmt.floating and any(own := [found.get(x) for x in y.args]):
            with at(y.origin):
                found[y] = _forward(y, own)
    return [found.get(y) or nodes.full(y.shape, 0, y.fmt) for y in outputs]


def vjp(outputs: Sequence[Node], grads: Sequence[Node | None], inputs: Sequence[Node]) -> list[Node]:
    """Each input's gradient."""
    order, needed = ordered(outputs), set(inputs)
    for y in order:
        if y.fmt.floating and y.op != "detach" and needed.intersection(y.args):
            needed.add(y)
    parts: dict[Node, list[Node]] = defaultdict(list)
    for y, g in zip(outputs, grads, strict=True):
        parts[y] += [g] if g else []
    seen, found, row_errors = stored.as_stored(outputs), {}, dict[Node, Node]()
    weighted = stored.weighted(outputs)
    for y in reversed(order):
        if not parts[y] or y not in needed:
            continue
        with at(y.origin._replace(backward=True)):
            if parts[y][1:]:  # each part may be rounded as the value that it is the gradient of was
                fmt = source.fmt if (source := stored.source_of(y)).fmt.floating else y.fmt
                parts[y] = [cast(cast(part, fmt), y.fmt) for part in parts[y]]
            g = reduce(add, parts[y])
            # A view passes a gradient on as it is, so a broadcast operand's terms are summed unrounded.
            found[y] = g = g if y.op in VIEWS and y.op != "rule" else cast(g, y.fmt)
            step = stored.as_seen(y, seen)
            if y in weighted:
                step = stored.recovered(step, weighted[y])
            if y.op == "matmul" and y.shape[:-1] == y.args[0].shape[:-1]:
                row_errors.update([stored.row_error(y, g, step)])
            for k, x in enumerate(y.args):
                if x in needed and (part := _backward(step, g, k)):
                    parts[x].append(
                        part
                        if k != 1 or y not in row_errors
                        else stored.with_row_error(step, part, row_errors[y])
                    )
    return [found.get(x) or nodes.full(x.shape, 0, x.fmt) for x in inputs]
