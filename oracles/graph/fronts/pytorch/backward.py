"""The operators that autograd calls. Each starts from its stored operands, works in float32, and rounds once.

Those of norms, convolutions and pools stand beside their forward rules.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from .....core.formats import Format
from ... import nodes
from ...nodes import Node, cast, reshape, total, transposed, where
from .. import indexing, shapes
from ..arithmetic import exp, widened
from ..shapes import axes_of
from .layers import LAYERS, composite, of_input, of_shape, scores_of, shared_heads
from .losses import LOSSES, MEAN, SUM

Rule = Callable[..., Any]


def _softmax(name: str, g: Node, y: Node, dim: int, fmt: Format) -> Node:
    def forward(x: Node) -> Node:
        return nodes.with_rule(name, y, x, axes_of(dim, y.ndim))

    return cast(of_shape(forward, g, y.shape) or g, fmt)


def _nll(
    g: Node, x: Node, labels: Node, weight: Node | None, reduction: int, ignored: int, count: Node
) -> Any:
    if reduction == MEAN:
        g, reduction = widened(g) / widened(count), SUM
    found = of_input(LOSSES["nll_loss"], g, widened(x), labels, weight, reduction, ignored)
    return found and cast(found, x.fmt)


def _embedding(g: Node, index: Node, rows: int, *more: Any) -> Node | None:
    return of_shape(indexing.embedding, g, (rows, g.shape[-1]), index, *more)


def _attention(
    g: Node,
    q: Node,
    k: Node,
    v: Node,
    out: Node,
    logsumexp: Node,
    dropout: float,
    causal: bool,
    attn_mask: Node | None = None,
    scale: float | None = None,
) -> tuple[Node, ...]:
    """The weights come from the stored logsumexp, and the row sums from the stored output."""
    fmt, shapes_given = q.fmt, (q.shape, k.shape, v.shape)
    g, q, k, v = map(widened, (g, q, shared_heads(k, q), shared_heads(v, q)))
    scale = 1 / math.sqrt(q.shape[-1]) if scale is None else scale
    weights = exp(scores_of(q, k, attn_mask, dropout, causal, scale) - shapes.unsqueeze(logsumexp, -1))
    slopes = weights * (nodes.matmul(g, transposed(v)) - total(g * widened(out), [g.ndim - 1]))
    found = (
        nodes.matmul(slopes, k) * scale,
        nodes.matmul(transposed(slopes), q) * scale,
        nodes.matmul(transposed(weights), g),
    )

    def of_heads(y: Node, shape: Sequence[int]) -> Node:
        if y.shape == shape:
            return cast(y, fmt)
        # Each head's part may be rounded, as it is where the heads are repeated first.
        return reshape(total(cast(shapes.reshape(y, (*shape[:2], -1, *shape[2:])), fmt), [2]), shape)

    return tuple(map(of_heads, found, shapes_given))


_ACTIVATIONS = ("gelu", "silu", "mish", "softplus", "hardtanh", "hardswish", "hardsigmoid", "glu")
BACKWARD: dict[str, Rule] = {
    **{f"{name}_backward": partial(of_input, LAYERS[name]) for name in _ACTIVATIONS},
    "sigmoid_backward": composite(lambda g, y: g * (1 - y) * y),
    "tanh_backward": composite(lambda g, y: g * (1 - y * y)),
    "threshold_backward": lambda g, x, threshold: where(x <= threshold, 0, g),
    "_softmax_backward_data": partial(_softmax, "softmax"),
    "_log_softmax_backward_data": partial(_softmax, "log_softmax"),
    **dict.fromkeys(("nll_loss_backward", "nll_loss2d_backward"), _nll),
    "embedding_dense_backward": _embedding,
    "slice_backward": partial(of_shape, shapes.part),
    "select_backward": partial(of_shape, shapes.select),
    "_scaled_dot_product_flash_attention_for_cpu_backward": _attention,
}
