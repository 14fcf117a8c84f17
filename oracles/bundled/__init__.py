"""The bundled references: fused ops that are each a few lines of NumPy. This module only names them."""

from ...core.errors import InputError, unknown
from ...core.ops import SIGNATURES

# The module that defines each.
HOMES = {
    **dict.fromkeys(("rms_norm", "layer_norm"), "norms"),
    **dict.fromkeys(("swiglu", "geglu"), "gates"),
    **dict.fromkeys(("log_softmax", "logsumexp", "cross_entropy"), "losses"),
    **dict.fromkeys(("attention", "rope", "cumsum"), "sequences"),
    "adamw": "optimizers",
    **dict.fromkeys(
        ("scaled_matmul", "quantize_int8", "quantize_mxfp8", "quantize_mxfp4", "quantize_nvfp4"), "quantized"
    ),
}
OP_NAMES = (*SIGNATURES.names, *HOMES)


def op_name(text: str) -> str:
    """Of a built-in op, a bundled reference or a user's op, in any letter case."""
    if (name := str(text).strip().lower()) in HOMES:
        return name
    try:
        return SIGNATURES[text].name
    except InputError:
        raise unknown("op", text, OP_NAMES) from None
