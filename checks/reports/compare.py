"""What changed between two reports, per op, dtype, mode and input class."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import accumulate

from ...core.errors import InputError
from ..results import EDGES, Result, Tally, Witness
from .report import Change, Comparison, Key, Kind, Rate, Report, keys_of, last_line

# Runs an old result's worst input on the new result's implementation; None if it need not or cannot.
Replay = Callable[[Result, Result], Result | None]

BAD = ("fail", "inconclusive", "error")
FAULTS = {
    "nan": "wrong NaNs",
    "infinity": "wrong infinities",
    "zero-sign": "wrong zero signs",
    "flushed": "flushed subnormals",
    "tie": "ties sent the wrong way",
}


def compare(
    old: Report, new: Report, source: str, replay: Replay | None = None, max_slowdown: float | None = None
) -> Comparison:
    """How `new` differs from `old`, which came from the file `source`."""
    comparison = Comparison(source)
    pairs = list(_pairs(old.results, new.results))
    for before, place in pairs:
        after = None if place is None else new.results[place]
        found = list(_changes(before, after, _why_other_inputs(old, new), replay is not None))
        if before and after and replay and (again := replay(before, after)):
            comparison.replayed += 1
            found += _replay_changes(before, again)
        subject = after or before
        assert subject
        comparison.unchanged += bool(before and after and not found)
        comparison.changes += [
            Change(
                kind=kind,
                fails=fails,
                place=place,
                **{key: getattr(subject, key) for key in ("op", "dtype", "mode", "output", "params", "name")},
                inputs=inputs,
                reasons=reasons,
                witness=witness and _shrunk(witness, subject),
            )
            for kind, fails, inputs, reasons, witness in found
        ]
    comparison.rates = _rates([(b, new.results[p]) for b, p in pairs if b and p is not None], max_slowdown)
    if max_slowdown is not None and not comparison.rates:
        raise InputError("--max-slowdown needs timings in both reports, and a baseline keeps none")
    return comparison


def _shrunk(found: Witness, result: Result) -> Witness:
    """The result's own witness of the same element, if it has one: those are made to fail when replayed."""
    own = filter(None, (result.worst, *result.examples.values()))
    return next(
        (x for x in own if (x.origin, x.got, x.exact) == (found.origin, found.got, found.exact)), found
    )


def _pairs(old: list[Result], new: list[Result]) -> Iterator[tuple[Result | None, int | None]]:
    """Each new result's place with its old twin, then the old results that have none.

    An implementation's name counts only where the old report has several to choose from.
    """
    names = {result.impl for result in old}
    by_name = len(names) > 1
    earlier = {(k, r.impl if by_name else ""): r for k, r in zip(keys_of(old), old, strict=True)}
    met: set[tuple[Key, str]] = set()
    for place, (key, result) in enumerate(zip(keys_of(new), new, strict=True)):
        twin = (key, result.impl if by_name else "")
        met.add(twin)
        yield earlier.get(twin), place
    yield from ((result, None) for twin, result in earlier.items() if twin not in met)


def _why_other_inputs(old: Report, new: Report) -> str:
    before, after = old.environment.generator, new.environment.generator
    if before != after:
        return f"the inputs differ: generator version {before} -> {after}"
    was, now = vars(old.options), vars(new.options)
    keys = [key for key in ("seed", "samples", "range", "shapes") if was[key] != now[key]]
    details = ", ".join(f"{key} {was[key]} -> {now[key]}" for key in keys)
    return f"the inputs differ: {details}" if details else "the inputs differ"


# The kind, whether it fails the gate, the input class, the reasons and the input that shows it.
Found = tuple[Kind, bool, str | None, list[str], Witness | None]


def _changes(old: Result | None, new: Result | None, other_inputs: str, replays: bool) -> Iterator[Found]:
    if old is None or old.verdict == "skipped":
        if new and new.verdict != "skipped":
            yield _appeared(new, "it is new" if old is None else "it was skipped")
    elif new is None:
        yield "vanished", True, None, ["it was not checked"], None
    elif new.verdict == "skipped":
        yield "vanished", True, None, [f"it is now skipped: {new.message}"], None
    elif _fault(new) and _fault(new) != _fault(old):
        yield "regressed", True, None, [f"{old.verdict} -> {new.verdict}: {_fault(new)}"], None
    elif _fault(old) and not _fault(new):
        # The old run may have stopped early, so its figures bound nothing.
        mended = f"no longer: {_fault(old)}"
        yield ("improved", False, None, [mended], None) if new.verdict == "pass" else _appeared(new, mended)
    elif old.measure != new.measure:
        yield "not comparable", True, None, [f"the measures differ: {old.measure} -> {new.measure}"], None
    else:
        found = list(_class_changes(old, new, other_inputs, replays))
        yield from found
        if new.verdict != old.verdict and not any(fails for _, fails, *_ in found):
            worse = new.verdict != "pass"
            if worse or not (found or "search" in old.classes):
                kind: Kind = "regressed" if worse else "improved"
                yield kind, worse, None, [f"{old.verdict} -> {new.verdict}"], new.worst if worse else None


def _appeared(new: Result, why: str) -> Found:
    bad = new.verdict in BAD
    return "appeared", bad, None, [f"{why}, and its verdict is {new.verdict}"], new.worst if bad else None


def _fault(result: Result) -> str:
    """What went wrong that is no number, such as an exception or a changed input."""
    if result.verdict == "error":
        return last_line(result.message) or "error"
    searched = result.failures and "search" in result.classes  # its message only says that it is a bound
    return last_line(result.message) if result.verdict == "fail" and not searched else ""


def _class_changes(old: Result, new: Result, other_inputs: str, replays: bool) -> Iterator[Found]:
    before, after = old.classes or {"all": old}, new.classes or {"all": new}
    for name in before | after:
        was, now = before.get(name), after.get(name)
        if now is None:
            # What a search found is held by the replay of its worst input.
            if not (name == "search" and replays and old.worst):
                yield "vanished", True, name, ["it was not checked"], None
        elif was is None:
            bad = bool(now.failures or now.unsettled)
            yield (
                "appeared",
                bad,
                name,
                [f"{now.failures:,} of {now.count:,} fail"],
                now.worst if bad else None,
            )
        elif name == "search":  # its inputs follow the clock, so its counts say nothing
            if reasons := _past_worst(old, now):
                yield "regressed", True, name, reasons, _shown_by(old, now)
        elif was.digest != now.digest:
            yield "not comparable", True, name, [other_inputs], None
        elif reasons := _worse(was, now):
            yield "regressed", True, name, reasons + _where(was, now), _shown_by(was, now)
        elif reasons := _worse(now, was, backwards=True):
            yield "improved", False, name, reasons, None


def _replay_changes(old: Result, again: Result) -> Iterator[Found]:
    reasons = [_fault(again)] if _fault(again) and not _fault(old) else []
    if again.measure == old.measure:
        reasons += _past_worst(old, again)
    if reasons:
        yield "regressed", True, "replay", reasons, _shown_by(old, again) or old.worst


def _past_worst(old: Tally, new: Tally) -> list[str]:
    """How `new` is worse than anything in `old`, for tallies of different inputs."""
    reasons = [f"{FAULTS.get(fault, fault)} are new" for fault in new.faults if not old.faults.get(fault)]
    if (new.max_ulp or 0) > (old.max_ulp or 0):
        reasons.append(_errors(old.max_ulp or 0, new.max_ulp or 0))
    return reasons or (["it fails, and did not"] if new.failures and not old.failures else [])


def _worse(good: Tally, bad: Tally, backwards: bool = False) -> list[str]:
    """Each way in which `bad` is worse than `good`, on the same inputs. `backwards`: `good` is the newer."""

    def rise(what: str, low: int, high: int) -> list[str]:
        first, second = (high, low) if backwards else (low, high)
        return [f"{what} {first:,} -> {second:,}"] if high > low else []

    reasons = []
    low, high = good.max_ulp or 0, bad.max_ulp or 0
    if high > low:
        reasons.append(_errors(high, low) if backwards else _errors(low, high))
    above = zip(EDGES, _above(good), _above(bad), strict=True)
    reasons += [text for edge, a, b in above for text in rise(f"errors above {edge:g} ulp", a, b)][-1:]
    for fault, count in sorted(bad.faults.items()):
        reasons += rise(FAULTS.get(fault, fault), good.faults.get(fault, 0), count)
    reasons += rise("failures", good.failures, bad.failures)
    if not reasons:
        # A new convention must not hide new errors.
        reasons += rise("failed or excused", good.failures + good.excused, bad.failures + bad.excused)
        reasons += rise("not judged", good.unspecified + good.unsettled, bad.unspecified + bad.unsettled)
    return reasons


def _above(tally: Tally) -> list[int]:
    """The number of errors above each edge."""
    return list(accumulate(reversed(tally.histogram[1:])))[::-1]


def _errors(first: float, second: float) -> str:
    """Both errors, to as many digits as tell them apart."""
    digits = next((n for n in range(3, 17) if f"{first:.{n}g}" != f"{second:.{n}g}"), 17)
    return f"largest error {first:.{digits}g} -> {second:.{digits}g} ulp"


def _where(old: Tally, new: Tally) -> list[str]:
    """What is known of a rise that hides under the old maximum, and so has no input of its own."""
    if _new_kinds(old, new):
        return []
    bands = [band for band, error in new.profile.items() if error > old.profile.get(band, error)]
    span = " to ".join(dict.fromkeys(f"2^{band}" for band in sorted(bands)[:1] + sorted(bands)[-1:]))
    grew = [f"errors grew where the first input is near {span}"] if bands else []
    return [*grew, "the worst input is no worse than before"]


def _new_kinds(old: Tally, new: Tally) -> list[str]:
    """The keys of `examples` under which `new` is worse."""
    larger = ["ulp"] if (new.max_ulp or 0) > (old.max_ulp or 0) else []
    return larger + [fault for fault, count in sorted(new.faults.items()) if count > old.faults.get(fault, 0)]


def _shown_by(old: Tally, new: Tally) -> Witness | None:
    """The input that best shows how `new` is worse."""
    return next((new.examples[kind] for kind in _new_kinds(old, new) if kind in new.examples), new.worst)


def _rates(pairs: list[tuple[Result, Result]], max_slowdown: float | None) -> list[Rate]:
    """Per op, since one result alone is too quick to time."""
    groups = defaultdict(list)
    for old, new in pairs:
        if min(old.seconds, new.seconds, old.count, new.count) > 0:
            groups[new.op, new.impl].append((old, new))
    rates = []
    for (op, impl), group in groups.items():
        was, now = (
            sum(r.count for r in side) / sum(r.seconds for r in side) for side in zip(*group, strict=True)
        )
        rates.append(
            Rate(op, impl, was, now, max_slowdown is not None and now < was * (1 - max_slowdown / 100))
        )
    return rates
