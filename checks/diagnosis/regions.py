"""Where a failure lives: at which sizes or magnitudes. Each statement holds for every failure seen."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ...core.call import Array, Call
from ...core.formats import of
from ...core.ops import SIGNATURES
from ...oracles.inputs.sizes import TILES
from ...oracles.numbers.tiers import as_double
from .evidence import Exhibit, Trial

# A fault that strikes at random spares small calls too. So the calls that passed count only if they hold
# enough elements for this many failures.
_EXPECTED_FAILURES = 10
_MOSTLY = 0.75
Trait = tuple[str, Callable[[Call], bool]]


def _size(call: Call) -> int:
    return max(x.size for x in call.arrays)


def _longest(call: Call) -> int:
    return max((n for x in call.inputs for n in x.shape), default=1)


def _rank(call: Call) -> int:
    return max(x.ndim for x in call.inputs)


def _traits(failing: Sequence[Call], usual: Call) -> Iterator[Trait]:
    """The more telling ones come first."""
    if usual.params:
        along = ", ".join(
            f"{name}={value}" for name, value in usual.params.items() if value != failing[0].params[name]
        )
        yield f"along other axes than {along}", lambda call: call.params != usual.params
    yield "on arrays that are not contiguous", lambda call: not all(x.flags.c_contiguous for x in call.arrays)
    if usual.inputs[1:] and len({x.shape for x in usual.inputs}) == 1:
        yield "where an input is broadcast", lambda call: len({x.shape for x in call.inputs}) > 1
    low, high = min(map(_rank, failing)), max(map(_rank, failing))
    yield f"at rank {low} or more", lambda call: _rank(call) >= low
    yield f"at rank {low}", lambda call: _rank(call) == low == high
    least, most, size = min(map(_longest, failing)), max(map(_longest, failing)), min(map(_size, failing))
    if least >= TILES[0]:  # that tiny calls pass says nothing of a kernel's paths
        yield f"with an axis of {least:,} or more", lambda call: _longest(call) >= least
        yield f"on arrays of {size:,} elements or more", lambda call: _size(call) >= size
        between = f"{least:,}" if least == most else f"{least:,} to {most:,}"
        yield f"where the longest axis has {between}", lambda call: least <= _longest(call) <= most
    for tile in TILES:
        yield f"at lengths that are multiples of {tile}", lambda call, n=tile: _longest(call) % n == 0  # type: ignore[misc]
        yield f"at lengths that are no multiple of {tile}", lambda call, n=tile: _longest(call) % n != 0  # type: ignore[misc]


def sizes(trials: Sequence[Trial], every_failure: Sequence[Call]) -> str | None:
    """`trials` are all the calls of one block, whose values are alike and whose shapes differ."""
    trials = [trial for trial in trials if trial.count]
    failing, passing = [x for x in trials if x.fails], [x for x in trials if not x.fails]
    if not failing:
        return None
    rate, best = np.median([x.failure_count / x.count for x in failing]), None
    for text, holds in _traits(every_failure, trials[0].call):
        spared = [x for x in passing if not holds(x.call)]
        unexplained = len(passing) - len(spared)
        if (
            all(map(holds, every_failure))
            and rate * sum(x.count for x in spared) >= _EXPECTED_FAILURES
            and len(failing) >= _MOSTLY * (len(failing) + unexplained)
            and (best is None or unexplained < best[0])
        ):
            best = unexplained, text
    return best and f"only {best[1]}"


def _not_finite(name: str, bad: Array) -> str | None:
    if np.isfinite(bad).any():
        return None
    nan = np.isnan(bad)
    return f"{name} is {'NaN' if nan.all() else 'not finite' if nan.any() else 'infinite'}"


def _spans(name: str, values: Array, failed: Array) -> Iterator[tuple[str, Array]]:
    """Statements that hold at every failure, each with the elements at which it holds."""
    if not np.isnan(bad := values[failed]).any():
        if values.dtype.kind == "f" and (bad.min() > 0 or bad.max() < 0):
            yield _between(name, values, failed)
        yield _between(f"the size of {name}" if " " in name else f"|{name}|", abs(values), failed)


def _between(name: str, values: Array, failed: Array) -> tuple[str, Array]:
    low, high = values[failed].min(), values[failed].max()
    seen = values[np.isfinite(values)]
    # An end that no judged value lies beyond is no limit of the fault's.
    if low == high:
        span = f"{low:.3g}"
    elif low <= seen.min(initial=low) and seen.max(initial=high) <= high < np.inf:
        span = "finite"
    elif high >= seen.max(initial=high):
        span = f"{low:.3g} or more"
    elif low <= seen.min(initial=low):
        span = f"{high:.3g} or less"
    else:
        span = f"from {low:.3g} to {high:.3g}"
    return f"{name} is {span}", (values >= low) & (values <= high)


def magnitudes(exhibits: Sequence[Exhibit]) -> str | None:
    """The input, direction or result whose values set the failing elements apart best, if one does."""
    if not exhibits or not all(x.flat and x.fmt.floating for x in exhibits):
        return None
    call = exhibits[0].call
    op = SIGNATURES[call.op]
    directions = {
        "forward": [],
        "jvp": [f"d{name}" for name in op.tangent_names],
        "vjp": ["grad"] * len(call.grads),
    }
    columns = {
        name: np.concatenate([as_double(x.call.arrays[k]) for x in exhibits])
        for k, name in enumerate([*op.input_names, *directions[call.mode]])
        if of(call.arrays[k].dtype).floating
    }
    columns["the exact result"] = np.concatenate([x.exact for x in exhibits])
    failed, judged = (np.concatenate([getattr(x, key) for x in exhibits]) for key in ("failed", "judged"))
    # Such values are so rare that this is no chance.
    if rare := next(filter(None, (_not_finite(name, x[failed]) for name, x in columns.items())), None):
        return f"only where {rare}"
    passed = judged & ~failed
    spans = [span for name, values in columns.items() for span in _spans(name, values, failed)]
    text, inside = min(spans, key=lambda span: (span[1] & passed).sum(), default=("", judged))
    rate = failed.sum() / max((inside & judged).sum(), 1)
    spared = (passed & ~inside).sum()
    return (
        f"only where {text}" if rate * spared >= _EXPECTED_FAILURES and 4 * spared >= passed.sum() else None
    )
