"""One element, sliced out with all that it depends on and derived again in mpmath.

The work is limited. A sum whose terms would exceed the limit is taken from the compiled evaluator, and so
is each decision, on which two evaluators may rightly differ.
"""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial, reduce
from typing import Any

import numpy as np

from ...core.call import Array
from .boxes import Box, cut, filled, overlap, reached, shape_of, size_of, sources
from .functions import FUNCTIONS
from .nodes import BITWISE, TESTS, VIEWS, WHOLE, Node, ordered
from .plain import STEPS, Plain

# A node's values in a box, as float64 words that add up to them.
Words = Callable[[Node, Box], Sequence[Array]]
_DECISIONS = TESTS | WHOLE | BITWISE | {"argmax", "argsort", "wrap", "roundoff"}
_STEP = 2.0**-70


@cache
def _context() -> Any:
    import mpmath

    context = mpmath.mp.clone()  # the precision of the public one is global
    context.prec = 192
    return context


def _objects(x: Any) -> Array:
    return np.asarray(x, object)


class _Precise(Plain):
    def __init__(self, inputs: Sequence[Array], words: Words, taken: Callable[[Node, Box], bool]) -> None:
        super().__init__(inputs)
        self.words, self.taken, self.mp = words, taken, _context()

    def load(self, array: Array) -> Array:
        return _objects(np.frompyfunc(self.mp.mpf, 1, 1)(array.astype(float)))

    def given(self, node: Node, box: Box) -> Array | None:
        if node.args and size_of(box) and self.taken(node, box):
            return _objects(reduce(np.add, map(self.load, self.words(node, box))))
        return super().given(node, box)

    def step(self, node: Node, *args: Array) -> Array:
        mp, op = self.mp, node.op

        def one(*numbers: Any) -> Any:
            try:
                found = FUNCTIONS[op].precise(mp, *numbers) if op in FUNCTIONS else STEPS[op](*numbers)
            except ZeroDivisionError:
                found = None
            # mpmath has no signed zero and no division by it, and goes on into the complex numbers.
            ordinary = isinstance(found, mp.mpf) and all(map(mp.isfinite, numbers))
            return found if ordinary else mp.mpf(float(STEPS[op](*map(np.float64, numbers))))

        if op in FUNCTIONS or op in ("div", "quotient"):
            return _objects(np.frompyfunc(one, len(args), 1)(*args))
        return _objects(STEPS[op](*args))


def _cost(node: Node, box: Box) -> int:
    """About the mpmath operations of this step, with those of loading its arguments."""
    if node.op in VIEWS or not node.args:
        return 0
    if node.op == "matmul":
        return 4 * size_of(box) * node.args[0].shape[-1]
    return (8 if node.op in FUNCTIONS else 2) * max(size_of(own or ()) for own in sources(node, box))


def _plan(
    starts: Sequence[tuple[Node, Box]], free: Callable[[Node, Box], bool], most: int
) -> set[tuple[Node, Box]]:
    """The steps that do not fit in so many operations. The nearest ones come first."""
    left, seen, waiting = set(), set(starts), deque(starts)
    while waiting:
        node, box = waiting.popleft()
        if not node.args or not size_of(box) or free(node, box):
            continue
        if (cost := _cost(node, box)) > most or len(seen) > 2000:
            left.add((node, box))
            continue
        most -= cost
        needs = {(x, own) for x, own in zip(node.args, sources(node, box), strict=True) if own is not None}
        waiting += (new := [(x, own) for x in node.args for y, own in needs - seen if y is x])
        seen.update(new)
    return left


def _decides(node: Node, box: Box) -> bool:
    return node.op in _DECISIONS


def precise(node: Node, box: Box, inputs: Sequence[Array], words: Words, most: int) -> Any:
    """The value of the box's one element, as an mpmath number."""
    left = _plan([(node, box)], _decides, most)
    return _Precise(inputs, words, lambda *key: _decides(*key) or key in left)(node, box).item()


class _Moved(_Precise):
    """With some inputs moved in a direction."""

    moves: Mapping[Node, Callable[[Box], Array]]
    by: float

    def given(self, node: Node, box: Box) -> Array | None:
        found = super().given(node, box)
        if found is None or node not in self.moves:
            return found
        return _objects(found + self.load(self.moves[node](box)) * self.by)


def slopes(
    weights: Mapping[Node, Array],
    only: Box | None,
    directions: Mapping[Node, tuple[Box, Array]],
    inputs: Sequence[Array],
    words: Words,
    most: int,
) -> Callable[[int, float], float] | None:
    """Finite differences of the outputs' weighted sum, or None if they take more than so many operations.

    Each input in `directions` moves within its box. With `only`, just that box of the outputs counts.
    The function that comes back takes the side, 1 or -1, and a slope to give if it cannot tell.
    """
    changed = {x: box for x, (box, _) in directions.items()}
    for node in ordered(weights):
        if node.op == "rule" and node.detail[0] == "stated":  # it need not be the slope of the values
            return None
        moves = node.args and node.op not in _DECISIONS and node.op != "detach"
        own = [changed.get(x) for x in node.args[: 1 if node.op == "rule" else None]]
        if moves and (box := reached(node, own)) is not None:
            changed[node] = box

    def fixed(node: Node, box: Box) -> bool:
        return node not in changed or not overlap(box, changed[node])

    starts = [(y, changed[y] if only is None else only) for y in weights if y in changed]
    if (load := 2 * sum(size_of(box) for _, box in starts)) > most or _plan(starts, fixed, most - load):
        return None

    def move(x: Node, box: Box) -> Array:
        own, direction = directions[x]
        inside = np.ix_(*(np.isin(r, s) for r, s in zip(box, own, strict=True)))
        found = np.zeros(shape_of(box))
        found[inside] = filled(cut(direction, box), box)[inside]
        return found

    @cache
    def total(side: int) -> Any:
        moved = _Moved(inputs, words, fixed)
        moved.moves, moved.by = {x: partial(move, x) for x in directions}, side * _STEP
        terms = ((moved(y, box).ravel(), cut(weights[y], box).astype(float).ravel()) for y, box in starts)
        return [y * w for own in terms for y, w in zip(*own, strict=True) if w]

    def slope(side: int, claimed: float) -> float:
        gaps = (a - b for a, b in zip(total(side), total(0), strict=True) if a != b)
        found, mp = sum(gaps) / (side * _STEP), _context()
        # A masked log_softmax is infinite, and has a slope that no difference shows.
        noise = sum(map(abs, total(0))) * 2.0 ** (16 - mp.prec) / _STEP
        return float(found) if abs(found - claimed) > noise else claimed

    return slope
