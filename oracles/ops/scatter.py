"""Each element of the tensor, combined with the updates that the indices send there."""

from collections.abc import Sequence

import numpy as np

from ...core.call import Array, Budget, Call, Check, Outputs, Params, Target
from ...core.formats import Format
from ..indexing import choices, products
from ..indexing.indexed import Indexed
from ..indexing.places import Observed, Places, focused, plain
from ..indexing.totals import sum_budget, summed, totals
from ..numbers.tiers import Tier
from ..oracle import Expected, Standard
from .gather import gathered

# On integers NumPy's arithmetic is the definition: it wraps, and on bools it is `or` and `and`.
_WHOLE = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}
_ORDERED = ("min", "max")


class Scatter(Indexed):
    name = "scatter"

    def variants(self, fmt: Format) -> Sequence[Params]:
        updates = ("assign", "add", "mul", *(() if fmt.kind == "complex" else _ORDERED))
        return [*({"dim": 0, "update": update} for update in updates), {"dim": -1, "update": "add"}]

    def budget(self, check: Check, output: str, allow: frozenset[str], target: Target) -> Budget:
        update = check.params["update"]
        if not check.fmt.floating:
            return Budget(0, "flat", "integer arithmetic is exact, modulo its size")
        if update == "mul":
            measure = sum_budget(check.fmt).measure
            return Budget(0.5, measure, "half an ulp, plus a rounding for each product in any order")
        if update == "add" and check.mode != "vjp":
            return sum_budget(check.fmt)
        if update in _ORDERED and check.mode != "forward":
            return Budget(0.5, "terms", "a copy; at a tie, any subgradient, with the roundings of a division")
        return choices.COPY

    def by_cell(self, tier: Tier, call: Call, standard: Standard) -> Sequence[Expected | None]:
        (tensor, _, value), update, allow = call.inputs, call.params["update"], standard.allow
        if object in (tensor.dtype, value.dtype):
            tensor, value = tier.load(tensor), tier.load(value)
        with np.errstate(all="ignore"):
            places = Places(
                call, allow, value != value if "ignore-nan" in allow and update in _ORDERED else None
            )
            x = places.members(tensor, value)
            if call.mode != "vjp":
                return [places.of_tensor(tier, self._forward(tier, call, standard, places, x))]
            grad = plain(call.grad).ravel()
            if update == "add":
                passed = choices.copied(tier, grad, ~np.isfinite(grad))
                return [places.of_tensor(tier, passed), None, gathered(tier, places, grad, True)]
            found = self._backward(tier, call, allow, places, x, grad)
            return [places.of_tensor(tier, found), None, places.of_indices(tier, found, x.dtype)]

    def _forward(self, tier: Tier, call: Call, standard: Standard, places: Places, x: Array) -> Expected:
        """The value or the jvp, by cell."""
        fmt, update, allow = call.fmt, call.params["update"], standard.allow
        given = [t for t in call.tangents if t is not None]
        linear = places.members(*given) if given else x
        if update == "assign":
            return choices.assigned(tier, allow, places, linear, bool(given))
        if not fmt.floating:
            _WHOLE[update].at(total := x[: places.size], places.targets, x[places.size :])
            return Expected(total)
        if update == "add":
            return summed(tier, fmt, standard, places, linear, bool(given), totals(tier, places, linear))
        if update == "mul":
            if given:
                return products.product_jvp(tier, fmt, allow, places, x, linear)
            return products.product(tier, fmt, allow, places, x)
        if given:
            return choices.extreme_jvp(tier, fmt, allow, places, x, linear, update)
        return choices.copied(tier, x[choices.winners(places, x, update)])

    def _backward(
        self, tier: Tier, call: Call, allow: frozenset[str], places: Places, x: Array, grad: Array
    ) -> Expected:
        """The vjp, by member."""
        update, shown = call.params["update"], [y for y in getattr(call, "seen", ()) if y is not None]
        seen = places.members(*shown) if len(shown) == 2 else None
        if update == "assign":
            return choices.assign_vjp(tier, allow, places, grad, seen)
        if update == "mul":
            return products.product_vjp(tier, call.fmt, allow, places, x, grad)
        return choices.extreme_vjp(tier, call.fmt, allow, places, (x, grad, seen), update)

    def observed(self, call: Call, outputs: Outputs) -> Call:
        if call.mode == "vjp" and call.params["update"] in ("assign", *_ORDERED):
            return Observed(**{**vars(call), "seen": outputs})
        return call

    def may_vary(self, call: Call, output: int, allow: frozenset[str]) -> bool:
        update = call.params["update"]
        if update in _ORDERED:  # a derivative may be shared among ties in any way
            return call.mode != "forward"
        return "any-duplicate" in allow if update == "assign" else update == "mul" or call.mode != "vjp"

    def focus(self, call: Call, output: int, index: int) -> tuple[Call, int]:
        return focused(call, output == 0, index)

    def smooth(self, call: Call) -> bool:
        if call.params["update"] not in _ORDERED:
            return True
        places = Places(call, ())
        tied, _ = choices.ties(places, places.members(call.inputs[0], call.inputs[2]), call.params["update"])
        return int(tied.sum()) == places.size


ORACLE = Scatter()
