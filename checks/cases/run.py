"""One case, through the pipeline: a result for each of its dtypes and modes."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from ...core.call import MODES, Check, Mode
from ...core.errors import InputError
from ...core.formats import Format
from ...core.ops import SIGNATURES
from ...core.signature import check_widening
from ..driver import drive
from ..explain import explain
from ..implementation import Died, Implementation, Raised
from ..io.literals import Operand
from ..job import Given, Job
from ..plan import plan
from ..results import Outcome, Problem, Result
from ..settings import Settings
from .drafts import Draft, large_drafts
from .expect import held_to, read_expected
from .given import forward_call, jvp_call, read_inputs, vjp_call
from .load import Case, FileProblem
from .schema import by_output


def run_case(
    impl: Implementation,
    case: Case,
    settings: Settings,
    dtypes: Collection[str] = (),
    modes: Collection[Mode] = (),
) -> Iterator[Result | FileProblem | Draft]:
    """The case in those of its dtypes and modes that are named; with none named, in all.

    Its own `max_ulp` and `out_dtype` go before those in `settings`, and its `allow` adds to them.
    A failure on a large call also gives the case that would save it.
    """
    body = case.body
    settings = replace(
        settings,
        max_ulp=settings.max_ulp if body.max_ulp is None else body.max_ulp,
        allow=settings.allow | set(body.allow),
        deterministic=settings.deterministic or body.deterministic,
        out_format=(body.out_dtype or settings.out_format) if impl.widens else None,
    )
    run = _generated if body.generate else _refused if body.raises else _given
    wanted = [mode for mode in body.mode or MODES if not modes or mode in modes]
    for fmt in (fmt for fmt in body.dtype if not dtypes or fmt.name in dtypes):
        try:
            check_widening(fmt, body.out_dtype or settings.out_format)
            for result in run(impl, case, fmt, wanted, settings):
                if isinstance(result, Result):
                    result.name = case.name
                yield result
        except InputError as error:
            yield case.problem(error)


def _generated(
    impl: Implementation, case: Case, fmt: Format, modes: list[Mode], settings: Settings
) -> Iterator[Result | Draft]:
    body = case.body
    settings = replace(settings, **dict(body.generate or ()))
    for check in plan([body.op], [fmt.name], body.mode, body.params):
        asked = body.mode or check.mode == "forward"  # unasked, a derivative is checked where there is one
        if check.mode in modes and (asked or not impl.lacks(check)):
            yield from (results := drive([job := Job(impl, check, settings)]))
            yield from large_drafts(job, results)


def _given(
    impl: Implementation, case: Case, fmt: Format, modes: list[Mode], settings: Settings
) -> Iterator[Result | Draft]:
    body, folder = case.body, case.path.parent
    forward = forward_call(body.op, fmt, _operands(case, fmt), body.params)
    calls = [forward]
    if body.tangents is not None:
        calls.append(jvp_call(forward, body.tangents, folder))
    if body.grad is not None:
        calls.append(vjp_call(forward, by_output(body.op, body.grad), folder, settings.out_format))
    expected = [read_expected(body, call, folder) for call in calls]
    for call, arrays in zip(calls, expected, strict=True):
        if call.mode in modes:
            job = Job(impl, call.check, settings, [Given(call)])
            yield from (results := [held_to(arrays, body, call, result) for result in drive([job])])
            yield from large_drafts(job, results)


def _refused(
    impl: Implementation, case: Case, fmt: Format, modes: list[Mode], settings: Settings
) -> Iterator[Result]:
    if "forward" in modes:
        params = SIGNATURES[case.body.op].read_params(case.body.params)
        job = Job(impl, Check(case.body.op, fmt, "forward", params), settings)
        problem = _not_refused(job, case, _operands(case, fmt))
        results = explain(job, [("given", Outcome(problem=problem))])
        yield from (
            result if problem else replace(result, verdict="pass", message=None) for result in results
        )


def _not_refused(job: Job, case: Case, operands: list[Operand]) -> Problem | None:
    """lastbit's own refusal must hold the case's words. Of other code, any exception will do."""
    words = str(case.body.raises)
    if why := job.impl.lacks(job.check):
        return Problem("skipped", why)
    try:
        job.impl.try_invalid(job.check, operands, case.body.params)
    except Died as error:
        return Problem("error", str(error))
    except Raised:
        return None
    except InputError as error:
        if words.casefold() in str(error).casefold():
            return None
        return Problem("fail", f"it should have raised {words!r}, and it raised: {error}")
    return Problem("fail", f"it should have raised ({words}), and it returned")


def _operands(case: Case, fmt: Format) -> list[Operand]:
    body = case.body
    literals = [(body.inputs or {})[name] for name in SIGNATURES[body.op].input_names]
    return read_inputs(body.op, fmt, body.params, literals, case.path.parent)
