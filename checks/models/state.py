"""What the watchers of operators and of modules share during one audit."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ..settings import Settings
from .ledger import Ledger
from .places import Place, Places
from .unseen import Stamps

UNSEEN = "unseen kernel"
_WHY_UNSEEN = "PyTorch does not see this module's kernel; `like` checks the module whole"


class State:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.ledger = settings, Ledger(settings.allow)
        self.places, self.stamps = Places(), Stamps()
        self.open = False
        self.threads = {threading.get_ident()}  # those on which the model runs
        self.copies: list[Any] = []  # the inputs of each running module that will be checked whole
        self._lock, self._worker = threading.Lock(), 0

    @property
    def busy(self) -> bool:
        """Whether the present call is the audit's own, or comes after its end."""
        return self._worker == threading.get_ident() or not self.open

    @contextmanager
    def working(self) -> Iterator[None]:
        with self._lock:  # each GPU's backward pass has a thread
            self._worker = threading.get_ident()
            try:
                yield
            finally:
                self._worker = 0

    def unseen(self, place: Place, tensors: Sequence[Any]) -> None:
        """Lists a kernel that wrote these tensors, unless its module is checked whole."""
        place = self.places.behind(place)
        if tensors and not self.copies and (place.name, place.mode) not in self.ledger.whole:
            self.ledger.entry(place, UNSEEN, tensors[0]).add(place, tensors, _WHY_UNSEEN)
