"""The judgements of a model's calls, added up by module and operator."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ...core.call import Mode
from ...core.foreign import dtype_name
from ..explain import verdict_of
from ..results import Audited, Result, Tally, Verdict
from .calls import Judgement
from .places import Place
from .ranking import rank, worse

IMPL = "torch"
_MOST_SHAPES = 4
_VERDICTS: list[Verdict] = ["error", "fail", "inconclusive", "pass", "skipped"]


@dataclass
class Entry:
    about: Audited
    dtype: str
    on_gpu: bool
    tally: Tally = field(default_factory=Tally)
    seconds: float = 0
    shapes: Any = field(default_factory=lambda: hashlib.blake2b(digest_size=8))  # of all the calls
    shown: Tally | None = None  # what the check of its first failing call said

    def add(self, place: Place, tensors: Sequence[Any], found: Judgement | str, seconds: float = 0) -> None:
        """`found` may be why the call was not judged."""
        about, shapes = self.about, [list(x.shape) for x in tensors]
        self.shapes.update(repr(shapes).encode())
        self.seconds += seconds
        about.calls += 1
        about.dtypes = list(dict.fromkeys([*about.dtypes, *map(dtype_name, tensors)]))
        worst = not about.shapes
        if isinstance(found, str):
            about.why = about.why or found
        else:
            worst |= not self.tally.failures and bool(
                found.tally.failures
                or rank(found.losses) > rank(about.losses)
                or (not about.losses and (found.tally.max_share or 0) > (self.tally.max_share or 0))
            )
            about.judged, about.sampled = about.judged + 1, about.sampled + found.sampled
            about.losses = worse(about.losses, found.losses)
            self.tally.merge(found.tally)
        ranked = [shapes, *about.shapes] if worst else [*about.shapes, shapes]
        about.shapes = [own for k, own in enumerate(ranked) if own not in ranked[:k]][:_MOST_SHAPES]
        about.source = place.source if worst else about.source


class Ledger:
    def __init__(self, allow: Collection[str]) -> None:
        self.allow = sorted(allow)
        self.whole: set[tuple[str, Mode]] = set()  # the modules that are checked against a reference
        self._entries: dict[tuple[str, str, Mode], Entry] = {}

    def entry(self, place: Place, op: str, first: Any) -> Entry:
        """`first` is a float tensor of the call, whose dtype the result gets."""
        if (key := (place.name, op, place.mode)) not in self._entries:
            self._entries[key] = Entry(
                Audited(place.kind, len(self._entries)), dtype_name(first), first.is_cuda
            )
        return self._entries[key]

    def _result(self, key: tuple[str, str, Mode], entry: Entry) -> Result:
        (name, op, mode), about = key, entry.about
        verdict, message = verdict_of(entry.tally, True) if about.judged else ("skipped", about.why)
        tally = replace(entry.tally, digest=entry.shapes.hexdigest())
        result = Result(
            **vars(tally),
            op=op,
            dtype=entry.dtype,
            mode=mode,
            name=name,
            params={},
            impl=IMPL,
            target="cuda" if entry.on_gpu else "cpu",
            conventions=self.allow,
            verdict=verdict,
            measure="allowance",
            budget=1.0,
            reason="as good as the operator's definition, on the inputs that it got",
            message=message,
            seconds=entry.seconds,
            audit=replace(about),
        )
        if (shown := entry.shown) and shown.worst:
            result.worst, result.where = shown.worst, shown.worst.where
        if isinstance(shown, Result):
            result.causes, result.explanations = shown.causes, shown.explanations
            result.passes_with = shown.passes_with
            if not shown.failures:  # a module raised, or has a fault that is no number
                result.verdict, result.message = shown.verdict, shown.message
        return result

    def results(self) -> list[Result]:
        """Failures come first, then those that lose most, and then the rest as they ran."""
        found = [self._result(*item) for item in self._entries.items()]
        found.sort(
            key=lambda r: rank(r.audit.losses if r.audit and r.verdict == "pass" else {}), reverse=True
        )
        return sorted(found, key=lambda r: _VERDICTS.index(r.verdict))
