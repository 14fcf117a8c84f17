"""Reading and writing by arrays of indices, through `gather` and `scatter_add`."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from ....core.call import Shape
from ....core.formats import BOOL, INT64
from .. import nodes
from ..nodes import Node, Term, broadcast, cast, permute, reshape, where
from .arithmetic import both, compute, converted, equal
from .recording import Refused, inputs_of, peek, value
from .shapes import axis_of, expand, flat, move, part, places, repeat, unsqueeze

# For each leading axis an array of indices or a mask, or None to leave the axis whole.
Key = Sequence[Node | None]


def wrapped(index: Node, length: int) -> Node:
    """A negative index counts from the end."""
    if index.fmt.floating:
        raise IndexError("indices must be integers or bools")
    if index.op == "constant" and not (index.detail < 0).any():
        return index
    index = cast(index, INT64)
    return where(index < 0, index + length, index)


def _lined(index: Node, axis: int, ndim: int) -> Node:
    return reshape(index, [index.size if i == axis else 1 for i in range(ndim)])


def take(x: Node, index: Node, axis: int) -> Node:
    """The index's axes stand in place of this one."""
    axis = axis_of(axis, x.ndim)
    found = nodes.gather(x, _lined(index, axis, x.ndim), axis)
    return reshape(found, (*x.shape[:axis], *index.shape, *x.shape[axis + 1 :]))


def take_along(x: Node, index: Node, axis: int) -> Node:
    """Off the axis, the two broadcast."""
    axis = axis_of(axis, x.ndim)
    pairs = enumerate(zip(x.shape, index.shape, strict=True))
    shape = [n if i == axis else np.broadcast_shapes((n,), (m,))[0] for i, (n, m) in pairs]
    return nodes.gather(broadcast(x, shape), index, axis)


def cropped(x: Node, shape: Shape, but: int | None = None) -> Node:
    for axis, (n, room) in enumerate(zip(shape, x.shape, strict=True)):
        if axis != but and n > room:
            raise ValueError(f"an index of shape {shape} does not fit an array of shape {x.shape}")
        x = x if axis == but else part(x, axis, 0, n)
    return x


def _scattered(x: Node, values: Node, index: Node, axis: int) -> Node:
    """The sums at each place of `x`. Off the axis, the values may cover only its start."""
    found = nodes.scatter_add(values, index, axis, x.shape[axis])
    for i, (n, room) in enumerate(zip(found.shape, x.shape, strict=True)):
        found = found if n == room else nodes.spread(found, i, range(n), room)
    return found


def add_along(x: Node, index: Node, values: Node, axis: int) -> Node:
    """`index` is like `values`, or of length one off the axis."""
    if not x.fmt.floating:
        return compute("add", x.fmt, x, _scattered(x, cast(values, INT64), index, axis))
    sums = _scattered(x, cast(values, x.fmt), index, axis)
    return sums if _fill(x) == 0 else x + sums


def _source(x: Node) -> Node:
    while x.op in ("broadcast", "reshape", "detach"):
        x = x.args[0]
    return x


def _fill(x: Node) -> float | None:
    return float(own.detail) if (own := _source(x)).op == "scalar" else None


def _last_writes(index: Node, axis: int) -> Node | None:
    """Marks the last of each set of equal indices, if any are equal."""
    if index.shape[axis] < 2 or (index.op == "argsort" and index.detail.axis == axis):
        return None
    # Integer arguments keep their values from call to call. Floats do not, so the graph must be traced anew.
    look = value if any(x.fmt.floating for x in inputs_of(index)) else peek
    if np.diff(np.sort(look(index), axis), axis=axis).all():
        return None
    known = value(index).astype(np.int64)
    order, last = known.argsort(axis, kind="stable"), np.empty(index.shape, bool)
    np.put_along_axis(last, order, np.diff(np.sort(known, axis), axis=axis, append=-1) != 0, axis)
    return nodes.constant(last)


def put_along(x: Node, index: Node, values: Node, axis: int) -> Node:
    """As `add_along`. Of several values for one place, the last stays."""
    values = cast(values, x.fmt)
    if index.shape[axis] == 1 and all(n == x.shape[i] for i, n in enumerate(values.shape) if i != axis):
        return where(equal(index, places(x.shape[axis], x.ndim - 1 - axis)), values, x)
    lengths = [n if n == room else m for n, m, room in zip(index.shape, values.shape, x.shape, strict=True)]
    hit = _scattered(x, nodes.full(tuple(lengths), 1, INT64), index, axis) > 0
    if (own := _source(values)).size == 1:
        return where(hit, reshape(own, ()) if own.op == "scalar" else cropped(values, (1,) * x.ndim), x)
    if last := _last_writes(index, axis):
        values = where(last, values, 0)
    return where(hit, _scattered(x, values, index, axis), x)


def nonzero(x: Node) -> list[Node]:
    return [nodes.constant(own) for own in np.nonzero(value(cast(x, BOOL)))]


def _counts_up(index: Node, length: int) -> bool:
    own = index.args[0] if index.op == "reshape" else index
    if own.op != "constant" or length < 2 or index.size != length or length not in index.shape:
        return False
    return bool((own.detail.ravel() == np.arange(length)).all())


@dataclass(frozen=True)
class _Plan:
    """Advanced indexing as one gather from `rows`, whose axes are (*paired, picked, *whole).

    An axis that is indexed by `arange`, as in `logits[arange(n), labels]`, is paired with an axis of the
    index. So a part of the result needs only some rows.
    """

    rows: Node
    index: Node
    axis: int
    order: list[int]  # of the axes of the array, in `rows`
    unfolded: Shape  # the gathered values, with the index's axes apart again
    final: list[int]  # the order of those axes in the result


def _by_axis(x: Node, key: Key) -> dict[int, Node]:
    found: list[Node | None] = []
    for own in key:
        if own and own.fmt is BOOL and own.shape != x.shape[len(found) : len(found) + own.ndim]:
            raise IndexError(f"a mask of shape {own.shape} does not fit an array of shape {x.shape}")
        found += nonzero(own) if own and own.fmt is BOOL else [own]
    if len(found) > x.ndim:
        raise IndexError(f"too many indices for an array of {x.ndim} axes")
    return {axis: own for axis, own in enumerate(found) if own}


def _plan(x: Node, key: Key, apart: bool) -> _Plan:
    given = _by_axis(x, key)
    shape = np.broadcast_shapes(*(own.shape for own in given.values()))
    paired: dict[int, int] = {}  # from an axis of the index to one of `x`
    for axis, own in given.items():
        if len(paired) < len(given) - 1 and _counts_up(own, x.shape[axis]):
            paired.setdefault(len(shape) - own.ndim + own.shape.index(own.size), axis)
    picked = [axis for axis in given if axis not in paired.values()]
    whole = [axis for axis in range(x.ndim) if axis not in given]
    index = wrapped(given[picked[0]], x.shape[picked[0]])
    for axis in picked[1:]:  # an index beyond its own axis must not land in the next row
        n, own = x.shape[axis], wrapped(given[axis], x.shape[axis])
        index = where(both(own >= 0, own < n), cast(index, INT64) * n + own, -1)
    free = [i for i in range(len(shape)) if i not in paired]
    batch, rest, inner = [shape[i] for i in paired], [x.shape[i] for i in whole], [*paired, *free]
    index = permute(broadcast(index, shape), inner)
    index = reshape(index, [*batch, prod(shape[i] for i in free), *[1] * len(rest)])
    order = [*paired.values(), *picked, *whole]
    rows = reshape(permute(x, order), [*batch, prod(x.shape[i] for i in picked), *rest])
    # The index's axes stand where the indexed axes stood, or first if those were not neighbours.
    start = 0 if apart or max(given) - min(given) >= len(given) else min(given)
    others = list(range(len(shape), len(shape) + len(rest)))
    final = [*others[:start], *map(inner.index, range(len(shape))), *others[start:]]
    return _Plan(rows, index, len(batch), order, (*(shape[i] for i in inner), *rest), final)


def get(x: Node, key: Key, apart: bool = False) -> Node:
    plan = _plan(x, key, apart)
    return permute(reshape(nodes.gather(plan.rows, plan.index, plan.axis), plan.unfolded), plan.final)


def put(x: Node, key: Key, values: Term, add: bool = False, apart: bool = False) -> Node:
    """`x` after `x[key] = values`, or with `add` after each value is added to its place."""
    new = converted(values, x.fmt)
    used = [(axis, own) for axis, own in enumerate(key) if own]
    axis, mask = used[0]
    after = x.ndim - axis - mask.ndim
    fits = mask.shape == x.shape[axis : axis + mask.ndim]
    if len(used) == 1 and mask.fmt is BOOL and fits and prod(new.shape[: max(new.ndim - after, 0)]) == 1:
        # Every marked place gets the same, so the mask's values need not be known.
        new = reshape(new, new.shape[max(new.ndim - after, 0) :])
        return where(
            reshape(mask, mask.shape + (1,) * after), compute("add", x.fmt, x, new) if add else new, x
        )
    plan = _plan(x, key, apart)
    shape = [plan.unfolded[i] for i in plan.final]
    new = expand(reshape(new, new.shape[max(new.ndim - len(shape), 0) :]), shape)
    new = move(new, range(len(shape)), plan.final)
    new = reshape(new, nodes.gather(plan.rows, plan.index, plan.axis).shape)
    rows = (add_along if add else put_along)(plan.rows, plan.index, new, plan.axis)
    return move(reshape(rows, [x.shape[i] for i in plan.order]), range(x.ndim), plan.order)


def repeat_each(x: Node, counts: Node | int, axis: int | None = None) -> Node:
    x, axis = (flat(x), 0) if axis is None else (x, axis)
    if not isinstance(counts, Node):
        return repeat(x, counts, axis)
    return take(x, nodes.constant(np.arange(x.shape[axis]).repeat(value(counts))), axis)


def one_hot(labels: Node, classes: int = -1) -> Node:
    classes = int(value(labels).max()) + 1 if classes < 0 else classes
    return cast(equal(reshape(labels, (*labels.shape, 1)), places(classes)), INT64)


def gather(x: Node, dim: int, index: Node, sparse_grad: bool = False) -> Node:
    """PyTorch's: off the axis, a shorter index covers only the start."""
    axis = axis_of(dim, x.ndim)
    return nodes.gather(cropped(x, index.shape, but=axis), index, axis)


def scatter(
    x: Node, dim: int, index: Node, values: Term, reduce: str | None = None, include_self: bool = True
) -> Node:
    if reduce not in (None, "add", "sum") or not include_self:
        raise Refused("of its reductions, only a sum that includes self is supported")
    if not index.size:
        return x
    new = values if isinstance(values, Node) else broadcast(converted(values, x.fmt), index.shape)
    write = add_along if reduce else put_along
    return write(x, index, cropped(new, index.shape), axis_of(dim, x.ndim))


def windows(x: Node, dim: int, size: int, step: int) -> Node:
    axis = axis_of(dim, x.ndim)
    starts = nodes.constant(np.arange(0, x.shape[axis] - size + 1, step)[:, None])
    return move(take(x, starts + places(size), axis), axis + 1, -1)


def embedding(
    table: Node, index: Node, padding: int = -1, by_frequency: bool = False, sparse: bool = False
) -> Node:
    if by_frequency:
        raise Refused("scale_grad_by_freq is not supported")
    rows = take(table, index, 0)
    return rows if padding < 0 else where(unsqueeze(equal(index, padding), -1), nodes.detach(rows), rows)
