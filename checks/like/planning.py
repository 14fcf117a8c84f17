"""From ops and references to jobs, for `lastbit check` and `lastbit.check` alike.

Built-in ops come this way too, so the tracers are imported only where there is a reference.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from ...core.call import LIKE_CLASSES, Params
from ...core.errors import InputError
from ...oracles.bundled import HOMES
from ..adapters.load import Direct, load
from ..adapters.spec import Spec
from ..implementation import Implementation
from ..job import Job
from ..plan import plan
from ..settings import Settings

if TYPE_CHECKING:
    from ...oracles.like.oracle import Like
    from .named import Reference


class Source(Protocol):
    """A reference, however it was named."""

    def oracle(self, params: Params, settings: Settings, derived: bool) -> tuple[Like, Params]: ...
    def kernel(self, spec: Any, oracle: Like) -> Implementation: ...


class Planned(NamedTuple):
    jobs: list[Job]  # each check on each kernel in turn
    oracles: dict[str, Like]  # of the references, by op


def bundled_among(ops: Sequence[str], sizes: Mapping[str, int], wrt: Sequence[str]) -> dict[str, Reference]:
    if names := [name for name in dict.fromkeys(ops) if name in HOMES]:
        from .bundled import references

        return references(names, sizes, wrt)
    if sizes or wrt:
        raise InputError("sizes and wrt go with a reference: name a bundled one as the op, or your own")
    return {}


@contextmanager
def planned(
    ops: Sequence[str],
    references: Sequence[Source],
    specs: Sequence[Spec | Direct],
    dtypes: Sequence[str],
    modes: Sequence[str],
    params: Params,
    settings: Settings,
    usual_inputs: bool,
) -> Iterator[Planned]:
    """The references are ops meanwhile. With `usual_inputs` they take their own default input classes."""
    jvp, vjp = specs[0].jvp, specs[0].vjp
    around = replace(settings, inputs=LIKE_CLASSES) if usual_inputs else settings
    traced: dict[str, tuple[Source, Like]] = {}
    with ExitStack() as stack:
        for reference in references:
            from .subject import registered

            oracle, params = reference.oracle(params, around, bool(jvp or vjp or set(modes) - {"forward"}))
            stack.enter_context(registered(oracle))
            traced[oracle.name] = reference, oracle

        @cache
        def kernel(place: int, op: str | None) -> Implementation:
            impl = traced[op][0].kernel(specs[place], traced[op][1]) if op else load(specs[place])
            return stack.enter_context(closing(impl))

        jobs = [
            Job(kernel(place, check.op), check, around)
            if check.op in traced
            else Job(kernel(place, None), check, settings)
            for check in plan([*ops, *traced], dtypes, modes, params, jvp is not None)
            for place in range(len(specs))
        ]
        yield Planned(jobs, {op: oracle for op, (_, oracle) in traced.items()})
