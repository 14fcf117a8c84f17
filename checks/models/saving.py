"""A failing call of an operator, shrunk, as a case that replays without the model."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch.utils._pytree import tree_map, tree_map_only

from ...oracles.graph.arguments import Arguments
from ...oracles.like.operators import ANCHOR, Operator
from ..cases.drafts import Draft
from ..results import Result
from ..settings import Settings
from .calls import Definitions, Pending
from .operators import Failure
from .tensors import tensors_in

_MOST_TRIES = 80
Named = Mapping[str, Any]


def _fails(operator: Operator, named: Named, settings: Settings) -> bool:
    copies = tree_map_only(torch.Tensor, torch.clone, named)
    try:
        pending = Pending.of(operator, copies, tensors_in(copies), Definitions())
        # First, since an index beyond a cut axis raises here, and might crash the kernel.
        pending.judge(pending.blanks(), settings.allow)
        result = operator.run(copies)
        return bool(pending.judge(pending.outputs(result), settings.allow).tally.failures)
    except Exception:  # the operator does not take these sizes
        return False


def _cut(named: Named, length: int, kept: range) -> Named:
    """Each axis of this length keeps these places, and a list of sizes follows."""

    def cut(x: Any) -> Any:
        if not torch.is_tensor(x):
            return x
        return x[tuple(slice(kept.start, kept.stop) if n == length else slice(None) for n in x.shape)].clone()

    def resized(x: Any) -> Any:
        return [len(kept) if type(n) is int and n == length else n for n in x] if isinstance(x, list) else x

    return {name: tree_map(cut, resized(x)) for name, x in named.items()}


def _halves(named: Named, settled: set[int]) -> Iterator[Named]:
    for n in sorted({n for x in tensors_in(named) for n in x.shape if n > 1} - settled, reverse=True):
        yield from (_cut(named, n, kept) for kept in (range(n // 2), range(n // 2, n)))
        settled.add(n)


def shrunk(operator: Operator, named: Named, settings: Settings) -> Named:
    """Axes of one length are halved together, the longest first, as long as the call fails."""
    settled = set[int]()
    tries = _halves(named, settled)
    for _ in range(_MOST_TRIES):
        if (smaller := next(tries, None)) is None:
            break
        if _fails(operator, smaller, settings):
            named, tries = smaller, _halves(smaller, settled)
    return named


def draft_of(failure: Failure, result: Result, settings: Settings) -> Draft:
    named = shrunk(failure.operator, failure.named, settings)
    arguments = Arguments.of(None, (), named)
    arrays = {form.name: x for form, x in zip(arguments.template.forms, arguments.arrays, strict=True)}
    # One tensor may be passed twice, as in x * x.
    arrays |= {k: arrays[x.name] for k, x in arguments.template.kwargs.items() if torch.is_tensor(named[k])}
    params = {k: str(x) for k, x in named.items() if not tensors_in(x) and k not in (ANCHOR, "device")}
    about = replace(result, op=failure.operator.__name__, mode="forward")
    return Draft(about, None, settings, {"params": params} if params else {}, {"inputs": arrays})
