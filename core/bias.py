"""What the test of stochastic rounding finds. Reports read it, so it imports nothing heavy."""

from __future__ import annotations

from dataclasses import dataclass, replace

ENOUGH = 2048  # elements in a call, to show a bias of an eighth of an ulp


@dataclass(frozen=True)
class Bias:
    """Of the call that is furthest over its limit; or if none is, of the one with the most elements."""

    needed: int = 0  # elements of all calls that rounding to nearest would not have given
    count: int = 0  # elements tested in that call
    mean: float = 0  # their error in ulps, away from zero
    limit: float = 0
    among: str = ""  # the elements that `mean` is of, where that is not all of them

    @property
    def fails(self) -> bool:
        return abs(self.mean) > self.limit

    @property
    def untested(self) -> bool:
        return self.needed > 0 and self.count < ENOUGH and not self.fails

    def merged(self, other: Bias) -> Bias:
        def rank(x: Bias) -> tuple[float, int, float, float, str]:
            return abs(x.mean) / x.limit if x.fails else 0, x.count, x.mean, x.limit, x.among

        return replace(max(self, other, key=rank), needed=self.needed + other.needed)
