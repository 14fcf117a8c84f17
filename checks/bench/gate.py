"""Holds each row's ratio to its fastest peer above a floor: a fixed one, or one from a baseline.

Noise never lowers a floor in the run that is held to it. It only brings more measurements, each in new
processes, since one process can be lucky or unlucky throughout with the place of its memory.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from ...core.call import Target
from .records import Gate, Held, Measured, Ruling, Subject

SLACK = 20.0  # the percentage by which a ratio may fall below the baseline's, unless another is named
FEWEST, MOST = 3, 5  # measurements, where the first does not decide
LEAST_NOISE = 0.05  # of one measurement, however well its turns agree
# Three measurements that agree this well make a baseline, and five must agree this well.
QUIET, NOISY = 0.1, 0.25


@dataclass(kw_only=True)
class Stored:
    impl: str
    subject: Subject
    reference: str | None = None
    peers: list[str]  # those that had this row
    ratio: float
    spread: float


@dataclass(kw_only=True)
class Baseline:
    format: Literal[1]
    target: Target
    threads: int
    ratios: list[Stored]


@dataclass(frozen=True, kw_only=True)
class Terms:
    """What a run is held to, and what it is."""

    subjects: Sequence[str]
    peers: Sequence[str]
    target: Target
    threads: int
    min_ratio: float | None = None
    path: str | None = None
    baseline: Baseline | None = None
    updating: bool = False
    slack: float = SLACK
    # By "op", "dtype" or "mode": what the user chose by name, each of which must have a row.
    named: Mapping[str, Sequence[str]] = field(default_factory=dict)


# Measures the rows at these places once more, in new processes.
Again = Callable[[Sequence[int]], Sequence[Measured | None]]


def _subject(row: Subject) -> Subject:
    return Subject(**{x.name: getattr(row, x.name) for x in fields(Subject)})


def _key(row: Subject) -> str:
    return json.dumps(vars(_subject(row)), sort_keys=True)


def spread_of(ratios: Sequence[float]) -> float:
    """How far the measurements beside the median lie from it, as a share."""
    ranked, middle = sorted(ratios), len(ratios) // 2
    return max(ranked[middle] / ranked[middle - 1], ranked[middle + 1] / ranked[middle]) - 1


def _peers_of(row: Measured, terms: Terms) -> list[str]:
    return sorted(name for name in terms.peers if row.timings[name].seconds)


def _why_unmeasured(row: Measured | None, impl: str, terms: Terms) -> str:
    if row is None:
        return "the row was gone when it was measured again"
    own, peers = row.timings[impl], _peers_of(row, terms)
    if own.bad or not own.seconds:
        return "it gave wrong outputs" if own.verified is False else "it could not be timed"
    if failed := [name for name in terms.peers if row.timings[name].failed]:
        return f"the peer {failed[0]} failed, and might have been the fastest"
    if not peers:
        return "no peer has this row; leave it out with --dtype, --mode or --layout"
    return "every peer gave wrong outputs" if all(row.timings[name].bad for name in peers) else ""


def _why_incomparable(stored: Stored, row: Measured, terms: Terms) -> str:
    assert terms.baseline
    pairs: dict[str, tuple[Any, Any]] = {
        "target": (terms.baseline.target, terms.target),
        "threads": (terms.baseline.threads, terms.threads),
        "peers": (" and ".join(stored.peers), " and ".join(_peers_of(row, terms))),
    }
    changes = [f"{what} {old} -> {new}" for what, (old, new) in pairs.items() if old != new]
    return "; ".join(changes + ["the reference has other steps"] * (stored.reference != row.reference))


class _Trial:
    """One implementation's row, while it is being measured."""

    def __init__(self, place: int, row: Measured, impl: str, stored: Stored | None, terms: Terms) -> None:
        self.place, self.terms, self.open = place, terms, True
        self.rows: list[Measured] = []
        self.held = Held(
            impl=impl,
            subject=_subject(row),
            ruling="held",
            floor=terms.min_ratio,
            stored=stored.ratio if stored else None,
        )
        if stored and not terms.updating:
            floor = stored.ratio * (1 - terms.slack / 100) / (1 + stored.spread)
            self.held.floor = max(floor, terms.min_ratio or 0)
            if not _why_unmeasured(row, impl, terms) and (why := _why_incomparable(stored, row, terms)):
                self.held.floor = None
                self._close("not comparable", why)
                return
        self.add(row)

    def _close(self, ruling: Ruling, reason: str = "") -> None:
        self.held.ruling, self.held.reason, self.open = ruling, reason, False

    def add(self, row: Measured | None) -> None:
        held = self.held
        if why := _why_unmeasured(row, held.impl, self.terms):
            held.ratio = None
            self._close("not measured", why)
            self.rows = [row] if row else []
            return
        assert row
        self.rows.append(row)
        held.ratios.append(row.timings[held.impl].ratio or 0)
        held.ratio = sorted(held.ratios)[len(held.ratios) // 2]
        if not self._settled(row):
            return
        if held.ratio < (held.floor or 0):
            self._close("too slow")
        elif self.terms.updating and (spread := spread_of(held.ratios)) > NOISY:
            self._close("too noisy", f"its measurements differ by {spread:.0%}; try more --rounds")
        else:
            self._close("held" if held.floor or self.terms.updating else "appeared")

    def _settled(self, row: Measured) -> bool:
        ratios, floor, updating = self.held.ratios, self.held.floor or 0, self.terms.updating
        if len(ratios) == 1:
            # Noise only adds time, so the kernel's own cannot flatter it, and a peer's can.
            peers = (row.timings[name] for name in _peers_of(row, self.terms))
            least = min((x.seconds or 0) / (1 + max(x.spread or 0, LEAST_NOISE)) for x in peers)
            return not updating and least / (row.timings[self.held.impl].seconds or 0) >= floor
        if len(ratios) == FEWEST:
            agreed = min(ratios) >= floor or max(ratios) < floor
            return agreed and not (updating and spread_of(ratios) > QUIET)
        return len(ratios) == MOST

    @property
    def deciding(self) -> Measured | None:
        """The measurement that its ruling rests on."""
        own = (row for row in self.rows if row.timings[self.held.impl].ratio == self.held.ratio)
        return next(own, self.rows[0] if self.rows else None)


def _missing(trials: Sequence[_Trial], due: Mapping[tuple[str, str], Stored], terms: Terms) -> Iterator[Held]:
    timed = [(trial.held.impl, trial.held.subject) for trial in trials if trial.held.subject]
    keys = {(impl, _key(subject)) for impl, subject in timed}
    for (impl, key), stored in due.items():
        if (impl, key) not in keys and not terms.updating:
            why = "the baseline has this row, and this run does not"
            yield Held(impl=impl, subject=stored.subject, ruling="vanished", reason=why, stored=stored.ratio)
    for impl in terms.subjects:
        own = [subject for name, subject in timed if name == impl]
        lacking = [
            name
            for kind, names in terms.named.items()
            for name in names
            if all(getattr(subject, kind) != name for subject in own)
        ]
        if lacking or not own:
            why = f"it has no row for {', '.join(lacking)}" if lacking else "it has no row"
            yield Held(impl=impl, subject=None, ruling="not measured", reason=why)


def hold(rows: list[Measured], terms: Terms, again: Again) -> tuple[Gate, Baseline | None]:
    """The rulings, and the new baseline if one is due. A row is replaced by the measurement that decided."""
    stored = terms.baseline.ratios if terms.baseline else []
    by_name = len({x.impl for x in stored}) > 1  # otherwise a kernel may be renamed, as for accuracy
    due = {(impl, _key(x.subject)): x for x in stored for impl in ([x.impl] if by_name else terms.subjects)}
    trials = [
        _Trial(place, row, impl, due.get((impl, _key(row))), terms)
        for place, row in enumerate(rows)
        for impl in terms.subjects
        if row.timings[impl].seconds or row.timings[impl].bad
    ]
    while places := sorted({trial.place for trial in trials if trial.open}):
        found = dict(zip(places, again(places), strict=True))
        for trial in trials:
            if trial.open:
                trial.add(found[trial.place])
    for trial in trials:
        if len(terms.subjects) == 1 and trial.deciding:
            rows[trial.place] = trial.deciding
    held = [*(trial.held for trial in trials), *_missing(trials, due, terms)]
    gate = Gate(min_ratio=terms.min_ratio, baseline=terms.path, updating=terms.updating, rows=held)
    if not terms.updating or any(x.fails for x in held):
        return gate, None
    ratios = [
        Stored(
            impl=trial.held.impl,
            subject=_subject(row := trial.rows[0]),
            reference=row.reference,
            peers=_peers_of(row, terms),
            ratio=float(f"{trial.held.ratio:.4g}"),
            spread=round(spread_of(trial.held.ratios), 3),
        )
        for trial in trials
    ]
    return gate, Baseline(format=1, target=terms.target, threads=terms.threads, ratios=ratios)
