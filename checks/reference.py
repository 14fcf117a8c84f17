"""An op that lastbit lacks, defined by a user's function in mpmath.

A function named by text runs in child processes, one for each core. A callable runs in this process.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any

from mpmath import mp

from ..core import shapes
from ..core.errors import InputError
from ..core.formats import C64, C128, REALS
from ..core.ops import SIGNATURES
from ..core.params import param_like
from ..core.signature import Operand, Signature
from ..core.threads import threads
from ..oracles.ops import ORACLES
from ..oracles.references.calculus import MOST_BITS, Calculus, Question, T_co
from ..oracles.references.definition import Declaration
from ..oracles.references.elementwise import DefinedElementwise
from .adapters.source import find
from .adapters.spec import TIMEOUT, Spec
from .implementation import Died, Raised
from .isolation.child import Child
from .settings import Settings

_PARCEL = 32  # numbers in the inputs of one request


def _signature(declared: Declaration) -> Signature:
    return Signature(
        declared.name,
        "defined by a reference",
        tuple(map(Operand, declared.inputs)),
        (*REALS, C64, C128),
        shapes.elementwise,
        {name: param_like(x) for name, x in declared.params.items()},
        on_request=(C64, C128),  # a definition need not take them
    )


def _open(text: str) -> Calculus:
    """In a child process."""
    mp.prec = 2 * MOST_BITS  # for constants that the file works out as it loads
    function = find(Spec(text), text)
    mp.prec = 53
    return Calculus(function)


class _Workers:
    def __init__(self, text: str) -> None:
        self.text, self.children = text, list[Child]()

    def _hire(self, count: int) -> list[Child]:
        self.children = [child for child in self.children if child.close.alive]
        self.children += [Child(_open, self.text, timeout=TIMEOUT) for _ in range(count - len(self.children))]
        return self.children[:count]

    def _ask(self, child: Child, method: str, *args: object) -> Any:
        try:
            return child.ask(method, *args)
        except Died as error:
            cause = str(error).removesuffix("; --timeout allows longer")
            raise InputError(
                f"the reference {self.text} failed; --range or --inputs may avoid it:\n{cause}"
            ) from None
        except Raised as error:
            raise InputError(f"the reference {self.text} does not load:\n{error}") from None

    def declared(self) -> Declaration:
        return self._ask(self._hire(1)[0], "declared")  # type: ignore[no-any-return]

    def solve(self, tasks: Sequence[Question[T_co]]) -> list[T_co]:
        step = max(_PARCEL // sum(map(len, tasks[0].inputs)), 1)
        parcels = [tasks[start : start + step] for start in range(0, len(tasks), step)]
        idle: SimpleQueue[Child] = SimpleQueue()
        for child in (hired := self._hire(min(threads(), len(parcels)))):
            idle.put(child)

        def send(parcel: Sequence[Question[T_co]]) -> Any:
            child = idle.get()
            try:
                return self._ask(child, "solve", parcel)
            finally:
                idle.put(child)

        with ThreadPoolExecutor(len(hired)) as pool:
            return [answers for parcel in pool.map(send, parcels) for answers in parcel]


def register_reference(reference: str | Callable[..., Any]) -> str:
    """Make an op of `FILE.py:NAME`, `MODULE:NAME` or a function, and give its name."""
    if not callable(reference) and (":" not in str(reference) or Spec(str(reference)).is_c):
        raise InputError(f"a reference is FILE.py:NAME or MODULE:NAME, not {reference!r}")
    source = Calculus(reference) if callable(reference) else _Workers(str(reference))
    declared = source.declared()
    if declared.name in SIGNATURES.names:
        raise InputError(
            f"lastbit has its own {declared.name}: check that without a reference, or rename yours"
        )
    SIGNATURES.register(declared.name, _signature(declared))
    ORACLES.register(declared.name, DefinedElementwise(declared, source.solve, Settings.samples))
    return declared.name
