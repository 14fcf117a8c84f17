"""The options that go with --like, and the care that a user's code in this process needs."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import replace
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from ..checks.adapters.spec import Spec
from ..checks.isolation.kept import keep_own_processes
from ..checks.settings import Settings
from ..core.call import LIKE_CLASSES, Target
from ..core.errors import InputError
from ..oracles.bundled import HOMES
from . import options

if TYPE_CHECKING:
    from ..checks.like.named import Reference

_SET_BY_IT = "the reference sets the allowance"
_FROM_THE_EXAMPLE = "the inputs are drawn around the example"
# By the name under which a command gets each option.
_CONFLICTS = {
    "reference": "each of them defines the op",
    "ir": "each of them defines the op",
    "ops": "the reference is the op",
    "max_ulp": _SET_BY_IT,
    "shapes": "--size sets the example's sizes",
    "scheduler": "the reference is traced in this process; --shard splits the work",
    **dict.fromkeys(("samples", "range", "exhaustive", "search"), _FROM_THE_EXAMPLE),
}


def is_given(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) is ParameterSource.COMMANDLINE


def read_sizes(pairs: tuple[str, ...]) -> dict[str, int]:
    sizes = options.read_params(pairs)
    for name, text in sizes.items():
        if not re.fullmatch(r"[0-9]{1,12}", text):
            raise InputError(f"the size {name} must be a whole number, not {text!r}")
    return {name: int(text) for name, text in sizes.items()}


def _refuse(names: Collection[str], beside: str) -> None:
    ctx = click.get_current_context()
    for param in ctx.command.params:
        if param.name in names and is_given(param.name) and ctx.params[param.name] != ():
            what = param.opts[0] if isinstance(param, click.Option) else "the name of an op"
            raise InputError(f"{what} does not go with {beside}: {_CONFLICTS[param.name]}")


def _reference(
    like: str | None, example: str | None, wrt: tuple[str, ...] = (), sizes: dict[str, int] | None = None
) -> Reference | None:
    ctx = click.get_current_context()
    if like is None:
        if example is not None:
            raise InputError("--args goes with a reference: name it with --like")
        return None
    _refuse(_CONFLICTS, "--like")
    if ctx.command.name == "export" and ctx.params["op"]:
        raise InputError(f"the name of an op does not go with --like: {_CONFLICTS['ops']}")
    from ..checks.like.named import Reference

    # `judge` runs no kernel, so its target only says where one ran.
    target: Target = ctx.params["target"] if "impls" in ctx.params else "cpu"
    return Reference(
        like, example, sizes or {}, wrt, ctx.params.get("arrays"), target, ctx.params.get("seed", 0)
    )


_LIKE = click.option(
    "--like", metavar="FILE.py:NAME", help="A reference as the op: a function, a module or its class."
)
_ARGS = click.option(
    "--args",
    "example",
    metavar="FILE.py:NAME",
    help="Its arguments: a tuple, a function that makes one, or a .npz or .safetensors file.",
)
size = click.option(
    "--size",
    "sizes",
    multiple=True,
    callback=options.reading(read_sizes),
    metavar="NAME=N",
    help="Set a size of the example: an integer keyword, or a global of a module's file.",
)
_WRT = options.listed("--wrt", "wrt", str, (), metavar="NAME,...", help="Check only these arrays' gradients.")


def reference_with(size: options.Decorator) -> options.Decorator:
    """Passes like: Reference | None. `size` is the option that gives `sizes`."""
    return options.gathered("like", _reference, ["like", "example", "sizes", "wrt"], _LIKE, _ARGS, size, _WRT)


reference = reference_with(size)


def bundled(ops: Sequence[str], strict: bool = True) -> dict[str, Reference]:
    """The bundled references among these ops. With `strict`, an option that they cannot follow is refused."""
    given = click.get_current_context().params
    sizes, wrt = ({}, ()) if given["like"] else (given["sizes"] or {}, given["wrt"])
    if not (names := [op for op in ops if op in HOMES]):
        if sizes or wrt:
            raise InputError("--size and --wrt go with a reference: a bundled one as the op, or --like")
        return {}
    if strict:  # --samples may be for the built-in ops beside them
        _refuse(_CONFLICTS.keys() - {"ops", "reference", "samples" * (len(names) < len(ops))}, names[0])
    from ..checks.like.bundled import references

    return references(names, sizes, wrt)


def note_stand_in(names: Collection[str], specs: Sequence[Spec]) -> None:
    if names and any(spec.name == "engine" for spec in specs):
        from .render.console import note

        which = ", ".join(names) if len(names) < 4 else "fused ops"
        note(f"The engine has no {which}, so the reference itself runs, in NumPy. --impl names your kernel.")


def with_inputs(settings: Settings, like: object) -> Settings:
    """Where every op is a reference, there is the input class `given`, and another default."""
    if not like and "given" in settings.inputs:
        raise InputError("--inputs: the class `given` is a reference's example, and goes with --like")
    return replace(settings, inputs=LIKE_CLASSES) if like and not is_given("inputs") else settings


def kernels(specs: Sequence[Spec], like: Reference) -> list[Spec]:
    """Without --impl, the reference is its own kernel."""
    return list(specs) if is_given("impls") else [replace(specs[0], name=like.like)]


def words(reference: str | None, like: Reference | None, params: dict[str, str] | None = None) -> list[str]:
    """What a replay needs beside the kernel's own options, which name any library but NumPy."""
    if like is None:
        wrt = click.get_current_context().params["wrt"]
        return (["--reference", reference] if reference else []) + ["--wrt", ",".join(wrt)] * bool(wrt)
    return like.words(params or {}) + ["--arrays", "numpy"] * (like.arrays == "numpy")


@contextmanager
def aside(needed: object = True) -> Iterator[None]:
    """Standard output belongs to the report, so what a reference prints goes to standard error.

    A process that it starts ends with the command.
    """
    with ExitStack() as stack:
        if needed:
            ctx = click.get_current_context(silent=True)
            if ctx and ctx.obj == sys.argv[1:]:  # and not where another program calls `main`
                keep_own_processes()
            sys.stdout.flush()
            stack.callback(os.close, kept := os.dup(1))
            stack.callback(os.dup2, kept, 1)
            stack.callback(_flush)
            os.dup2(2, 1)
            stack.enter_context(redirect_stdout(sys.stderr))
        try:
            yield
        except SystemExit as stop:
            raise InputError(f"the reference or its example called exit({stop.code!r})") from None


def _flush() -> None:
    import ctypes

    sys.stdout.flush()
    ctypes.CDLL("ucrtbase" if os.name == "nt" else None).fflush(None)  # what C code printed
