"""Whatever is under test. The engine is one implementation among others."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from ..core.call import Budget, Call, Check, Outputs, Params, Target


class Raised(Exception):
    """The implementation raised, crashed or hung. The text is its own traceback, or what happened."""


class Died(Raised):
    """Its process is gone."""


class Unsupplied(Raised):
    """It lacks what is asked for, as where the autodiff has no rule for a mode."""


class Untaken(Unsupplied):
    """A library has the op in this dtype, but not for these shapes. A check leaves the call out."""


class Severed(Raised):
    """The output is cut off from autodiff, so there is no derivative to judge."""


class Misbehaved(Exception):
    """A fault that is no wrong number: a changed input or result, a wrong shape or dtype, or varying bits."""

    def __init__(self, cause: str | None, message: str) -> None:
        super().__init__(cause, message)
        self.cause, self.message = cause, message

    def __str__(self) -> str:
        return self.message


class Implementation(ABC):
    name: str
    target: Target = "cpu"
    # Whether long calls may reach it as they are generated: not copied, broadcast, or on the device.
    direct = False
    # Whether it runs on copies of its own, and itself raises `Misbehaved` if they are changed.
    isolated = False
    # Whether it can give a wider result than the signature says, for a case that asks for one.
    widens = True
    # False for stored outputs, which answer only the calls that they were made from.
    live = True
    # Whether it promises the same bits on every call, of a sum too.
    deterministic = False
    # Whether it may hand out memory that it writes to again. If so, it has `keep` and `release`.
    may_overwrite = False

    def lacks(self, check: Check) -> str | None:
        """Why this check is skipped, or None."""
        return None

    def conventions(self, check: Check) -> frozenset[str]:
        """The choices that the implementation's own documentation declares."""
        return frozenset()

    def takes(self, param: str) -> bool:
        """Whether it is told this param. A kernel for one variant of an op need not name it."""
        return True

    def promise(self, check: Check) -> Budget | None:
        """The accuracy that it claims, to which it is then held in place of the op's budget."""
        return None

    def following(self, allow: frozenset[str]) -> "Implementation":
        """The implementation, set to the conventions that the user allows where it has a choice."""
        return self

    def close(self) -> None:  # noqa: B027
        """Ends any process of its own. A later call starts a new one."""

    @abstractmethod
    def __call__(self, call: Call) -> Outputs:
        """The outputs as host arrays, just as they came: the pipeline checks shape and dtype.

        The pipeline passes copies, in the same layout, and looks afterwards for changes to them. So
        an adapter that moves an input elsewhere writes it back. Failures are raised as `Raised`.
        """

    def keep(self, call: Call, times: int) -> None:
        """Run `call` and hold on to its outputs, as a caller would. Then run so many on other values."""
        raise NotImplementedError

    def release(self) -> bool:
        """Let go of the outputs that are kept, and say whether any of them has changed."""
        raise NotImplementedError

    def try_invalid(self, check: Check, inputs: Sequence[Any], params: Params) -> None:
        """Run it on inputs that it should refuse. They and the params are as a case file has them."""
        arrays = tuple(next(iter(x.values())) if isinstance(x, Mapping) else x for x in inputs)
        self(Call(check.op, check.fmt, "forward", arrays, check.params))
