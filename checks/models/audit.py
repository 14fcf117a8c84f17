"""One audit, from its start to its results."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ...core.errors import InputError
from ...oracles.conventions import STOCHASTIC
from ...oracles.like.modules import is_module_class
from ..isolation.garbage import keep_freed_memory
from ..results import Result
from ..settings import Settings
from .modules import Modules
from .operators import Failure, Operators
from .places import Place
from .state import State

# Hears how much of the present pass is done, from 0 to 1, and where it is.
Progress = Callable[[float, str], None]


class Audit:
    def __init__(self, like: Mapping[Any, Any], settings: Settings) -> None:
        for key, reference in like.items():
            if not (is_module_class(key) or isinstance(key, str)) or not callable(reference):
                raise InputError(f"like takes a module's class and its reference, not {key!r}: {reference!r}")
        if STOCHASTIC in settings.allow:
            raise InputError(f"{STOCHASTIC} does not go with an audit: PyTorch's operators round to nearest")
        self.settings, self._state = settings, State(settings)
        self._modules, self._operators = Modules(self._state, like), Operators(self._state, self._tell)
        self._progress: Progress = lambda done, label: None
        self._reached: set[str] = set()
        self._mode = "forward"

    def _tell(self, place: Place) -> None:
        if place.mode != self._mode:
            self._mode, self._reached = place.mode, set()
        self._reached.add(place.name)
        way = "forward" if place.mode == "forward" else "backward"
        self._progress(len(self._reached) / (self._state.places.count + 1), f"{way} {place.name}")

    @contextmanager
    def watching(self, progress: Progress) -> Iterator[None]:
        keep_freed_memory()
        with self._modules.watching(), self._operators:
            self._progress, self._state.open = progress, True
            try:
                yield
            finally:
                self._state.open = False
        for key in self._modules.unmet:
            raise InputError(f"like: no module of the class {getattr(key, '__name__', key)} was called")

    @property
    def results(self) -> list[Result]:
        return self._state.ledger.results()

    @property
    def failures(self) -> list[Failure]:
        return self._operators.failures
