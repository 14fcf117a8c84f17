"""A user's own Python function, with derivatives from hand-written rules or from autodiff."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from hashlib import sha256
from typing import Any

import numpy as np

from ...core.call import Array, Call, Check, Outputs, Params
from ...core.errors import InputError
from ...core.ops import SIGNATURES
from ..implementation import Raised, Severed, Unsupplied
from ..isolation.layout import duplicate
from .adapter import Adapter, blamed, keywords
from .arrays import Arrays, Function, Run, as_returned, as_tuple, is_floating, unsupplied
from .dynamo import always_compiled

_MOST_KEPT = 2**25  # bytes of results that are held until `release`


class UserFunction(Adapter):
    may_overwrite = True

    def __init__(
        self, name: str, arrays: Arrays, forward: Function, jvp: Function | None, vjp: Function | None
    ) -> None:
        super().__init__(name, arrays)
        self._forward, self._rules = forward, {"jvp": jvp, "vjp": vjp}
        self._kept: list[
            tuple[Any, tuple[int, bytes]]
        ] = []  # the library's arrays, each with its `_checksum`
        self._overwritten = False

    def lacks(self, check: Check) -> str | None:
        return self.lacks_on(check, small_call(check))

    def lacks_on(self, check: Check, trial: Call | None) -> str | None:
        """A child process knows no op by name, so it is handed the check's `small_call`."""
        mode = check.mode
        if mode == "forward" or self._rules[mode]:
            return None
        if not self.arrays.differentiates:
            return f"no {mode} was supplied: give --impl-{mode}, or --arrays torch or jax for autodiff"
        # Only a run shows whether the function holds a custom step without a rule for this mode.
        try:
            if trial:
                self.run(trial)
        except Unsupplied as error:
            return str(error)
        except Raised:  # any other failure is the check's to report
            pass
        return None

    def takes(self, param: str) -> bool:
        return all(_takes(function, param) for function in (self._forward, *self._rules.values()) if function)

    def run(self, call: Call) -> Outputs:
        try:
            with always_compiled():
                return super().run(call)
        except Severed:
            if any(self._rules.values()):  # its derivatives are written by hand, and this one is not
                raise unsupplied(call.mode, f"give --impl-{call.mode} too") from None
            raise

    def on_copies(self, call: Call, copy: Callable[[Array], Array] = duplicate) -> Sequence[Any]:
        """The library's own outputs. One may be a view of an input, whose memory the next call reuses."""
        return self.stage(call.map(copy).map(self.arrays.put))()

    def keep(self, call: Call, times: int, scratch: bool = False) -> None:
        """`scratch` says that the call's arrays may be overwritten, as a child process's may."""
        other = _levelled if scratch else lambda x: _levelled(duplicate(x))
        # Only the check's own calls must be taken.
        with suppress(Raised), blamed(), always_compiled(), self.arrays.scope(call):
            self._kept += [(y, _checksum(self.arrays.get(y))) for y in self.on_copies(call) if y is not None]
            for _ in range(times):
                self.arrays.wait(self.on_copies(call, other))
        if sum(size for _, (size, _) in self._kept) > _MOST_KEPT:
            self._overwritten = self.release()

    def release(self) -> bool:
        kept, overwritten, self._kept, self._overwritten = self._kept, self._overwritten, [], False
        try:
            with blamed():
                return overwritten or any(_checksum(self.arrays.get(y)) != before for y, before in kept)
        except Raised:  # PyTorch refuses to read an output of a CUDA graph that has run again
            return True

    def function(self, call: Call) -> Function:
        forward = with_params(self._forward, call.params)
        return lambda *inputs: _returned(forward(*inputs), "function")

    def stage(self, call: Call) -> Run:
        rule = self._rules.get(call.mode)
        if rule is None:
            return super().stage(call)
        bound = with_params(rule, call.params)
        if call.mode == "jvp":
            return lambda: as_tuple(_returned(bound(call.inputs, call.tangents), "jvp rule"))
        out = self.function(call)(*call.inputs)
        return lambda: _gradients(bound(call.inputs, as_returned(call.grads), out), call)


def _levelled(x: Array) -> Array:
    """Filled with its last value: other inputs, but in the same layout and the same range."""
    x[...] = x.flat[-1]
    return x


def _checksum(x: Array) -> tuple[int, bytes]:
    return x.nbytes, sha256(np.ascontiguousarray(x).view(np.uint8).data).digest()


def small_call(check: Check) -> Call | None:
    """A derivative's call on 4 x 4 matrices, if the op takes those."""
    op, square = SIGNATURES[check.op], np.linspace(1, 2, 16).reshape(4, 4)
    inputs = tuple(square.astype(x.format(check.fmt, check.params).dtype) for x in op.inputs)
    call = Call(check.op, check.fmt, "jvp", inputs, check.params)
    try:
        grads = tuple(due and np.ones(due.shape, due.fmt.dtype) for due in op.due(call))
    except InputError:
        return None
    if check.mode == "vjp":
        return replace(call, mode="vjp", grads=grads)
    return replace(call, tangents=tuple(x if is_floating(x) else None for x in inputs))


def _takes(function: Function, param: str) -> bool:
    try:
        taken = inspect.signature(function).parameters
    except ValueError:  # compiled functions may have no signature
        return True
    return param in taken or any(parameter.kind is parameter.VAR_KEYWORD for parameter in taken.values())


def with_params(function: Function, params: Params) -> Function:
    given = {name: value for name, value in keywords(params).items() if _takes(function, name)}
    return partial(function, **given) if given else function


def _returned(result: Any, what: str) -> Any:
    if result is None:
        raise Raised(f"the {what} returned None, where an array was expected")
    return result


def _gradients(result: Any, call: Call) -> Sequence[Any]:
    """One per input. A rule may leave out those of integer inputs, and the tuple around a single gradient."""
    grads = list(result) if isinstance(result, tuple | list) else [result]
    floating = list(map(is_floating, call.inputs))
    if len(grads) == sum(floating):
        given = iter(grads)
        return [next(given) if has_one else None for has_one in floating]
    if len(grads) != len(call.inputs):
        raise Raised(f"the vjp rule must return one gradient for each of the {len(call.inputs)} inputs")
    return [grad if has_one else None for grad, has_one in zip(grads, floating, strict=True)]
