"""A bundled reference, named as an op is. It brings its own example."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from ...core.call import Check, Params, Target
from ...core.errors import InputError, unknown
from ...oracles.bundled.definition import Definition, definition_of
from ...oracles.bundled.oracle import Bundled
from ...oracles.like.oracle import Like
from ..adapters.arrays import library
from ..adapters.isolated import Isolated
from ..adapters.load import Direct, load
from ..adapters.spec import ARRAYS, Spec
from ..implementation import Implementation
from ..settings import Settings
from .kernel import Calling, LikeKernel, open_kernel
from .named import Reference
from .subject import calling_of, oracle_of


class _Itself(LikeKernel):
    """Stands in for the engine, which has no fused kernels."""

    def lacks(self, check: Check) -> str | None:
        if self.target != "cpu":
            return f"the engine has no {check.op}, and its reference runs on the CPU"
        return None if check.mode == "forward" else "the reference is NumPy, which has no autodiff"


class _Offered(LikeKernel):
    """A library's own version, which then takes only the gradients that a user's kernel takes."""

    def __init__(self, op: str, calling: Calling, spec: Spec) -> None:
        self._library = library(spec.name).ADAPTER(spec.target)
        super().__init__(spec.name, calling, self._library.functions.get(op), None, None)

    def lacks(self, check: Check) -> str | None:
        return self._library.lacks(check)  # type: ignore[no-any-return]


def _itself(op: str, calling: Calling, spec: Spec) -> LikeKernel:
    return _Itself("reference", calling, definition_of(op).function, None, None)


def _calling(oracle: Like, library: Any, target: Target) -> Calling:
    """The reference is traced in NumPy, whatever arrays the kernel takes."""
    calling, forms = calling_of(oracle), oracle.template.forms
    forms = tuple(replace(form, library=library, device=target) for form in forms)
    return replace(calling, template=replace(calling.template, kwargs={}, forms=forms), by_name=True)


@dataclass(frozen=True)
class BundledReference(Reference):
    """`like` is its name."""

    bundled = True

    @cached_property
    def definition(self) -> Definition:
        return definition_of(self.like)

    @cached_property
    def function(self) -> Any:
        return self.definition.function

    def oracle(self, params: Params, settings: Settings, derived: bool = False) -> tuple[Like, Params]:
        """The params that it lacks may be those of another op."""
        own = self.definition.read_params(params)
        oracle = oracle_of(
            self.function,
            self.definition.example_for(own),
            own,
            settings,
            sizes=self.sizes,
            wrt=self.wrt or self.definition.wrt,
            kind=Bundled,
        )
        return oracle, params

    def opener(self, spec: Spec, oracle: Like) -> Callable[[Spec], LikeKernel]:
        if spec.name == "engine":
            return partial(_itself, self.like, _calling(oracle, "numpy", spec.target))
        if spec.name in ARRAYS:
            return partial(_Offered, self.like, _calling(oracle, spec.name, spec.target))
        if spec.built_in or spec.is_c:
            raise InputError(f"{spec.name} has no {self.like}")
        return partial(open_kernel, _calling(oracle, spec.arrays, spec.target))

    def kernel(self, spec: Spec | Direct, oracle: Like) -> Implementation:
        if isinstance(spec, Spec) and spec.built_in:
            if spec.name != "engine":
                return load(spec)
            return self.opener(spec, oracle)(spec)
        if isinstance(spec, Spec) and spec.is_c:
            raise InputError(f"{self.like} is no function of scalars; `lastbit export` serves a kernel in C")
        if spec.target != "cpu" and spec.arrays == "numpy":
            raise InputError(f"NumPy arrays cannot lie on {spec.target}: choose torch or jax for the arrays")
        calling = _calling(oracle, spec.arrays, spec.target)
        if isinstance(spec, Direct):
            return LikeKernel(spec.name, calling, spec.function, spec.jvp, spec.vjp)
        if (key := (spec, calling.wrt)) not in self._kernels:
            self._kernels[key] = Isolated(spec, partial(open_kernel, calling))
        return self._kernels[key]


def references(names: Sequence[str], sizes: Mapping[str, int], wrt: Sequence[str]) -> dict[str, Reference]:
    """Each takes the sizes and the gradients that it has. One that none of them has is refused."""
    found = {name: definition_of(name) for name in names}
    for what, given, known in (
        ("size", sizes, [size for own in found.values() for size in own.sizes]),
        ("gradient", wrt, [array for own in found.values() for array in own.wrt]),
    ):
        for name in (name for name in given if name not in known):
            raise unknown(f"{what} of {', '.join(found)}", name, dict.fromkeys(known))
    return {
        name: BundledReference(
            like=name,
            args=name,
            sizes={size: n for size, n in sizes.items() if size in own.sizes},
            wrt=tuple(array for array in wrt if array in own.wrt),
        )
        for name, own in found.items()
    }
