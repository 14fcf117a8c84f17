"""The estimate of any box of any node, worked out in tiles, so that memory does not follow the arrays.

A small node is evaluated whole, one step at a time, by kernels that all graphs share. A large one asks its
arguments for just the boxes that it needs, and its element-wise steps are fused.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import groupby, product
from typing import Any, Literal

import numpy as np

from ....core.call import Array
from ....core.compile.lanes import Lanes
from ...numbers.rounding import rounded
from ...workers import each
from .. import boxes
from ..boxes import Box, along, filled, key_of, pieces, reduced_axes, shape_of, size_of, sources, tiles, whole
from ..nodes import LEAVES, VIEWS, Node, adds_nothing, by_rank, ordered, rounds, working
from ..plain import checked_index
from . import doubts, products, steps, sums, ties
from .estimate import Errors, Estimate, joined, limit_of, widened
from .fusion import Finish, Group, group_of, past_copies, run, unchanged
from .liberties import PIVOT
from .masks import mask_of
from .store import Scope, Store, cropped

Values = Estimate[Array]
# The careful way also follows the `doubts`. The last rounds each step, as the reference itself would.
Way = Literal["quick", "careful", "as written"]
TILE = 2**17  # elements; a few planes of them stay in the cache
BLOCK = 2**20  # those of a tile that holds a contraction, since BLAS needs long sides
_SIDE = 256
_SCOPE_BYTES, _SHARED_BYTES = 2**26, 2**28 + 2**26


def _shared(x: steps.Lane, more: Sequence[steps.Lane], given: Sequence[Lanes]) -> steps.Lane:
    return steps.shared(x)


def _scalar(node: Node, double: bool) -> Values:
    value, slack = np.array(node.detail), getattr(node.detail, "slack", 0)
    if (
        not node.fmt.floating
        or not np.isfinite(value)
        or ((held := rounded(value, node.fmt)) == value and not slack)
    ):
        return Estimate(value)
    if not np.isfinite(held):
        return Estimate(held)
    off = np.asarray(slack + abs(held - value) + abs(value) * steps.roundoff(working(node.fmt), double))
    return Estimate(value, Errors(np.zeros(()), off, off))


def _assembled(box: Box, parts: Iterable[tuple[Box, Values]]) -> Values:
    places, found = zip(*parts, strict=True)
    if len(found) == 1:
        return found[0]  # type: ignore[no-any-return]

    def join(planes: list[Array]) -> Array:
        out = np.empty(shape_of(box), np.result_type(*(x.dtype for x in planes)))
        for place, x in zip(places, planes, strict=True):
            out[key_of(place, box)] = x
        return out

    return joined(found, join)


def _merged(
    parts: Iterable[tuple[Box, Values]], merge: Callable[[Values, Values], Values]
) -> dict[Box, Values]:
    found: dict[Box, Values] = {}
    for place, part in parts:
        found[place] = merge(found[place], part) if place in found else part
    return found


class Evaluator:
    """`roots` come from `liberties.prepared`."""

    def __init__(
        self,
        roots: Sequence[Node],
        inputs: Sequence[Array],
        allow: Collection[str],
        double: bool,
        way: Way = "quick",
        untied: Collection[Node] = (),
    ) -> None:
        self.untied = untied  # the steps whose ties `ties.reordered` has dealt with
        self.inputs, self.allow, self.double, self.way = inputs, allow, double, way
        self.careful, self.fuses = way == "careful", way == "quick" and not double
        self._kept, self._groups = Store(_SHARED_BYTES), dict[Node, Group]()
        self._whole: dict[Node, Values] = {}
        order = ordered(roots)
        self._rank = {node: k for k, node in enumerate(order)}
        # Which nodes hold a contraction, which are views of the inputs, and which have only small arguments.
        self.heavy, self._free, self._small = set[Node](), set[Node](), set[Node]()
        for node in order:
            if node.op == "matmul" or self.heavy.intersection(node.args):
                self.heavy.add(node)
            copies = (
                node.op in LEAVES
                or node.op in VIEWS - {"concat", "spread", "stagger"}
                or past_copies(node) is not node
            )
            if copies and self._free.issuperset(node.args):
                self._free.add(node)
            if node.size <= TILE and self._small.issuperset(node.args):
                self._small.add(node)
        self.keep([*roots, *(arg for node in order if node not in self._small for arg in node.args)])

    def keep(self, wanted: Sequence[Node]) -> None:
        """Evaluate those that are small. Each step on the way is dropped after its last use."""
        kept = [node for node in map(past_copies, wanted) if node in self._small]
        order = [node for node in ordered(kept, self._whole) if past_copies(node) is node]
        uses = Counter([*kept, *self._whole, *(past_copies(arg) for node in order for arg in node.args)])
        for node in order:
            self._whole[node] = self._worked_out(node, whole(node.shape), self.scope())
            for arg in map(past_copies, node.args):
                uses[arg] -= 1
                if not uses[arg]:
                    del self._whole[arg]

    def scope(self) -> Scope:
        return Scope(_SCOPE_BYTES * (1 + self.careful))

    def tile_of(self, node: Node) -> int:
        return BLOCK if node in self.heavy else TILE

    def at(self, node: Node, box: Box, scope: Scope) -> Values:
        node = past_copies(node)
        if node in self._whole:
            return cropped(self._whole[node], whole(node.shape), box)
        if found := scope.get(node, box):
            return found
        # A reduction is small beside what it cost, and other tiles may need it too.
        costly = node.op in ("sum", "max")
        if not (found := self._kept.get((node, box)) if costly else None):
            found = self._worked_out(node, box, scope)
            if costly:
                self._kept.put((node, box), found, found.planes())
        scope.put(node, box, found)
        return found

    def finished(
        self,
        node: Node,
        box: Box,
        scope: Scope,
        finish: Finish,
        more: Sequence[Values] = (),
        given: Sequence[float] = (),
    ) -> Any:
        """`finish` of the node's estimate, in one kernel with the steps that lead to it."""
        if not self.fuses or node.size <= TILE or past_copies(node) in self._whole:
            found = doubts.either(self.at(node, box, scope))
            return run(Group((node,)), [found], self.double, finish, more, given)
        if node not in self._groups:
            self._groups[node] = group_of(node, len(self._rank), self._whole, self.allow, self.double)
        group = self._groups[node]
        # In the graph's order, so that a reduction finds the tile that it reads already there.
        leaves = {x: self.at(x, box, scope) for x in sorted(group.leaves, key=self._rank.__getitem__)}
        return run(group, [leaves[x] for x in group.leaves], self.double, finish, more, given)

    def _dense(self, node: Node, box: Box, scope: Scope, finish: Finish) -> Values:
        found: Values = self.finished(node, box, scope, finish)
        return found.map(partial(filled, box=box))

    def _worked_out(self, node: Node, box: Box, scope: Scope) -> Values:
        if not size_of(box):
            return Estimate(np.zeros(shape_of(box)))
        if node.op == "scalar":
            return Estimate(np.array(node.detail)) if self.way == "as written" else _scalar(node, self.double)
        if node.op in LEAVES:
            array = boxes.cut(self.inputs[node.detail] if node.op == "input" else node.detail, box)
            # A large array is widened by the kernel that reads it.
            return Estimate(array if node.size > TILE and self.fuses else array.astype(float))
        if node.elementwise:
            return self._elementwise(node, box, scope)
        if node.op in VIEWS:
            return self._view(node, box, scope)
        if not size_of(needed := sources(node, box)[0] or ()):  # a sum of nothing
            return Estimate(zero := np.zeros((1,) * node.ndim), squares=zero)
        if node.op == "matmul":
            return self._matmul(node, box, scope)
        if self.careful and by_rank(node) and node.args[0].shape == ties.operand_shape(node):
            return self._by_rank(node, box, needed, scope)
        if node.op in ("gather", "argmax", "argsort"):
            return self._picked(node, box, needed, scope)
        return (self._scan if node.op == "cumsum" else self._reduced)(node, box, needed, scope)

    def _elementwise(self, node: Node, box: Box, scope: Scope) -> Values:
        if node.size > TILE and self.fuses:
            return self.finished(node, box, scope, unchanged)  # type: ignore[no-any-return]
        program = ((steps.Step.of(node), tuple(range(len(node.args)))),)
        group = Group(node.args, program, tuple(steps.numbers(node, self.allow, self.double)))
        args, step = [self.at(x, box, scope) for x in node.args], partial(run, group, double=self.double)
        found: Values = doubts.step(node, args, step) if self.careful else step(args)
        if self.way == "as written" and node.fmt.floating:
            return Estimate(rounded(found.value, node.fmt) if rounds(node) else found.value)
        return found

    def _view(self, node: Node, box: Box, scope: Scope) -> Values:
        if node.op == "reshape" and (cuts := boxes.split_for_reshape(node, box, BLOCK))[1:]:
            return _assembled(box, [(cut, self._view(node, cut, scope)) for cut in cuts])
        needed = sources(node, box)
        parts = [self.at(x, own, scope) for x, own in zip(node.args, needed, strict=True) if own is not None]
        if not parts:
            return Estimate(np.zeros((1,) * node.ndim))
        if node.op == "broadcast":
            found = parts[0]
            share = partial(run, Group(node.args), double=self.double, finish=_shared)
            return share([found]).or_else(found.other and share([found.other])) if found.errors else found
        if len(node.args) == 1:
            return parts[0].map(lambda x: boxes.moved(node, box, needed, [x]))

        def join(planes: list[Array]) -> Array:
            mixed, given = len({x.dtype for x in planes}) > 1, iter(planes)
            arrays = [None if own is None else next(given) for own in needed]
            return boxes.moved(
                node, box, needed, [x.astype(float) if mixed and x is not None else x for x in arrays]
            )

        return joined(parts, join)

    def _each(self, work: Callable[[Box, Scope], Any], cuts: Iterable[Box], scope: Scope) -> Iterable[Any]:
        """Each tile has a scope of its own, unless it is the only one."""
        cuts = list(cuts)
        return each(lambda cut: work(cut, scope.inner() if cuts[1:] else scope), cuts)

    def _unmasked(self, node: Node, box: Box, scope: Scope, neutral: float) -> Box:
        """The box, less the columns at either end in which a mask leaves only `neutral`."""
        if (
            not self.fuses
            or node.size <= TILE
            or not (mask := mask_of(node, neutral))
            or mask[0] in self.heavy
        ):
            return box
        kept = (self.at(mask[0], box, scope).value != 0) == mask[1]
        columns = np.flatnonzero(filled(kept.any(tuple(range(node.ndim - 1))), box[-1:]))
        return (*box[:-1], box[-1][columns[0] : columns[-1] + 1]) if len(columns) else box

    def _index(self, node: Node, box: Box, scope: Scope) -> list[Array]:
        """A gather's or a scatter's indices; and their other answer, if they have one."""
        index, axis = node.args[1], node.detail
        found = self.at(index, own := boxes.within(box, index.shape), scope)
        length = (node.args[0] if node.op == "gather" else node).shape[axis]
        first = checked_index(node, filled(found.value, own), length)
        return (
            [first, filled(found.other.value, own).clip(0, length - 1).astype(int)]
            if found.other
            else [first]
        )

    def _unknown(self, node: Node, box: Box, scope: Scope) -> Array:
        """Marks the indices that have more than two answers."""
        index = node.args[1]
        return limit_of(self.at(index, boxes.within(box, index.shape), scope)) >= 1

    def rows(self, node: Node, box: Box, scope: Scope) -> Values:
        return self.at(node, box, scope).map(partial(filled, box=box))

    def _by_rank(self, node: Node, box: Box, needed: Box, scope: Scope) -> Values:
        (x, index), axis = node.args, node.detail

        def part(cut: Box, scope: Scope) -> tuple[Box, Values]:
            keys = self.rows(index.args[0], along(cut, [axis], [range(index.args[0].shape[axis])]), scope)
            ranks = ties.Ranks.of(keys, index.detail).shuffled()
            found = ranks.moved(node, doubts.either(self.rows(x, cut, scope)), node not in self.untied)
            place = along(cut, [axis], [box[axis]])
            return place, cropped(found, along(cut, [axis], [range(node.shape[axis])]), place)

        rows = tiles(needed, max(TILE * len(needed[axis]) // index.args[0].shape[axis], 1), [axis])
        return _assembled(box, self._each(part, rows, scope))

    def _sum(self, node: Node, cut: Box, scope: Scope, add: sums.Linear, scan: bool = False) -> Values:
        axes = reduced_axes(node)
        alone = adds_nothing(node)
        x = self._dense(
            node.args[0], cut, scope, sums.terms if node.fmt.floating and not alone else unchanged
        )
        found = sums.added(x, add, axes, self.double)
        if not (self.careful and node.fmt.floating) or alone:
            return found
        drift = np.zeros(()) if node.op == "scatter_add" else doubts.drift(x.value, axes, node.fmt, scan)
        return doubts.pulled(found, doubts.repeated(x, axes), drift)

    def _reduced(self, node: Node, box: Box, needed: Box, scope: Scope) -> Values:
        x, axes = node.args[0], reduced_axes(node)

        def part(cut: Box, scope: Scope) -> tuple[Box, Values]:
            place = along(cut, axes, [box[i] for i in axes])
            if node.op != "scatter_add" and x.ndim - 1 in axes:
                cut = self._unmasked(x, cut, scope, 0 if node.op == "sum" else -np.inf)
            if node.op == "sum":
                return place, self._sum(node, cut, scope, lambda y: y.sum(axes, keepdims=True))
            if node.op != "scatter_add":
                finish = sums.values if node.detail[1] == PIVOT else unchanged
                return place, sums.largest(self._dense(x, cut, scope, finish), axes)
            first, *second = (
                self._sum(
                    node, cut, scope, partial(boxes.scattered, index=index, axis=axes[0], places=box[axes[0]])
                )
                for index in self._index(node, cut, scope)
            )
            found = first.or_else(second[0] if second else None)
            if (unknown := self._unknown(node, cut, scope)).any():
                found = widened(
                    found, (abs(self.rows(x, cut, scope).value) * unknown).sum(axes, keepdims=True)
                )
            return place, found

        # The real orders of a sum are tried on whole rows, where memory allows.
        rows = self.careful and node.op == "sum" and size_of(tuple(needed[i] for i in axes)) <= 2**21
        parts = self._each(part, tiles(needed, self.tile_of(x), axes if rows else ()), scope)
        return _assembled(box, _merged(parts, sums.larger if node.op == "max" else sums.plus).items())

    def _scan(self, node: Node, box: Box, needed: Box, scope: Scope) -> Values:
        axis = node.detail
        start = box[axis].start // TILE * TILE

        def before(cut: Box) -> Values:
            """Each run of terms that comes before a tile is added up once."""
            if not (found := self._kept.get((node, cut))):
                found = self._sum(node, cut, scope.inner(), lambda y: y.sum(axis, keepdims=True))
                self._kept.put((node, cut), found, found.planes())
            return found  # type: ignore[no-any-return]

        def part(cut: Box, scope: Scope) -> tuple[Box, Values]:
            found = self._sum(node, cut, scope, lambda y: y.cumsum(axis), scan=True)
            runs = (along(cut, [axis], [range(k, k + TILE)]) for k in range(0, start, TILE))
            if start:
                found = sums.plus(found, reduce(sums.plus, map(before, runs)))
            return (place := along(cut, [axis], [box[axis]])), cropped(found, cut, place)

        rest = along(needed, [axis], [range(start, box[axis].stop)])
        return _assembled(box, self._each(part, tiles(rest, self.tile_of(node), [axis]), scope))

    def _picked(self, node: Node, box: Box, needed: Box, scope: Scope) -> Values:
        x, (axis,) = node.args[0], reduced_axes(node)

        def part(cut: Box, scope: Scope) -> tuple[Box, Values]:
            place, rows = along(cut, [axis], [box[axis]]), self.rows(x, cut, scope)
            if node.op != "gather":
                return place, ties.places(rows, ties.ranking_of(node), box[axis], self.careful)
            first, *second = (
                rows.map(partial(np.take_along_axis, indices=index, axis=axis))
                for index in self._index(node, place, scope)
            )
            found = doubts.either(first).or_else(doubts.either(second[0])) if second else first
            return place, ties.anywhere(found, self._unknown(node, place, scope), rows, axis)

        cuts = (
            [needed]
            if x in self._free and node.op == "gather" and self.fuses
            else tiles(needed, self.tile_of(x), [axis])
        )
        return _assembled(box, self._each(part, cuts, scope))

    def _factor(self, node: Node, box: Box, scope: Scope, wide: bool, keep: bool) -> products.Factor:
        if not (found := self._kept.get(key := (node, box, wide))):
            planes = self.finished(node, box, scope, products.wide_factor if wide else products.narrow_factor)
            found = products.Factor.of([filled(x, box) for x in planes], wide)
            if keep:
                self._kept.put(key, found, found)
        return found  # type: ignore[no-any-return]

    def _matmul(self, node: Node, box: Box, scope: Scope) -> Values:
        (a, b), (*batch, rows, columns), inner = node.args, box, range(node.args[0].shape[-1])
        least = _SIDE // 16 if self.careful else _SIDE  # the real order of a sum is tried on all its terms
        side = max(least, BLOCK // len(inner))
        down, across = pieces(rows, side), pieces(columns, max(side, 4 * least))
        longest = max(len(down[0]), len(across[0]))
        deep = pieces(inner, max(BLOCK // longest, 4 * _SIDE))
        batches = tiles(
            tuple(batch), BLOCK // (longest * max(len(deep[0]), min(len(down[0]), len(across[0]))))
        )

        def part(cut: Box, scope: Scope) -> tuple[Box, Values]:
            *outer, i, j, k = cut
            k = self._unmasked(a, boxes.within((*outer, i, k), a.shape), scope, 0)[-1]
            left, right = boxes.within((*outer, i, k), a.shape), boxes.within((*outer, k, j), b.shape)
            for wide in (self.double, True):
                x = self._factor(a, left, scope, wide, len(j) < node.shape[-1])
                y = self._factor(b, right, scope, wide, len(i) < node.shape[-2] or right[:-2] != tuple(outer))
                if found := products.product(x, y, self.double):
                    break
            assert found
            if self.careful and node.fmt.floating:
                equal = sum(
                    doubts.repeated(self._dense(z, own, scope, unchanged), (node.ndim - axis,))
                    for z, own, axis in ((a, left, 1), (b, right, 2))
                )
                found = doubts.pulled(
                    found,
                    np.asarray(equal),
                    doubts.drift_of_product(x.value, y.value, node.fmt, len(inner) - k.start),
                )
            return (*outer, i, j), found if node.fmt.floating else replace(found, squares=None)

        cuts = ((*outer, *rest) for outer in batches for rest in product(down, across, deep))
        parts = groupby(self._each(part, cuts, scope), lambda pair: pair[0])
        return _assembled(box, [(place, reduce(sums.plus, (x for _, x in own))) for place, own in parts])
