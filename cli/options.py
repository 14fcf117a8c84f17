"""The options that commands share. Each decorator's comment names the argument that it passes."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from ..checks.adapters.spec import ARRAYS, BUILT_IN, TIMEOUT, Spec
from ..checks.settings import Settings
from ..core import formats
from ..core.call import INPUT_CLASSES, MODES, TARGETS, Shape
from ..core.errors import InputError, unknown
from ..core.threads import MAX_THREADS, set_threads
from ..oracles.bundled import OP_NAMES
from ..oracles.conventions import CONVENTIONS, read_conventions
from .destinations import Output, or_standard_output, prepare

Function = Callable[..., Any]
Decorator = Callable[[Function], Function]


def reading(read: Callable[[Any], Any]) -> Function:
    """A click callback that applies `read` to a given value, and names the option in its errors."""

    def callback(ctx: click.Context, param: click.Parameter, value: Any) -> Any:
        try:
            return None if value is None else read(value)
        except InputError as error:
            raise InputError(f"{param.opts[0]}: {error}") from None

    return callback


def completing(names: Iterable[str]) -> Function:
    """Shell completion of the word after the last comma."""

    def complete(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[str]:
        head, comma, word = incomplete.rpartition(",")
        return [head + comma + name for name in names if name.startswith(word.lower())]

    return complete


def one_of(what: str, names: Iterable[str]) -> Callable[[str], str]:
    def read(text: str) -> str:
        if text.lower() not in names:
            raise unknown(what, text, names)
        return text.lower()

    return read


def listed(flag: str, name: str, read: Callable[[str], Any], names: Iterable[str], **more: Any) -> Decorator:
    """An option that repeats or takes commas. It passes a tuple without repeats."""

    def read_all(values: tuple[str, ...]) -> tuple[Any, ...]:
        words = [word.strip() for value in values for word in value.split(",") if word.strip()]
        if values and not words:
            raise InputError("the list is empty")
        return tuple(dict.fromkeys(map(read, words)))

    return click.option(
        flag, name, multiple=True, callback=reading(read_all), shell_complete=completing(names), **more
    )


def together(*decorators: Decorator) -> Decorator:
    return lambda function: functools.reduce(lambda f, decorate: decorate(f), reversed(decorators), function)


def gathered(name: str, build: Function, keys: Iterable[str], *decorators: Decorator) -> Decorator:
    """Options whose values, named by `keys`, reach the command as the one argument `build(**values)`."""
    wanted = tuple(keys)

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def wrapper(**given: Any) -> Any:
            built = build(**{key: given.pop(key) for key in wanted if key in given})
            return function(**given, **{name: built})

        return together(*decorators)(wrapper)

    return decorate


def read_params(pairs: tuple[str, ...]) -> dict[str, str]:
    params: dict[str, str] = {}
    for pair in pairs:
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not (key and equals):
            raise InputError(f"{pair!r} is not of the form KEY=VALUE")
        if params.setdefault(key, value) != value:
            raise InputError(f"{key} is given twice")
    return params


def read_shape(text: str) -> Shape:
    sizes = re.split(r"\s*[x×,]\s*", text.strip("()[] ").removesuffix(",").lower())  # noqa: RUF001
    if sizes in ([""], ["scalar"]):
        return ()
    if not all(re.fullmatch(r"[0-9]{1,18}", size) for size in sizes):
        raise InputError(f"{text!r} is no shape; write it as 128x64, or () for a scalar")
    return tuple(map(int, sizes))


def positive(number: float) -> float:
    if not 0 < number < math.inf:
        raise InputError(f"{number} is not a positive, finite number")
    return number


def _budget(number: float) -> float:
    return number if number == 0 else positive(number)


# ops: tuple[str, ...]
ops = click.argument("ops", nargs=-1, metavar="[OP]...", shell_complete=completing(OP_NAMES))
# op: str
op = click.argument("op", shell_complete=completing(OP_NAMES))
# dtypes: tuple[str, ...], by their full names; empty if none was named
dtype = listed(
    "--dtype",
    "dtypes",
    lambda name: formats.find(name).name,
    formats.NAMES,
    metavar="DTYPE,...",
    help="float32, bf16, c64 and the like.",
)
# modes: tuple[Mode, ...]; empty if none was named
mode = listed(
    "--mode", "modes", one_of("mode", MODES), MODES, metavar="MODE,...", help="forward, jvp or vjp."
)
# inputs: tuple[str, ...]; all four classes if none was named
inputs = listed(
    "--inputs",
    "inputs",
    one_of("input class", (*INPUT_CLASSES, "given")),
    (*INPUT_CLASSES, "given"),
    default=INPUT_CLASSES,
    metavar="CLASS,...",
    help="typical, wide, edges or hard.  [default: all; with a reference: given,typical,hard]",
)
# allow: frozenset[str]
allow = gathered(
    "allow",
    lambda allowed: frozenset[str]().union(*allowed),
    ["allowed"],
    listed(
        "--allow",
        "allowed",
        lambda name: read_conventions([name]),
        CONVENTIONS,
        metavar="CONVENTION,...",
        help="Accept a named choice; `lastbit ops --conventions` lists them.",
    ),
)
# params: dict[str, str]
param = click.option(
    "--param", "params", multiple=True, callback=reading(read_params), metavar="K=V", help="An op's param."
)
# seed: int
seed = click.option(
    "--seed",
    type=click.IntRange(0, 2**63 - 1),
    default=Settings.seed,
    metavar="N",
    help="Seed of the random inputs.",
    show_default=True,
)
# samples: int
samples = click.option(
    "--samples",
    type=click.IntRange(1, 10**13),
    default=Settings.samples,
    metavar="N",
    help="Random elements per input class.",
    show_default=True,
)
# shapes: tuple[Shape, ...]
shape = click.option(
    "--shape",
    "shapes",
    multiple=True,
    callback=reading(lambda texts: tuple(map(read_shape, texts))),
    metavar="DIMS",
    help="Fix the shape, as in 128x64: once for all inputs, or once for each.",
)
# max_ulp: float | None
max_ulp = click.option(
    "--max-ulp", type=float, callback=reading(_budget), metavar="X", help="Replace the op's error budget."
)
# deterministic: bool
deterministic = click.option(
    "--deterministic", is_flag=True, help="Fail a sum whose bits vary between calls."
)
# out_format: Format | None
out_dtype = click.option(
    "--out-dtype",
    "out_format",
    callback=reading(formats.find),
    shell_complete=completing(formats.NAMES),
    metavar="DTYPE",
    help="The result's dtype, for a kernel that widens it.",
)
# target: Target
target = click.option(
    "--target",
    type=click.Choice(TARGETS, case_sensitive=False),
    default="cpu",
    help="Where the op runs.",
    show_default=True,
)
# Passes nothing: it sets the thread count as the command line is read.
threads = click.option(
    "--threads",
    type=click.IntRange(1, MAX_THREADS),
    callback=reading(set_threads),
    expose_value=False,
    metavar="N",
    help="CPU threads.  [default: all cores]",
)


def _specs(impls: tuple[str, ...], impl_jvp: str | None, impl_vjp: str | None, **more: Any) -> list[Spec]:
    given = {key: value for key, value in more.items() if value is not None}
    specs = list(dict.fromkeys(Spec(name, jvp=impl_jvp, vjp=impl_vjp, **given) for name in impls))
    own = click.get_current_context().params.get("like") or not all(spec.built_in for spec in specs)
    if (impl_jvp or impl_vjp or "arrays" in given) and not own:
        raise InputError("--arrays, --impl-jvp and --impl-vjp go with your own function; name it with --impl")
    return specs


def impl_args(spec: Spec) -> list[str]:
    """The options that give this `Spec` again."""
    flags = {"name": "--impl", "target": "--target"}
    if not spec.built_in:
        flags |= {"arrays": "--arrays", "jvp": "--impl-jvp", "vjp": "--impl-vjp", "timeout": "--timeout"}
    chosen = [key for key in flags if getattr(spec, key) != getattr(Spec, key)]
    return [word for key in chosen for word in (flags[key], str(getattr(spec, key)))]


# specs: list[Spec], one or more. It includes --target, which is then `specs[0].target`.
impl = gathered(
    "specs",
    _specs,
    ["impls", "arrays", "impl_jvp", "impl_vjp", "timeout", "target"],
    listed(
        "--impl",
        "impls",
        str,
        BUILT_IN,
        default=["engine"],
        metavar="IMPL,...",
        help="engine (the default), numpy, torch, jax, warp, FILE.py:NAME, MODULE:NAME or c:LIBRARY:SYMBOL.",
    ),
    click.option(
        "--arrays",
        type=click.Choice(ARRAYS, case_sensitive=False),
        help="The arrays that your function takes; torch and jax bring autodiff.",
    ),
    click.option("--impl-jvp", metavar="FILE.py:NAME", help="Your rule jvp(primals, tangents)."),
    click.option("--impl-vjp", metavar="FILE.py:NAME", help="Your rule vjp(primals, grad, out)."),
    click.option(
        "--timeout",
        type=float,
        callback=reading(positive),
        metavar="SECONDS",
        help=f"How long one call of your code may take.  [default: {TIMEOUT:g}]",
    ),
    target,
)


def _writable(name: str) -> str:
    """Refuse now what could not be written after a long run."""
    path = Path(name)
    if path.is_dir():
        raise InputError(f"{name or '.'} is a folder; name a file")
    if not path.parent.is_dir():
        raise InputError(f"the folder {path.parent} does not exist")
    return name


def destination(flag: str, name: str, help: str, read: Callable[[str], str] = _writable) -> Decorator:
    """An option that names a file to write. It passes str | None."""
    return click.option(
        flag, name, type=click.Path(readable=False), callback=reading(read), metavar="FILE", help=help
    )


def _prepared(**given: Any) -> Output:
    return prepare(Output(**given))


# json_file: str | None, for a command that has no other format
json = destination(
    "--json",
    "json_file",
    "Write JSON; - is standard output.",
    lambda name: or_standard_output(_writable(name)),
)
_SLOWDOWN = click.option(
    "--max-slowdown",
    type=float,
    callback=reading(positive),
    metavar="PERCENT",
    help="Also fail where the checking rate fell by more than this.",
)
_REPORTS = (
    destination("--json", "json", "Write the report as JSON; - is standard output."),
    destination("--junit", "junit", "Write it as JUnit XML."),
    destination("--markdown", "markdown", "Write it as Markdown."),
    destination("--html", "html", "Write it as one offline HTML page."),
    click.option("--histogram", is_flag=True, help="Show a histogram of the errors."),
    click.option("-v", "--verbose", is_flag=True, help="Show every result, input class and failure."),
)
_BASELINE = destination("--baseline", "baseline", "Fail only on what is worse than in this report.")
_UPDATE = click.option("--update-baseline", is_flag=True, help="Rewrite the baseline from these results.")
_SLACK = click.option(
    "--slack",
    type=float,
    callback=reading(_budget),
    metavar="PERCENT",
    help="Let errors and their counts grow by this much over the baseline.",
)
_KEYS = [field.name for field in fields(Output)]
# out: Output, which `output.deliver` takes. A command uses one of these three.
reports = gathered("out", _prepared, _KEYS, *_REPORTS)
reports_and_baseline = gathered("out", _prepared, _KEYS, *_REPORTS, _BASELINE, _UPDATE, _SLACK)
reports_of_comparison = gathered("out", Output, _KEYS, *_REPORTS, _UPDATE, _SLACK, _SLOWDOWN)
