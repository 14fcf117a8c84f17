"""`check` and `assert_accurate`: the pipeline of `lastbit check`, from Python."""

from collections.abc import Callable, Iterable, Sequence
from math import inf
from typing import Any

import numpy as np

from .checks.adapters.dynamo import clean_slate
from .checks.adapters.load import load, wrap
from .checks.adapters.spec import Spec
from .checks.driver import drive
from .checks.job import Job
from .checks.plan import plan
from .checks.results import Result
from .checks.settings import Settings
from .core import formats
from .core.call import INPUT_CLASSES, TARGETS, Target
from .core.errors import InputError, unknown
from .oracles.conventions import read_conventions

Function = Callable[..., Any]


def _names(given: Any) -> list[str]:
    """One name, several with commas, or a list. A dtype may be NumPy's, PyTorch's or JAX's."""
    if given is None:
        return []
    if isinstance(given, str):
        return [name.strip() for name in given.split(",")]
    if isinstance(given, list | tuple | set | frozenset):
        return [name for item in given for name in _names(item)]
    return [np.dtype(given).name if isinstance(given, type) else str(given).removeprefix("torch.")]


def check(
    op: str | Iterable[str] | None = None,
    impl: str | Function = "engine",
    *,
    dtype: Any = None,
    mode: str | Iterable[str] | None = None,
    inputs: str | Iterable[str] = INPUT_CLASSES,
    samples: int = Settings.samples,
    seed: int = Settings.seed,
    exhaustive: bool = False,
    search: float | None = None,
    range: tuple[float, float] | None = None,
    shape: Sequence[int] | Sequence[Sequence[int]] | None = None,
    out_dtype: Any = None,
    max_ulp: float | None = None,
    allow: str | Iterable[str] = (),
    deterministic: bool = False,
    target: Target = "cpu",
    arrays: str = "numpy",
    jvp: Function | None = None,
    vjp: Function | None = None,
    reference: str | Function | None = None,
    **params: Any,
) -> list[Result]:
    """A result for each op, dtype, mode, param set and output. The keywords are `lastbit check`'s options.

    `impl` is a function, or a name as for `--impl`. Any other keyword is a param of the op.
    """
    if target not in TARGETS:
        raise unknown("target", target, TARGETS)
    if not isinstance(samples, int | np.integer) or samples < 1:
        raise InputError(f"samples must be a whole number above 0, not {samples!r}")
    for name, number in (("max_ulp", max_ulp), ("search", search)):
        if number is not None and not 0 <= number < inf:
            raise InputError(f"{name} must be a finite number that is not negative, not {number!r}")
    if isinstance(impl, str) and (jvp or vjp):
        raise InputError("jvp and vjp go with a function as impl, not with a name")
    shapes: Any = () if shape is None else shape if shape and np.ndim(shape[0]) else [shape]
    settings = Settings(
        inputs=tuple(_names(inputs)),
        samples=int(samples),
        seed=seed,
        exhaustive=exhaustive,
        search=search,
        range=range,
        shapes=tuple(tuple(map(int, one)) for one in shapes),
        out_format=formats.find(_names(out_dtype)[0]) if out_dtype else None,
        max_ulp=max_ulp,
        allow=read_conventions(_names(allow)),
        deterministic=bool(deterministic),
    )
    ops = _names(op)
    if reference is not None:
        from .checks.reference import register_reference

        ops.append(register_reference(reference))
    checks = plan(ops, _names(dtype), _names(mode), params)
    if isinstance(impl, str):
        kernel = load(Spec(impl, target, arrays))
    else:
        kernel = wrap(impl, target=target, arrays=arrays, jvp=jvp, vjp=vjp)
    with clean_slate():
        return drive([Job(kernel, one, settings) for one in checks])


def assert_accurate(op: str | None, impl: str | Function, **options: Any) -> list[Result]:
    """`check`, but raises `AssertionError` with the report unless it passes.

    A skipped check fails too, where nothing else ran of a dtype or mode that was asked for.
    """
    __tracebackhide__ = True
    from .cli.render.failure import failure_text

    results = check(op, impl, **options)
    wrong = [r for r in results if r.verdict not in ("pass", "skipped")]
    for key in ("op", *(key for key in ("dtype", "mode") if options.get(key) is not None)):
        ran = {getattr(r, key) for r in results if r.verdict != "skipped"}
        wrong += [r for r in results if getattr(r, key) not in ran and r not in wrong]
    if wrong:
        raise AssertionError("\n\n".join(failure_text(r, None) for r in wrong))
    return results
