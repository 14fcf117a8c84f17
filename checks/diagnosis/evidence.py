"""What the models are held against: calls that failed, run again, with a verdict on each element."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...core.call import Array, Call, Outputs
from ...core.formats import Format, of
from ...oracles.graph.parts import Part, is_long
from ...oracles.judge import marks
from ...oracles.judge.escalate import Judge
from ...oracles.numbers.tiers import as_double
from ..guard import run_guarded
from ..implementation import Misbehaved, Raised
from ..job import Job
from ..standards import judge_for
from .estimates import Estimate, estimates

# A model must be right on this share of the elements that tell for or against it.
SHARE = 0.9


@dataclass(frozen=True)
class Trial:
    """One call of the implementation. The codes are flat, and as in `oracles.marks`."""

    call: Call
    outputs: Outputs
    codes: Sequence[Array | None]
    errors: Sequence[Array | None] = ()  # in ulps

    def failures(self, output: int) -> Array:
        codes = self.codes[output]
        return np.flatnonzero([] if codes is None else codes & marks.FAILED)

    @cached_property
    def count(self) -> int:
        return sum(len(codes) for codes in self.codes if codes is not None)

    @cached_property
    def failure_count(self) -> int:
        return sum(int(np.count_nonzero(codes & marks.FAILED)) for codes in self.codes if codes is not None)

    @property
    def fails(self) -> bool:
        return self.failure_count > 0


@dataclass(frozen=True)
class UnderTest:
    """One result of a job, with the means to run and judge more calls."""

    job: Job
    output: str

    @cached_property
    def judge(self) -> Judge:
        return judge_for(self.job, self.output)

    def job_allowing(self, *names: str) -> Job:
        return replace(
            self.job, settings=replace(self.job.settings, allow=self.job.settings.allow | set(names))
        )

    def judge_allowing(self, *names: str) -> Judge:
        return judge_for(self.job_allowing(*names), self.output)

    def run(self, call: Call) -> Outputs | None:
        """None where the implementation does not take the call, which is then no evidence."""
        try:
            return run_guarded(self.job, call.map(np.asarray))
        except (Raised, Misbehaved):
            return None

    def mark(self, call: Call, outputs: Outputs, judge: Judge | None = None) -> Trial:
        if not is_long(call, outputs):
            return self._mark_whole(call, outputs, judge)
        # The errors serve a shrinking, which a call in the user's shapes does not get.
        dtypes = [np.uint16] if self.job.settings.shapes else [np.uint16, float]
        codes, *errors = (
            [x if x is None else np.empty(x.size, dtype) for x in self._own(outputs)] for dtype in dtypes
        )
        for part in self.parts(call, outputs):
            own = self._mark_whole(part.call, part.of(outputs), judge)
            for into, found in zip((codes, *errors), (own.codes, own.errors), strict=False):
                for k, places in part.places.items():
                    if (whole := into[k]) is not None:
                        whole[places.ravel()] = found[k]
        return Trial(call, outputs, codes, *errors)

    def parts(self, call: Call, outputs: Outputs) -> Iterator[Part]:
        return self.judge.oracle.parts(call, [k for k, x in enumerate(self._own(outputs)) if x is not None])

    def _own(self, outputs: Outputs) -> Outputs:
        return tuple(x if k in self.job.outputs[self.output] else None for k, x in enumerate(outputs))

    def _mark_whole(self, call: Call, outputs: Outputs, judge: Judge | None) -> Trial:
        own = self._own(outputs)
        found = (judge or self.judge).mark(self.judge.oracle.observed(call, outputs), own)
        codes, errors = ([None if marked is None else marked[k] for marked in found] for k in range(2))
        return Trial(call, outputs, codes, errors)

    def attempt(self, call: Call) -> Trial | None:
        outputs = self.run(call := call.map(np.asarray))  # NumPy makes scalars of 0-d arrays
        return None if outputs is None else self.mark(call, outputs)

    def estimates(self, call: Call) -> list[Estimate | None]:
        conjugates = self.judge.conjugates
        found = estimates(
            self.judge.oracle, call.conjugated() if conjugates else call, self.judge.criteria[0].standard
        )
        return [x._replace(value=x.value.conj()) if x and conjugates else x for x in found]


class Exhibit:
    """One output of a trial, as flat arrays. Where elements are independent, a sample of them."""

    def __init__(
        self,
        tested: UnderTest,
        trial: Trial,
        output: int,
        estimate: Estimate,
        whole: Call,
        places: Array | None,
    ) -> None:
        """`trial` holds the elements at `places` in the outputs of `whole`, or all of them."""
        self.tested, self.call, self.output, self.whole = tested, trial.call, output, whole
        self.flat, self.places = places is not None, slice(None) if places is None else places
        stored, codes = trial.outputs[output], trial.codes[output]
        assert stored is not None and codes is not None
        self.stored, self._outputs = stored, trial.outputs
        self.fmt: Format = of(stored.dtype)
        self.got = as_double(stored).reshape(-1) if self.fmt.floating else stored.reshape(-1)
        self.exact, self.rest, self.scale = estimate
        self.failed, self.fault = codes & marks.FAILED > 0, codes & marks.FAULT
        # Whatever a convention excuses, or nothing specifies, tells nothing.
        self.judged = codes & (marks.UNSPECIFIED | marks.EXCUSED | marks.OPEN) == 0
        self.open = self.failed.copy()  # the failures that no model has explained yet

    @cached_property
    def operands(self) -> list[Array]:
        """The magnitudes of each element's operands, by component; none unless the call is flat."""
        wide = [as_double(x) for x in self.call.arrays] if self.flat else []
        return [abs(part) for x in wide for part in ((x.real, x.imag) if x.dtype.kind == "c" else (x,))]

    @cached_property
    def finite(self) -> Array:
        """Where the operands and the exact result lie within the format's range."""
        inside = self.judged & (abs(self.exact) <= self.fmt.largest)
        return np.logical_and.reduce([inside, *map(np.isfinite, self.operands)])  # type: ignore[no-any-return]

    @cached_property
    def ordinary(self) -> Array:
        """Where nothing is near either end of the range."""
        fmt = self.call.fmt
        reach = 2.0 ** max(fmt.emax // 4, 4)
        plain = [(x <= reach) & (x >= 1 / reach) for x in self.operands]
        if not self.flat:  # any of the call's numbers may take part
            sizes = [abs(as_double(x)) for x in self.call.arrays if of(x.dtype).floating]
            modest = all(((x == 0) | (x <= reach) & (x >= 1 / reach)).all() for x in sizes)
            plain = [np.full(len(self.got), modest)]
        normal = (abs(self.exact) >= self.fmt.normal) & (self.scale <= self.fmt.largest / 4)
        return np.logical_and.reduce([self.finite, normal, *plain])  # type: ignore[no-any-return]

    def passes(self, call: Call | None = None, got: Array | None = None, judge: Judge | None = None) -> Array:
        """Which elements would pass, were the call, the output or the standard another."""
        got = self.stored if got is None else got
        # What is right for one gradient of a scatter depends on what the other is.
        together = not self.flat and got.dtype == self.stored.dtype
        outputs = tuple(
            got if k == self.output else x if together else None for k, x in enumerate(self._outputs)
        )
        codes = self.tested.mark(call or self.call, outputs, judge).codes[self.output]
        assert codes is not None
        return codes & (marks.FAILED | marks.UNSPECIFIED | marks.OPEN) == 0  # type: ignore[no-any-return]


def exhibits_of(tested: UnderTest, trial: Trial, tail_only: bool) -> Iterator[Exhibit]:
    """With `tail_only`, the elements before the first failure are left out."""
    oracle, whole, places = tested.judge.oracle, trial.call, None
    if flat := oracle.flat(trial.call):
        size, most = flat.inputs[0].size, oracle.affords.model
        failing = np.unique(np.concatenate([trial.failures(k) for k in range(len(trial.codes))]))
        places = np.union1d(
            spaced(np.arange(failing[0] * tail_only, size), most // 2), spaced(failing, most // 2)
        )
        trial = Trial(
            flat.map(lambda x: x.reshape(-1)[places]),
            tuple(None if x is None else x.reshape(-1)[places] for x in trial.outputs),
            [None if x is None else x[places] for x in trial.codes],
        )
    for output, estimate in enumerate(tested.estimates(trial.call)):
        if estimate and len(trial.failures(output)):
            yield Exhibit(tested, trial, output, estimate, whole, places)


def spaced(items: Array, most: int) -> Array:
    """At most this many of the items, from the first to the last."""
    return items if len(items) <= most else items[np.linspace(0, len(items) - 1, most).astype(int)]


@dataclass(frozen=True)
class Fit:
    """How a model fares on an exhibit."""

    agrees: Array  # the output is what the model predicts
    tells: Array  # it matters whether it is


# Each variant of a fault is one model. It gives None where it does not apply.
Model = Callable[[Exhibit], Fit | None]


def matches(model: Model, exhibits: Iterable[Exhibit], least: int = 1) -> bool:
    """Whether the model holds on these exhibits as a whole, and explains `least` new failures.

    If so, all that it explains is closed to later models.
    """
    fits = [(exhibit, fit) for exhibit in exhibits if (fit := model(exhibit))]
    told = sum(int((fit.tells & x.judged).sum()) for x, fit in fits)
    right = sum(int((fit.tells & x.judged & fit.agrees).sum()) for x, fit in fits)
    new = sum(int((fit.tells & fit.agrees & x.open).sum()) for x, fit in fits)
    if new < least or right < SHARE * told:
        return False
    for exhibit, fit in fits:
        exhibit.open &= ~fit.agrees
    return True
