"""Why a check failed, and a small input that shows it.

The calls that failed are made and run again. A cause is named only where its model matches their outputs,
the passing ones too.
"""

from collections.abc import Iterator, Sequence
from itertools import count, groupby
from typing import NamedTuple

import numpy as np

from ...core.call import Call
from ...oracles.graph.parts import PART, is_long
from ..job import Block, Job
from ..plan import calls
from ..results import Result, Witness
from ..witness import recalled
from . import places, regions, remedies, roundings, sums, symptoms, variants
from .evidence import SHARE, Exhibit, Trial, UnderTest, exhibits_of, matches, spaced
from .excerpts import excerpt, pieces
from .shrink import pinned, shrink

WINDOW = 2**16  # of a longer call, the part around the worst element is enough
_LONGEST = 2**22  # a longer call is run again only if it holds a witness
_SAMPLED = 6  # failing calls of each class
_MOST_SAMPLED = 2**18  # elements in one of them, unless it holds a witness
# Failures that a bit-for-bit model must explain: a rounding goes either way by chance.
CONVINCING = 4

Key = tuple[str, int, int]  # a call's class, block and number


def diagnose(job: Job, result: Result) -> None:
    """Say why and where it fails, and make its failing witnesses small ones that fail again when replayed."""
    tested = UnderTest(job, result.output)
    with np.errstate(all="ignore"):
        every = dict(_trials(tested, result))
        trials = {key: seen.trial for key, seen in every.items() if seen.trial.fails}
        if trials:
            _describe(tested, result, every)
        known = list(_witnesses(result)) if trials and job.impl.live else []
        shrunk: dict[int, Witness] = {}

        def replayable(found: Witness) -> Witness:
            place = next((k for k, (_, x) in enumerate(known) if x == found), None)
            if place is None:
                return found
            if place not in shrunk:
                key = known[place][0], found.origin[0], found.origin[1]
                if key in every and (pairs := every[key].pinned):
                    return next(new for old, new in pairs if old == found)
                source = trials.get(key)
                shrunk[place] = shrink(tested, found, source, result.max_ulp or 0, fully=not shrunk)
            return shrunk[place]

        result.worst = result.worst and replayable(result.worst)
        result.examples = {kind: replayable(found) for kind, found in result.examples.items()}


def _witnesses(result: Result) -> Iterator[tuple[str, Witness]]:
    for name, tally in result.classes.items():
        yield from ((name, x) for x in (tally.worst, *tally.examples.values()) if x and x.failed)


class _Seen(NamedTuple):
    """A call that was run again."""

    trial: Trial  # of a large call in the user's shapes, an excerpt
    placed: places.Placed
    gap: float | None  # see `_largest_gap`
    # Beside an excerpt: the witnesses that lie in the call, each with the one that takes its place.
    pinned: Sequence[tuple[Witness, Witness]] | None = None

    @staticmethod
    def of(tested: UnderTest, trial: Trial, witnesses: Sequence[Witness]) -> "_Seen":
        placed, long = places.Placed(tested, trial), is_long(trial.call, trial.outputs)
        if tested.job.settings.shapes and not tested.judge.oracle.flat(trial.call):
            long |= trial.count > PART  # each model would work out all of these sums again
        gaps = (_largest_gap(tested, x) for x in (pieces(tested, trial) if long else [trial]) if x.fails)
        gap = max((x for x in gaps if x is not None), default=None)
        if long and tested.job.settings.shapes:
            pairs = [(x, pinned(tested, x, trial)) for x in witnesses]
            return _Seen(excerpt(tested, trial), placed.alone(), gap, pairs)
        return _Seen(trial, placed, gap)


def _trials(tested: UnderTest, result: Result) -> Iterator[tuple[Key, _Seen]]:
    """The calls of each block that holds a witness."""
    # Of two in one call, one that holds only excerpts wins: it needs the whole call.
    found_in = sorted(_witnesses(result), key=lambda pair: not pair[1].whole)
    origins = {(name, x.origin[0], x.origin[1]): x for name, x in found_in}
    for (name, block), keys in groupby(sorted(origins), lambda key: key[:2]):
        numbers: Iterator[int] = count()
        if name == "search":  # its calls depend on the clock, and cannot be made again
            own = {key[2]: call for key in keys if (call := recalled(tested.job, origins[key]))}
            numbers, again = iter(own), iter(own.values())
        else:
            again = calls(tested.job, Block(name, block))
        for call in again:
            key = name, block, next(numbers)
            witnesses = [x for own_name, x in found_in if (own_name, *x.origin[:2]) == key]
            seen = _again(tested, call, witnesses, name == "exhaustive")
            del call  # before the next one is drawn
            if seen:
                yield key, seen


def _again(tested: UnderTest, call: Call, found: Sequence[Witness], exhaustive: bool) -> _Seen | None:
    if not found and max(x.size for x in call.arrays) > _LONGEST:
        return None
    trial = None
    for attempt in _around(tested, call, found[-1].origin[2] if found else 0, exhaustive):
        if (trial := tested.attempt(attempt) or trial) and trial.fails:
            break
    return trial and _Seen.of(tested, trial, found)


def _sample(result: Result, failing: dict[Key, Trial]) -> list[Trial]:
    """The failing calls that models are fitted to, small ones first: a few of each class."""
    chosen = {(name, *x.origin[:2]) for name, x in _witnesses(result)} & failing.keys()
    for _, group in groupby(failing, lambda key: key[0]):
        keys = [key for key in group if failing[key].count <= _MOST_SAMPLED]
        chosen |= {keys[k] for k in spaced(np.arange(len(keys)), _SAMPLED)}
    chosen = chosen or {next(iter(failing))}
    return sorted((trial for key, trial in failing.items() if key in chosen), key=lambda trial: trial.count)


def _describe(tested: UnderTest, result: Result, seen: dict[Key, _Seen]) -> None:
    every = {key: x.trial for key, x in seen.items()}
    failing = {key: trial for key, trial in every.items() if trial.fails}
    sample, trials = _sample(result, failing), list(failing.values())
    place = places.cause([x.placed for x in seen.values()])
    exhibits = [x for trial in sample for x in exhibits_of(tested, trial, tail_only=bool(place))]
    result.causes += _causes(tested, place, exhibits)
    whole_calls = all(x.pinned is None for x in seen.values())
    shaped = [trial for key, trial in every.items() if key[:2] == ("typical", 0)]
    result.where = regions.sizes(shaped, [trial.call for trial in trials]) if whole_calls else None
    if not (result.where or place) and all(x.flat for x in exhibits):
        whole = [x for trial in trials for x in exhibits_of(tested, trial, tail_only=False)]
        result.where = regions.magnitudes(whole)
    for (name, _, _), own in seen.items():
        errors = (result.classes[name].max_abs, own.gap)
        result.classes[name].max_abs = max((x for x in errors if x is not None), default=None)
    result.max_abs = max((x.max_abs for x in result.classes.values() if x.max_abs is not None), default=None)
    result.passes_with = remedies.conventions(tested, sample[:3], trials)


def _largest_gap(tested: UnderTest, trial: Trial) -> float | None:
    """The largest absolute error among a call's failures between finite numbers."""
    gaps = [np.empty(0)]
    for output, estimate in enumerate(tested.estimates(trial.call)):
        if estimate and (got := trial.outputs[output]) is not None and len(at := trial.failures(output)):
            wrong = got.reshape(-1)[at].astype(complex if got.dtype.kind == "c" else float)
            gaps.append(abs(wrong - estimate.value[at] - estimate.rest[at]))
    finite = (found := np.concatenate(gaps))[np.isfinite(found)]
    return float(finite.max()) if len(finite) else None


def _around(tested: UnderTest, call: Call, index: int, exhaustive: bool) -> Iterator[Call]:
    """Of a long call first the part near `index`, with the same tail; then all of it."""
    oracle = tested.judge.oracle
    window = min(WINDOW, oracle.affords.call)
    if (
        max(x.size for x in call.arrays) > 2 * window
        and tested.job.impl.live
        and not tested.job.settings.shapes
        and (flat := oracle.flat(call))
    ):
        start = max(index - window // 2, 0) // window * window
        yield flat.map(lambda x: x.flat[start : start + 2 * window])
    yield call.map(np.ravel) if exhaustive else call


def _causes(tested: UnderTest, place: str | None, exhibits: list[Exhibit]) -> list[str]:
    found = [place] if place else []
    numeric = [x for x in exhibits if x.fmt.floating]
    # A fault may lie in one gradient alone, and a faulty rounding on one path alone.
    outputs = [[x for x in numeric if x.output == k] for k in {x.output for x in numeric}]
    for name, model in roundings.models():
        groups = [(group, CONVINCING) for group in outputs] + [([x], 3 * CONVINCING) for x in numeric]
        found += [name for group, least in groups if _open(group) and matches(model, group, least)]
    if place:
        return list(dict.fromkeys(found))
    for group in outputs:
        found += ["tf32"] * any(matches(model, group, CONVINCING) for model in variants.tensor_cores())
        # Where single terms are wrong, so are sums of them, and no model of summing is to blame.
        if _sound([x for x in group if x.flat]) and (summing := sums.cause(group)):
            found.append(summing)
            group = [x for x in group if x.flat]
        found += ["cancellation"] * symptoms.cancels(group)
        models = variants.models(tested.judge.conjugates)
        for name, model in models:
            # Beside a fault that strikes everywhere, a few elements fit any model.
            if _open(group) and matches(model, group, 1 if _sound(group) else 3 * CONVINCING):
                found.append(name)
        # A wrong formula also gives zeros and overflows at the ends of the range, which then prove nothing.
        if _open(group) and _sound(group):
            # A complex formula's overflow leaves zeros too, so one element cannot tell the two apart.
            least = CONVINCING if group[0].fmt.kind == "complex" else 1
            found += [name for name, model in variants.at_the_ends() if matches(model, group, least)]
        if _open(group) and _sound(group):
            found += symptoms.losses(group)
            found += ["zero-sign"] * matches(symptoms.zero_sign, group)
    return list(dict.fromkeys(found))


def _open(exhibits: list[Exhibit]) -> bool:
    return any(x.open.any() for x in exhibits)


def _sound(exhibits: list[Exhibit]) -> bool:
    """Whether next to nothing on ordinary inputs is left unexplained."""
    left = sum(int((x.open & x.ordinary).sum()) for x in exhibits)
    return left <= (1 - SHARE) * sum(int(x.ordinary.sum()) for x in exhibits)
