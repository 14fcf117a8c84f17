"""A user's implementation, run in a child process. After a crash or a hang the next call gets a new one."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ...core.call import Call, Check, Outputs
from ...oracles.ops import ORACLES
from ..guard import refuse_changes
from ..implementation import Implementation, Raised
from ..isolation.child import Child
from .source import open_user
from .spec import Spec
from .user import small_call


class Isolated(Implementation):
    isolated = may_overwrite = True

    def __init__(self, spec: Spec, make: Callable[[Spec], Implementation] = open_user) -> None:
        """The child calls `make`."""
        self.name, self.target, self.spec, self._make = spec.name, spec.target, spec, make
        self._child: Child | None = None
        self._broken: str | None = None  # why its file does not load: every check's error
        self._lacks: dict[str, str | None] = {}
        with suppress(Raised):
            self._running()

    def lacks(self, check: Check) -> str | None:
        key = repr(check)
        if key not in self._lacks:
            self._lacks[key] = None
            with suppress(Raised):  # the check meets the same failure, and reports it
                self._lacks[key] = self._ask(
                    "lacks_on", check, None if ORACLES[check.op].traced else small_call(check)
                )
        return self._lacks[key]

    def conventions(self, check: Check) -> frozenset[str]:
        with suppress(Raised):
            return frozenset(self._ask("conventions", check))
        return frozenset()

    def takes(self, param: str) -> bool:
        with suppress(Raised):
            return bool(self._ask("takes", param))
        return False

    def __call__(self, call: Call) -> Outputs:
        outputs = self._ask("run", call)
        refuse_changes(call, self._running().shared)
        return tuple(None if x is None else x.copy(order="K") for x in outputs)

    def keep(self, call: Call, times: int) -> None:
        self._ask("keep", call, times, True, calls=1 + times)

    def release(self) -> bool:
        return bool(self._child and self._child.close.alive and self._ask("release"))

    def close(self) -> None:
        if self._child:
            self._child.close()

    def _ask(self, method: str, *args: object, calls: int = 1) -> Any:
        try:
            return self._running().ask(method, *args, calls=calls)
        except Raised:
            if self.target == "cuda":  # after a fault on the device every later launch fails too
                self.close()
            raise

    def _running(self) -> Child:
        if self._broken is not None:
            raise Raised(self._broken)
        if self._child is None or not self._child.close.alive:
            self._child = Child(self._make, self.spec, timeout=self.spec.timeout)
            try:
                self._child.ready()
            except Raised as error:
                self._broken = str(error)
                raise
        return self._child
