"""The pipeline of `lastbit check`, from Python: as results, and as assertions for a test."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from math import inf
from typing import TYPE_CHECKING, Any

import numpy as np

from .checks.adapters.dynamo import clean_slate
from .checks.adapters.load import Direct
from .checks.adapters.spec import Spec
from .checks.driver import drive
from .checks.like.planning import Source, bundled_among, planned
from .checks.plan import blocks
from .checks.results import Result
from .checks.settings import Settings
from .checks.sweeps.workers import workers
from .core import formats
from .core.call import INPUT_CLASSES, TARGETS, Target
from .core.errors import InputError, unknown
from .oracles.bundled import op_name
from .oracles.conventions import read_conventions

if TYPE_CHECKING:
    from .cli.audit import Run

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


def _refuse_tolerances(options: Mapping[str, Any]) -> None:
    if names := [name for name in ("rtol", "atol") if name in options]:
        raise InputError(
            f"there is no {' or '.join(names)} to choose: the reference gives each element its own"
        )


def check(
    op: str | Iterable[str] | Function | None = None,
    impl: str | Function | None = None,
    *,
    dtype: Any = None,
    mode: str | Iterable[str] | None = None,
    inputs: str | Iterable[str] | None = None,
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
    like: Function | None = None,
    args: Sequence[Any] | Function | None = None,
    kwargs: Mapping[str, Any] | None = None,
    sizes: Mapping[str, int] | None = None,
    wrt: str | Iterable[str] | None = None,
    grad: Any = None,
    **params: Any,
) -> list[Result]:
    """A result for each op, dtype, mode, param set and output. The keywords are `lastbit check`'s options.

    `impl` is a function, or a name as for `--impl`; the engine by default. With `reference` or `like` there
    is no op to name, so the function may come first. Any other keyword is a param of the op.
    """
    if callable(op):
        if impl is not None or (reference is None and like is None):
            raise InputError(
                "name the op before the kernel, as in ('div', kernel), or give a reference by its "
                "keyword, as in (kernel, like=f, args=...) or (kernel, reference=f)"
            )
        op, impl = None, op
    impl = "engine" if impl is None else impl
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
        inputs=INPUT_CLASSES if inputs is None else tuple(_names(inputs)),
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
    spec = Spec(impl, target, arrays) if isinstance(impl, str) else Direct(impl, target, arrays, jvp, vjp)
    references: list[Source]
    if like is not None:
        if op or reference or not isinstance(spec, Direct):
            raise InputError("like takes a function as impl, and neither an op nor a reference in mpmath")
        from .checks.like.subject import Passed

        passed, spec = Passed(like, args, kwargs or {}, sizes, _names(wrt), grad).beside(spec)
        ops, references = [], [passed]
    else:
        if any(x is not None for x in (args, kwargs, grad)):
            raise InputError("args, kwargs and grad go with a reference: name it with like")
        own = []
        if reference is not None:
            from .checks.reference import register_reference

            own.append(register_reference(reference))
        ops = [*map(op_name, _names(op)), *own]
        references = [*bundled_among([x for x in ops if x not in own], sizes or {}, _names(wrt)).values()]
    if references:
        _refuse_tolerances(params)
    chosen = _names(dtype), _names(mode), params
    with planned(ops, references, [spec], *chosen, settings, inputs is None) as work, clean_slate():
        each = dict(enumerate(map(blocks, work.jobs)))
        with workers([spec], work.jobs, each, own_process=False) as runner:
            return drive(work.jobs, each, runner)


def _asserted(results: list[Result], named: Iterable[str], settings: Settings) -> list[Result]:
    """A skipped check fails too, where nothing else ran of an op, dtype or mode that was `named`."""
    __tracebackhide__ = True
    wrong = [r for r in results if r.verdict not in ("pass", "skipped")]
    for key in named:
        ran = {getattr(r, key) for r in results if r.verdict != "skipped"}
        wrong += [r for r in results if getattr(r, key) not in ran and r not in wrong]
    if wrong:
        from .cli.render.verdict import assertion_text

        raise AssertionError(assertion_text(wrong, settings))
    return results


def assert_accurate(
    op: str | Function | None = None, impl: str | Function | None = None, **options: Any
) -> list[Result]:
    """`check`, but raises `AssertionError` with the report unless it passes."""
    __tracebackhide__ = True
    if impl is None and not callable(op):  # the engine would pass in the place of a forgotten kernel
        raise InputError("assert_accurate needs the kernel to check: give it as impl")
    named = ["op", *(key for key in ("dtype", "mode") if options.get(key) is not None)]
    return _asserted(check(op, impl, **options), named, Settings(seed=options.get("seed", Settings.seed)))


def assert_like(
    kernel: Function,
    reference: Function,
    args: Sequence[Any] | Function,
    kwargs: Mapping[str, Any] | None = None,
    **options: Any,
) -> list[Result]:
    """Runs the kernel on `args` and on inputs around them. It must be as good as the reference as written.

    `args` is a tuple, or a function that makes one and whose integer keyword defaults are sizes.
    The options are those of `check`.
    """
    __tracebackhide__ = True
    return assert_accurate(impl=kernel, like=reference, args=args, kwargs=kwargs, **options)


def assert_close(
    got: Any,
    reference: Function,
    args: Sequence[Any] | Function,
    kwargs: Mapping[str, Any] | None = None,
    *,
    allow: str | Iterable[str] = (),
    out_dtype: Any = None,
    grad: Any = None,
    **others: Any,
) -> list[Result]:
    """`got`, one array or several, must be as good as `reference(*args, **kwargs)` is as written.

    After a backward pass from the gradient `grad`, the `.grad` of each tensor in `args` is judged too.
    """
    __tracebackhide__ = True
    from .checks.like import subject
    from .checks.like.held import held_jobs

    _refuse_tolerances(others)
    for name in others:
        raise unknown("option of assert_close", name, ("allow", "out_dtype", "grad"))
    if callable(args):  # once, and unseeded: it must give the arguments that `got` came from
        args = args()
    out_format = formats.find(_names(out_dtype)[0]) if out_dtype else None
    settings = Settings(("given",), allow=read_conventions(_names(allow)), out_format=out_format)
    oracle = subject.oracle_of(reference, args, kwargs, settings, grad=grad)
    with subject.registered(oracle):
        return _asserted(drive(held_jobs(oracle, got, settings)), ["op"], settings)


def audit(
    *, like: Mapping[type, Any] | None = None, allow: str | Iterable[str] = ()
) -> "AbstractContextManager[Run]":
    """`with audit() as run:` judges every operator that PyTorch runs inside, on the inputs that it gets.

    `like` has a reference for each class of modules that is to be checked whole. It takes the module's
    arguments, after the module itself if it needs that.
    """
    from .checks.adapters.arrays import library

    library("torch")
    from .cli.audit import auditing

    return auditing(like or {}, read_conventions(_names(allow)))
