"""How one tally is worse than another, beyond the slack and the noise that are allowed."""

from dataclasses import dataclass
from itertools import accumulate
from math import log2, sqrt

from ...oracles.judge.fast_marks import CAP, STEPS
from ..results import EDGES, Tally, Witness
from .terms import apart

FAULTS = {
    "nan": "wrong NaNs",
    "infinity": "wrong infinities",
    "zero-sign": "wrong zero signs",
    "flushed": "flushed subnormals",
    "tie": "ties sent the wrong way",
    "noise": "errors that are too large taken together",
    "scale": "errors that pull one way",
}

# The compiled tiers know an error to about 1e-4 ulp, or to that share of a larger one.
TIER_NOISE = 2e-4
# For a kernel whose bits vary: the standard deviations for a count, and the factors for two errors.
DEVIATIONS, MAX_FACTOR, MEAN_FACTOR = 5, 4, 1.25


@dataclass(frozen=True)
class Allowance:
    """How far a figure may grow."""

    slack: float = 0.0  # a share of the old figure
    varies: bool = False
    longest: int = 0  # the length of the longest axis among the inputs

    @property
    def chance(self) -> float:
        """The error that a sum can reach by chance, however lucky the last run was.

        n roundings walk at random, with a standard deviation of about sqrt(n) / 5 ulp.
        """
        return max(sqrt(self.longest), 2) * self.varies

    def count(self, low: int, high: int) -> float:
        # A count of independent events has a variance of at most its mean, and here are two counts.
        return low * (1 + self.slack) + DEVIATIONS * sqrt(low + high) * self.varies

    def largest(self, error: float) -> float:
        return (max(MAX_FACTOR * error, self.chance) if self.varies else error) * (1 + self.slack)

    def share(self, share: float) -> float:
        """Of an element's allowance. By chance a sound kernel can use half of that, however lucky it was."""
        noisy = max(MAX_FACTOR * share, 0.5) if self.varies else share
        return noisy * (1 + self.slack) + TIER_NOISE * max(share, 1)

    def total(self, low: float, count: int, squares: float) -> float:
        """For a sum of `count` errors. `squares` bounds the variance of its difference from another."""
        noisy = MEAN_FACTOR * low + DEVIATIONS * sqrt(squares) if self.varies else low
        return noisy * (1 + self.slack) + TIER_NOISE * max(low, count)


def worse(good: Tally, bad: Tally, allowed: Allowance, backwards: bool = False) -> list[str]:
    """Each way in which `bad` is worse than `good`, on the same inputs. `backwards`: `good` is the newer."""

    def arrow(what: str, low: str, high: str) -> str:
        return f"{what} {high} -> {low}" if backwards else f"{what} {low} -> {high}"

    def rise(what: str, low: int, high: int, allowed: Allowance = allowed) -> list[str]:
        return [arrow(what, f"{low:,}", f"{high:,}")] if high > allowed.count(low, high) else []

    reasons = []
    if _share_grew(good, bad, allowed):
        reasons.append(arrow("largest share of the allowance", *_shares(good, bad)))
    if _largest_grew(good, bad, allowed):
        reasons.append(arrow("largest error", *apart(good.max_ulp or 0, bad.max_ulp or 0)) + " ulp")
    if good.mean_ulp is not None and bad.mean_ulp is not None:
        if bad.mean_ulp > good.mean_ulp and _mean_grew(good, bad, allowed):
            reasons.append(arrow("mean error", *apart(good.mean_ulp, bad.mean_ulp)) + " ulp")
        if _excess(bad) > _excess(good) and _excess_grew(good, bad, allowed) and not _cancels(bad, allowed):
            sizes = (f"2^{size}" for size in apart(*(10 + _excess(x) for x in (good, bad))))
            reasons.append(arrow(f"typical error above {CAP:,g} ulp", *sizes))
    # A largest error that grows within the slack may cross an edge, above which there was nothing.
    above = [x for x in zip(EDGES, _above(good), _above(bad), strict=True) if x[1] or not allowed.slack]
    reasons += [text for edge, a, b in above for text in rise(f"errors above {edge:g} ulp", a, b)][-1:]
    for fault, count in sorted(bad.faults.items()):
        reasons += rise(FAULTS.get(fault, fault), good.faults.get(fault, 0), count)
    reasons += rise("failures", good.failures, bad.failures)
    if not reasons:
        # A new convention must not hide new errors.
        reasons += rise("failed or excused", good.failures + good.excused, bad.failures + bad.excused)
        unjudged = good.unspecified + good.unsettled, bad.unspecified + bad.unsettled
        reasons += rise("not judged", *unjudged, Allowance(varies=allowed.varies))
    return reasons


def _cancels(tally: Tally, allowed: Allowance) -> bool:
    """Whether the largest errors in ulps are chance: in a fused kernel, they are where the terms cancel."""
    return allowed.varies and tally.max_share is not None


def _largest_grew(good: Tally, bad: Tally, allowed: Allowance) -> bool:
    # Against a reference, the exact value of an element that cancels has few digits.
    noise = 1 + TIER_NOISE * (bad.max_share is not None)
    return (bad.max_ulp or 0) > noise * allowed.largest(good.max_ulp or 0) and not _cancels(bad, allowed)


def _share_grew(good: Tally, bad: Tally, allowed: Allowance) -> bool:
    return good.max_share is not None and (bad.max_share or 0) > allowed.share(good.max_share)


def _shares(good: Tally, bad: Tally) -> list[str]:
    shares = good.max_share or 0, bad.max_share or 0
    return (
        [f"{x}%" for x in apart(100 * shares[0], 100 * shares[1])] if max(shares) < 10 else [*apart(*shares)]
    )


def _mean_grew(good: Tally, bad: Tally, allowed: Allowance) -> bool:
    few, many = sum(good.histogram), sum(bad.histogram)
    # A wrong NaN that is mended joins the mean, and that is no regression.
    low = (good.mean_ulp or 0) * few + EDGES[0] * max(many - few, 0)
    # Where a few large errors make up the mean, it moves with them.
    squares = sum(2 * n * edge**2 for n, edge in zip(good.histogram, (*EDGES, CAP), strict=True))
    if _cancels(bad, allowed):  # a lucky baseline has met none of the rare large errors
        squares += sum(n * edge**2 for n, edge in zip(bad.histogram, (*EDGES, CAP), strict=True))
    unlucky = min(bad.max_ulp or 0, allowed.chance)
    return (bad.mean_ulp or 0) * many - unlucky > allowed.total(low, many, squares)


def _excess(tally: Tally) -> float:
    """The mean number of doublings by which the errors in the last bin exceed it."""
    return tally.excess_sum / STEPS / max(tally.histogram[-1], 1)


def _excess_grew(good: Tally, bad: Tally, allowed: Allowance) -> bool:
    """Whether those errors grew by more than the largest may."""
    count = good.histogram[-1]
    factor = allowed.largest(CAP) / CAP
    # Read from a float's bits, the logarithm of a factor near 1 can be as large as 2 - 2 / factor.
    doublings = max(2 - 2 / factor, log2(factor)) + TIER_NOISE
    # The sum must grow too: mending the smallest of them also raises their mean.
    grown = min(bad.excess_sum - good.excess_sum, (_excess(bad) - _excess(good)) * STEPS * count) / STEPS
    return count > 0 and grown > doublings * count


def _above(tally: Tally) -> list[int]:
    """The number of errors above each edge."""
    return list(accumulate(reversed(tally.histogram[1:])))[::-1]


def past_worst(old: Tally, new: Tally, allowed: Allowance) -> list[str]:
    """How `new` is worse than anything in `old`, for tallies of different inputs."""
    reasons = new_faults(old, new)
    if _share_grew(old, new, allowed):
        reasons.append("largest share of the allowance {} -> {}".format(*_shares(old, new)))
    if _largest_grew(old, new, allowed):
        reasons.append("largest error {} -> {} ulp".format(*apart(old.max_ulp or 0, new.max_ulp or 0)))
    return reasons or (["it fails, and did not"] if new.failures and not old.failures else [])


def new_faults(old: Tally, new: Tally) -> list[str]:
    return [f"{FAULTS.get(fault, fault)} are new" for fault in new.faults if not old.faults.get(fault)]


def where(old: Tally, new: Tally) -> list[str]:
    """What is known of a rise that hides under the old maximum, and so has no input of its own."""
    if _new_kinds(old, new) or _share_grew(old, new, Allowance()):
        return []
    bands = [band for band, error in new.profile.items() if error > old.profile.get(band, error)]
    span = " to ".join(dict.fromkeys(f"2^{band}" for band in sorted(bands)[:1] + sorted(bands)[-1:]))
    grew = [f"errors grew where the first input is near {span}"] if bands else []
    return [*grew, "the worst input is no worse than before"]


def _new_kinds(old: Tally, new: Tally) -> list[str]:
    """The keys of `examples` under which `new` is worse."""
    larger = ["ulp"] if (new.max_ulp or 0) > (old.max_ulp or 0) else []
    return larger + [fault for fault, count in sorted(new.faults.items()) if count > old.faults.get(fault, 0)]


def shown_by(old: Tally, new: Tally) -> Witness | None:
    """The input that best shows how `new` is worse."""
    return next((new.examples[kind] for kind in _new_kinds(old, new) if kind in new.examples), new.worst)
