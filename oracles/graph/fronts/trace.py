"""Calls a reference once on tracers, which compute nothing and record each step."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from traceback import walk_tb
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from ....core import formats
from ....core.errors import InputError
from ....core.foreign import is_array
from ....core.releases import JAX_TO_TRACE, require
from .. import nodes
from ..arguments import Arguments, is_module, returned
from ..nodes import Graph, Node
from .numpy_front import NumpyFront
from .recording import Front, Refused, is_users
from .slots import Slot

# How far into a reference's attributes to look for what it might assign to.
DEEPEST_STATE = 4


def trace(reference: Callable[..., Any], arguments: Arguments) -> Graph:
    """The graph of a function or an `nn.Module`, for arguments of these shapes and dtypes."""
    forms, arrays = arguments.template.forms, arguments.arrays
    inputs = tuple(nodes.argument(k, x.shape, formats.of(x.dtype)) for k, x in enumerate(arrays))
    slots = [
        Slot(node, tuple(step // x.itemsize for step in x.strides))
        for node, x in zip(inputs, arrays, strict=True)
    ]
    front = _front(reference, arguments)
    tracers = list(map(front.tracer, slots, forms))
    args, kwargs = arguments.template.fill(tracers, arguments.params)
    try:
        with restored([reference, args, kwargs]):
            result = front.run(reference, args, kwargs)
    except Exception as error:
        raise InputError(_explained(error) + _hint(error, arguments)) from None
    given = {name: front.slot(x) for name, x in returned(result).items()}
    outputs = {name: _output(name, slot) for name, slot in given.items()}
    written = {}
    for form, slot, node in zip(forms, map(front.slot, tracers), inputs, strict=True):
        if slot and slot.node is not node and slot not in given.values():
            name = f"{form.name}_argument" if form.name in outputs else form.name
            outputs[name], written[name] = slot.node, form.place
    if not outputs:
        raise InputError("the reference returns no array, and changes none of its arguments")
    return Graph(inputs, outputs, written, front.specialised)


def _output(name: str, slot: Slot | None) -> Node:
    if slot is None:
        raise InputError(f"the reference's result {name} is neither an array nor a number")
    return slot.node


def _front(reference: Any, arguments: Arguments) -> Front:
    forms = arguments.template.forms
    if any(form.library == "torch" for form in forms) or (not forms and is_module(reference)):
        require("torch")
        from .pytorch.front import TorchFront

        return TorchFront(arguments.arrays)
    if arguments.template.library == "jax":
        require("jax", JAX_TO_TRACE, "a reference in JAX")
        from .jaxpr.front import JaxFront

        return JaxFront(arguments.arrays, arguments.template)
    return NumpyFront(arguments.arrays)


def _explained(error: Exception) -> str:
    frames = [(frame, line) for frame, line in walk_tb(error.__traceback__) if is_users(frame)]
    place = (
        f"{Path(frames[-1][0].f_code.co_filename).name} line {frames[-1][1]}" if frames else "the reference"
    )
    # NumPy replaces the error of a failed conversion with one of its own.
    refusal = next((x for x in (error, error.__cause__) if isinstance(x, Refused | InputError)), None)
    if refusal:
        return f"{getattr(refusal, 'place', '') or place}: {refusal}"
    if type(error).__module__ == "jax.errors":  # the rest of its message is about JAX's tracers
        why = "with JAX arrays, a reference must work under jax.jit"
        return f"{place}: {str(error).splitlines()[0].rstrip('.')}; {why}"
    return f"{place}: {type(error).__name__}: {error}"


def _hint(error: Exception, arguments: Arguments) -> str:
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in walk_tb(error.__traceback__))
    in_jax = any(name.startswith("jax.") for name in modules) or "jax" in str(error).lower()
    if in_jax and arguments.template.library != "jax":
        return "\nA reference in JAX needs JAX arrays in args, as jnp.asarray makes them."
    return ""


def _containers(roots: Iterable[Any]) -> Iterator[dict[Any, Any] | list[Any]]:
    """The lists, dicts and attributes in which a reference may keep its state."""
    stack, seen = [(x, 0) for x in roots], set()
    while stack:
        x, depth = stack.pop()
        if id(x) in seen or depth > DEEPEST_STATE or isinstance(x, type | ModuleType) or is_array(x):
            continue
        seen.add(id(x))
        if isinstance(x, dict | list):
            yield x
        if isinstance(x, dict | list | tuple):
            items = x.values() if isinstance(x, dict) else x
            stack += [(item, 0 if is_module(item) else depth + 1) for item in items]
        elif isinstance(x, MethodType):
            stack.append((x.__self__, depth))
        elif isinstance(x, FunctionType):
            stack += [(item, depth + 1) for item in _captured(x)]
        elif isinstance(x, partial):
            stack += [(item, depth) for item in (x.func, x.args, x.keywords)]
        elif isinstance(x, SimpleNamespace) or (not _is_pythons(x) and hasattr(x, "__dict__")):
            stack.append((vars(x), depth))


def _is_pythons(x: Any) -> bool:
    """Such as a logger, whose state is none of the reference's."""
    return str(type(x).__module__).partition(".")[0] in sys.stdlib_module_names


def _captured(function: FunctionType) -> Iterator[Any]:
    yield from (function.__globals__.get(name) for name in function.__code__.co_names)
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # a variable that has no value yet
            continue


@contextmanager
def restored(roots: Iterable[Any]) -> Iterator[None]:
    """Undoes assignments such as `self.cache = k`, which would leave a tracer in the user's object."""
    saved = [(x, x.copy() if isinstance(x, list) else dict(x)) for x in _containers(roots)]
    try:
        yield
    finally:
        for x, old in saved:
            if isinstance(x, list):
                x[:] = old
            elif isinstance(old, dict) and list(map(id, x.values())) != list(map(id, old.values())):
                x.clear()
                x.update(old)
