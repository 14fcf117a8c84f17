"""Ways to round, written from a format's list of numbers. They share nothing with lastbit."""

from functools import cache

import numpy as np


@cache
def numbers(dtype):
    """The magnitudes of a format of up to 16 bits, in order; of int8, those up to 127."""
    dtype = np.dtype(dtype)
    if dtype == np.int8:
        return np.arange(128.0)
    with np.errstate(invalid="ignore"):
        every = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype).astype(float)
    return np.unique(abs(every[np.isfinite(every)]))


@np.errstate(all="ignore")
def convert(x, dtype, away):
    """`away(way, odd, x)` says where to round away from zero. What is beyond the range is left to NumPy.

    `way` is how far x lies from the number toward zero to the next, and `odd` whether the first is odd.
    """
    x, grid = np.asarray(x).astype(float), numbers(dtype)
    below = (np.searchsorted(grid, abs(x), "right") - 1).clip(0, len(grid) - 2)
    way = (abs(x) - grid[below]) / (grid[below + 1] - grid[below])
    size = grid[below + ((way >= 1) | (way > 0) & away(way, below % 2 == 1, x))]
    return np.where(abs(x) <= grid[-1], np.copysign(size, x), x).astype(dtype)


def nearest(way, odd, x):
    return (way > 0.5) | (way == 0.5) & odd


WRONG_NEAREST = {
    "half-away": lambda way, odd, x: way >= 0.5,
    "half-to-zero": lambda way, odd, x: way > 0.5,
    "half-to-odd": lambda way, odd, x: nearest(way, ~odd, x),
    "truncation": lambda way, odd, x: way > 1,
}


def stochastic(bits, seed=None):
    """It adds so many random bits below the last place, and truncates. A seed is set anew on each call."""
    running = np.random.default_rng(0)

    def away(way, odd, x):
        rng = running if seed is None else np.random.default_rng(seed)
        return way + rng.integers(0, 2**bits, way.shape) / 2**bits >= 1

    return away


def _uniform(way):
    return np.random.default_rng(0).random(way.shape)


BIASED = {
    "truncation": WRONG_NEAREST["truncation"],
    "floor": lambda way, odd, x: x < 0,
    "ceiling": lambda way, odd, x: x > 0,
    "away": lambda way, odd, x: way > 0,
    "coin": lambda way, odd, x: _uniform(way) < 0.5,
    "inverted": lambda way, odd, x: _uniform(way) > way,
    "two-bits": stochastic(2, 0),
    "two-bits-centred": lambda way, odd, x: way + (np.floor(4 * _uniform(way)) + 0.5) / 4 >= 1,
    "noise-then-nearest": lambda way, odd, x: way + _uniform(way) / 2 - 0.25 >= 0.5,
}
