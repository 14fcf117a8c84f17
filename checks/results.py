"""Results, as plain records. `dataclasses.asdict` of a `Result` is its form in a JSON report."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from ..core.bias import Bias
from ..core.call import EDGES as EDGES
from ..core.call import Measure, Mode, Recipe, Target
from ..oracles.judge.fast_marks import STEPS

# In a witness's map: unspecified; then up to 1/8, 1/4, 1/2 and all of the allowance; up to 4, 16, 256; more.
MAP_KEY = " .:-=XY#@"
MAP_EDGES = (-0.5, 1 / 8, 1 / 4, 1 / 2, 1, 4, 16, 256)

Verdict = Literal["pass", "fail", "inconclusive", "error", "skipped"]


@dataclass
class Layout:
    """Where an array's elements lie in its buffer, counted in elements."""

    strides: list[int]
    offset: int = 0


@dataclass
class Excerpt:
    """What is kept of an array of a large call."""

    head: str  # its first elements, as in `Stored.bits`
    crc32: int  # of all its bytes, in C order


@dataclass
class Source:
    """How the block of a witness's call was drawn. With its `origin`, that gives the call again."""

    inputs: str  # the input class
    seed: int
    samples: int


@dataclass
class Stored:
    """An array, bit for bit; or, with no `bits`, an excerpt."""

    dtype: str
    shape: list[int]
    bits: str  # hex words in C order, parted by spaces; a complex element is two, the real part first
    layout: Layout | None = None  # None where the array is C-contiguous
    excerpt: Excerpt | None = None


@dataclass
class Value:
    text: str
    bits: str  # as in `Stored`; for an exact value, the bits of its correct rounding


@dataclass
class Witness:
    """One judged element, with a small call that holds all that determines it."""

    output: str  # a name from `Signature.returned`, such as "out", "jvp" or "vjp.b"
    index: list[int]  # the element's place in that output of this call
    inputs: dict[str, Stored]
    got: Value
    exact: Value
    ulp: float | None  # None where the comparison is not between finite numbers
    failed: bool
    fault: str | None = None  # a key of `Tally.faults`
    params: dict[str, Any] = field(default_factory=dict)
    tangents: dict[str, Stored] = field(default_factory=dict)
    grad: Stored | None = None  # for an op with one output
    grads: dict[str, Stored] = field(default_factory=dict)  # for one with several, by the output's name
    # (block, call, flat index) in the run. Of two equally bad elements the earlier one is kept.
    origin: list[int] = field(default_factory=list)
    source: Source | None = None  # None for a call that was given
    # The rest is for a check against a reference, whose witness holds its inputs only if they are small.
    share: float | None = None  # the error over the element's allowance, up to 2^100
    allowance: float | None = None
    recipe: Recipe | None = None
    shape: list[int] | None = None  # of the output
    where: str | None = None  # the wrong elements of that output lie
    # The output in up to 24 rows of 48 cells, with a character for each one's largest share: see `MAP_KEY`.
    map: list[str] = field(default_factory=list)

    @property
    def arrays(self) -> list[Stored]:
        return [
            *self.inputs.values(),
            *self.tangents.values(),
            *filter(None, [self.grad]),
            *self.grads.values(),
        ]

    @property
    def whole(self) -> bool:
        """Whether it holds its call."""
        return bool(self.inputs) and not any(x.excerpt for x in self.arrays)

    @property
    def badness(self) -> tuple[bool, float, list[int]]:
        size = self.ulp if self.ulp is not None else float("inf") if self.failed else -1.0
        return self.failed, size if self.share is None else self.share, [-place for place in self.origin]


_COUNTS = (
    *("count", "failures", "unspecified", "unsettled", "excused", "varied"),
    *("nonzero", "decisive", "error_sum", "excess_sum"),
)
_MAXIMA = ("max_share", "max_ulp", "max_abs", "max_ulp_component", "max_ulp_norm")


@dataclass
class Tally:
    """What the judge found on some inputs. Merging gives the same tally in any order."""

    count: int = 0  # elements judged; unspecified ones are not among them
    failures: int = 0
    unspecified: int = 0
    unsettled: int = 0  # still open at the exact tier's highest precision
    excused: int = 0  # passed only under a convention
    varied: int = 0  # calls whose two runs gave different bits
    nonzero: int = 0  # elements whose exact value does not round to zero
    decisive: int = 0  # those of them at which a zero would have failed
    max_ulp: float | None = None  # in the result's measure
    max_share: float | None = None  # of an element's allowance, in a check against a reference
    max_abs: float | None = None  # of the failing elements that the diagnosis ran again
    max_ulp_component: float | None = None  # complex results only
    max_ulp_norm: float | None = None  # complex results only
    mean_ulp: float | None = None  # of the errors in the histogram; one above 1,024 counts as 1,024
    error_sum: int = 0  # the mean's numerator, in 2^-16 ulp: integers add up alike in any order
    excess_sum: int = 0  # of the doublings by which errors exceed 1,024, in 2^-16
    histogram: list[int] = field(default_factory=lambda: [0] * (len(EDGES) + 1))
    # Failures by kind: "nan", "infinity", "zero-sign", "flushed", "tie", "noise", "scale".
    faults: dict[str, int] = field(default_factory=dict)
    # The largest error seen at each floor(log2 |first input|), in bands; on long runs, from a sample.
    profile: dict[int, float] = field(default_factory=dict)
    # Of the inputs: their ranks, and the lengths of their axes.
    ranks: list[int] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    # Against a reference: the sizes at which the kernel raised, and for each -log2 of an allowance over its
    # value, in how many tiles that was the median.
    refused: list[str] = field(default_factory=list)
    sharpness: dict[int, int] = field(default_factory=dict)
    failed_on: list[Recipe] = field(default_factory=list)
    bias: Bias | None = None  # under `stochastic-rounding`
    worst: Witness | None = None
    # By fault. "ulp" is the largest finite error, and "smallest" has the smallest sizes that still fail.
    examples: dict[str, Witness] = field(default_factory=dict)
    digest: str = "0" * 16  # of the inputs; the digests of blocks add up

    def mean(self) -> float | None:
        return self.error_sum / (STEPS * sum(self.histogram)) if any(self.histogram) else None

    def merge(self, other: Tally) -> None:
        summed = all(x.mean_ulp is not None or not any(x.histogram) for x in (self, other))
        own, others = vars(self), vars(other)
        for name in _COUNTS:
            own[name] += others[name]
        for name in _MAXIMA:
            if others[name] is not None and (own[name] is None or others[name] > own[name]):
                own[name] = others[name]
        self.histogram = [a + b for a, b in zip(self.histogram, other.histogram, strict=True)]
        self.mean_ulp = self.mean() if summed else None  # a stored report may have no sums
        self.ranks = sorted({*self.ranks, *other.ranks})
        self.lengths = sorted({*self.lengths, *other.lengths})
        for fault, count in other.faults.items():
            self.faults[fault] = self.faults.get(fault, 0) + count
        if other.bias:
            self.bias = self.bias.merged(other.bias) if self.bias else other.bias
        self.failed_on = self.failed_on + other.failed_on
        self.refused = sorted({*self.refused, *other.refused})
        for bits, count in other.sharpness.items():
            self.sharpness[bits] = self.sharpness.get(bits, 0) + count
        for band, error in other.profile.items():
            self.profile[band] = max(error, self.profile.get(band, 0.0))
        for kind, witness in other.examples.items():
            self.examples[kind] = _worse(self.examples.get(kind), witness)
        if other.worst:
            self.worst = _worse(self.worst, other.worst)
        self.digest = f"{(int(self.digest, 16) + int(other.digest, 16)) % 2**64:016x}"


def _worse(old: Witness | None, new: Witness) -> Witness:
    return new if old is None or new.badness > old.badness else old


@dataclass
class Consistency:
    """Relative gaps that need no oracle, on typical inputs. They are shown and decide nothing."""

    finite_difference: float | None = None  # against the implementation's own float64 forward pass
    adjoint: float | None = None  # between <g, Jv> and <J^T g, v>


@dataclass
class Audited:
    """The calls of one operator in one module of a model."""

    module: str  # its class
    order: int  # among the results, by their first calls
    calls: int = 0
    judged: int = 0
    sampled: int = 0  # the judged calls of which only some tiles were
    why: str | None = None  # the others were not
    # Of the worst call, and then of a few others: the shapes and dtypes of the inputs, and FILE:LINE.
    shapes: list[list[list[int]]] = field(default_factory=list)
    dtypes: list[str] = field(default_factory=list)
    source: str = ""
    # The most that a call lost within its rights. "nan" and "overflow" count elements, "underflow" is a share
    # of them, and "cancellation" and "rounding" are in bits.
    losses: dict[str, float] = field(default_factory=dict)


@dataclass(kw_only=True)
class Result(Tally):
    """The verdict on one output of an op, in one dtype, mode and param set. Its tally sums its classes."""

    op: str
    dtype: str
    mode: Mode
    # "out", "jvp" or "vjp"; for an op with several outputs, a name such as "y", "jvp.y" or "vjp.x".
    output: str = ""
    params: dict[str, Any]
    every_axis: bool = False  # whether some calls named other axes than `params` does
    impl: str
    target: Target
    conventions: list[str]
    verdict: Verdict
    measure: Measure
    budget: float
    reason: str = ""  # why the budget is what it is
    name: str | None = None  # the case's, under `validate`
    # By input class: "typical", "wide", "edges", "hard", "exhaustive", "search", "given" or "replay".
    classes: dict[str, Tally] = field(default_factory=dict)
    causes: list[str] = field(default_factory=list)
    # Against a reference: each cause in words, with its line; or in a pass, the precision that it shows.
    explanations: list[str] = field(default_factory=list)
    where: str | None = None  # the sizes or magnitudes to which the failures keep
    passes_with: list[str] = field(default_factory=list)  # conventions under which it would pass
    # Why it was skipped or is inconclusive, the user's traceback, or a fault that is no number.
    message: str | None = None
    consistency: Consistency | None = None
    seconds: float = 0.0
    audit: Audited | None = None  # in the audit of a model, where `name` is the module's path

    def __post_init__(self) -> None:
        self.output = self.output or only_output(self.mode)  # a report need not name an op's only output


def sizes_text(sizes: dict[str, int]) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items())


def only_output(mode: Mode) -> str:
    """The `output` of a result that is the only one of its check."""
    return "out" if mode == "forward" else mode


@dataclass
class Problem:
    """What stopped a check, or kept it from starting."""

    verdict: Verdict
    message: str
    cause: str | None = None


@dataclass
class Outcome:
    """What one block gave: a tally for each output, or a problem with any failures that came before it."""

    tallies: dict[str, Tally] = field(default_factory=dict)
    problem: Problem | None = None
    seconds: float = 0.0
