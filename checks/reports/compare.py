"""What changed between two reports, per op, dtype, mode and input class."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...core.errors import InputError
from ..results import Result, Witness
from .coverage import BAD, fault_of, why_not_covered
from .growth import FAULTS as FAULTS
from .growth import Allowance, new_faults, past_worst, shown_by, where, worse
from .report import Change, Comparison, Key, Kind, Rate, Report, Topic, keys_of
from .terms import changed_terms, widening

# Runs an old result's worst input on the new result's implementation; None if it need not or cannot.
Replay = Callable[[Result, Result], Result | None]


class Found(NamedTuple):
    """A `Change`, without its subject."""

    kind: Kind
    fails: bool
    reasons: Sequence[str]
    inputs: str | None = None
    witness: Witness | None = None
    topic: Topic | None = None


def compare(
    old: Report,
    new: Report,
    source: str,
    replay: Replay | None = None,
    max_slowdown: float | None = None,
    slack: float = 0,
) -> Comparison:
    """How `new` differs from `old`, which came from the file `source`. `slack` is in percent."""
    comparison = Comparison(source, slack=slack)
    pairs = list(_pairs(old.results, new.results))
    for before, place in pairs:
        after = None if place is None else new.results[place]
        if before and after and "skipped" not in (before.verdict, after.verdict):
            pair = _Pair(before, after, old, new, slack)
            found = [*pair.standard(), *pair.changes(replay is not None)]
            comparison.varied += bool(before.varied or after.varied)
            if replay and pair.same_ulps and (again := replay(before, after)):
                comparison.replayed += 1
                found += pair.replayed(again)
        else:
            found = list(_presence(before, after))
        subject = after or before
        assert subject
        comparison.unchanged += bool(before and after and not found)
        comparison.changes += [
            Change(
                kind=kind,
                topic=topic,
                fails=fails,
                place=place,
                **{key: getattr(subject, key) for key in ("op", "dtype", "mode", "output", "params", "name")},
                inputs=inputs,
                reasons=list(reasons),
                witness=witness and _shrunk(witness, subject),
            )
            for kind, fails, reasons, inputs, witness, topic in found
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


def _presence(old: Result | None, new: Result | None) -> Iterator[Found]:
    """For a check that one side lacks, or skipped."""
    if old is None or old.verdict == "skipped":
        if new and new.verdict != "skipped":
            yield _appeared(new, "it is new" if old is None else "it was skipped")
    else:
        yield Found("vanished", True, [f"it is now skipped: {new.message}" if new else "it was not checked"])


def _appeared(new: Result, why: str) -> Found:
    bad = new.verdict in BAD
    return Found(
        "appeared", bad, [f"{why}, and its verdict is {new.verdict}"], None, new.worst if bad else None
    )


class _Pair:
    """One check that both reports ran."""

    def __init__(self, old: Result, new: Result, older: Report, newer: Report, slack: float) -> None:
        self.old, self.new = old, new
        # In a model, one changed bit changes the inputs of every later op, and so their errors by chance.
        varies = bool(old.varied or new.varied or new.audit)
        self.allowed = Allowance(slack / 100, varies, max([0, *old.lengths, *new.lengths]))
        self.terms = changed_terms(old, new, older.options, newer.options)
        self.widened = widening(new, newer.options)
        self.same_ulps = self.widened == widening(old, older.options)
        self.other_inputs = _why_other_inputs(older, newer)

    def standard(self) -> Iterator[Found]:
        if self.terms.loosened:
            yield Found("regressed", True, self.terms.loosened, topic="loosened")
        if self.terms.tightened:
            yield Found("improved", False, self.terms.tightened, topic="tightened")

    def changes(self, replays: bool) -> Iterator[Found]:
        old, new = self.old, self.new
        fault, gap = fault_of(new), why_not_covered(new)
        if (fault and fault != fault_of(old)) or (gap and not why_not_covered(old)):
            yield Found("regressed", True, [f"{old.verdict} -> {new.verdict}: {fault or gap}"])
        elif gap:
            yield Found("not comparable", True, [gap], topic="not covered")
        elif old_gap := why_not_covered(old):  # the old figures bound nothing
            mended = f"in the baseline {old_gap}"
            yield Found("improved", False, [mended]) if new.verdict == "pass" else _appeared(new, mended)
        elif old.measure != new.measure:
            yield Found("not comparable", True, [f"the measures differ: {old.measure} -> {new.measure}"])
        elif self.same_ulps:
            found = list(self._by_class(replays))
            yield from found
            yield from self._overall(found)
        elif not self.widened:  # a new --out-dtype is told as a looser standard
            yield Found("not comparable", True, ["--out-dtype is gone, so the errors are in other ulps"])

    def _overall(self, found: list[Found]) -> Iterator[Found]:
        """What no slack and no noise excuses, and what is better though no figure is."""
        old, new = self.old, self.new
        if any(change.fails for change in found):
            return
        verdicts = f"{old.verdict} -> {new.verdict}"
        if new.verdict not in (old.verdict, "pass"):
            yield Found("regressed", True, [verdicts], None, new.worst)
        elif reasons := new_faults(old, new) or ["it has wrong values"] * bool(
            new.failures and not old.failures
        ):
            yield Found("regressed", True, reasons, None, shown_by(old, new))
        elif fault_of(old) and not fault_of(new):
            yield Found("improved", False, [f"no longer: {fault_of(old)}"])
        elif new.verdict != old.verdict and not (found or self.terms.loosened or "search" in old.classes):
            yield Found("improved", False, [verdicts])

    def _by_class(self, replays: bool) -> Iterator[Found]:
        old, new, allowed = self.old, self.new, self.allowed
        before, after = old.classes or {"all": old}, new.classes or {"all": new}
        for name in before | after:
            was, now = before.get(name), after.get(name)
            if now is None:
                # What a search found is held by the replay of its worst input.
                if not (name == "search" and replays and old.worst):
                    yield Found("vanished", True, ["it was not checked"], name)
            elif was is None:
                bad = bool(now.failures or now.unsettled)
                reason = f"{now.failures:,} of {now.count:,} fail"
                yield Found("appeared", bad, [reason], name, now.worst if bad else None)
            elif name == "search":  # its inputs follow the clock, so its counts say nothing
                if reasons := past_worst(old, now, allowed):
                    yield Found("regressed", True, reasons, name, shown_by(old, now))
            elif set(now.refused) > set(was.refused):
                refused = [sizes for sizes in now.refused if sizes not in was.refused]
                more = f", and at {len(refused) - 1} more" * (len(refused) > 1)
                yield Found("regressed", True, [f"it now raises at the sizes {refused[0]}{more}"], name)
            elif was.digest != now.digest:
                yield Found("not comparable", True, [self.other_inputs], name)
            else:
                if old.failures and new.budget != old.budget:  # the same errors give other counts
                    was = replace(was, failures=now.failures, excused=now.excused)
                if reasons := worse(was, now, allowed):
                    yield Found("regressed", True, reasons + where(was, now), name, shown_by(was, now))
                elif (reasons := worse(now, was, allowed, backwards=True)) and not self.terms.loosened:
                    yield Found("improved", False, reasons, name)

    def replayed(self, again: Result) -> Iterator[Found]:
        old = self.old
        reasons = [fault_of(again)] if fault_of(again) and not why_not_covered(old) else []
        if again.measure == old.measure:
            reasons += past_worst(old, again, self.allowed)
        if reasons:
            yield Found("regressed", True, reasons, "replay", shown_by(old, again) or old.worst)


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
