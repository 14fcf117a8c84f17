"""Exact sums and products of numbers that share a segment, in either tier."""

import numpy as np

from ..core.call import Array
from .numbers.real import Number
from .numbers.tiers import Formula, Tier


def times(x: Number, y: Number) -> Number:
    return x * y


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
