"""Things by the name of their op: signatures, the engine's kernels, or oracles."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from pkgutil import iter_modules
from typing import Any, Generic, TypeVar

from .errors import unknown

T = TypeVar("T")


class Registry(Generic[T]):
    def __init__(self, names: Iterable[str], load: Callable[[str], T]) -> None:
        """`load` is called when a name is first asked for."""
        self.names, self._load = tuple(sorted(names)), load
        self._found: dict[str, T] = {}
        self._lent: ContextVar[Mapping[str, T] | None] = ContextVar("lent", default=None)

    def register(self, name: str, item: T) -> None:
        """For a user's op, under a lower-case name. It is found by that name, but is none of `names`."""
        self._found[name] = item

    def forget(self, name: str) -> None:
        del self._found[name]

    @contextmanager
    def lending(self, name: str, item: T) -> Iterator[None]:
        """`register`, for a while and for this thread. The name may be that of a built-in op."""
        token = self._lent.set({**(self._lent.get() or {}), name: item})
        try:
            yield
        finally:
            self._lent.reset(token)

    def __getitem__(self, name: str) -> T:
        """In any letter case."""
        if (lent := self._lent.get()) and name in lent:
            return lent[name]
        try:
            return self._found[name]
        except KeyError:
            key = str(name).strip().lower()
        if key not in self._found:
            if key not in self.names:
                raise unknown("op", name, self.names)
            self._found[key] = self._load(key)
        return self._found[key]


def modules(package: str, path: Iterable[str], attribute: str) -> Registry[Any]:
    """A package with a module for each op, which defines `attribute`."""
    names = (module.name for module in iter_modules(path))
    return Registry(names, lambda name: getattr(import_module(f"{package}.{name}"), attribute))
