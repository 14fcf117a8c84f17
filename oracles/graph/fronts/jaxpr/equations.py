"""Reads a jaxpr, equation by equation. Calls are inlined, and loops are unrolled."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jax.extend.core import Literal

from .....core.errors import InputError
from ... import nodes
from ...nodes import Node, Origin, detach, scalar, where
from .. import shapes
from ..arithmetic import equal
from ..recording import Refused, inputs_of, peek, value
from . import own_rules
from .literals import Literals, place_of
from .rules import RULES, format_of, refusal
from .sources import users_line

MOST_ITERATIONS = 256  # of all the loops in a reference together
_CALLS = {"jit": "jaxpr", "remat2": "jaxpr", "checkpoint": "jaxpr", "closed_call": "call_jaxpr"}


def _constant(x: Any, aval: Any) -> Node:
    fmt = format_of(aval.dtype)
    return nodes.constant(np.asarray(x, fmt.dtype)) if aval.shape else scalar(float(np.asarray(x)), fmt)


def _live(jaxpr: Any) -> list[Any]:
    """The equations that an output depends on. So a `jax.debug.print` is left out."""
    needed, found = {id(x) for x in jaxpr.outvars}, []
    for eqn in reversed(jaxpr.eqns):
        if any(id(y) in needed for y in eqn.outvars):
            needed.update(map(id, eqn.invars))
            found.append(eqn)
    return found[::-1]


def _on_floats(x: Node) -> bool:
    return any(own.fmt.floating for own in inputs_of(x))


class Reader:
    def __init__(self, literals: Literals) -> None:
        self.literals = literals
        self.origin = Origin()
        self.iterations = 0
        self._moving: dict[Node, bool] = {}

    def run(self, jaxpr: Any, args: Sequence[Node]) -> list[Node]:
        jaxpr, consts = getattr(jaxpr, "jaxpr", jaxpr), getattr(jaxpr, "consts", ())
        known = dict(zip(jaxpr.invars, args, strict=True))
        constants = dict(zip(jaxpr.constvars, consts, strict=True))

        def read(x: Any, eqn: Any = None, k: int = 0) -> Node:
            if not isinstance(x, Literal):
                return known[x] if x in known else known.setdefault(x, _constant(constants[x], x.aval))
            node = _constant(x.val, x.aval)
            if eqn and node.op == "scalar":
                number = self.literals.written(node.detail, node.fmt, place_of(self.origin, eqn, k))
                return scalar(number, node.fmt)
            return node

        outer = self.origin
        for eqn in _live(jaxpr):
            self.origin = users_line(eqn) or outer
            with nodes.at(self.origin):
                try:
                    found = self._equation(eqn, [read(x, eqn, k) for k, x in enumerate(eqn.invars)])
                except Refused as refused:
                    if not refused.place:
                        refused.name, refused.place = f"JAX's {eqn.primitive.name}", self._place()
                    raise
            known.update(zip(eqn.outvars, found, strict=True))
        self.origin = outer
        return list(map(read, jaxpr.outvars))

    def _place(self) -> str:
        file, line = self.origin[:2]
        return f"{Path(file).name} line {line}" if line else "the reference"

    def _equation(self, eqn: Any, args: list[Node]) -> Sequence[Node]:
        name, params = eqn.primitive.name, eqn.params
        if name in _CALLS:
            return self.run(params[_CALLS[name]], args)
        if name in ("custom_jvp_call", "custom_vjp_call"):
            return self._by_own_rule(eqn, args, lambda still: self.run(params["call_jaxpr"], still))
        if name in ("cond", "scan", "while"):
            found: Sequence[Node] = getattr(self, f"_{name}")(args, params)
            return found
        if name not in RULES:
            raise refusal(name)
        if own_rules.differs(eqn):
            return self._by_own_rule(eqn, args, lambda still: self._primitive(eqn, still))
        return self._primitive(eqn, args)

    def _primitive(self, eqn: Any, args: Sequence[Node]) -> list[Node]:
        fmts = [format_of(y.aval.dtype) for y in eqn.outvars]
        found = RULES[eqn.primitive.name](fmts[0], *args, **eqn.params)
        results = [found] if isinstance(found, Node) else list(found)
        if [(y.shape, y.fmt) for y in results] != [
            (y.aval.shape, fmt) for y, fmt in zip(eqn.outvars, fmts, strict=True)
        ]:
            raise Refused("these arguments are not supported")
        if all(x.op == "scalar" and not x.fmt.floating for x in args):  # such as a loop's counter
            return [y if y.shape or y.fmt.floating else scalar(float(peek(y)), y.fmt) for y in results]
        return results

    def _moves(self, x: Node) -> bool:
        """Whether it has a derivative with respect to any argument."""
        for node in nodes.ordered([x], self._moving):
            passes = node.op != "detach" and any(self._moving[arg] for arg in node.args)
            self._moving[node] = node.fmt.floating and (node.op == "input" or passes)
        return self._moving[x]

    def _by_own_rule(
        self, eqn: Any, args: Sequence[Node], values: Callable[[list[Node]], list[Node]]
    ) -> list[Node]:
        """The values, with the derivatives that JAX gives this equation."""
        places = [k for k, x in enumerate(args) if self._moves(x)]
        still = [detach(x) if k in places else x for k, x in enumerate(args)]
        results, moving, origin = values(still), [args[k] for k in places], self.origin
        if not places:
            return results
        try:
            linear = self.run(own_rules.tangent_map(eqn, places), [*still, *moving])
            if not own_rules.are_zero(linear[sum(y.fmt.floating for y in results) :]):
                raise Refused(own_rules.NOT_LINEAR)
        except (Refused, InputError) as error:  # which matters only if a derivative is checked
            self.origin, why = origin, error.why if isinstance(error, Refused) and not error.name else error
            text = f"{self._place()}: the derivative of {origin.name} cannot be traced: {why}"
            return [nodes.without_slope(y, moving, text) if y.fmt.floating else y for y in results]
        return [nodes.with_slope(y, linear.pop(0)) if y.fmt.floating else y for y in results]

    def _cond(self, args: Sequence[Node], params: Any) -> Sequence[Node]:
        index, *operands = args
        if not _on_floats(index):
            return self.run(params["branches"][int(value(index))], operands)
        found: list[Node] = []
        for k, branch in enumerate(params["branches"]):
            taken = equal(index, k)
            # A branch that is not taken gives no gradient, not even the NaN of a zero times an infinity.
            own = self.run(branch, [where(taken, x, detach(x)) if self._moves(x) else x for x in operands])
            found = [where(taken, y, other) for y, other in zip(own, found, strict=True)] if k else own
        return found

    def _count(self, iterations: int) -> None:
        self.iterations += iterations
        if self.iterations > MOST_ITERATIONS:
            raise Refused(f"loops are unrolled, up to {MOST_ITERATIONS} iterations in all")

    def _scan(self, args: Sequence[Node], params: Any) -> Sequence[Node]:
        first, carried, length = params["num_consts"], params["num_carry"], params["length"]
        consts, carry, xs = args[:first], args[first : first + carried], args[first + carried :]
        self._count(length)
        rows: dict[int, list[Node]] = {}
        for i in range(length)[:: -1 if params["reverse"] else 1]:
            found = self.run(params["jaxpr"], [*consts, *carry, *(shapes.select(x, 0, i) for x in xs)])
            carry, rows[i] = found[:carried], found[carried:]
        stacked = [
            shapes.stack([rows[i][k] for i in range(length)], 0, format_of(y.dtype))
            if length
            else nodes.full((0, *y.shape), 0, format_of(y.dtype))
            for k, y in enumerate(params["jaxpr"].out_avals[carried:])
        ]
        return [*carry, *stacked]

    def _while(self, args: Sequence[Node], params: Any) -> Sequence[Node]:
        first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
        carry = args[second:]
        while True:
            (goes_on,) = self.run(params["cond_jaxpr"], [*args[:first], *carry])
            if goes_on.shape or _on_floats(goes_on):
                raise Refused("its number of iterations depends on the data")
            if not value(goes_on):
                return carry
            self._count(1)
            carry = self.run(params["body_jaxpr"], [*args[first:second], *carry])
