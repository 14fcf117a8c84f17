"""One check of one implementation, and the blocks in which it is run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ..core.call import Call, Check, Outputs
from ..core.ops import SIGNATURES
from .implementation import Implementation
from .settings import Settings


class Given(NamedTuple):
    """A call that was read, and not generated."""

    call: Call
    inputs: str = "given"  # the input class under which it is reported
    outputs: Outputs | None = None  # if the kernel has already run elsewhere


class Block(NamedTuple):
    """A unit of work. Its calls depend on the job and these two fields alone."""

    inputs: str  # an input class, or "exhaustive"
    number: int  # in a job of given calls, the call's place among them


@dataclass(frozen=True)
class Job:
    """It gives one result for each of its `outputs`."""

    impl: Implementation
    check: Check
    settings: Settings
    given: Sequence[Given] = ()  # without any, the calls are generated
    # Hears of each call that is judged, with what came back.
    watch: Callable[[Call, Outputs], None] | None = None

    @property
    def outputs(self) -> dict[str, tuple[int, ...]]:
        return SIGNATURES[self.check.op].judged(self.check.mode)

    @cached_property
    def allow(self) -> frozenset[str]:
        """The conventions in force: the user's, and those that the implementation declares."""
        return self.settings.allow | self.impl.conventions(self.check)

    def skipped(self) -> str | None:
        """Why there is nothing to run, or None."""
        op, check = SIGNATURES[self.check.op], self.check
        if check.fmt not in op.formats:
            return f"{op.name} has no {check.fmt}"
        if check.mode not in op.modes(check.fmt):
            return f"{op.name} has no derivative in {check.fmt}"
        return self.impl.lacks(check)
