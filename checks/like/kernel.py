"""A user's kernel, called as its example says: each array in its own library, dtype and device."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ...core.call import Array, Call, Check, Outputs, Target, map_present
from ...core.errors import InputError
from ...core.foreign import is_tensor, on_host
from ...core.formats import of
from ...oracles.graph.arguments import Form, Template, returned
from ..adapters.adapter import blamed
from ..adapters.arrays import Arrays, Function, Run, as_returned, library
from ..adapters.dynamo import always_compiled
from ..adapters.source import find, rules_of
from ..adapters.spec import Spec
from ..adapters.user import UserFunction, with_params
from ..guard import refuse_changes
from ..implementation import Raised
from ..isolation.flushing import refuse_flushing
from ..isolation.layout import duplicate, same_bits


@dataclass(frozen=True)
class Calling:
    """How to call a kernel, and where to find its outputs. A child process is handed this."""

    template: Template
    names: tuple[str, ...]  # of the outputs that it returns
    written: tuple[int, ...]  # the inputs in which it leaves the others
    wrt: tuple[int, ...]
    by_name: bool = False  # whether it gets just the params that it names, as a built-in op's kernel does

    @property
    def target(self) -> Target:
        return "cuda" if any(form.device.startswith("cuda") for form in self.template.forms) else "cpu"

    @property
    def arrays(self) -> Arrays:
        """Of the kernel's library. A target that it does not find is refused here."""
        name = self.template.library
        if name == "numpy":
            return Arrays("cpu")
        found: Arrays = library(name).ARRAYS(self.target)
        return found

    def in_order(self, result: Any) -> list[Any]:
        """What a kernel returned. Names count only where they are the reference's."""
        found = returned(result)
        return [found[name] for name in self.names] if set(found) == set(self.names) else list(found.values())


class LikeKernel(UserFunction):
    isolated = True

    def __init__(
        self, name: str, calling: Calling, forward: Function, jvp: Function | None, vjp: Function | None
    ) -> None:
        super().__init__(name, calling.arrays, forward, jvp, vjp)
        self.calling, self.target = calling, calling.target

    def lacks(self, check: Check) -> str | None:
        return self.lacks_on(check, None)

    def lacks_on(self, check: Check, trial: Call | None) -> str | None:
        if check.mode == "forward" or self._rules[check.mode] or self.arrays.differentiates:
            return None
        if self.calling.by_name:
            return super().lacks_on(check, None)
        return f"no {check.mode} was supplied: NumPy has no autodiff, so give a rule"

    def _put(self, array: Array, form: Form, copy: Callable[[Array], Array] = duplicate) -> Any:
        array = copy(array)
        if form.library == "jax":
            return library("jax").weakly(self.arrays.put(array)) if form.weak else self.arrays.put(array)
        return library("torch").tensor_of(array, form.device) if form.library == "torch" else array

    def _beside(self, array: Array | None, native: Any, copy: Callable[[Array], Array]) -> Any:
        """A tangent or a gradient, in the library and on the device of what it belongs to."""
        return None if array is None else self._put(array, Form.of(native), copy)

    def _bound(self, inputs: Sequence[Any], call: Call) -> Run:
        args, kwargs = self.calling.template.fill(inputs, call.params)
        forward = with_params(self._forward, call.params) if self.calling.by_name else self._forward
        written, count = [inputs[k] for k in self.calling.written], len(self.calling.names)

        def run() -> list[Any]:
            found = self.calling.in_order(forward(*args, **kwargs))
            if len(found) != count:  # a kernel that works in place may also return its inputs
                found = [y for y in found if not any(y is x for x in written)]
            # A kernel may also return new arrays where its reference works in place.
            return found if written and len(found) == count + len(written) else found + written

        return run

    def _outputs(self, inputs: Sequence[Any], call: Call) -> Sequence[Any]:
        return self._bound(inputs, call)()

    def _inputs(self, call: Call, copy: Callable[[Array], Array] = duplicate) -> list[Any]:
        inputs = list(map(partial(self._put, copy=copy), call.inputs, self.calling.template.forms))
        for x, form in zip(inputs, self.calling.template.forms, strict=True):
            if form.library == "torch" and call.mode != "jvp":
                x.requires_grad_(
                    form.requires_grad
                    or (call.mode == "vjp" and form.place in self.calling.wrt and not self._rules["vjp"])
                )
        return inputs

    def _staged(self, inputs: Sequence[Any], call: Call, copy: Callable[[Array], Array] = duplicate) -> Run:
        """Does all but the work of the call's mode, which a benchmark times."""
        if call.mode == "forward":
            return self._bound(inputs, call)
        rule = (own := self._rules[call.mode]) and with_params(own, call.params)
        beside = partial(self._beside, copy=copy)
        if call.mode == "jvp":
            tangents = tuple(map(beside, call.tangents, inputs))
            if rule:
                return lambda: self.calling.in_order(rule(tuple(inputs), tangents))
            if self.calling.template.library == "jax":
                return self.arrays.jvp(*self._of_wrt(inputs, call), [tangents[k] for k in self.calling.wrt])
            return self.arrays.jvp(lambda *duals: tuple(self._outputs(duals, call)), inputs, tangents)
        outputs = self._outputs(inputs, call)
        if [np.shape(y) for y, g in zip(outputs, call.grads, strict=False) if g is not None] != [
            g.shape for g in call.grads if g is not None
        ]:
            raise Raised("its outputs have other shapes than the reference's, so no gradient fits them")
        grads = list(map(beside, call.grads, outputs))
        if rule:
            pull: Run = partial(rule, tuple(inputs), as_returned(grads), as_returned(outputs))
        elif self.calling.template.library == "jax":
            pull = self.arrays.vjp(*self._of_wrt(inputs, call), grads)
        else:
            leaves = [inputs[k] for k in self.calling.wrt]
            pull = partial(library("torch").gradients_of, outputs, grads, leaves)
        return lambda: self._by_input(
            list(found) if isinstance(found := pull(), tuple | list) else [found], call
        )

    def _of_wrt(self, inputs: Sequence[Any], call: Call) -> tuple[Function, list[Any]]:
        """The kernel as a function of the arrays whose derivatives are checked, and those arrays."""

        def function(*moving: Any) -> tuple[Any, ...]:
            given = dict(zip(self.calling.wrt, moving, strict=True))
            return tuple(self._outputs([given.get(k, x) for k, x in enumerate(inputs)], call))

        return function, [inputs[k] for k in self.calling.wrt]

    def _by_input(self, grads: Sequence[Any], call: Call) -> list[Any]:
        """A rule gives a gradient for each array, for each float array, or for each that is checked."""
        every, wrt = range(len(call.inputs)), self.calling.wrt
        floats = [k for k in every if of(call.inputs[k].dtype).floating]
        places = next((own for own in (wrt, floats, every) if len(own) == len(grads)), None)
        found = dict(zip(places or (), grads, strict=False))
        if missing := [self.calling.template.forms[k].name for k in wrt if found.get(k) is None]:
            raise Raised(
                f"the vjp rule gave no gradient for {', '.join(missing)}; `wrt` names those that it has"
            )
        return [found[k] if k in wrt else None for k in every]

    def on_copies(self, call: Call, copy: Callable[[Array], Array] = duplicate) -> Sequence[Any]:
        with self.calling.template.precision(call.inputs):
            return self._staged(self._inputs(call, copy), call, copy)()

    @contextmanager
    def scope(self, call: Call) -> Iterator[None]:
        template = self.calling.template
        scope = template.precision(call.inputs) if template.library == "jax" else self.arrays.scope(call)
        with always_compiled(), scope, np.errstate(all="ignore"):
            yield

    def _run(self, call: Call) -> tuple[Outputs, dict[int, Array]]:
        """The outputs; and by their places, the inputs that it changed and may not."""
        template, changed = self.calling.template, {}
        self.arrays.make_room()
        with blamed(), self.scope(call):
            inputs = self._inputs(call)
            found = self._staged(inputs, call)()
            outputs = self.fetch(found)
            for k, (form, x, array) in enumerate(zip(template.forms, inputs, call.inputs, strict=True)):
                if form.library == "jax":  # its arrays never change, and the kernel may have donated this one
                    continue
                # A fused loss leaves its gradient in its logits, and a kernel in place returns its input.
                free = form.requires_grad or form.place in self.calling.written or call.mode != "forward"
                if not free and not same_bits(after := on_host(x), array) and not _is_returned(x, found):
                    changed[k] = after
        return outputs, changed

    def run(self, call: Call) -> Outputs:
        """In a child process, where the arrays are copies that the parent compares with its own."""
        outputs, changed = self._run(call)
        for k, after in changed.items():
            with blamed():
                np.copyto(call.inputs[k], after)
        return outputs

    def __call__(self, call: Call) -> Outputs:
        outputs, changed = self._run(call)
        refuse_flushing()
        if changed:
            refuse_changes(call, [(x, changed.get(k, x)) for k, x in enumerate(call.inputs)])
        return map_present(np.ndarray.copy, outputs)


def _is_returned(x: Any, outputs: Sequence[Any]) -> bool:
    if is_tensor(x):
        return any(
            is_tensor(y) and y.untyped_storage().data_ptr() == x.untyped_storage().data_ptr() for y in outputs
        )
    return any(isinstance(y, np.ndarray) and np.may_share_memory(x, y) for y in outputs)


def open_kernel(calling: Calling, spec: Spec) -> LikeKernel:
    """In a child process."""
    if spec.built_in or spec.is_c:
        raise InputError(f"--like checks a Python function, as in --impl FILE.py:NAME, and not {spec.name}")
    jvp, vjp = rules_of(spec)
    return LikeKernel(spec.name, calling, find(spec, spec.name), jvp, vjp)
