"""A user's function: what its signature declares, and calls to it at a given precision."""

import inspect
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, TypeAlias, get_origin

from mpmath import libmp, mp

from ...core.call import Params
from ...core.errors import InputError
from .complexes import join, split
from .floats import aliases, guarded, refuse_short_constants
from .radii import DOMAIN_ERRORS, WATCH

# mpmath numbers. A real input is a list of one, and a complex one of its two parts.
# None is a result that is not defined.
Numbers: TypeAlias = Sequence[Any]
_TRIALS = (0.25, 1.5, -0.75, -3.25, 40.5)  # one of them should lie in any domain
_TRIAL_LENGTH = 4


@dataclass(frozen=True)
class Declaration:
    name: str
    inputs: tuple[str, ...]
    rows: tuple[bool, ...]  # for each input, whether the function takes its last axis whole
    params: Params  # with their defaults
    gives_row: bool = False


def _is_row(annotation: object) -> bool:
    if isinstance(annotation, str):
        return annotation.partition("[")[0] == "list"
    return list in (annotation, get_origin(annotation))


def _read_declaration(function: Callable[..., Any]) -> Declaration:
    name = getattr(function, "__name__", "").lower()
    name = name if name.isidentifier() else "reference"
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        raise InputError(
            f"the reference {name} has no signature; wrap it in a function of your own"
        ) from None
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    inputs = [p for p in named if p.default is p.empty]
    if not inputs or any(p.kind is p.KEYWORD_ONLY for p in inputs):
        raise InputError(
            f"the reference {name} needs one positional parameter, without a default, for each input"
        )
    params = {p.name: p.default for p in named if p not in inputs}
    for key, default in params.items():
        if not isinstance(default, bool | int | float | str):
            raise InputError(f"the default of {key} in {name} must be a bool, an int, a float or a str")
    return Declaration(
        name, tuple(p.name for p in inputs), tuple(_is_row(p.annotation) for p in inputs), params
    )


def _report(error: BaseException) -> str:
    """The traceback from the user's frame on."""
    frames = error.__traceback__ and error.__traceback__.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


class Definition:
    def __init__(self, function: Callable[..., Any]) -> None:
        refuse_short_constants(function)
        self.function, self.declared = WATCH.twin(function) or function, _read_declaration(function)
        self.aliases = aliases(function)
        self._why = "it gives no finite real number"
        for start in _TRIALS:
            inputs = [
                [mp.mpf(start + (i + k) / 16) for i in range(_TRIAL_LENGTH if row else 1)]
                for k, row in enumerate(self.declared.rows)
            ]
            with mp.workprec(128):
                result = self._call(inputs, self.declared.params)
                self.declared = replace(self.declared, gives_row=isinstance(result, list))
                # A complex result counts, since the definition may be meant for complex dtypes alone.
                if any(x is not None for x in self._numbers(result, inputs, is_complex=True)):
                    return
        raise InputError(
            f"the reference {self.declared.name} is defined at no input that was tried: {self._why}"
        )

    def _call(self, inputs: Sequence[Numbers], params: Params, watched: bool = False) -> Any:
        name, precision = self.declared.name, mp.prec
        args = [
            list(x) if row else join(*x) if x[1:] else x[0]
            for x, row in zip(inputs, self.declared.rows, strict=True)
        ]
        keywords = {key: mp.mpf(x) if isinstance(x, float) else x for key, x in params.items()}
        try:
            with guarded():
                WATCH.active = watched
                try:
                    result = self.function(*args, **keywords)
                    result = list(result) if isinstance(result, Iterable) else result
                finally:
                    WATCH.active = False
        except InputError:
            raise
        except DOMAIN_ERRORS as error:
            self._why = _report(error) if self._why[0] == "i" else self._why
            return None
        except (Exception, SystemExit) as error:
            hint = (
                "" if any(self.declared.rows) else "\nAn input that is a whole row is marked as in `x: list`."
            )
            raise InputError(f"the reference {name} raised:\n{_report(error)}{hint}") from None
        if mp.prec != precision:
            raise InputError(f"the reference {name} sets mpmath's precision, which lastbit has to choose")
        if result is None:
            raise InputError(f"the reference {name} returned None; where it is not defined, return mp.nan")
        return result

    def _number(self, x: Any, is_complex: bool = False) -> Any:
        if isinstance(x, float) and libmp.from_float(x)[3] > 24:
            raise InputError(
                f"the reference {self.declared.name} returned the float {x}, which has only 53 bits"
            )
        if isinstance(x, Fraction):
            return mp.mpf(x.numerator) / x.denominator
        if isinstance(x, complex) or hasattr(x, "_mpc_"):
            re, im = map(self._number, (x.real, x.imag) if isinstance(x, complex) else split(x))
            if re is None or im is None:
                return None
            return join(re, im) if is_complex else None if im else re
        if not (isinstance(x, int | float) or hasattr(x, "_mpf_")):
            raise InputError(
                f"the reference {self.declared.name} returned a {type(x).__name__}, not a number"
            )
        return None if not mp.isfinite(x) else x if type(x) is mp.mpf else mp.mpf(x)

    def _numbers(self, result: Any, inputs: Sequence[Numbers], is_complex: bool) -> Numbers:
        about = self.declared
        lengths = [len(x) for x, row in zip(inputs, about.rows, strict=True) if row]
        listed = isinstance(result, list)
        if listed != about.gives_row and not listed and (result is None or self._number(result) is None):
            return [None] * lengths[0]
        if listed != about.gives_row or (listed and [len(result)] != lengths[:1]):
            raise InputError(
                f"the reference {about.name} must return one number, or a list as long as its row"
            )
        return [x if x is None else self._number(x, is_complex) for x in (result if listed else [result])]

    def __call__(self, inputs: Sequence[Numbers], params: Params, watched: bool = False) -> Numbers:
        """At mpmath's present precision. If it is `watched`, the numbers have radii."""
        is_complex = len(inputs[0]) == 2 and not any(self.declared.rows)
        return self._numbers(self._call(inputs, params, watched), inputs, is_complex)
