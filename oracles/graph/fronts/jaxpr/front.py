"""Traces JAX. `make_jaxpr` runs the reference, and `equations` reads the jaxpr."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from .....core.call import Array
from .....core.formats import of
from ...arguments import Form, Template, mapped, returned
from ...nodes import cast, working
from ..recording import Front
from ..slots import Slot
from .equations import Reader
from .literals import Literals
from .rules import format_of


@dataclass(frozen=True)
class _Argument:
    """Stands in the arguments until `make_jaxpr` has made a tracer for it."""

    slot: Slot
    form: Form

    def abstract(self, wide: bool = False) -> Any:
        node = self.slot.node
        dtype = jax.dtypes.canonicalize_dtype((working(node.fmt) if wide else node.fmt).dtype)
        return jax.ShapeDtypeStruct(node.shape, dtype, weak_type=self.form.weak)


class JaxFront(Front):
    def __init__(self, arrays: Sequence[Array], template: Template) -> None:
        super().__init__(arrays)
        self.template = template
        self.arguments: list[_Argument] = []

    def tracer(self, slot: Slot, form: Form) -> Any:
        self.arguments.append(_Argument(slot, form))
        return self.arguments[-1]

    def slot(self, x: Any) -> Slot | None:
        return x.slot if isinstance(x, _Argument) else x

    def call(self, reference: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        def traced(wide: bool) -> tuple[Any, list[str]]:
            names: list[str] = []  # in the reference's order: JAX would sort the keys of a dict

            def flat(*tracers: Any) -> list[Any]:
                def leaf(name: str, x: Any) -> Any:
                    return tracers[x.form.place] if isinstance(x, _Argument) else x

                found = returned(reference(*mapped(args, leaf), **mapped(kwargs, leaf)))
                names.extend(found)
                return [_array(name, y) for name, y in found.items()]

            return jax.make_jaxpr(flat)(*(x.abstract(wide) for x in self.arguments)), names

        with self.template.precision(self.arrays):
            closed, names = traced(False)
            narrow = any(working(fmt := of(x.dtype)) is not fmt for x in self.arrays)
            literals = Literals((lambda: traced(True)[0]) if narrow else None)
            # Outside its 64-bit mode, JAX takes a NumPy array of 64 bits as one of 32.
            inputs = [cast(x.slot.node, format_of(x.abstract().dtype)) for x in self.arguments]
            return dict(zip(names, map(Slot, Reader(literals).run(closed, inputs)), strict=True))


def _array(name: str, y: Any) -> Any:
    if not isinstance(y, jax.Array | np.ndarray | np.generic | int | float):
        raise TypeError(f"its result {name} is neither an array nor a number")
    return y
