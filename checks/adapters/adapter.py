"""What all adapters do: move the arrays, run a function or its derivative, and fetch the outputs."""

import traceback
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ...core import formats
from ...core.call import MODES, Array, Call, Check, Mode, Outputs, Params
from ...core.formats import Format
from ...core.shapes import trailing_axes
from ..implementation import Implementation, Raised
from ..isolation.flushing import refuse_flushing
from .arrays import Arrays, Function, Run

HERE = str(Path(__file__).parent)


@contextmanager
def blamed(*ours: type[Exception]) -> Iterator[None]:
    """Turns whatever other people's code raises into `Raised`, with the frames that are theirs.

    `ours` pass as they are, where lastbit runs inside that code.
    """
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, (Raised, *ours)):
            raise
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [
            frame
            for frame in report.stack
            if not frame.filename.startswith((HERE, "<frozen"))
            and not frame.filename.endswith("contextlib.py")
        ]
        raise Raised("".join(report.format()).rstrip()) from error


class Adapter(Implementation):
    def __init__(self, name: str, arrays: Arrays) -> None:
        self.name, self.arrays, self.target = name, arrays, arrays.target

    def conventions(self, check: Check) -> frozenset[str]:
        return self.arrays.conventions(check)

    @abstractmethod
    def function(self, call: Call) -> Function:
        """The forward function, which takes the library's arrays and nothing else."""

    def stage(self, call: Call) -> Run:
        """The run of a call whose arrays are the library's own."""
        function = self.function(call)
        if call.mode == "jvp":
            return self.arrays.jvp(function, call.inputs, call.tangents)
        if call.mode == "vjp":
            return self.arrays.vjp(function, call.inputs, call.grads)
        return self.arrays.forward(function, call.inputs)

    def stage_into(self, call: Call, out: Any) -> Run | None:
        """A forward run that fills `out`, if the library can do that."""
        return None

    def __call__(self, call: Call) -> Outputs:
        outputs = self.run(call)
        refuse_flushing()  # the judge shares this thread, and would agree with a kernel that flushes
        return outputs

    def run(self, call: Call) -> Outputs:
        self.arrays.make_room()
        with blamed(), self.arrays.scope(call):
            native = call.map(self.arrays.put)
            outputs = self.fetch(self.stage(native)())
            for moved, array in zip(native.arrays, call.arrays, strict=True):
                self.arrays.write_back(moved, array)
        return outputs

    def fetch(self, outputs: Any) -> Outputs:
        return tuple(None if x is None else self._numbers(x) for x in outputs)

    def _numbers(self, native: Any) -> Array:
        array = self.arrays.get(native)
        if array.dtype.name not in formats.NAMES:
            raise Raised(
                f"it returned a {type(native).__name__} of dtype {array.dtype}, which cannot be judged"
            )
        return array.astype(array.dtype.newbyteorder("="), copy=False)


@dataclass(frozen=True)
class Entry:
    """An entry in one of a library's tables. An empty field stands for all."""

    text: str
    ops: tuple[str, ...] = ()
    formats: tuple[Format, ...] = ()
    modes: tuple[Mode, ...] = MODES
    params: tuple[tuple[str, Any], ...] = ()  # any one of these
    target: str = ""

    def covers(self, check: Check, target: str) -> bool:
        return (
            check.op in (self.ops or (check.op,))
            and check.fmt in (self.formats or (check.fmt,))
            and check.mode in self.modes
            and self.target in ("", target)
            and (not self.params or any(check.params.get(name) == value for name, value in self.params))
        )


class Library(Adapter):
    """A built-in adapter: tables of its functions, of what they lack, and of their conventions."""

    functions: ClassVar[Mapping[str, Function]]
    gaps: ClassVar[tuple[Entry, ...]]  # each says why it is one
    # The ops whose function takes `out=`.
    with_out: ClassVar[frozenset[str]] = frozenset()
    # The conventions that the library documents of single ops.
    documented: ClassVar[tuple[Entry, ...]] = ()

    def conventions(self, check: Check) -> frozenset[str]:
        own = [x.text for x in self.documented if x.covers(check, self.target)]
        return super().conventions(check) | set(own)

    def lacks(self, check: Check) -> str | None:
        if check.op not in self.functions:
            return f"{self.name} has no {check.op}"
        whys = (gap.text for gap in self.gaps if gap.covers(check, self.target))
        return next((why.format(op=check.op, dtype=check.fmt, **check.params) for why in whys), None)

    def function(self, call: Call) -> Function:
        return partial(self.functions[call.op], **keywords(call.params))

    def stage_into(self, call: Call, out: Any) -> Run | None:
        if call.op not in self.with_out:
            return None
        return self.arrays.forward(partial(self.function(call), out=out), call.inputs)


def keywords(params: Params) -> dict[str, Any]:
    """Params as array libraries take them: with tuples for lists."""
    return {name: tuple(value) if isinstance(value, list) else value for name, value in params.items()}


def by_overload(divide: Callable[..., Any]) -> Function:
    """`div_approx` from plain division: the scalar gains the axes of the compound's components."""

    def div_approx(a: Any, b: Any, overload: str, **out: Any) -> Any:
        left, right = trailing_axes(overload)
        return divide(a[(..., *[np.newaxis] * left)], b[(..., *[np.newaxis] * right)], **out)

    return div_approx
