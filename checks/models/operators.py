"""Watches PyTorch's dispatcher, and has each operator judged as it passes."""

import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from time import perf_counter
from typing import Any, Literal, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ...core.errors import InputError
from ...core.foreign import on_host
from ...oracles.like.operators import Operator, is_composite, operator_of
from ..isolation.flushing import Flushing, refuse_flushing
from ..like.confirm import confirm
from .calls import Definitions, Judgement, Pending, judge_bernoulli
from .ledger import Entry
from .places import Place
from .state import State
from .tensors import floats, is_plain, plain_floats, tensors_in
from .whole import check_failure

_MOST_EXPLAINED = 3  # failures of one operator that get a cause, and whose inputs are kept
# Those of nn.Transformer in inference. Their kernels call other operators, which can be judged one by one.
_FAST_PATHS = ("_transformer_encoder_layer_fwd", "_native_multi_head_attention")
# A view and an allocation make no value. A fill reads none. An import wraps memory that is already there.
Kind = Literal["view", "allocation", "import", "fill", "step", "composite", "opaque"]


class Failure(NamedTuple):
    place: Place
    op: str  # as its result has it
    operator: Operator
    named: dict[str, Any]  # its arguments as they were


def _name(func: Any) -> str:
    return str(func.name()).removeprefix("aten::").partition(".")[0]


@cache
def _kind(func: Any) -> Kind:
    if not isinstance(func, torch._ops.OpOverload):
        return "opaque"
    name = func.overloadpacket.__name__
    if func.namespace in ("profiler", "prim") or name == "_local_scalar_dense":
        return "view"
    if is_composite(func) or name in _FAST_PATHS:
        return "composite"
    if name == "lift_fresh":
        return "import"
    if (
        func.is_view
        or torch.Tag.inplace_view in func.tags
        or name.startswith(("_unsafe_view", "unsafe_split"))
    ):
        return "view"
    if "empty" in name:
        return "allocation"
    return "fill" if name.endswith("_like") or name.startswith("new_") else "step"


def _kernel_key(func: Any, args: Sequence[Any]) -> Any:
    if _name(func) not in _FAST_PATHS:
        return torch._C.DispatchKey.CompositeImplicitAutograd
    return getattr(torch._C.DispatchKey, "NestedTensor" * args[0].is_nested + args[0].device.type.upper())


class Operators(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, state: State, tell: Callable[[Place], None]) -> None:
        """`tell` hears of each call."""
        super().__init__()
        self.state, self.tell, self.failures = state, tell, list[Failure]()
        self._definitions = Definitions()
        self._failed, self._confirmed = Counter[object](), set[object]()

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # or a compiled model would run eagerly, and give other bits

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, kind = kwargs or {}, _kind(func)
        if self.state.busy:
            return func(*args, **kwargs)
        if any(own is not torch.Tensor for own in types):  # a subclass turns it into plain calls
            return NotImplemented
        if kind == "composite":  # most arrive whole only in inference mode
            with self:
                return func._op_dk(_kernel_key(func, args), *args, **kwargs)
        with self.state.working():
            self.state.threads.add(threading.get_ident())
            place = self.state.places.here()
            if kind in ("fill", "step", "opaque"):
                return self._call(func, args, kwargs, place)
            result = func(*args, **kwargs)
            if kind == "allocation":
                self.state.stamps.allocated(plain_floats(result))
            if kind == "import":
                if place.kind and not result.untyped_storage().resizable():  # NumPy has made it
                    self.state.unseen(place, plain_floats(result))
                self.state.stamps.written(plain_floats(result))
            return result

    def _call(self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any], place: Place) -> Any:
        start, given = perf_counter(), tensors_in((args, kwargs))
        changed, pending = self._before(func, args, kwargs, given, place)
        seconds = perf_counter() - start
        result = func(*args, **kwargs)
        start, outputs = perf_counter(), tensors_in(result) + changed
        self.state.stamps.written(plain_floats(outputs))
        if (own := floats(outputs + given)) and any(x.numel() for x in outputs):
            entry = self.state.ledger.entry(place, _name(func), own[0])
            if func is torch.ops.aten.bernoulli_.float:
                found: Judgement | str = judge_bernoulli(on_host(result), (*args, kwargs.get("p", 0.5))[1])
            else:
                found = pending if isinstance(pending, str) else self._judged(pending, result, place, entry)
            entry.add(place, given or outputs, found, seconds + perf_counter() - start)
            self.tell(place)
        return result

    def _before(
        self, func: Any, args: Any, kwargs: Any, given: Sequence[Any], place: Place
    ) -> tuple[list[Any], Pending | str]:
        """The tensors that it will change; and the call, or why that cannot be judged."""
        if _kind(func) == "opaque":
            return [], "it runs other functions"
        operator = operator_of(func)
        named = operator.named(args, kwargs)
        changed = tensors_in([named.get(name) for name in operator.changes])
        if _kind(func) == "step":
            read = plain_floats([x for name, x in named.items() if name not in operator.changes])
            self.state.unseen(place, self.state.stamps.changed(read))
        if not all(map(is_plain, given)):
            return changed, "its tensors are sparse, nested or quantised"
        if torch.Tag.nondeterministic_seeded in func.tags and "attention" not in operator.__name__:
            return changed, "it is random"
        if func.namespace != "aten":
            return changed, "it is no operator of PyTorch's own; `like` checks its module whole"
        try:
            refuse_flushing()
            pending = Pending.of(operator, named, changed, self._definitions)
        except (InputError, Flushing) as error:
            return changed, str(error)
        return changed + pending.written, pending

    def _judged(self, pending: Pending, result: Any, place: Place, entry: Entry) -> Judgement | str:
        settings, calls = self.state.settings, entry.about.calls
        try:
            outputs = pending.outputs(result)
            # A loop's calls are alike, so they are probed for cancellation less and less often.
            found = pending.judge(outputs, settings.allow, calls < 4 or calls.bit_count() == 1)
        except InputError as error:
            return str(error)
        if not found.suspects:
            return found if found.losses else "its exact values are NaN, as its inputs are"
        kind = pending.operator, entry.dtype
        if found.tally.failures and not entry.shown:
            self._failed[kind] += 1
            if explained := self._failed[kind] <= _MOST_EXPLAINED:
                self.failures.append(
                    Failure(place, _name(pending.operator.overload), pending.operator, pending.as_it_was())
                )
            entry.shown = check_failure(pending, outputs, settings, explained)
        elif found.tally.failures or kind not in self._confirmed:
            self._confirmed.add(kind)
            confirm(max(found.suspects, key=lambda suspect: suspect.element.share))
        return found
