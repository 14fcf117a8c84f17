"""The oracle over a function of rows. It is not compiled: every element is worked out in mpmath."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from math import isfinite, nan, prod
from typing import Any, TypeAlias

import numpy as np

from ...core.call import Array, Budget, Call, Check, Target
from ..inputs.draw import Draw
from ..numbers.exact import PRECISIONS, Exact
from ..numbers.tiers import Tier, as_double
from ..oracle import Affords, Expected, Oracle, Standard, T, U
from .calculus import Missing, Solve
from .definition import Declaration
from .handover import exact
from .inputs import batch_shape, calls, out_shape
from .rows import Answer, Task

# A task, the output that it belongs to, and the flat places there to which its answers add.
Share: TypeAlias = tuple[Task, int, Sequence[int]]
_KEPT = 2**17  # answers


def _key(call: Call) -> object:
    return call.fmt, call.mode, repr(call.params), *((x.shape, x.tobytes()) for x in call.arrays)


def _number(answers: Sequence[Answer], field: int) -> Exact:
    """The sum of one field: NaN if any answer is unspecified."""
    if any(answer.value is Missing.UNSPECIFIED for answer in answers):
        return Exact.of(nan)
    return sum((exact(answer[field], PRECISIONS[0]) for answer in answers), Exact.of(0))


class Defined(Oracle):
    compiled = False
    affords = Affords(call=256, model=96)
    signed_zeros = False  # mpmath has none

    def __init__(self, declared: Declaration, solve: Solve, default_samples: int) -> None:
        self.declared, self.solve, self.default_samples = declared, solve, default_samples
        self.name = declared.name
        self._answers: dict[Task, list[Answer]] = {}
        self._last: tuple[object, Sequence[Expected]] = None, ()

    def budget(self, check: Check, output: str, allow: frozenset[str], target: Target) -> Budget:
        if check.fmt.bits >= 32:
            ulps, why = 16, "sums and a few functions"
        elif check.mode == "forward":
            ulps, why = 1, "worked out in float32 and rounded"
        else:
            ulps, why = 2, "a few roundings"
        return Budget(ulps, "terms", f"the default for a reference: {why}; --max-ulp sets another")

    def _shares(self, call: Call) -> Iterator[Share]:
        about, params = self.declared, tuple(call.params.items())
        batch = batch_shape(about, [x.shape for x in call.inputs])

        def by_place(x: Array, row: bool) -> list[tuple[Any, ...]]:
            x = x if row else x[..., None]
            rows = np.broadcast_to(x, (*batch, x.shape[-1])).reshape(prod(batch), x.shape[-1])
            return list(map(tuple, rows.tolist()))

        def columns(arrays: Sequence[Any]) -> list[Any]:
            return list(zip(*map(by_place, arrays, about.rows), strict=True))

        inputs = columns([as_double(x) for x in call.inputs])
        if call.mode != "vjp":
            tangents = columns([as_double(t) for t in call.arrays[len(call.inputs) :]]) or [()] * len(inputs)
            shape = out_shape(about, [x.shape for x in call.inputs])
            places = by_place(np.arange(prod(shape)).reshape(shape), about.gives_row)
            yield from (
                (Task(call.fmt, params, *x), 0, at) for *x, at in zip(inputs, tangents, places, strict=True)
            )
            return
        grads = by_place(as_double(call.grad), about.gives_row)
        owners = columns([np.arange(x.size).reshape(x.shape) for x in call.inputs])
        for rows, grad, owner in zip(inputs, grads, owners, strict=True):
            still = tuple((0.0,) * len(row) for row in rows)
            for k, places_in_row in enumerate(owner):
                for j, place in enumerate(places_in_row):
                    unit = (*still[k][:j], 1.0, *still[k][j + 1 :])
                    yield Task(call.fmt, params, rows, (*still[:k], unit, *still[k + 1 :]), grad), k, [place]

    def _learn(self, tasks: Sequence[Task]) -> None:
        if len(self._answers) > _KEPT:
            self._answers = {task: self._answers[task] for task in tasks if task in self._answers}
        new = [task for task in dict.fromkeys(tasks) if task not in self._answers and _finite(task)]
        self._answers.update(zip(new, self.solve(new) if new else (), strict=True))

    def spread(self, work: Callable[[T], U], items: Sequence[Any]) -> Sequence[U]:
        """The items are elements. All cores work out their calls first, so `work` only looks them up."""
        focused = {_key(item.call): item.call for item in items}
        self._learn([task for call in focused.values() for task, _, _ in self._shares(call)])
        return [work(item) for item in items]

    def expected(self, tier: Tier, call: Call, standard: Standard) -> Sequence[Expected | None]:
        if self._last[0] != (key := _key(call)):  # each element of a row asks for the whole row
            self._last = key, self._work_out(call)
        return self._last[1]

    def _work_out(self, call: Call) -> list[Expected]:
        shares, shapes = list(self._shares(call)), [x.shape for x in call.inputs]
        shapes = shapes if call.mode == "vjp" else [out_shape(self.declared, shapes)]
        if any(task not in self._answers for task, _, _ in shares):
            self._learn([task for task, _, _ in shares])
        found: list[list[list[Answer]]] = [[[] for _ in range(prod(shape))] for shape in shapes]
        for task, output, places in shares:
            for place, answer in zip(
                places, self._answers.get(task, [Answer(Missing.UNSPECIFIED)] * len(places)), strict=True
            ):
                found[output][place].append(answer)

        def numbers(output: int, field: int) -> Array:
            return np.array([_number(x, field) for x in found[output]], object).reshape(shapes[output])

        return [Expected(numbers(k, 0), numbers(k, 1)) for k in range(len(shapes))]

    def focus(self, call: Call, output: int, index: int) -> tuple[Call, int]:
        about, shapes = self.declared, [x.shape for x in call.inputs]
        batch = batch_shape(about, shapes)
        own, row = (
            (shapes[output], about.rows[output])
            if call.mode == "vjp"
            else (out_shape(about, shapes), about.gives_row)
        )
        outer, within = divmod(index, own[-1] if row else 1)
        own = (1,) * (len(batch) + row - len(own)) + own[: len(own) - row]
        # A broadcast input's gradient takes in every row that shares it.
        key = [
            slice(at, at + 1) if n == m else slice(None)
            for at, n, m in zip(np.unravel_index(outer, own), own, batch, strict=True)
        ]

        def cut(x: Array, row: bool) -> Array:
            axes = zip(key[len(batch) + row - x.ndim :], x.shape, strict=False)
            return x[*(slice(None) if n == 1 else at for at, n in axes), ...].copy()

        small = replace(
            call,
            inputs=tuple(map(cut, call.inputs, about.rows)),
            tangents=tuple(map(cut, call.arrays[len(call.inputs) :], about.rows)) if call.tangents else (),
            grads=tuple(cut(g, about.gives_row) for g in call.grads if g is not None),
        )
        return small, within

    def smooth(self, call: Call) -> bool:
        return False  # its derivatives are finite differences already

    def generate(self, draw: Draw) -> Iterator[Call]:
        return calls(self.declared, draw, draw.samples == self.default_samples)


def _finite(task: Task) -> bool:
    rows = (*task.inputs, *task.tangents, task.grad)
    return all(task.inputs) and all(isfinite(x) for row in rows for x in row)
