"""Traces PyTorch. A dispatch mode sees each operator, and answers with a tensor that has no memory.

Autograd is switched off meanwhile, so composites such as `rms_norm` arrive whole.
"""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode, resolve_name
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from .....core.call import Array
from .....core.foreign import on_host
from ... import nodes
from ...arguments import Form
from ...nodes import Node
from .. import shapes
from ..recording import Front, Refused, origin, value
from ..slots import Slot, View
from .norms import Updating
from .promotion import DTYPES, FORMATS, promoted
from .rules import RULES, Rule

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_CPU = torch.device("cpu")
_PLACEMENT = frozenset({"device", "layout", "pin_memory", "memory_format", "non_blocking", "implicit"})
_COMPILED = "a compiled kernel cannot be part of a reference; write it in plain PyTorch"


@contextmanager
def _untraced() -> Iterator[None]:
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        yield


def _same(x: Node) -> Node:
    return x


def _detached(x: Node) -> Node:
    return nodes.detach(x) if x.fmt.floating else x


def _adds_bias_later(x: Any, weight: Any, bias: Any = None) -> bool:
    """Whether PyTorch's `linear` rounds the product first, as it does when it cannot call `addmm`."""
    return (
        bias is not None and x.dim() != 2 and not (x.dim() > 2 and x.is_contiguous() and bias.is_contiguous())
    )


VIEWS: dict[str, Callable[..., Node]] = {
    **dict.fromkeys(("view.default", "_unsafe_view", "reshape"), shapes.reshape),
    **dict.fromkeys(("alias", "lift_fresh", "detach"), _same),
    "_reshape_alias": lambda x, shape, strides: shapes.reshape(x, shape),
    "expand": shapes.expand,
    "permute": shapes.transpose,
    "transpose": shapes.swap,
    "t": shapes.transpose,
    "squeeze": shapes.squeeze,
    "unsqueeze": shapes.unsqueeze,
    "slice": shapes.part,
    "select": shapes.select,
    "diagonal": shapes.diagonal,
}


def _split(x: Node, lengths: int | Sequence[int], axis: int = 0) -> list[View]:
    n = x.shape[axis]
    if isinstance(lengths, int):
        lengths = [min(lengths, n - start) for start in range(0, n, lengths or 1)] or [0]
    if sum(lengths) != n:
        raise ValueError(f"an axis of length {n} cannot be split into {list(lengths)}")
    return [partial(shapes.part, axis=axis, start=start, stop=stop) for start, stop in shapes.runs(lengths)]


SPLITS: dict[str, Rule] = {
    "split": _split,
    "split_with_sizes": _split,
    "unbind": lambda x, axis=0: [partial(shapes.select, axis=axis, place=k) for k in range(x.shape[axis])],
}


class Tracer(torch.Tensor):  # type: ignore[misc]
    slot: Slot
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def of(slot: Slot, device: Any, requires_grad: bool = False) -> "Tracer":
        shape, strides, dtype = slot.node.shape, [abs(s) for s in slot.strides], DTYPES[slot.node.fmt]
        made: Tracer = torch.Tensor._make_wrapper_subclass(
            Tracer, shape, strides, dtype=dtype, device=device, requires_grad=requires_grad
        )
        made.slot = slot
        return made

    def __repr__(self) -> str:
        return f"traced tensor {self.slot.node}"

    def real(self) -> Any:
        array = np.array(value(self.slot.node))
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(self.dtype).to(self.device)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """After the trace. A table that the reference built and cached, say by `lru_cache`, still works."""
        args, kwargs = tree_map_only(Tracer, Tracer.real, (args, kwargs or {}))
        return func(*args, **kwargs)


@dataclass(frozen=True)
class _Operator:
    name: str  # without the mark of an in-place form
    in_place: bool
    outs: tuple[str, ...]  # its `out=` arguments
    rule: Rule | None
    view: Rule | None


@cache
def _operator(func: Any) -> _Operator:
    name, overload = func.overloadpacket.__name__, func._overloadname
    in_place = name.endswith("_") and not name.endswith("__")
    if name in ("__iand__", "__ior__", "__ixor__", "__ilshift__", "__irshift__"):
        name, in_place = f"__{name[3:]}_", True
    name = name[:-1] if in_place else name
    outs = tuple(own.name for own in func._schema.arguments if own.is_out)
    keys = [f"{name}.{overload.removesuffix('_out')}", name] if func.namespace == "aten" else []
    rule, view = (next((table[key] for key in keys if key in table), None) for table in (RULES, VIEWS))
    return _Operator(name, in_place, outs, rule, view)


class TorchFront(Front):
    def __init__(self, arrays: Sequence[Array]) -> None:
        super().__init__(arrays)
        self.constants: dict[int, tuple[Any, Slot]] = {}  # each tensor is kept, so that its id stays its own
        self.devices: dict[str, Any] = {}  # what a name such as "cuda" stands for
        self.called = ""  # the name of what the user called
        self.no_grad = False

    def tracer(self, slot: Slot, form: Form) -> Any:
        device = torch.device(form.device)
        self.devices.setdefault(device.type, device)
        return Tracer.of(slot, device, form.requires_grad)

    def slot(self, x: Any) -> Slot | None:
        if isinstance(x, int | float):
            return Slot(nodes.scalar(x, promoted(x)))
        return self.held(x) if isinstance(x, torch.Tensor) else None

    def held(self, x: Any) -> Slot:
        if isinstance(x, Tracer):
            return x.slot
        if id(x) not in self.constants:
            self.converted(x.dtype)
            with _untraced():
                self.constants[id(x)] = x, Slot(nodes.constant(on_host(x)), tuple(x.stride()))
        return self.constants[id(x)][1]

    def call(self, reference: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        with ExitStack() as stack:
            stack.enter_context(
                torch.inference_mode(False)
            )  # also turns on gradients, whatever the caller set
            stack.enter_context(torch._C._AutoDispatchBelowADInplaceOrView())
            if "torch._dynamo" in sys.modules:  # a compiled reference is traced as it is written
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            stack.enter_context(_Calls(self))
            self.operators = stack.enter_context(_Operators(self))
            stack.callback(delattr, self, "operators")  # a circle would keep the arrays until a collection
            return reference(*args, **kwargs)

    def converted(self, x: Any) -> Any:
        if isinstance(x, torch.Tensor):
            return self.held(x).node
        if isinstance(x, complex) or (isinstance(x, torch.dtype) and x not in FORMATS):
            raise Refused(f"{'complex' if isinstance(x, complex) else x} numbers are not supported")
        if isinstance(x, list | tuple):
            return list(map(self.converted, x))
        return FORMATS[x] if isinstance(x, torch.dtype) else x

    def detaches(self, operator: _Operator) -> bool:
        # Forward-mode gradients are off only in inference mode and in a custom function's forward.
        asked = operator.name == "detach" and torch._C._is_fwd_grad_enabled()
        return bool(asked or self.no_grad or torch.is_inference_mode_enabled())

    def device(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if (asked := kwargs.get("device")) is not None:
            return asked if asked.index is not None else self.devices.get(asked.type, asked)
        given = [x for own in args for x in (own if isinstance(own, list | tuple) else [own])]
        return next((x.device for x in given if isinstance(x, torch.Tensor) and x.device != _CPU), _CPU)

    def rebind(self, x: Any, slot: Slot) -> Any:
        """For the few steps that change a tensor's shape in place."""
        if not isinstance(x, Tracer):
            if (slot.node.shape, slot.node.fmt) != (tuple(x.shape), FORMATS[x.dtype]):
                raise Refused("it changes the shape or the dtype of a tensor that is not an argument")
            self.constants[id(x)] = x, slot
            return x
        with _untraced():
            x.data = Tracer.of(slot, x.device)
        x.slot = slot
        return x

    def step(self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        operator = _operator(func)
        if not (operator.rule or operator.view or operator.name in SPLITS):
            return self.decomposed(func, args, kwargs)
        if operator.name == "linear" and _adds_bias_later(*args):
            return self.decomposed(func, args, kwargs)
        last = _detached if self.detaches(operator) else _same
        given, device = self.converted(args), self.device(args, kwargs)
        named = {
            k: self.converted(x) for k, x in kwargs.items() if k not in _PLACEMENT and k not in operator.outs
        }
        if view := operator.view:
            slot = self.held(args[0]).view(lambda x: last(view(x, *given[1:])), operator.name == "reshape")
            return self.rebind(args[0], slot) if operator.in_place else Tracer.of(slot, device)
        if operator.name in SPLITS:
            parts = map(self.held(args[0]).view, SPLITS[operator.name](*given))
            return [Tracer.of(slot.view(last), device) for slot in parts]
        assert operator.rule
        found = operator.rule(*given, **named)
        if isinstance(found, Updating):
            for old, new in found.updates:
                self.held(next(x for x, own in zip(args, given, strict=True) if own is old)).write(new)
            found = found.result
        if not isinstance(found, Node | tuple | list):
            return found
        if found is given[0] and "dropout" in operator.name:
            return args[0]
        results = [x and last(x) for x in ([found] if isinstance(found, Node) else found)]
        if targets := [args[0]] if operator.in_place else [kwargs[name] for name in operator.outs]:
            made = [
                self.written(x, new, not operator.in_place) for x, new in zip(targets, results, strict=True)
            ]
        else:
            made = [x and Tracer.of(Slot(x), device) for x in results]
        return made[0] if isinstance(found, Node) else type(found)(made)

    def written(self, x: Any, new: Node, may_resize: bool) -> Any:
        old = self.held(x).node
        if new.fmt.floating and not old.fmt.floating:
            raise ValueError(f"a {new.fmt} result cannot be stored in a tensor of {old.fmt}")
        if may_resize and old.shape != new.shape:
            return self.rebind(x, Slot(nodes.cast(new, old.fmt)))
        self.held(x).write(new)
        return x

    def decomposed(self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """By PyTorch's own definition in simpler operators."""
        name = _operator(func).name
        if "fft" in name or "grid_sampler" in name:
            raise Refused("FFTs and sampling on a grid are not supported")
        if torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), _COMPOSITE):
            with self.operators:
                return func._op_dk(_COMPOSITE, *args, **kwargs)
        if torch.Tag.nondeterministic_seeded in func.tags:
            raise Refused("it is random; draw the numbers outside, and pass them as an argument")
        if name.startswith("_foreach_"):
            return self.for_each(func, args, kwargs)
        if func.namespace == "profiler":
            return func(*args, **kwargs)
        if func not in torch._decomp.decomposition_table:
            raise Refused("" if func.namespace in ("aten", "prims") else _COMPILED)
        with self.operators:
            return torch._decomp.decomposition_table[func](*args, **kwargs)

    def for_each(self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """The optimizers' operators on lists of tensors."""
        operator = _operator(func)
        name = operator.name.removeprefix("_foreach_")
        name = {"maximum": "clamp_min", "minimum": "clamp_max"}.get(name, name) + "_" * operator.in_place
        found = []
        with self.operators:
            for k in range(len(args[0])):
                own = [x[k] if isinstance(x, list | tuple) else x for x in args]
                named = {"value": own.pop()} if name.startswith("addc") and len(own) == 4 else kwargs
                found.append(getattr(torch.ops.aten, name)(*own, **named))
        return None if operator.in_place else found


class _Operators(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, front: TorchFront) -> None:
        super().__init__()
        self.front = front

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operator would import the compiler, which takes over a second

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = _operator(func).name
        with nodes.at(origin(self.front.called or name)._replace(backward="_backward" in name)):
            try:
                return self.front.step(func, args, kwargs or {})
            except TypeError as error:  # PyTorch would turn it into NotImplemented
                raise Refused(f"these arguments are not supported ({error})", str(func)) from None
            except Refused as refusal:
                refusal.name = str(func)
                raise


_OPERATOR_NAMES = {"rsub": "sub", "rdiv": "div", "rtruediv": "div", "truediv": "div", "rpow": "pow"}


class _Calls(TorchFunctionMode):  # type: ignore[misc]
    """Sees what the user called, for its name and for the few calls that reach no operator."""

    def __init__(self, front: TorchFront) -> None:
        super().__init__()
        self.front = front

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        name = func.__self__.__name__ + "=" * (name == "__set__") if name in ("__get__", "__set__") else name
        short = name.partition(".")[0].strip("_").removeprefix("linalg_").removeprefix("special_")
        self.front.called = _OPERATOR_NAMES.get(short, short)
        try:
            return self.answer(name, func, args, kwargs or {})
        except Refused as refusal:
            refusal.name = resolve_name(func) or refusal.name or name
            raise
        finally:
            self.front.called = ""

    def answer(self, name: str, func: Any, args: Any, kwargs: Any) -> Any:
        if name == "_set_grad_enabled" and torch._C._is_fwd_grad_enabled():
            self.front.no_grad = not args[0]
        if name == "data=":
            with nodes.at(origin("data")):
                self.front.rebind(args[0], self.front.held(args[1]).view(_detached))
            return None
        if name in ("tolist", "numpy", "__array__"):
            array = value(self.front.held(args[0]).node)
            return array.tolist() if name == "tolist" else array
        if name == "__format__" and isinstance(args[0], Tracer):
            return repr(args[0])
        if name in ("backward", "grad") and getattr(func, "__name__", "") != "__get__":
            raise Refused("give the forward pass alone, and its gradients are derived from it")
        listed = (x for own in args if isinstance(own, list | tuple) for x in tree_leaves(own))
        if name in ("tensor", "as_tensor", "new_tensor") and any(isinstance(x, Tracer) for x in listed):
            raise Refused("it reads the values of the tensors in its list; use torch.stack")
        if name == "tensor_split" and len(args) > 1 and isinstance(args[1], Tracer):  # it reads their memory
            return func(args[0], value(args[1].slot.node).tolist(), *args[2:], **kwargs)
        if name in ("data_ptr", "untyped_storage", "__dlpack__") and isinstance(args[0], Tracer):
            raise Refused(_COMPILED)
        return func(*args, **kwargs)
