"""Oracles whose op is a few nodes of a graph, from which its derivatives, values and slices all follow."""

from __future__ import annotations

import json
import sys
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from ..core.call import Array, Call, Mode, Shape
from ..core.formats import F64
from .graph import derivatives
from .graph.boxes import Box, cut, element, needed, tiles, whole
from .graph.nodes import Node, argument
from .graph.parts import LONG, PART, OneGradient, Part, is_wanted, places_of
from .numbers.tiers import Tier
from .oracle import Expected, Oracle, Standard


class Derived(NamedTuple):
    """The graph of one call."""

    leaves: Sequence[Node]  # one for each of `Call.arrays`
    value: Node  # of the forward pass
    outputs: Sequence[Node]  # what the call gives back


@lru_cache(maxsize=1024)
def derived(
    forward: Callable[..., Node],
    mode: Mode,
    shapes: tuple[Shape, ...],
    params: str = "{}",
    direction: Callable[..., Node] | None = None,
) -> Derived:
    """`params` is in JSON. No step rounds, so one graph in float64 serves every dtype."""
    inputs, keywords = [argument(k, shape, F64) for k, shape in enumerate(shapes)], json.loads(params)
    value = forward(*inputs, **keywords)
    if mode == "forward":
        return Derived(inputs, value, [value])
    given = [
        argument(k, x.shape, F64) for k, x in enumerate(inputs if mode == "jvp" else [value], len(inputs))
    ]
    used = [direction(t, *inputs, **keywords) for t in given] if direction else given
    if mode == "jvp":
        return Derived(inputs + given, value, derivatives.jvp([value], dict(zip(inputs, used, strict=True))))
    return Derived(inputs + given, value, derivatives.vjp([value], used, inputs))


def focused(call: Call, graph: Derived, output: int, index: int) -> Call:
    """The small call that determines one element. It keeps the ranks, since a kernel may take no others."""
    if not all(x.size for x in call.arrays):
        return call
    small = sliced(call, graph, output, element(graph.outputs[output].shape, index))
    return small.map(lambda x: x if x.size > LONG and x.flags.c_contiguous else x.copy())


def sliced(call: Call, graph: Derived, output: int, box: Box) -> Call:
    """The call that determines a box of one output, on views of the arrays."""
    inputs = graph.leaves[: len(call.inputs)]
    if call.mode == "vjp":  # a gradient need not depend on its own input, which must still hold its place
        boxes = needed({graph.outputs[output]: box, inputs[output]: box})
        boxes = needed({graph.value: boxes[graph.leaves[-1]]}) | boxes  # any other input fits the gradient
    else:
        boxes = needed({graph.value: box})

    def each(arrays: Sequence[Array | None], leaves: Sequence[Node]) -> tuple[Array, ...]:
        pairs = zip(arrays, leaves, strict=False)
        return tuple(cut(x, boxes[leaf]) for x, leaf in pairs if x is not None)

    return replace(
        call,
        inputs=each(call.inputs, inputs),
        tangents=each(call.tangents, inputs),
        grads=each(call.grads, graph.leaves[-1:]),
    )


class Graphed(Oracle):
    # From a node for each input, then the params as keywords: the output's node.
    forward: Callable[..., Node]
    # From a tangent or a gradient, and then the same: another that gives the same derivative.
    direction: Callable[..., Node] | None = None

    @abstractmethod
    def held(self, tier: Tier, call: Call, standard: Standard, output: int, index: int | None) -> Expected:
        """An output's exact values, with their bounds. Given a flat index, it may give only that element."""

    def graph(self, call: Call, longest: int = sys.maxsize) -> Derived:
        """With no axis beyond `longest`. Where `Tiered` allows that, it saves building one for each call."""
        shapes = tuple(tuple(min(n, longest) for n in x.shape) for x in call.inputs)
        return derived(self.forward, call.mode, shapes, json.dumps(dict(call.params)), self.direction)

    def _output(self, tier: Tier, call: Call, standard: Standard, output: int, index: int | None) -> Expected:
        if not all(x.size for x in call.arrays):  # then there is no element, or each is a sum of nothing
            shape = self.graph(call).outputs[output].shape if index is None else ()
            return Expected(tier.load(np.zeros(shape, call.fmt.dtype)), slack=np.zeros(()))
        with np.errstate(all="ignore"):
            return self.held(tier, call, standard, output, index)

    def expected(self, tier: Tier, call: Call, standard: Standard) -> Sequence[Expected | None]:
        count = len(call.inputs) if call.mode == "vjp" else 1
        return [
            self._output(tier, call, standard, k, None) if is_wanted(call, k) else None for k in range(count)
        ]

    def expected_at(
        self, tier: Tier, call: Call, standard: Standard, output: int, index: int
    ) -> tuple[Expected | None, int]:
        found = self._output(tier, call, standard, output, index)
        return found, index if found.value.size > 1 else 0

    def boxes(self, call: Call, shape: Shape) -> Iterable[Box]:
        """The boxes of an output of this shape that are judged together."""
        return tiles(whole(shape), PART * prod(shape) // max(x.size for x in call.arrays))

    def parts(self, call: Call, outputs: Collection[int]) -> Iterator[Part]:
        if not all(x.size for x in call.arrays):
            yield from super().parts(call, outputs)
            return
        graph = self.graph(call)
        for k in outputs:
            shape = graph.outputs[k].shape
            for box in self.boxes(call, shape):
                yield Part(OneGradient.of(sliced(call, graph, k, box), k), {k: places_of(box, shape)})

    def focus(self, call: Call, output: int, index: int) -> tuple[Call, int]:
        shape = self.graph(call).outputs[output].shape
        small = focused(call, self.graph(call), output, index)
        # Along each axis the small call gives all of the output, or just the element.
        own = self.graph(small).outputs[output].shape
        return small, int(np.ravel_multi_index(np.unravel_index(index, shape), own, "clip")) if own else 0
