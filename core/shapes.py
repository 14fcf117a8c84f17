"""The shape of an op's output, from those of its inputs. Shapes that do not fit raise `InputError`."""

from collections.abc import Sequence
from itertools import zip_longest

from .call import Params, Shape
from .errors import InputError
from .signature import Signature

# How many of an array's last axes hold the components of each kind of `div_approx` operand.
COMPONENT_AXES = {"scalar": 0, "vector": 1, "matrix": 2, "quaternion": 1}
MAX_RANK = 32  # NumPy has arrays of up to 64 axes, but broadcasts and iterates over no more than this


def check_rank(shape: Shape, what: str = "an array") -> None:
    if len(shape) > MAX_RANK:
        raise InputError(f"{what} may have at most {MAX_RANK} axes, not {len(shape)}")


def broadcast(shapes: Sequence[Shape]) -> Shape | None:
    """By NumPy's rule; None where they do not broadcast."""
    if shapes.count(shapes[0]) == len(shapes):
        return shapes[0]
    axes = [set(lengths) - {1} for lengths in zip_longest(*map(reversed, shapes), fillvalue=1)]
    if any(len(lengths) > 1 for lengths in axes):
        return None
    return tuple(min(lengths, default=1) for lengths in reversed(axes))


def resolve_axes(op: str, axes: Sequence[int] | None, shape: Shape) -> list[int]:
    """The axes counted from the front, in order."""
    if axes is None:
        return list(range(len(shape)))
    for axis in axes:
        if not -len(shape) <= axis < len(shape):
            raise InputError(f"axis {axis} is out of range: the input of {op} has shape {shape}")
    found = sorted({axis % len(shape) for axis in axes})
    if len(found) < len(axes):
        raise InputError(f"the axes of {op} name one axis twice: {list(axes)} for shape {shape}")
    return found


def _broadcast(op: Signature, shapes: Sequence[Shape], aligned: Sequence[Shape]) -> Shape:
    if (shape := broadcast(aligned)) is None:
        listed = ", ".join(f"{name} {shape}" for name, shape in zip(op.input_names, shapes, strict=True))
        raise InputError(f"the shapes of {op.name}'s inputs do not broadcast: {listed}")
    return shape


def elementwise(op: Signature, shapes: Sequence[Shape], params: Params) -> Sequence[Shape]:
    return [_broadcast(op, shapes, shapes)] * len(op.outputs)


def trailing_axes(overload: str) -> list[int]:
    """How many axes of length one each operand gains at its end, so that the scalar meets every component."""
    return [COMPONENT_AXES[kind] for kind in reversed(overload.split("/"))]


def componentwise(op: Signature, shapes: Sequence[Shape], params: Params) -> Sequence[Shape]:
    for name, kind, shape in zip(op.input_names, params["overload"].split("/"), shapes, strict=True):
        if len(shape) < COMPONENT_AXES[kind]:
            raise InputError(f"input {name} of {op.name} has shape {shape}: too few axes for a {kind}")
        if kind == "quaternion" and shape[-1] != 4:
            raise InputError(f"input {name} of {op.name} has {shape[-1]} components, and a quaternion has 4")
    aligned = [shape + (1,) * n for shape, n in zip(shapes, trailing_axes(params["overload"]), strict=True)]
    return [_broadcast(op, shapes, aligned)]


def reduced(op: Signature, shapes: Sequence[Shape], params: Params) -> Sequence[Shape]:
    axes = resolve_axes(op.name, params["axes"], shapes[0])
    return [tuple(n for i, n in enumerate(shapes[0]) if i not in axes)]


def along_axis(op: Signature, shapes: Sequence[Shape], params: Params) -> Sequence[Shape]:
    resolve_axes(op.name, [params["axis"]], shapes[0])
    return [shapes[0]]


def product(op: Signature, shapes: Sequence[Shape], params: Params) -> Sequence[Shape]:
    a, b = shapes
    if not (a and b):
        cause = "each needs at least one axis"
    elif a[-1] != (inner := b[-2:][0]):
        cause = f"the rows of a have {a[-1]} elements, and the columns of b {inner}"
    elif (batch := broadcast([a[:-2], b[:-2]])) is None:
        cause = "their batch axes do not broadcast"
    else:
        return [(*batch, *a[-2:-1], *b[1:][-1:])]
    raise InputError(f"{op.name} cannot multiply a {a} by b {b}: {cause}")


def gathered(op: Signature, shapes: Sequence[Shape], params: Params) -> Sequence[Shape]:
    tensor, indices, dim = shapes[0], shapes[1], params["dim"]
    if len(indices) != len(tensor):
        raise InputError(
            f"the tensor of {op.name} has rank {len(tensor)}, and its indices have rank {len(indices)}"
        )
    if not -len(tensor) <= dim < len(tensor):
        raise InputError(f"dim {dim} of {op.name} is no axis of a tensor of rank {len(tensor)}")
    for axis, (room, extent) in enumerate(zip(tensor, indices, strict=True)):
        if extent > room and axis != dim % len(tensor):
            raise InputError(
                f"the indices of {op.name} have shape {indices}, "
                f"and on axis {axis} exceed the tensor's {tensor}"
            )
    return [indices]


def scattered(op: Signature, shapes: Sequence[Shape], params: Params) -> Sequence[Shape]:
    (indices,) = gathered(op, shapes, params)
    if shapes[2] != indices:
        raise InputError(f"the indices of {op.name} have shape {indices}, and its value has {shapes[2]}")
    return [shapes[0]]
