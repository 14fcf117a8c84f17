"""Calls that take the whole check against a reference: a module that has one, and an operator that fails."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ...core.call import Array
from ...oracles.graph.arguments import is_module
from ...oracles.like.example import seeded
from ...oracles.like.modules import Functional, is_module_class
from ..adapters.arrays import Arrays
from ..driver import drive
from ..explain import explain
from ..job import Block, Given, Job
from ..like import subject
from ..like.held import Held, held_jobs
from ..like.kernel import LikeKernel
from ..results import Outcome, Result, Tally
from ..run import run_block
from ..settings import Settings
from .calls import Judgement, Pending

Function = Callable[..., Any]


def _takes_the_module(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    with suppress(ValueError):  # a compiled function may have no signature
        try:
            bound = inspect.signature(function).bind(*args, **kwargs)
        except TypeError:
            return True
        return next(iter(bound.signature.parameters), "") in ("self", "module")
    return False


def reference_for(module: Any, given: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Functional:
    """`given` is a function, which may take the module first; a module; or a class, for its `forward`."""
    if is_module(given):
        Functional(module).refuse_other((found := Functional(given)).layout)
        return found
    function = given.forward if is_module_class(given) else given
    takes = _takes_the_module(function, args, kwargs)
    return Functional(module, function if takes else lambda _, /, *args, **kwargs: function(*args, **kwargs))


def check_values(
    reference: Function, args: Any, kwargs: Mapping[str, Any], got: Any, settings: Settings
) -> list[Result]:
    oracle = subject.oracle_of(reference, args, kwargs, settings)
    with subject.registered(oracle):
        return drive(held_jobs(oracle, got, settings))


def check_failure(
    pending: Pending, outputs: Mapping[str, Array], settings: Settings, explained: bool
) -> Tally:
    """The worst output of a call that fails. Only if it is `explained` is it a `Result`, with a cause."""
    oracle = subject.oracle_of(pending.operator, (), pending.as_it_was(), settings)
    got = pending.blanks() | dict(outputs)
    with subject.registered(oracle):
        call = subject.example_call(oracle)
        job = Job(
            Held("cpu", Arrays("cpu")), call.check, settings, [Given(call, outputs=tuple(got.values()))]
        )
        tallies = run_block(job, Block("given", 0)).tallies
        named = dict(zip(got, tallies, strict=True))
        worst = max(
            (named[k] for k in outputs), key=lambda k: (bool(tallies[k].failures), tallies[k].max_share or 0)
        )
        if not explained:
            return tallies[worst]
        outcome = Outcome({k: x if k == worst else Tally() for k, x in tallies.items()})
        return next(r for r in explain(job, [("given", outcome)]) if r.output == worst)


def check_gradients(
    module: Any, reference: Functional, args: Any, kwargs: Mapping[str, Any], grads: Any, settings: Settings
) -> list[Result]:
    """The module runs again on copies, since other modules may add to the gradients of its inputs."""
    oracle = subject.oracle_of(reference, args, kwargs, settings, grad=tuple(grads))
    with subject.registered(oracle), seeded(0):
        kernel = LikeKernel(type(module).__name__, subject.calling_of(oracle), Functional(module), None, None)
        call = oracle.with_gradients(subject.example_call(oracle))
        return drive([Job(kernel, call.check, settings, [Given(call)])])


def summed(results: Sequence[Tally]) -> Judgement:
    found = Judgement()
    for own in results:
        found.tally.merge(replace(own, worst=None, examples={}, failed_on=[]))
    return found
