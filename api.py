"""The pipeline of `lastbit check`, from Python: as results, and as assertions for a test."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from math import inf
from typing import Any

import numpy as np

from .checks.adapters.dynamo import clean_slate
from .checks.adapters.load import load, name_of, wrap
from .checks.adapters.spec import Spec
from .checks.driver import drive
from .checks.job import Job
from .checks.plan import plan
from .checks.results import Result
from .checks.settings import Settings
from .core import formats
from .core.call import INPUT_CLASSES, LIKE_CLASSES, TARGETS, Target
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


def _refuse_tolerances(options: Mapping[str, Any]) -> None:
    if names := [name for name in ("rtol", "atol") if name in options]:
        raise InputError(
            f"there is no {' or '.join(names)} to choose: the reference gives each element its own"
        )


def check(
    op: str | Iterable[str] | None = None,
    impl: str | Function = "engine",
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
        inputs=tuple(_names(inputs))
        if inputs is not None
        else INPUT_CLASSES
        if like is None
        else LIKE_CLASSES,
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
    if like is not None:
        if op or reference or not callable(impl):
            raise InputError("like takes a function as impl, and neither an op nor a reference in mpmath")
        _refuse_tolerances(params)
        from .checks.like import subject
        from .checks.like.kernel import LikeKernel
        from .oracles.like.modules import Functional, is_module

        if is_module(impl) and is_module(like):
            impl, like = Functional(impl), Functional(like)
            impl.refuse_other(like.layout)
            kwargs = {**(kwargs or {}), **like.state}
        derived = bool(jvp or vjp or set(_names(mode)) - {"forward"})
        oracle = subject.oracle_of(
            like, args, kwargs, settings, sizes=sizes, wrt=_names(wrt), grad=grad, derived=derived
        )
        with subject.registered(oracle), clean_slate():
            fused = LikeKernel(name_of(impl), subject.calling_of(oracle), impl, jvp, vjp)
            planned = subject.checks_of(oracle, _names(dtype), _names(mode), params, jvp is not None)
            return drive([Job(fused, one, settings) for one in planned])
    if any(x is not None for x in (args, kwargs, sizes, wrt, grad)):
        raise InputError("args, kwargs, sizes, wrt and grad go with a reference: name it with like")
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


def _asserted(results: list[Result], named: Iterable[str], settings: Settings) -> list[Result]:
    """A skipped check fails too, where nothing else ran of an op, dtype or mode that was `named`."""
    __tracebackhide__ = True
    wrong = [r for r in results if r.verdict not in ("pass", "skipped")]
    for key in named:
        ran = {getattr(r, key) for r in results if r.verdict != "skipped"}
        wrong += [r for r in results if getattr(r, key) not in ran and r not in wrong]
    if wrong:
        from .cli.render.failure import failure_text

        raise AssertionError("\n\n".join(dict.fromkeys(failure_text(r, None, settings) for r in wrong)))
    return results


def assert_accurate(op: str | None, impl: str | Function, **options: Any) -> list[Result]:
    """`check`, but raises `AssertionError` with the report unless it passes."""
    __tracebackhide__ = True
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
    return assert_accurate(None, kernel, like=reference, args=args, kwargs=kwargs, **options)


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
