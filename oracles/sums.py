"""Exact sums and products of many numbers, in either tier."""

from collections.abc import Collection
from math import prod

import numpy as np

from ..core.call import Array
from .numbers.real import Number
from .numbers.tiers import Formula, Tier


def plus(x: Number, y: Number) -> Number:
    return x + y


def times(x: Number, y: Number) -> Number:
    return x * y


def as_rows(x: Array, axes: Collection[int]) -> Array:
    """`x` with `axes` joined into one, which comes last."""
    kept = [i for i in range(x.ndim) if i not in axes]
    shape = (*(x.shape[i] for i in kept), prod(x.shape[i] for i in axes))
    return x.transpose([*kept, *axes]).reshape(shape)


def reduce_rows(tier: Tier, combine: Formula, rows: Array) -> Array:
    """Combine the numbers along the last axis, which must not be empty, pairwise."""
    while (length := rows.shape[-1]) > 1:
        half = length // 2
        merged = tier.map(combine, rows[..., :half], rows[..., half : 2 * half])
        rows = np.concatenate([merged, rows[..., -1:]], -1) if length % 2 else merged
    return rows[..., 0]


def reduce_segments(tier: Tier, combine: Formula, numbers: Array, segments: Array) -> Array:
    """Combine the numbers that share a segment. The results come in the order of the segments' values."""
    order = np.argsort(segments, kind="stable")
    numbers, segments = numbers[order], segments[order]
    starts = np.flatnonzero(np.diff(segments, prepend=segments[:1] - 1))
    lengths = np.diff(starts, append=len(segments))
    # In place: after each round, every `step`th number of a segment holds those that follow it.
    heads, rank = np.arange(len(segments)), np.arange(len(segments)) - np.repeat(starts, lengths)
    left, step = np.repeat(lengths, lengths) - rank, 1
    while (going := (rank & step == 0) & (left > step)).any():
        heads, rank, left = heads[going], rank[going], left[going]
        numbers[heads] = tier.map(combine, numbers[heads], numbers[heads + step])
        step *= 2
    return numbers[starts]
