"""Where a call belongs: the module that is running, or in a backward pass the one that made its node."""

import sys
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch

from ...core.call import Mode
from ...oracles.graph.fronts.recording import is_users

OUTSIDE = "(no module)"


class Place(NamedTuple):
    name: str = OUTSIDE  # the module's path, as "layers.3.mlp.act"
    kind: str = ""  # its class
    source: str = ""  # FILE:LINE
    mode: Mode = "forward"


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def _source() -> str:
    return next((f"{x.f_code.co_filename}:{x.f_lineno}" for x in _frames() if is_users(x)), "")


class _Thread(threading.local):
    def __init__(self) -> None:
        # The modules that are running, each with whether a backward pass runs it, as under checkpointing.
        self.running: list[tuple[Place, bool]] = []


class Places:
    def __init__(self) -> None:
        self._paths: WeakKeyDictionary[Any, Place] = WeakKeyDictionary()
        self._owners: dict[int, Place] = {}  # by the id of a parameter
        self._nodes: dict[int, Place] = {}  # by the number of an autograd node
        self._roots: list[str] = []
        self._thread = _Thread()
        self._custom: Place | None = None  # of the last backward function that the user wrote

    @property
    def count(self) -> int:
        return len(self._paths)

    def _learn(self, module: Any) -> None:
        # A model that is called by `generate` or `forward` runs no hook of its own, but has a frame.
        callers = [x.f_locals.get("self") for x in _frames() if "self" in x.f_code.co_varnames[:1]]
        models = dict.fromkeys(x for x in callers if isinstance(x, torch.nn.Module))
        root = next((x for x in reversed(models) if module in x.modules()), module)
        kind = type(getattr(root, "_orig_mod", root)).__name__
        if running := self._thread.running:  # a module that is made on the way, as a loss often is
            top = prefix = f"{running[-1][0].name}.{kind}"
        else:  # the first model's paths stand alone
            top = f"{kind}_{self._roots.count(kind) + 1}" if kind in self._roots else kind
            prefix = top if self._roots else ""
            self._roots.append(kind)
        for path, own in root.named_modules(prefix=prefix):
            name = ".".join(part for part in path.split(".") if part != "_orig_mod") or top
            place = self._paths.setdefault(own, Place(name, type(own).__name__))
            self._owners |= {id(x): place for x in own.parameters(recurse=False)}

    def enter(self, module: Any) -> None:
        if module not in self._paths:
            self._learn(module)
        self._thread.running.append((self._paths[module], torch._C._current_autograd_node() is not None))

    def leave(self) -> None:
        del self._thread.running[-1:]

    def here(self) -> Place:
        """Of the operator that is being called."""
        node, running = torch._C._current_autograd_node(), self._thread.running
        if node is None or (running and running[-1][1]):
            place = (running[-1][0] if running else Place())._replace(source=_source())
            # Autograd has just made this operator's node, if it has one.
            self._nodes.setdefault(torch._C._autograd._get_sequence_nr() - 1, place)
            return place
        if (parameter := getattr(node, "variable", None)) is not None:  # its gradients are being added up
            place = self._owners.get(id(parameter), Place())
        else:
            place = self._nodes.get(node._sequence_nr(), Place())
        if isinstance(node, torch.autograd.function.BackwardCFunction):
            self._custom = place._replace(mode="vjp")
        return place._replace(mode="vjp")

    def behind(self, place: Place) -> Place:
        """Whose unseen kernel has written what is read here. No hook marks the end of a backward function."""
        return self._custom if self._custom and place.mode == "vjp" else place
