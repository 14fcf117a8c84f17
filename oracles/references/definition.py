"""A user's function: what its signature declares, and calls to it at a given precision."""

import inspect
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, get_origin

from mpmath import libmp, mp

from ...core.call import Params
from ...core.errors import InputError
from .complexes import join, split
from .floats import aliases, guarded, refuse_short_constants
from .radii import DOMAIN_ERRORS, WATCH

_TRIALS = (0.25, 1.5, -0.75, -3.25, 40.5)  # one of them should lie in any domain
_USE_LIKE = """\
--reference is element-wise. Write a function of rows in NumPy or PyTorch, and give it to --like:
    lastbit check --like ref.py:rms_norm --impl mine.py:fused --args mine.py:example
    lastbit validate FILE --like ref.py:rms_norm    # for saved cases"""


@dataclass(frozen=True)
class Declaration:
    name: str
    inputs: tuple[str, ...]
    params: Params  # with their defaults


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
    if row := next((p.name for p in inputs if _is_row(p.annotation)), None):
        raise InputError(f"the argument {row} of the reference {name} is a list.\n{_USE_LIKE}")
    params = {p.name: p.default for p in named if p not in inputs}
    for key, default in params.items():
        if not isinstance(default, bool | int | float | str):
            raise InputError(f"the default of {key} in {name} must be a bool, an int, a float or a str")
    return Declaration(name, tuple(p.name for p in inputs), params)


def _wants_a_row(error: TypeError) -> bool:
    return any(words in str(error) for words in ("not iterable", "no len()", "not subscriptable"))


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
            inputs = [mp.mpf(start + k / 16) for k in range(len(self.declared.inputs))]
            with mp.workprec(128):
                # A complex result counts, since the definition may be meant for complex dtypes alone.
                if self._number(self._call(inputs, self.declared.params), is_complex=True) is not None:
                    return
        raise InputError(
            f"the reference {self.declared.name} is defined at no input that was tried: {self._why}"
        )

    def _call(self, inputs: Sequence[Any], params: Params, watched: bool = False) -> Any:
        name, precision = self.declared.name, mp.prec
        keywords = {key: mp.mpf(x) if isinstance(x, float) else x for key, x in params.items()}
        try:
            with guarded():
                WATCH.active = watched
                try:
                    result = self.function(*inputs, **keywords)
                finally:
                    WATCH.active = False
        except InputError:
            raise
        except DOMAIN_ERRORS as error:
            self._why = _report(error) if self._why[0] == "i" else self._why
            return None
        except (Exception, SystemExit) as error:
            hint = f"\n{_USE_LIKE}" if isinstance(error, TypeError) and _wants_a_row(error) else ""
            raise InputError(f"the reference {name} raised:\n{_report(error)}{hint}") from None
        if mp.prec != precision:
            raise InputError(f"the reference {name} sets mpmath's precision, which lastbit has to choose")
        if result is None:
            raise InputError(f"the reference {name} returned None; where it is not defined, return mp.nan")
        return result

    def _number(self, x: Any, is_complex: bool = False) -> Any:
        if x is None:
            return None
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
                f"the reference {self.declared.name} returned a {type(x).__name__}, not one number"
            )
        return None if not mp.isfinite(x) else x if type(x) is mp.mpf else mp.mpf(x)

    def __call__(self, inputs: Sequence[Any], params: Params, watched: bool = False) -> Any:
        """At mpmath's present precision; None where it is not defined. `watched` numbers have radii."""
        return self._number(self._call(inputs, params, watched), hasattr(inputs[0], "_mpc_"))
