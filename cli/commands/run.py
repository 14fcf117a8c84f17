"""`lastbit run`: one op on given inputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ...checks.adapters.spec import Spec
from ...checks.settings import Settings
from ...core import formats
from ...core.call import Call
from ...core.errors import InputError, unknown
from ...core.formats import Format
from ...core.ops import SIGNATURES
from ...oracles.bundled import op_name
from .. import like as liked
from .. import options
from ..destinations import Output

if TYPE_CHECKING:
    from ...checks.cases.shown import Run
    from ...checks.implementation import Implementation
    from ...checks.io.literals import Literal
    from ...checks.like.named import Reference
    from ...oracles.like.oracle import Like

_HERE = Path()


# Click would take -1.5 for an option, so unknown ones are let through and sorted out below.
@click.command("run", context_settings={"ignore_unknown_options": True})
@options.op
@click.argument("args", nargs=-1, metavar="ARG...")
@options.dtype
@options.param
@click.option("--jvp", "tangents", multiple=True, metavar="TANGENT", help="Once for each input but indices.")
@click.option(
    "--vjp",
    "grads",
    multiple=True,
    metavar="GRAD",
    help="Each output's gradient; one number fills the shape.",
)
@click.option(
    "--ir", type=click.Path(path_type=Path), metavar="FILE", help="Run the scatter in this IR file."
)
@options.impl
@click.option("--reference", metavar="FILE.py:NAME", help="Run an op of your own, defined in mpmath.")
@liked.reference
@options.out_dtype
@options.max_ulp
@options.allow
@options.deterministic
@options.threads
@click.option("--bits", is_flag=True, help="Show bit patterns too.")
@click.option(
    "--limit",
    type=click.IntRange(0, 10**6),
    default=16,
    metavar="N",
    help="Elements shown per output.",
    show_default=True,
)
@options.destination("--out", "file", "Write the results: .npy, .npz, .safetensors, or .bin for raw bytes.")
@options.reports
def command(
    op: str,
    args: tuple[str, ...],
    dtypes: tuple[str, ...],
    params: dict[str, str],
    tangents: tuple[str, ...],
    grads: tuple[str, ...],
    ir: Path | None,
    specs: list[Spec],
    reference: str | None,
    like: Reference | None,
    bits: bool,
    limit: int,
    file: str | None,
    out: Output,
    **given: Any,
) -> int:
    """Run one op, and show each result beside the exact value, with its error in ulps.

    An ARG is a number (1.5, -0, 1/3, 0x1p-8, inf, 1+2j), a list ('[1, 2]'), any other literal of a case
    file, or an array file (a.npy, or both.npz:a). The dtype is that of the files, or else float32.

    \b
    Examples:
      lastbit run div 1 3 --dtype bf16 --bits
      lastbit run div 3e25 -2e25 --jvp 1 --jvp 0 --vjp 1 --impl jax
      lastbit run scatter '[0, 0]' '[1, 1]' '[2, 3]' --param update=add
      lastbit run add a.npy b.npy --out sum.npy
      lastbit run norm x.npy w.npy --like ref.py:norm --impl mine.py:fused
    """
    _refuse_options(op, *args)
    from ...checks.adapters.load import load
    from ...checks.cases.shown import run_shown
    from ...checks.io.arrays import SUFFIXES
    from ..output import deliver
    from ..render.console import progress
    from ..render.run_view import show, to_records

    defined = None
    if reference:
        from ...checks.reference import register_reference

        defined = register_reference(reference)
    op = op if like else op_name(op)
    against = liked.bundled([op] * (not like and op != defined)).get(op, like)
    settings = Settings(**given)
    if file and (len(specs) > 1 or len(dtypes) > 1):
        raise InputError("--out takes the results of one implementation in one dtype")
    if file and Path(file).suffix.lower() not in SUFFIXES:
        raise InputError(f"--out: the name must end in one of {', '.join(SUFFIXES)}")

    def run_all(forward: Call, kernels: Sequence[Implementation]) -> list[Run]:
        calls = forward, *_derivative_calls(forward, tangents, grads, settings.out_format)
        return [run for call in calls for impl in kernels for run in run_shown(impl, call, settings, limit)]

    runs: list[Run] = []
    with ExitStack() as stack:
        with liked.aside(like), progress(1):
            if against:
                specs, derived = liked.kernels(specs, like) if like else specs, bool(tangents or grads)
                liked.note_stand_in([op] * against.bundled, specs)
                for opened in _like_calls(against, op, args, dtypes, params, settings, derived):
                    oracle, forward = stack.enter_context(opened)
                    runs += run_all(forward, [against.kernel(spec, oracle) for spec in specs])
            else:
                forwards = _forward_calls(op, args, dtypes, params, ir)
                impls = [load(spec) for spec in specs]
                runs = [run for forward in forwards for run in run_all(forward, impls)]
        if file:
            _write(Path(file), runs)
        return deliver(
            [run.result for run in runs],
            out,
            specs=specs,
            settings=settings,
            named=True,
            reference=liked.words(reference, like),
            show=lambda: show(runs, bits, limit),
            extra={"outputs": to_records(runs)},
        )


def _like_calls(
    like: Reference,
    op: str,
    args: Sequence[str],
    dtypes: Sequence[str],
    params: dict[str, str],
    settings: Settings,
    derived: bool,
) -> Iterator[AbstractContextManager[tuple[Like, Call]]]:
    from ...checks.cases.like import opened, usual_format

    if op.lower() not in (like.name.lower(), like.like.rpartition(":")[2].lower()):
        raise InputError(
            f"the op of {like.like} is {like.name}, and not {op!r}; name it before its arguments"
        )
    names = [name for name in like.names if name not in params]
    usual = formats.F32
    if like.args:
        oracle = like.oracle(params, settings)[0]
        names, usual = list(oracle.signature.input_names), oracle.example.fmt if like.bundled else usual
    if len(args) < (len(names) if like.bundled else 1) or (args[len(names) :] and not like.takes_any):
        takes = ", ".join(names) or "arrays"
        raise InputError(f"{like.name} takes {takes}, and got {len(args)}; quote a list, as in '[1, 2]'")
    names += [f"arg{k}" for k in range(len(names), len(args))]
    texts = dict(zip(names, args, strict=False))
    params = params | {name: text for name, text in texts.items() if like.is_plain(name)}
    literals = {name: _parsed(f"input {name}", text) for name, text in texts.items() if name not in params}
    for fmt in [formats.find(name) for name in dtypes] or [usual_format(literals, _HERE, usual)]:
        yield opened(like, literals, fmt, params, _HERE, settings, derived)


def _refuse_options(*words: str) -> None:
    for word in words:
        if word.startswith("--"):
            raise unknown("option", word.partition("=")[0], [flag for p in command.params for flag in p.opts])


def _parsed(what: str, text: str) -> Literal:
    from ...checks.io.arrays import naming
    from ...checks.io.literals import parse_argument

    with naming(what):
        return parse_argument(text)


def _forward_calls(
    op: str, args: Sequence[str], dtypes: Sequence[str], params: dict[str, str], ir: Path | None
) -> list[Call]:
    from ...checks.cases.given import forward_call, read_inputs

    names = SIGNATURES[op].input_names
    if len(args) != len(names):
        raise InputError(f"{op} takes {', '.join(names)}, and got {len(args)}; quote a list, as in '[1, 2]'")
    literals = [_parsed(f"input {name}", text) for name, text in zip(names, args, strict=True)]
    if ir:
        from ...checks.cases.ir import call_of, read_ir

        return [call_of(read_ir(ir, [op], dtypes, params), literals, _HERE)]
    chosen = [formats.find(name) for name in dtypes] or [_default_format(op, literals)]
    return [
        forward_call(op, fmt, read_inputs(op, fmt, params, literals, _HERE, keep_files=not dtypes), params)
        for fmt in chosen
    ]


def _default_format(op: str, literals: Sequence[Literal]) -> Format:
    from ...checks.io.arrays import naming
    from ...checks.io.literals import claimed_format

    claimed = []
    for own, literal in zip(SIGNATURES[op].inputs, literals, strict=True):
        with naming(f"input {own.name}"):
            if own.dtype is None and (fmt := claimed_format(literal, _HERE)):
                claimed.append(fmt)
    fmts = SIGNATURES[op].formats
    try:
        return SIGNATURES[op].common_format(claimed or [formats.F32 if formats.F32 in fmts else fmts[0]])
    except InputError as error:
        raise InputError(f"{error}. Name the dtype with --dtype") from None


def _by_name(flag: str, what: str, names: Sequence[str], texts: Sequence[str]) -> dict[str, Literal]:
    if len(texts) != len(names):
        raise InputError(
            f"give {flag} once for each of {', '.join(names)}, with 0 for one that is held fixed"
        )
    return {name: _parsed(f"{what} {name}", text) for name, text in zip(names, texts, strict=True)}


def _derivative_calls(
    forward: Call, tangents: Sequence[str], grads: Sequence[str], widened: Format | None
) -> list[Call]:
    from ...checks.cases.given import jvp_call, vjp_call

    op, calls = SIGNATURES[forward.op], []
    if tangents:
        calls.append(jvp_call(forward, _by_name("--jvp", "tangent", op.tangent_names, tangents), _HERE))
    if grads:
        calls.append(vjp_call(forward, _by_name("--vjp", "grad", op.grad_names, grads), _HERE, widened))
    return calls


def _write(path: Path, runs: Sequence[Run]) -> None:
    from ...checks.io.arrays import save
    from ..render.console import note

    if all(run.arrays for run in runs):
        save(path, {name.replace(".", "_"): x for run in runs for name, x in run.arrays.items()})
    else:
        note(f"{path} is not written, since a result is missing.")
