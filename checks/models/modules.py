"""Watches a model's modules: which is running, which hides a kernel, and which is checked whole."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch._dynamo.eval_frame import skip_code
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.utils._pytree import tree_map_only

from ...core.errors import InputError
from ...oracles.like.modules import Functional
from ..results import Result
from . import whole
from .places import Place
from .state import State
from .tensors import plain_floats, tensors_in


def _copy(x: Any) -> Any:
    return x.detach().clone().requires_grad_(x.requires_grad)


def _uncompiled(hook: Callable[..., None]) -> Callable[..., None]:
    """Within compiled code it does nothing, since a break in the graph would change the model's kernels."""
    plain = torch.compiler.disable(hook)

    def guarded(*args: Any) -> None:
        if not torch.compiler.is_compiling():
            plain(*args)

    skip_code(guarded.__code__)  # as a frame of its own, it is not compiled
    return guarded


class Modules:
    def __init__(self, state: State, like: Mapping[Any, Any]) -> None:
        """`like` has a reference for each of some classes of modules, or for their names."""
        self.state, self.like = state, like
        self.unmet = set(like)

    @contextmanager
    def watching(self) -> Iterator[None]:
        with (
            register_module_forward_pre_hook(_uncompiled(self._entering)),
            register_module_forward_hook(_uncompiled(self._leaving), with_kwargs=True, always_call=True),
        ):
            yield

    def _key(self, module: Any) -> Any:
        keys = (key for kind in type(module).__mro__ for key in (kind, kind.__name__))
        return next((key for key in keys if key in self.like), None)

    def _ignored(self) -> bool:
        """These hooks also hear of the modules of other threads."""
        return self.state.busy or threading.get_ident() not in self.state.threads

    def _entering(self, module: Any, args: Any) -> None:
        if self._ignored():
            return
        with (state := self.state).working():
            given = plain_floats(args)
            state.unseen(state.places.here(), state.stamps.changed(given))
            state.stamps.written(x for x in given if not state.stamps.knows(x))
            state.places.enter(module)
            if self._key(module) is not None:
                state.copies.append(tree_map_only(torch.Tensor, _copy, args))

    def _leaving(self, module: Any, args: Any, *rest: Any) -> None:
        """`rest` is the keywords and the result. After an exception it is only None."""
        if self._ignored():
            return
        with (state := self.state).working():
            place, made = state.places.here(), plain_floats(rest[-1])
            changed = state.stamps.changed(made + plain_floats(args))
            # A compiled kernel allocates its results without PyTorch's dispatcher.
            if foreign := [x for x in made if not state.stamps.knows(x)]:
                own = plain_floats([rest[:-1], vars(module), [*module.parameters(), *module.buffers()]])
                storages = {x.untyped_storage() for x in own}
                changed += [x for x in foreign if x.untyped_storage() not in storages]
                state.stamps.written(foreign)
            state.unseen(place, changed)
            state.places.leave()
            if (key := self._key(module)) is not None:
                self.unmet.discard(key)
                copies = state.copies.pop()
                if made:
                    try:
                        self._check(module, self.like[key], copies, rest[0], rest[1], place)
                    except InputError as error:
                        raise InputError(f"the reference for {place.name}: {error}") from None

    def _check(self, module: Any, given: Any, args: Any, kwargs: Any, got: Any, place: Place) -> None:
        reference, state = whole.reference_for(module, given, args, kwargs), self.state
        record = partial(self._record, tensors_in((args, kwargs)), plain_floats(got)[0].new_empty(0))
        kwargs = {**kwargs, **Functional(module).state}
        record(place, whole.check_values(reference, args, kwargs, got, state.settings))
        state.ledger.whole.add((place.name, "vjp"))
        outputs = [y for y in plain_floats(got) if y.requires_grad]
        kinds = [(y.shape, y.dtype, y.device) for y in outputs]

        def arrived(grads: Sequence[Any]) -> None:
            if state.busy:
                return
            with state.working():
                own = [
                    torch.zeros(shape, dtype=dtype, device=device) if grad is None else grad
                    for grad, (shape, dtype, device) in zip(grads, kinds, strict=True)
                ]
                results = whole.check_gradients(module, reference, args, kwargs, own, state.settings)
                record(place._replace(mode="vjp"), results)

        if outputs:
            torch.autograd.graph.register_multi_grad_hook(outputs, arrived)

    def _record(self, inputs: Sequence[Any], output: Any, place: Place, results: Sequence[Result]) -> None:
        entry = self.state.ledger.entry(place, place.kind, output)
        entry.add(place, inputs, whole.summed(results), sum(r.seconds for r in results))
        entry.shown = entry.shown or next((r for r in results if r.verdict in ("fail", "error")), None)
