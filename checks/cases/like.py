"""Given arrays for a reference. They are their own example, so each has its own op."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from ...core import formats
from ...core.call import MODES, Array, Call, Mode, Params
from ...core.errors import InputError
from ...core.formats import Format
from ...oracles.bundled.oracle import Bundled
from ...oracles.like.oracle import Like
from ..adapters.spec import Spec
from ..driver import drive
from ..io.arrays import naming
from ..io.literals import Literal, claimed_format, plain, read_operand
from ..job import Given, Job
from ..like.named import Reference
from ..like.subject import example_call, registered
from ..plan import plan
from ..results import Result
from ..settings import Settings
from .drafts import Draft, drafts_of
from .expect import held_to, read_expected
from .given import forward_call, jvp_call, read_inputs, vjp_call
from .load import Case, FileProblem, misfits
from .schema import by_output


def _all_match(literal: Literal, pattern: str) -> bool:
    if isinstance(literal, list):
        return bool(literal) and all(_all_match(item, pattern) for item in literal)
    return isinstance(literal, str) and bool(re.fullmatch(pattern, literal, re.I))


def _arrays(
    literals: Mapping[str, Literal], fmt: Format, folder: Path, integers: Collection[str] = ()
) -> dict[str, Array]:
    arrays = {}
    for name, literal in literals.items():
        own = (
            formats.INT64 if name in integers else formats.BOOL if _all_match(literal, "true|false") else fmt
        )
        with naming(f"input {name}"):
            arrays[name] = plain(read_operand(literal, own, folder, keep_file=True))
    return arrays


def usual_format(literals: Mapping[str, Literal], folder: Path, otherwise: Format) -> Format:
    """That of the first float array that names one, as a file does."""
    for name, literal in literals.items():
        with naming(f"input {name}"):
            if (fmt := claimed_format(literal, folder)) and fmt.floating:
                return fmt
    return otherwise


@contextmanager
def opened(
    like: Reference,
    literals: Mapping[str, Literal],
    fmt: Format,
    params: Params,
    folder: Path,
    settings: Settings,
    derived: bool,
) -> Iterator[tuple[Like, Call]]:
    """The reference as an op, and its forward call on these arrays."""
    if like.args:
        oracle, rest = like.oracle(params, settings, derived)
        with registered(oracle):
            if set(literals) != set(names := oracle.signature.input_names):
                raise InputError(f"the example has {', '.join(names)}, and this has {', '.join(literals)}")
            operands = read_inputs(oracle.name, fmt, rest, [literals[name] for name in names], folder)
            call = forward_call(oracle.name, fmt, operands, rest)
            if isinstance(oracle, Bundled):
                oracle.refuse_bad_labels(call)
            yield oracle, call
        return

    def traced(integers: Collection[str]) -> Like:
        arrays = _arrays(literals, fmt, folder, integers)
        oracle = like.oracle_on(arrays, params, settings, derived, leaves=() if derived else like.wrt)
        oracle.graph(example_call(oracle))
        return oracle

    def with_labels() -> Like | None:
        """`[1, 2]` holds floats, unless the reference takes only integers there."""
        whole = [name for name, literal in literals.items() if _all_match(literal, r"[-+]?[0-9]+")]
        for integers in [
            *([name] for name in reversed(whole)),
            *(whole[k:] for k in range(len(whole))[::-1]),
        ]:
            with suppress(InputError):
                return traced(integers)
        return None

    try:
        oracle = traced(())
    except InputError:
        if not (found := with_labels()):
            raise
        oracle = found
    absent = all(x.dtype != fmt.dtype for x in oracle.example.given.arrays)  # so the files are converted
    with registered(oracle):
        yield oracle, example_call(oracle, fmt if absent and fmt in oracle.signature.formats else None)


def run_like_case(
    like: Reference,
    specs: Sequence[Spec],
    case: Case,
    settings: Settings,
    dtypes: Collection[str] = (),
    modes: Collection[Mode] = (),
) -> Iterator[Result | FileProblem | Draft]:
    """As `run_case`, on each kernel. A failure also gives the case that would save it."""
    body = case.body
    settings = replace(
        settings,
        allow=settings.allow | set(body.allow),
        deterministic=settings.deterministic or body.deterministic,
        out_format=body.out_dtype or settings.out_format,
        max_ulp=body.max_ulp,
        **dict(body.generate or ()),
    )
    like = replace(like, wrt=like.wrt or body.wrt, arrays=like.arrays or (None if like.args else body.arrays))
    wanted = [mode for mode in body.mode or MODES if not modes or mode in modes]
    for fmt in (fmt for fmt in body.dtype if not dtypes or fmt.name in dtypes):
        try:
            for key in ("raises",) if like.bundled else ("expect", "raises"):
                if getattr(body, key) is not None:
                    which = like.name if like.bundled else "--like"
                    raise InputError(f"{key} does not go with {which}: the reference says what is right")
            yield from (_generated if body.generate else _given)(like, specs, case, fmt, wanted, settings)
        except InputError as error:
            yield case.problem(error)


def _run(job: Job, oracle: Like, case: Case) -> Iterator[Result | Draft]:
    call = job.given[0].call if job.given else None
    expected = read_expected(case.body, call, case.path.parent) if call else ()
    results = [replace(result, name=case.name) for result in drive([job])]
    yield from (held_to(expected, case.body, call, result) if call else result for result in results)
    yield from drafts_of(results, oracle, job.settings, [one.call for one in job.given])


def _generated(
    like: Reference, specs: Sequence[Spec], case: Case, fmt: Format, modes: list[Mode], settings: Settings
) -> Iterator[Result | Draft]:
    body, jvp = case.body, bool(specs[0].jvp)
    derived = bool(jvp or specs[0].vjp or set(body.mode) - {"forward"})
    oracle, rest = like.oracle(body.params, settings, derived)
    with registered(oracle):
        for check in plan([oracle.name], [fmt.name], body.mode, rest, jvp):
            for spec in specs if check.mode in modes else ():
                yield from _run(Job(like.kernel(spec, oracle), check, settings), oracle, case)


def _given(
    like: Reference, specs: Sequence[Spec], case: Case, fmt: Format, modes: list[Mode], settings: Settings
) -> Iterator[Result | Draft]:
    body, folder = case.body, case.path.parent
    derived = body.tangents is not None or body.grad is not None
    with opened(like, body.inputs or {}, fmt, body.params, folder, settings, derived) as (oracle, forward):
        for flaw in misfits(body, case.node):
            raise flaw
        calls = [forward]
        if body.tangents is not None:
            calls.append(jvp_call(forward, body.tangents, folder))
        if body.grad is not None:
            calls.append(vjp_call(forward, by_output(oracle.name, body.grad), folder, settings.out_format))
        for call in calls:
            for spec in specs if call.mode in modes else ():
                yield from _run(
                    Job(like.kernel(spec, oracle), call.check, settings, [Given(call)]), oracle, case
                )
