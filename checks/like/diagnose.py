"""What a result of a check against a reference says beside its verdict."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod

from ...core.call import EDGES, Call, Outputs, Recipe
from ...core.errors import InputError
from ...core.formats import Format
from ...oracles.inputs.around import TYPICAL
from ..guard import run_guarded
from ..implementation import Died, Misbehaved, Raised
from ..job import Block, Job
from ..plan import draw
from ..results import Result, Tally
from .causes.evidence import Trial
from .causes.fit import cause_of
from .causes.model import line_of
from .causes.stability import one_pass_in
from .subject import example_call
from .tally import Examination, oracle_for, witness_of

_CONVENTIONS = (
    "tf32",
    "fast-math",
    "flush-subnormals",
    "narrow-steps",
    "fp8-accumulation",
    "narrow-accumulation",
)
_NO_ROUNDINGS = ("missing-step", "missing-gradient", "dropped-terms", "unwritten", "shifted")
_TRIALS = 5
_MOST_HELD = 2**22  # elements in an example's array, beyond which only one trial has its size
_SHRINKS = 48  # calls of the kernel


class _Case:
    """One result's kernel, to be run again."""

    def __init__(self, job: Job, result: Result) -> None:
        self.job, self.oracle, (self.place,) = job, oracle_for(job), job.outputs[result.output]

    def judged(self, call: Call, outputs: Outputs, *more: str) -> Trial:
        examination, got = Examination(self.oracle, call, self.job.allow | set(more)), outputs[self.place]
        assert got is not None
        return Trial(examination, self.place, got, examination.judge(self.place, got))

    def run(self, recipe: Recipe) -> tuple[Call, Outputs] | None:
        call = self.oracle.remade(draw(self.job.check, self.job.settings, Block(recipe.inputs, 0)), recipe)
        try:
            return (call, run_guarded(self.job, call)) if call else None
        except Died:
            raise
        except (Raised, Misbehaved):
            return None

    def trial(self, recipe: Recipe) -> Trial | None:
        ran = self.run(recipe)
        return ran and self.judged(*ran)

    def given(self) -> list[tuple[Call, Outputs]]:
        return [(x.call, x.outputs or run_guarded(self.job, x.call)) for x in self.job.given]


def _size(recipe: Recipe) -> int:
    return prod(recipe.sizes.values())


def _smaller(n: int) -> list[int]:
    """Around each power of two, where a kernel's tiles end."""
    return sorted({m for k in range(n.bit_length()) for m in (2**k, 2**k + 1) if m < n})


def _smallest(case: _Case, start: Recipe) -> Trial | None:
    found, left = None, _SHRINKS
    for name in sorted(start.sizes, key=lambda name: -start.sizes[name]):
        for size in _smaller(start.sizes[name])[:left]:
            left -= 1
            if (
                trial := case.trial(recipe := replace(start, sizes=start.sizes | {name: size}))
            ) and trial.found.failures:
                found, start = trial, recipe
                break
    return found or case.trial(start)


def _affordable(case: _Case, recipes: Sequence[Recipe]) -> Sequence[Recipe]:
    """Trials are all held at once. So of a large example they take the small sizes, or else one call."""
    elements = max(x.size for x in case.oracle.example.given.arrays)
    if elements <= _MOST_HELD:
        return recipes
    return [x for x in recipes if 16 * _size(x) <= prod(case.oracle.sizes.values())] or recipes[:1]


def _varied(recipes: Sequence[Recipe], own: dict[str, int], count: int) -> list[Recipe]:
    """A few that differ in their values and in their sizes. Those of a moderate size come first."""
    ranked = sorted(
        recipes,
        key=lambda x: (_size(x) > max(prod(own.values()), 2**12), min(x.sizes.values(), default=2) < 2),
    )
    chosen: list[Recipe] = []
    for novelty in (all, any):
        for recipe in ranked:
            if novelty(
                [all(recipe.values != x.values for x in chosen), all(recipe.sizes != x.sizes for x in chosen)]
            ):
                chosen.append(recipe)
    return chosen[:count]


def _conventions(
    case: _Case, trials: Sequence[Trial], rest: Iterator[tuple[Call, Outputs] | None]
) -> list[str]:
    """The fewest that were found to pass every failing call."""

    def passes(names: Sequence[str], ran: Sequence[tuple[Call, Outputs]]) -> bool:
        found = (case.judged(*one, *names).found for one in ran)
        return all(not x.failures and (x.decisive or not x.nonzero or k) for k, x in enumerate(found))

    def outputs(trial: Trial) -> tuple[Call, Outputs]:
        return trial.call, (None,) * case.place + (trial.output,)

    known = case.job.allow | ({"tf32"} if case.job.check.fmt.bits < 32 else set())  # 16 bits have no TF32
    names = [name for name in _CONVENTIONS if name not in known]
    few = [outputs(x) for x in trials if x.found.failures]
    if any(case.judged(*one, *names).found.failures for one in few):
        return []
    options = [[name] for name in names] + [[name for name in names if name.startswith("narrow")]]
    found = next((own for own in options if passes(own, few)), [])
    return (
        found if found and not any(one and case.judged(*one, *found).found.failures for one in rest) else []
    )


def _diagnose(job: Job, result: Result) -> None:
    case, failing = _Case(job, result), result.failed_on
    if job.given or not failing:
        trials = [case.judged(*one) for one in case.given()]
    else:
        usual = Recipe("typical", TYPICAL.text, dict(case.oracle.sizes))
        few = result.count < 16 * len(result.lengths) * _TRIALS  # a loss is one element, and little evidence
        if (small := _smallest(case, min(failing, key=_size))) and small.found.failures:
            result.examples["smallest"] = witness_of(small.call, case.place, small.output, small.found, [])
        del small
        chosen = _varied(_affordable(case, failing), usual.sizes, _TRIALS * (1 + few))
        trials = list(
            filter(None, map(case.trial, _affordable(case, chosen + [usual] * (usual not in chosen))))
        )
    if not any(x.found.failures for x in trials):  # its bits vary between calls
        return
    if cause := cause_of(trials):
        result.causes, result.explanations = [*result.causes, cause.name], [cause.text]
        if cause.name in _NO_ROUNDINGS:  # a convention that is loose enough would only hide it
            return
    tried = [x.call.recipe for x in trials]
    result.passes_with = _conventions(case, trials, (case.run(x) for x in failing if x not in tried))


def _precision(tally: Tally, fmt: Format) -> str | None:
    """From how many elements are correctly rounded, and from the median error."""
    count = sum(tally.histogram)
    if not fmt.floating or count < 64:
        return None
    rounded = f"{100 * tally.histogram[0] / count:.3g}% of the elements are correctly rounded"
    if tally.histogram[0] >= 0.98 * count:
        wider = "float32" if fmt.bits < 32 else "float64" if fmt.bits == 32 else "exact"
        return f"it behaves like {wider} work and one rounding: {rounded}"
    median = next(k for k in range(len(tally.histogram)) if 2 * sum(tally.histogram[: k + 1]) >= count)
    if median < len(EDGES) and EDGES[median] <= 64:
        return f"it behaves like {fmt} steps: {rounded}"
    return (
        f"its terms cancel, or its steps are narrower than {fmt}: half are over {EDGES[median - 1]:g} ulp off"
    )


def look_into(job: Job, result: Result) -> None:
    oracle = oracle_for(job)
    if result.failures:
        # A failure on the user's own example convinces most, though one on drawn inputs may be larger.
        result.worst = next(x.worst for x in result.classes.values() if x.failures)
        result.where = result.worst.where if result.worst else None
        try:
            _diagnose(job, result)
        except (Raised, Misbehaved, InputError):  # the failure stands, with no more said
            return
    elif result.verdict in ("pass", "inconclusive") and result.worst:
        usual = next(
            (result.classes[name] for name in ("typical", "given") if name in result.classes), result
        )
        operands = oracle.signature.inputs if result.mode == "vjp" else oracle.signature.outputs
        fmt = operands[job.outputs[result.output][0]].format(job.check.fmt, job.check.params)
        result.explanations = list(filter(None, [_precision(usual, fmt)])) if result.verdict == "pass" else []
        parameters = getattr(oracle.example.reference, "parameters", list)
        if callable(parameters) and any(getattr(x, "requires_grad", False) for x in parameters()):
            result.explanations.append(
                "the gradients of the parameters were not checked, as the kernel is no module"
            )
        if node := one_pass_in(oracle.forward(example_call(oracle, job.check.fmt), ())):
            result.explanations.append(
                f"{line_of(node)}the reference's E[x^2] - E[x]^2 cancels where the mean is large, "
                "and excuses as much in the kernel"
            )
