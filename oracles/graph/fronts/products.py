"""Contractions, each as the graph's `matmul`."""

from collections import Counter
from collections.abc import Sequence
from math import prod

import numpy as np

from ....core.formats import INT64, Format
from .. import nodes
from ..nodes import Node, cast, permute, reshape
from .arithmetic import compute, taken
from .reductions import summed
from .shapes import axes_of, diagonal, move, squeeze

Labelled = tuple[Node, list[str]]  # an operand, and a letter for each axis


def matmul(a: Node, b: Node, fmt: Format) -> Node:
    """A vector on the left is a row, and on the right a column."""
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[max(-2, -b.ndim)]:
        raise ValueError(f"shapes {a.shape} and {b.shape} cannot be multiplied")
    left = a if a.ndim > 1 else reshape(a, (1, a.size))
    right = b if b.ndim > 1 else reshape(b, (b.size, 1))
    if fmt.floating:
        found = nodes.matmul(taken(left, fmt), taken(right, fmt), fmt)
    else:
        found = cast(nodes.matmul(left, right, INT64), fmt)
    return squeeze(found, [axis for axis, x in ((-2, a), (-1, b)) if x.ndim == 1])


def tensordot(a: Node, b: Node, left: Sequence[int], right: Sequence[int], fmt: Format) -> Node:
    left, right, n = axes_of(left, a.ndim), axes_of(right, b.ndim), len(left)
    a, b = move(a, left, range(a.ndim - n, a.ndim)), move(b, right, range(n))
    rows, inner, cols = a.shape[: a.ndim - n], b.shape[:n], b.shape[n:]
    if a.shape[a.ndim - n :] != inner:
        raise ValueError(f"axes of lengths {a.shape[a.ndim - n :]} and {inner} cannot be contracted")
    a, b = reshape(a, (prod(rows), prod(inner))), reshape(b, (prod(inner), prod(cols)))
    return reshape(matmul(a, b, fmt), rows + cols)


def _letters(term: str, ndim: int) -> list[str]:
    """The axes under an ellipsis are numbered from its end, so that they broadcast."""
    before, dots, after = term.partition("...")
    hidden = ndim - len(before) - len(after)
    if hidden < 0 or (hidden and not dots):
        raise ValueError(f"the subscripts {term!r} do not fit an array of {ndim} axes")
    return [*before, *map(str, range(hidden, 0, -1)), *after]


def _simplified(x: Node, letters: list[str]) -> Labelled:
    """With no letter twice, and no axis of length one, which might broadcast."""
    for letter in dict.fromkeys(letters):
        while letters.count(letter) > 1:
            first, second = [i for i, own in enumerate(letters) if own == letter][:2]
            x = diagonal(x, 0, first, second)
            letters = [*(own for i, own in enumerate(letters) if i not in (first, second)), letter]
    return squeeze(x), [letter for letter, n in zip(letters, x.shape, strict=True) if n != 1]


def _only(operand: Labelled, needed: set[str], fmt: Format) -> Labelled:
    x, letters = operand
    axes = [i for i, letter in enumerate(letters) if letter not in needed]
    return squeeze(summed(x, axes, fmt), axes) if axes else x, [own for own in letters if own in needed]


def _pair(a: Labelled, b: Labelled, needed: set[str], lengths: dict[str, int], fmt: Format) -> Labelled:
    a, b = _only(a, needed | set(b[1]), fmt), _only(b, needed | set(a[1]), fmt)
    batch, inner = (
        [own for own in a[1] if own in b[1] and (own in needed) == keep] for keep in (True, False)
    )
    rows, cols = [own for own in a[1] if own not in b[1]], [own for own in b[1] if own not in a[1]]

    def arranged(operand: Labelled, *groups: list[str]) -> Node:
        x = permute(operand[0], [operand[1].index(own) for group in groups for own in group])
        return reshape(x, [prod(lengths[own] for own in group) for group in groups])

    apart = [[own] for own in batch]
    left, right = arranged(a, *apart, rows, inner), arranged(b, *apart, inner, cols)
    found = matmul(left, right, fmt) if inner else compute("multiply", fmt, left, right)
    return reshape(found, [lengths[own] for own in batch + rows + cols]), batch + rows + cols


def einsum(equation: str, operands: Sequence[Node], fmt: Format) -> Node:
    """From left to right, with each partial result in `fmt`."""
    terms, arrow, result = equation.replace(" ", "").partition("->")
    given = [(x, _letters(term, x.ndim)) for x, term in zip(operands, terms.split(","), strict=True)]
    lengths: dict[str, int] = {}
    for x, letters in given:
        for letter, n in zip(letters, x.shape, strict=True):
            (lengths[letter],) = np.broadcast_shapes((lengths.get(letter, 1),), (n,))
    if not arrow:
        counts = Counter(filter(str.isalpha, terms))
        result = "..." + "".join(sorted(letter for letter, n in counts.items() if n == 1))
    hidden = sum(map(str.isdigit, lengths)) if "..." in result else 0
    wanted = _letters(result, len(result.replace("...", "")) + hidden)
    found, *rest = (_simplified(*operand) for operand in given)
    while rest:
        other, *rest = rest
        found = _pair(found, other, {*wanted, *(own for _, letters in rest for own in letters)}, lengths, fmt)
    x, letters = _only(found, set(wanted), fmt)
    x = permute(x, [letters.index(own) for own in wanted if own in letters])
    return cast(reshape(x, [lengths[own] for own in wanted]), fmt)
