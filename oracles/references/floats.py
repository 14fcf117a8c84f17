"""Python floats inside a definition. They keep 53 bits, an error that no higher precision would reveal."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from fractions import Fraction
from functools import partial
from types import CodeType, FrameType, FunctionType
from typing import Any, TypeAlias

from mpmath import ctx_mp_python, libmp, mp

from ...core.errors import InputError
from . import complexes
from .radii import WATCH

Assign: TypeAlias = Callable[[Any], None]
_SHORT_BITS, _SHORT_DIGITS = 24, 12
_ENOUGH_BITS = 128
_FOLDS = ("fsum", "fdot", "fprod")  # they have no floats of their own, and take the user's from generators
_WATCHING = (WATCH.__module__, complexes.__name__)  # their frames stand between the user's and mpmath's


def _callers(frame: FrameType) -> tuple[FrameType | None, FrameType]:
    """The outermost of mpmath's frames above this one, and the frame that called it."""
    inner, outer = None, frame
    while outer.f_back:
        module = outer.f_globals.get("__name__", "")
        if module.partition(".")[0] == "mpmath":
            inner = outer
        elif module not in _WATCHING:
            break
        outer = outer.f_back
    return inner, outer


def _place(frame: FrameType) -> str:
    return f"{frame.f_code.co_filename}, line {frame.f_lineno}"


def _arguments(frame: FrameType) -> list[object]:
    found = inspect.getargvalues(frame)
    keywords = found.locals.get(found.keywords or "", {})
    return [*(found.locals.get(name) for name in (*found.args, found.varargs) if name), *keywords.values()]


def _holds(value: object, x: float, depth: int = 3) -> bool:
    if isinstance(value, list | tuple) and depth:
        return any(_holds(item, x, depth - 1) for item in value)
    return value is x


def _from_float(x: float, *more: Any) -> Any:
    """A short decimal such as 0.1 is taken exactly. The user's other inexact floats are refused."""
    raw = libmp.from_float(x, *more)
    if raw[3] <= _SHORT_BITS or x.is_integer():
        return raw
    inner, outer = _callers(sys._getframe(1))
    if inner is None or not (inner.f_code.co_name in _FOLDS or _holds(_arguments(inner), x)):
        return raw  # one of mpmath's own first guesses
    text = repr(float(x))
    if len(Decimal(text).normalize().as_tuple().digits) <= _SHORT_DIGITS:
        return libmp.from_rational(*Fraction(text).as_integer_ratio(), mp.prec, "n")
    raise InputError(
        f"{_place(outer)}: the float {text} has only 53 bits. "
        f"Work it out in mpmath, as in mp.pi, mp.sqrt(2) or mpf(1) / 3, or write mpf('{text}')"
    )


@contextmanager
def guarded() -> Iterator[None]:
    """Meanwhile mpmath refuses inexact floats, and refuses to convert its numbers to floats."""

    def refusing(convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def refuse(x: Any) -> Any:
            inner, outer = _callers(sys._getframe(1))
            if inner is None:
                raise InputError(
                    f"{_place(outer)}: a number becomes a float here, and loses all but 53 bits. "
                    "Use mpmath's functions, not those of math, cmath or NumPy"
                )
            return convert(x)

        return refuse

    ctx_mp_python.from_float = _from_float
    mp.mpf.__float__, mp.mpc.__complex__ = refusing(mp.mpf.__float__), refusing(mp.mpc.__complex__)
    try:
        yield
    finally:
        ctx_mp_python.from_float = libmp.from_float
        del mp.mpf.__float__, mp.mpc.__complex__


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names(inner) if isinstance(inner, CodeType) else ()


def _surroundings(function: Callable[..., Any]) -> Iterator[tuple[str, object, Assign | None]]:
    """What the function and its helpers take from globals and closures: a name, a value, a way to set it."""
    seen: set[int] = set()

    def visit(name: str, value: object, assign: Assign | None) -> Iterator[tuple[str, object, Assign | None]]:
        yield name, value, assign
        if id(value) in seen:
            return
        seen.add(id(value))
        if isinstance(value, list | tuple):
            for item in value:
                yield from visit(name, item, None)
        elif isinstance(value, FunctionType) and value.__module__ == function.__module__:
            code, space = value.__code__, value.__globals__
            for key, cell in zip(code.co_freevars, value.__closure__ or (), strict=True):
                yield from visit(key, cell.cell_contents, partial(setattr, cell, "cell_contents"))
            for key in _names(code):
                yield from visit(key, space.get(key), partial(space.__setitem__, key))

    return visit("", function, None)


def aliases(function: Callable[..., Any]) -> list[tuple[Assign, Any]]:
    """Its own names for mpmath's functions, as after `from mpmath import exp`."""
    return [(assign, value) for _, value, assign in _surroundings(function) if assign and WATCH.twin(value)]


def refuse_short_constants(function: Callable[..., Any]) -> None:
    """For mpmath numbers that were worked out beforehand, at a low precision."""
    for name, value, _ in _surroundings(function):
        bits = getattr(value, "_mpf_")[3] if type(value) is mp.mpf else 0  # noqa: B009
        if _SHORT_BITS < bits < _ENOUGH_BITS and not mp.isint(value):
            raise InputError(
                f"the constant {name} of the reference has only {bits} bits; work it out inside the function"
            )
