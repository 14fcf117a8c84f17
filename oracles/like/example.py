"""The user's example: arguments, or a function that makes them in any sizes."""

import inspect
import random
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from ...core.errors import InputError
from ...core.foreign import is_array
from ...core.formats import Format, of
from ..graph.arguments import Arguments
from ..graph.parts import LONG
from ..numbers.rounding import to_format

Sizes = Mapping[str, int]


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """The global generators give the same example on every run, and are left as they were."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed % 2**32)
        if torch := sys.modules.get("torch"):
            devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
            stack.enter_context(torch.random.fork_rng(devices=devices))
            for generator in (torch.default_generator, *(torch.cuda.default_generators[k] for k in devices)):
                generator.manual_seed(seed)
        yield


def sizes_of(make: Callable[..., Any]) -> dict[str, int]:
    try:
        defaults = {name: x.default for name, x in inspect.signature(make).parameters.items()}
    except ValueError:
        return {}
    return {name: n for name, n in defaults.items() if type(n) is int and n > 0 and name != "seed"}


class Example:
    def __init__(
        self,
        reference: Any,
        args: Sequence[Any] | Callable[..., Any],
        kwargs: Mapping[str, Any] | None = None,
        sizes: Sizes | None = None,
        seed: int = 0,
    ) -> None:
        self.reference, self.args, self.kwargs, self.seed = reference, args, kwargs or {}, seed
        self.sizes = sizes_of(args) if callable(args) else {}
        for name, size in (sizes or {}).items():
            if name not in self.sizes:
                known = ", ".join(self.sizes) or "none: they are the integer defaults of a function as args"
                raise InputError(f"unknown size {name!r}; the example has {known}")
            self.sizes[name] = size
        self._made = lru_cache(maxsize=2)(self._make)
        self.given = self._make(tuple(self.sizes.items()))
        if not self.given.arrays:
            raise InputError("args holds no NumPy array and no PyTorch tensor or JAX array")
        fmts = [of(x.dtype) for x in self.given.arrays]
        # The dtype under check, which other dtypes replace when they are asked for.
        self.fmt = next((fmt for fmt in fmts if fmt.floating), fmts[0])

    def _make(self, sizes: tuple[tuple[str, int], ...]) -> Arguments:
        args = self.args
        if callable(args):
            try:
                with seeded(self.seed):
                    args = args(**dict(sizes))
            except InputError:
                raise
            except Exception as error:
                frame = traceback.extract_tb(error.__traceback__)[:2][-1]
                place = f"{frame.filename} line {frame.lineno}"
                raise InputError(f"args raised {type(error).__name__} in {place}: {error}") from None
        if is_array(args):
            args = (args,)
        if not isinstance(args, tuple | list):
            raise InputError(
                f"args must be a tuple, or a function that returns one, not a {type(args).__name__}"
            )
        return Arguments.of(self.reference, args, self.kwargs)

    def arguments(self, fmt: Format, sizes: Sizes | None = None) -> Arguments:
        """In these sizes, with this dtype in place of the example's own."""
        found = self.given if sizes is None or sizes == self.sizes else self._made(tuple(sizes.items()))
        if found is not self.given and any(x.size > LONG for x in found.arrays):
            self._made.cache_clear()
        kinds = [(x.template.forms, [y.dtype for y in x.arrays], list(x.params)) for x in (found, self.given)]
        if kinds[0] != kinds[1]:
            raise InputError(f"args gives other kinds of arguments at the sizes {sizes}")
        arrays = (to_format(x, fmt) if of(x.dtype) is self.fmt is not fmt else x for x in found.arrays)
        return replace(self.given, arrays=tuple(arrays), params=found.params)
