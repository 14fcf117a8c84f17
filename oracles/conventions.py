"""Named choices that an implementation may make without being wrong."""

from collections.abc import Iterable

from ..core.errors import unknown
from ..core.formats import Format

STOCHASTIC = "stochastic-rounding"
CONVENTIONS = {
    "flush-subnormals": "subnormal inputs may be read as zero, and subnormal results written as zero",
    "zero-sign": "the sign of a zero result is ignored",
    "reciprocal": "a / b may be computed as a * (1 / b)",
    "conjugate": "the complex vjp conjugates the derivative, as PyTorch's does",
    "narrow-accumulation": "sums may be rounded to the dtype after every term",
    "saturate": "a result that overflows may be the largest finite number",
    "wrap-indices": "a negative index counts from the end, as in ONNX and JAX",
    "drop-indices": "an update whose index is out of range is dropped, as in JAX",
    "clip-indices": "an index that is out of range may stand for the nearest that is not, as JAX can do",
    "unchecked-indices": "the kernel trusts its indices, so it is given none that is out of range",
    "any-duplicate": "of several values assigned to one element, any may win",
    "gradient-to-duplicates": "every value assigned to an element gets its gradient, as in PyTorch and Burn",
    "gradient-to-ties": "every element that ties for a minimum or maximum gets the full gradient, as in Burn",
    "ignore-nan": "a minimum or maximum passes over a NaN update",
    "narrow-steps": "a 16-bit op may round each step to the dtype, and need not work in float32",
    "tf32": "matmul may cut float32 operands to 11 significant bits, as tensor cores do",
    "fast-math": "with --like, functions may be a GPU's approximate ones, and subnormals may be flushed",
    "fp8-accumulation": "with --like, a contraction may keep 13 fraction bits, as float8 tensor cores do",
    "textbook": "an activation may be as far off as its usual formula, such as 1 - tanh(x)^2, can be",
    STOCHASTIC: "a result of 16 bits or fewer may round to either neighbour, at random and without bias",
}
# Without one of these, a call with an index out of range has no exact value at all.
INDEX_MEANINGS = frozenset({"wrap-indices", "drop-indices", "clip-indices"})
# These change nothing for a built-in op.
LIKE_ONLY = frozenset({"fast-math", "fp8-accumulation"})


def is_narrow(fmt: Format) -> bool:
    """Whether a result in this format may be rounded stochastically."""
    return fmt.kind == "real" and fmt.bits <= 16


def read_conventions(names: Iterable[str]) -> frozenset[str]:
    found = frozenset(name.strip().lower().replace("_", "-") for name in names)
    for name in sorted(found - CONVENTIONS.keys()):
        raise unknown("convention", name, CONVENTIONS)
    return found
