"""A running bound on the error of every number that a definition works out.

Agreement of two precisions proves nothing: 1 - erf(30) is 0 at both. So while a definition runs, mpmath's
operators and functions are replaced by ones that also give their result a `radius`. erf(30) is then
1 ± 2^-300, and the difference is 0 ± 2^-300, which asks for more bits. An exact result has radius zero.
"""

import inspect
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from functools import partial, reduce
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import mpmath
from mpmath import libmp, mp
from mpmath.libmp import fone, fzero, mpf_abs, mpf_gt, mpf_shift

from . import complexes
from .complexes import is_complex, join, split

Raw: TypeAlias = tuple[int, int, int, int]  # mpmath's sign, mantissa, exponent and bit count
Function: TypeAlias = Callable[..., Any]
DOMAIN_ERRORS = (ValueError, ArithmeticError, libmp.NoConvergence)

_SHORT = 64  # a constant with more bits has been rounded
_NARROW = 16  # a function is taken to be monotonic on a ball that is this many bits below 1, or its middle
_MOST_BRANCHES = 16
_GENTLE = ("sin", "cos", "tanh", "atan", "asinh", "erf")  # no slope is above 2
_EXACT = ("floor", "ceil", "nint", "sign", "fabs", "frac", "ldexp", "re", "im", "convert", "mpmathify", "mod")
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")


class Unsure(BaseException):
    """The precision is too low to go on. It is no `Exception`, which the definition might catch."""


class Ball(NamedTuple):
    middle: Any  # if it is complex, the ball is a disc
    radius: Any


def _plus(a: Raw, b: Raw) -> Raw:
    return libmp.mpf_add(a, b, 30, "u") if a[1] and b[1] else a if a[1] else b


def _times(a: Raw, b: Raw) -> Raw:
    return mpf_abs(libmp.mpf_mul(a, b, 30, "u")) if a[1] and b[1] else fzero  # type: ignore[no-any-return]


def _is_wide(radius: Raw, x: Raw) -> bool:
    return bool(radius[1]) and radius[2] + radius[3] > max(x[2] + x[3], 0) - _NARROW


def _is_number(x: object) -> bool:
    return isinstance(x, int | float | Fraction) or hasattr(x, "_mpf_") or is_complex(x)


def with_radius(x: Any, radius: Raw = fzero) -> Any:
    """A copy, since mpmath shares numbers such as `mp.one`."""
    copy: Any = object.__new__(mp.mpf)
    copy._mpf_, copy.radius = x._mpf_, radius
    return copy


def _is_exact(name: str, args: Sequence[Any], y: Raw) -> bool:
    """Whether a function of exact arguments has rounded nothing. A short result alone does not show that."""
    if name in _EXACT:
        return bool(y[3] < mp.prec - _SHORT)
    if not args or not all(isinstance(x, int) or hasattr(x, "_mpf_") for x in args):
        return False
    (_, _, exponent, bits), *others = (mp.convert(x)._mpf_ for x in args)
    if name in ("pow", "power"):
        return bool(mp.isint(args[1]) and (bits == 1 or 0 <= args[1] * bits <= mp.prec))
    # As in cos(0), gamma(3) and sqrt(9). Below 8 no function has come within 2^-200 of its limit.
    simple = name == "sqrt" or (exponent >= -2 and exponent + bits <= 3)
    return simple and not others and max(bits, y[3]) <= _SHORT


class _Watch:
    def __init__(self) -> None:
        self.active = False  # whether the definition's own code is running, and not mpmath's
        self.blind = False  # whether a number has gone where its radius cannot follow
        self.coarse = 0  # if set, every step counts as rounded to this many bits
        self._forced: Sequence[bool] = ()
        self._taken: list[bool] = []
        names = (name for name in vars(mpmath) if inspect.isroutine(getattr(mp, name, None)))
        self._functions = {name: self._function(name) for name in names if name[0] != "_"}
        self._twins = {getattr(mp, name): twin for name, twin in self._functions.items()}
        real = self._real_operators()
        self._operators = {
            mp.mpf: real,
            mp.constant: {name: method for name, method in real.items() if name != "__new__"},
            mp.mpc: self._complex_operators(),
        }

    def twin(self, value: object) -> Function | None:
        """The watching form of one of mpmath's functions."""
        return self._twins.get(value) if inspect.isroutine(value) else None

    @contextmanager
    def installed(self, aliases: Iterable[tuple[Callable[[Any], None], Function]] = ()) -> Iterator[None]:
        """`aliases` are the definition's own names for mpmath's functions, each with a way to set it."""
        spaces = [(vars(owner), dict(vars(owner))) for owner in (mp, mpmath)]
        try:
            for space, _ in spaces:
                space.update(self._functions)
            for assign, function in aliases:
                assign(self._twins[function])
            for kind, methods in self._operators.items():
                for name, method in methods.items():
                    setattr(kind, name, method)
            yield
        finally:
            for kind, methods in self._operators.items():
                for name in methods.keys() & vars(kind).keys():
                    delattr(kind, name)
            for assign, function in aliases:
                assign(function)
            for space, before in spaces:
                for name in self._functions:
                    del space[name]
                space.update((name, before[name]) for name in self._functions.keys() & before.keys())

    def enclose(self, evaluate: Callable[[], Any]) -> Ball | None:
        """The result of `evaluate`, or None if it is not defined.

        Where a comparison is too close to call, as in max(0.2 * x, 1) at 5, both branches are taken.
        """
        self.blind, pending, paths = False, list[Sequence[bool]]([()]), []
        while pending:
            self._forced, self._taken = pending.pop(), []
            paths.append(evaluate())
            taken = self._taken
            pending += [(*taken[:k], not taken[k]) for k in range(len(self._forced), len(taken))]
            if len(paths) + len(pending) > _MOST_BRANCHES:
                raise Unsure
        if self.blind and paths[0] is not None:  # a second precision is all that is left
            with mp.workprec(mp.prec * 3 // 2):
                paths.insert(0, evaluate())
        return self._hull(paths)

    def _hull(self, ys: Sequence[Any]) -> Ball | None:
        if all(y is None for y in ys):
            return None
        if any(y is None for y in ys):
            raise Unsure
        radius = self._radius(ys[0])
        for y in ys[1:]:
            radius = _plus(_plus(radius, self._radius(y)), abs(y - ys[0])._mpf_)
        return Ball(ys[0], mp.make_mpf(radius))

    def _rounding(self, y: Raw, ulps: int = 0) -> Raw:
        """2^ulps units in the last place."""
        return (0, 1, y[2] + y[3] - (self.coarse or mp.prec) + ulps, 1) if y[1] else fzero

    def _radius(self, x: Any) -> Raw:
        if hasattr(x, "_mpc_"):
            return _plus(*map(self._radius, split(x)))
        if (radius := getattr(x, "radius", None)) is None:
            return self._rounding(x._mpf_) if x._mpf_[3] > (self.coarse or _SHORT) else fzero
        return radius  # type: ignore[no-any-return]

    def _result(self, y: Any, radius: Raw, exact: bool, ulps: int = 0) -> Any:
        if hasattr(y, "_mpc_"):  # a function is trusted only by norm, so each part gets all of the error
            radius = reduce(_plus, (self._rounding(part, ulps) for part in y._mpc_), radius)
            return join(*(with_radius(part, radius) for part in split(y)))
        rounded = self.coarse or not exact
        return with_radius(y, _plus(radius, self._rounding(y._mpf_, ulps)) if rounded else radius)

    def _watching(self, original: Function, watched: Function) -> Function:
        def either(*args: Any, **keywords: Any) -> Any:
            if not self.active:
                return original(*args, **keywords)
            self.active = False
            try:
                return watched(*args, **keywords)
            finally:
                self.active = True

        return either

    def _binary(self, kind: Any, name: str, rule: Function, reflected: bool = False) -> Function:
        """`rule` is for real operands, or for a power."""
        original = getattr(kind, f"__{'r' * reflected}{name}__")

        def watched(a: Any, b: Any) -> Any:
            b = mp.convert(b) if isinstance(b, int | float | Fraction) else b
            if hasattr(b, "_mpf_") or (name == "pow" and is_complex(b)):
                return rule(b, a) if reflected else rule(a, b)
            self.blind = True
            return original(a, b)

        plain = self._watching(original, watched)

        def method(a: Any, b: Any) -> Any:
            if self.active and name in complexes.BINARY and _is_number(b) and any(map(is_complex, (a, b))):
                return complexes.BINARY[name](*map(split, (b, a) if reflected else (a, b)))
            return plain(a, b)

        return method

    def _by_parts(self, original: Function, rule: Function) -> Function:
        """The watch stays active, to follow the steps that `rule` takes on the parts."""
        return lambda *args, **keywords: (rule if self.active else original)(*args, **keywords)

    def _complex_operators(self) -> dict[str, Any]:
        power = partial(self._applied, "pow", operator.pow)
        found: dict[str, Any] = {
            f"__{'r' * reflected}{name}__": self._binary(
                mp.mpc, name, power if name == "pow" else getattr(operator, name), reflected
            )
            for name in (*complexes.BINARY, "pow")
            for reflected in ((False,) if name in _COMPARISONS else (False, True))
        }
        for name, rule in complexes.UNARY.items():
            original = getattr(mp.mpc, name)
            method = self._by_parts(getattr(original, "fget", original), lambda z, rule=rule: rule(split(z)))
            found[name] = property(method) if isinstance(original, property) else method
        found["__abs__"] = self._watching(mp.mpc.__abs__, partial(self._applied, "abs", mp.mpc.__abs__))
        new = self._by_parts(mp.mpc.__new__, lambda _, *args, **named: complexes.construct(*args, **named))
        return {**found, "__new__": staticmethod(new)}

    def _real_operators(self) -> dict[str, Any]:
        rules: dict[str, Function] = {
            "add": partial(self._sum, operator.add),
            "sub": partial(self._sum, operator.sub),
            "mul": self._product,
            "truediv": self._quotient,
            "pow": partial(self._applied, "pow", operator.pow),
            "mod": partial(self._applied, "mod", operator.mod),
        }
        found = {
            f"__{'r' * reflected}{name}__": self._binary(mp.mpf, name, rule, reflected)
            for name, rule in rules.items()
            for reflected in (False, True)
        }
        for name in _COMPARISONS:
            found[f"__{name}__"] = self._binary(
                mp.mpf, name, partial(self._compared, getattr(operator, name))
            )
        for name in ("__neg__", "__pos__", "__abs__", "__new__"):
            original = getattr(mp.mpf, name)
            found[name] = self._watching(original, partial(self._copied, original))
        for name in ("__int__", "__round__", "__floordiv__"):
            if original := getattr(mp.mpf, name, None):
                found[name] = self._watching(original, partial(self._applied, "floor", original))
        found["__bool__"] = self._watching(mp.mpf.__bool__, partial(self._compared, operator.ne, mp.zero))
        return {**found, "__new__": staticmethod(found["__new__"])}

    def _copied(self, original: Function, *args: Any, **keywords: Any) -> Any:
        y = original(*args, **keywords)
        if isinstance(x := args[-1], type) or not hasattr(x, "_mpf_"):
            return y
        return with_radius(
            y, _plus(self._radius(x), self._rounding(y._mpf_) if x._mpf_[3] > mp.prec else fzero)
        )

    def _sum(self, operation: Function, a: Any, b: Any) -> Any:
        (_, _, low_a, bits_a), (_, _, low_b, bits_b) = a._mpf_, b._mpf_
        exact = not (bits_a and bits_b) or max(low_a + bits_a, low_b + bits_b) - min(low_a, low_b) < mp.prec
        return self._result(operation(a, b), _plus(self._radius(a), self._radius(b)), exact)

    def _product(self, a: Any, b: Any) -> Any:
        x, y, r, s = a._mpf_, b._mpf_, self._radius(a), self._radius(b)
        radius = _plus(_times(r, _plus(mpf_abs(y), s)), _times(s, x))
        return self._result(a * b, radius, x[3] + y[3] <= mp.prec)

    def _quotient(self, a: Any, b: Any) -> Any:
        size, r, s = mpf_abs(b._mpf_), self._radius(a), self._radius(b)
        if mpf_gt(mpf_shift(s, 1), size):
            raise Unsure
        y = a / b
        radius = libmp.mpf_div(_plus(r, _times(s, y._mpf_)), mpf_shift(size, -bool(s[1])), 30, "u")
        exact = y._mpf_[3] + size[3] <= mp.prec and y * b == a
        return self._result(y, radius if y._mpf_[1] or radius[1] else fzero, exact)

    def _compared(self, comparison: Function, a: Any, b: Any) -> bool:
        radius, answer = _plus(self._radius(a), self._radius(b)), bool(comparison(a, b))
        if not radius[1] or not mp.isfinite(a - b) or mpf_gt(abs(a - b)._mpf_, radius):
            return answer
        if (count := len(self._taken)) > _MOST_BRANCHES:
            raise Unsure
        self._taken.append(self._forced[count] if count < len(self._forced) else answer)
        return self._taken[-1]

    def _function(self, name: str) -> Function:
        original = getattr(mp, name)
        if name not in ("fsum", "fprod", "fdot"):
            return self._watching(original, partial(self._applied, name, original))

        def fold(*args: Any, **keywords: Any) -> Any:
            """By the watched operators. A generator among the arguments is the definition's own code."""
            if not self.active:
                return original(*args, **keywords)
            if name == "fprod":
                return math.prod(args[0], start=mp.one)
            if name == "fdot":
                terms = [mp.one * a * b for a, b in (zip(*args[:2], strict=False) if args[1:] else args[0])]
            else:
                options = dict(zip(("absolute", "squared"), args[1:], strict=False)) | keywords
                terms = [abs(x) if options.get("absolute") else x for x in args[0]]
                terms = [mp.one * x * x for x in terms] if options.get("squared") else terms
            return sum(terms, mp.zero)

        return fold

    def _applied(self, name: str, function: Function, /, *args: Any, **keywords: Any) -> Any:
        """Any function. How far it moves over an argument's ball is found by trying the ball's ends."""
        given = [mp.convert(x) if isinstance(x, float | Fraction) else x for x in (*args, *keywords.values())]

        def at(values: Sequence[Any]) -> Any:
            return function(*values[: len(args)], **dict(zip(keywords, values[len(args) :], strict=True)))

        if any(map(is_complex, given)):  # a function of the parts, to which no shortcut by name applies
            groups = [split(x) if is_complex(x) else (x,) for x in given]

            def of_parts(*parts: Any) -> Any:
                left = iter(parts)
                return at([join(next(left), next(left)) if group[1:] else next(left) for group in groups])

            return self._applied(name if name in _EXACT else "", of_parts, *chain(*groups))
        if not all(isinstance(x, int | str) or hasattr(x, "_mpf_") for x in given):
            self.blind = True  # as for mp.quad, or `make_mpf` in a call that was not watched
            return at(given)
        loose = [(k, r) for k, x in enumerate(given) if hasattr(x, "_mpf_") and (r := self._radius(x))[1]]
        if name not in _EXACT and any(_is_wide(r, given[k]._mpf_) for k, r in loose):
            raise Unsure
        if not loose:
            y, radius = at(given), fzero
        elif name in _GENTLE:
            y, radius = at(given), mpf_shift(loose[0][1], 1)
        elif name == "exp" and not _is_wide(loose[0][1], fone):
            y = at(given)
            radius = mpf_shift(_times(y._mpf_, loose[0][1]), 1)
        else:
            y, radius = _probed(at, given, loose)
        if hasattr(y, "_mpc_"):
            return self._result(y, radius, exact=False, ulps=0 if self.coarse else 4)
        if not hasattr(y, "_mpf_"):
            self.blind |= not isinstance(y, int | str)
            return y
        exact = (not loose or name in _EXACT) and _is_exact(name, given, y._mpf_)
        return self._result(y, radius, exact, ulps=0 if self.coarse else 4)


def _probed(at: Function, given: Sequence[Any], loose: Sequence[tuple[int, Raw]]) -> tuple[Any, Raw]:
    """A function's value, and how far it moves when the arguments at these places move by their radii."""

    def attempt(values: Sequence[Any]) -> Any:
        try:
            return at(values)
        except DOMAIN_ERRORS:
            return mp.nan

    y = attempt(given)
    if not (isinstance(y, int) or hasattr(y, "_mpf_") or hasattr(y, "_mpc_")):
        return y, fzero
    ends = [
        [attempt([*given[:k], mp.fadd(given[k], side * mp.make_mpf(r), rounding=way), *given[k + 1 :]])
         for side, way in ((-1, "f"), (1, "c"))]
        for k, r in loose
    ]  # fmt: skip
    values = [y, *(end for pair in ends for end in pair)]
    if not any(map(mp.isfinite, values)):
        return at(given), fzero
    if not all(map(mp.isfinite, values)):
        raise Unsure
    radius = reduce(_plus, (mp.mpf(2 * max(abs(end - y) for end in pair))._mpf_ for pair in ends))
    if _is_wide(radius, mp.mpf(abs(y))._mpf_) or (isinstance(y, int) and radius[1]):  # a pole or a jump
        raise Unsure
    # The root of 0 ± r is complex at one end, and small at both.
    real = any(hasattr(end, "_mpf_") for end in values) and abs(y.imag) <= mp.make_mpf(radius)
    return y.real if real else y, radius


WATCH = _Watch()
