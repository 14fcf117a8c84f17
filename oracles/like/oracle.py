"""The oracle of a user's reference, and the signature that its example gives it."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ...core.call import INPUT_CLASSES, Array, Budget, Call, Check, Mode, Params, Recipe, Shape, Target
from ...core.errors import InputError, unknown
from ...core.formats import BF16, F16, F32, F64, Format, of
from ...core.params import param_like
from ...core.signature import Due, Operand, Signature
from ..graph import derivatives, nodes
from ..graph.allowance.liberties import narrowed
from ..graph.arguments import Arguments
from ..graph.nodes import VIEWS, Graph, Node, ordered
from ..inputs.around import Around, fitted
from ..inputs.draw import Draw
from ..oracle import Oracle
from .example import Example, Sizes
from .quantisers import with_quantisers
from .scalars import traced


@dataclass(frozen=True, eq=False)
class _Traced(Signature):
    """What a call must give back follows from its graph, which may depend on the values of integers."""

    graph: Callable[[Call], Graph] = field(kw_only=True)

    def due(self, call: Call, widened: Format | None = None) -> list[Due | None]:
        if call.mode == "vjp":
            return super().due(call)
        pairs = zip(self.outputs, self.graph(call).outputs.values(), strict=True)
        return [
            Due(y.fmt, y.shape) if own.differentiable or call.mode == "forward" else None for own, y in pairs
        ]


def name_of(reference: Any) -> str:
    name = getattr(getattr(reference, "func", reference), "__name__", type(reference).__name__)
    return name if re.fullmatch(r"[\w.]+", str(name)) else "reference"


def depending(roots: Sequence[Node], on: Collection[Node]) -> set[Node]:
    """The nodes that have a derivative with respect to any of these."""
    found = set(on)
    for node in ordered(roots):
        if node.fmt.floating and node.op != "detach" and found.intersection(node.args):
            found.add(node)
    return found


class Like(Oracle):
    """`wrt` names the inputs whose derivatives are checked. `grads` are the user's, for the example."""

    classes = ("given", *INPUT_CLASSES)
    traced = True
    bundled = False
    # Whether the reference itself raises when it is really run, as on a probability above one.
    raises_on: Callable[[Call], bool]

    def __init__(
        self,
        example: Example,
        wrt: Collection[str] = (),
        grads: Sequence[Array] = (),
        out_format: Format | None = None,
    ) -> None:
        self.example, self.grads, self.out_format = example, grads, out_format
        self.sizes: Sizes = example.sizes
        self.name, self.template = name_of(example.reference), example.given.template
        floats = [
            form.name
            for form, x in zip(self.template.forms, example.given.arrays, strict=True)
            if of(x.dtype).floating
        ]
        for name in set(wrt).difference(floats):
            raise unknown("float array", name, floats)
        self.wrt = [form.place for form in self.template.forms if form.name in wrt]
        self._graphs: dict[object, Graph] = {}
        self._last: tuple[Sequence[Array], Params, Graph] | None = None

    def _graph(self, arrays: Sequence[Array], params: Params) -> Graph:
        key = tuple((x.shape, x.dtype) for x in arrays), repr(params)
        if key in self._graphs:
            return self._graphs[key]
        if self._last and self._last[0] is arrays and self._last[1] == params:
            return self._last[2]
        graph = traced(self.example.reference, Arguments(self.template, tuple(arrays), params))
        if not graph.outputs:
            raise InputError(f"the reference {self.name} returns no array, and changes none")
        if fmt := self.out_format:
            cast = {name: nodes.cast(y, fmt) if y.fmt.floating else y for name, y in graph.outputs.items()}
            graph = replace(graph, outputs=cast)
        if graph.specialised:
            self._last = arrays, params, graph
        else:
            self._graphs[key] = graph
        return graph

    def graph(self, call: Call) -> Graph:
        return self._graph(call.inputs, call.params)

    @cached_property
    def signature(self) -> Signature:
        example, given = self.example, self.example.given
        graph = self._graph(given.arrays, given.params)
        moving = depending(list(graph.outputs.values()), [graph.inputs[k] for k in self.wrt])

        def in_format(own: Format) -> Callable[[Format, Params], Format]:
            return lambda fmt, params: fmt if own is example.fmt else own

        def out_format(name: str) -> Callable[[Format, Params], Format]:
            return lambda fmt, params: (
                self._graph(example.arguments(fmt).arrays, given.params).outputs[name].fmt
            )

        def shapes(op: Signature, sizes: Sequence[Shape], params: Params) -> list[Shape]:
            zeros = [
                np.broadcast_to(np.zeros((), x.dtype), size)
                for x, size in zip(given.arrays, sizes, strict=True)
            ]
            return [y.shape for y in self._graph(zeros, params).outputs.values()]

        inputs = [
            Operand(
                form.name, in_format(x.fmt) if x.fmt.floating else x.fmt, constant=form.place not in self.wrt
            )
            for form, x in zip(self.template.forms, graph.inputs, strict=True)
        ]
        outputs = [
            Operand(name, out_format(name) if y.fmt.floating else y.fmt, constant=y not in moving)
            for name, y in graph.outputs.items()
        ]
        others = (BF16, F16, F32, F64) if example.fmt.floating else ()
        return _Traced(
            self.name,
            "defined by a reference",
            tuple(inputs),
            tuple(dict.fromkeys([example.fmt, *others])),
            shapes,
            {name: param_like(x) for name, x in given.params.items()},
            tuple(outputs),
            on_request=tuple(fmt for fmt in others if fmt is not example.fmt),
            graph=self.graph,
        )

    def forward(self, call: Call, allow: Collection[str]) -> list[Node]:
        outputs = list(self.graph(call).outputs.values())
        return narrowed(outputs) if "narrow-steps" in allow else outputs

    def roots(self, call: Call, outputs: Sequence[Node]) -> list[Node | None]:
        """One for each array that the call gives back, from the `forward` nodes. They read `call.arrays`."""
        op, inputs = self.signature, self.graph(call).inputs
        if call.mode == "forward":
            return list(with_quantisers(outputs))
        places = iter(range(len(inputs), len(call.arrays)))
        given = [
            None if x is None else nodes.argument(next(places), x.shape, of(x.dtype))
            for x in call.tangents or call.grads
        ]
        if call.mode == "vjp":
            grads = iter(derivatives.vjp(outputs, given, [inputs[k] for k in self.wrt]))
            return [next(grads) if own.differentiable else None for own in op.inputs]
        found = derivatives.jvp(outputs, {x: t for x, t in zip(inputs, given, strict=True) if t})
        return [y if own.differentiable else None for own, y in zip(op.outputs, found, strict=True)]

    def budget(self, check: Check, output: str, allow: frozenset[str], target: Target) -> Budget:
        return Budget(1, "allowance", "as good as the reference as written")

    def generate(self, draw: Draw) -> Iterator[Call]:
        return Around(draw, self, self.grads).calls()

    def remade(self, draw: Draw, recipe: Recipe) -> Call | None:
        """None at sizes that the reference does not take."""
        return Around(draw, self, self.grads).remade(recipe)

    def with_gradients(self, call: Call) -> Call:
        """The vjp of a forward call, with the user's gradients."""
        grads = iter(self.grads)
        return self.directed(call, "vjp", lambda like: fitted(next(grads, np.zeros(())), like))

    def may_refuse(self, call: Call) -> bool:
        resized = [x.shape for x in call.inputs] != [x.shape for x in self.example.given.arrays]
        return resized or bool(call.recipe and call.recipe.inputs != "given" and self.raises_on(call))

    # The rest serves the generator: see `around.Subject`.

    def example_call(self, draw: Draw, sizes: Sizes) -> Call:
        arguments, own = self.example.arguments(draw.fmt, sizes), self.example.given.params
        params = {**arguments.params, **{name: x for name, x in draw.params.items() if x != own[name]}}
        call = Call(
            self.name,
            draw.fmt,
            "forward",
            arguments.arrays,
            params,
            recipe=Recipe(draw.inputs, "", dict(sizes)),
        )
        if list(self.graph(call).outputs) != [y.name for y in self.signature.outputs]:
            raise InputError(f"the reference gives other outputs at the sizes {sizes}")
        return call

    def work(self, call: Call) -> tuple[int, int]:
        steps = ordered(self.graph(call).outputs.values())
        return max(node.size for node in steps), len(steps)

    def reads(self, call: Call) -> list[int]:
        return sorted(
            node.detail for node in ordered(self.graph(call).outputs.values()) if node.op == "input"
        )

    def takes_masks(self, call: Call, place: int) -> bool:
        graph = self.graph(call)
        logits = {graph.inputs[place]}
        for node in ordered(graph.outputs.values()):
            if (own := logits.intersection(node.args)) and node.op == "exp":
                return any(x.op == "sub" for x in own)
            # Beside a mask of the reference's own, another could leave a row with nothing.
            scaled = node.op in ("mul", "div") and all(x in own or len(ordered([x])) < 4 for x in node.args)
            if own and (node.op in VIEWS or node.op in ("cast", "sub") or (scaled and len(own) == 1)):
                logits.add(node)
        return False

    def directed(self, call: Call, mode: Mode, values: Callable[[Array], Array]) -> Call:
        if mode == "forward":
            return call
        if mode == "jvp":
            tangents = (values(x) if k in self.wrt else None for k, x in enumerate(call.inputs))
            return replace(call, mode="jvp", tangents=tuple(tangents))
        dues = self.signature.due(replace(call, mode="jvp"))
        grads = (due and values(np.broadcast_to(np.zeros((), due.fmt.dtype), due.shape)) for due in dues)
        return replace(call, mode="vjp", grads=tuple(grads))
