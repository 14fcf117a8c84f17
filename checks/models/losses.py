"""What a call loses though it is within its rights: to cancellation, to the range of its dtype, to NaN."""

from collections.abc import Sequence
from math import isfinite, log2

import numpy as np

from ...core.call import Array
from ...oracles.graph.allowance.examiner import Examiner
from ...oracles.graph.allowance.findings import Findings
from ...oracles.graph.boxes import Box, element, needed, size_of, tiles
from ...oracles.graph.nodes import Node, ordered
from ...oracles.graph.plain import Plain

LEAST_BITS = 4  # a smaller loss is that of any long sum
LEAST_SHARE = 0.01  # of elements that underflow
_PROBE, _MOST_READ = 2**7, 2**16  # elements of the output, and of any step, that a probe works out
_NUDGE = 2.0**-30
_MIXER = 0x9E3779B97F4A7C15  # 2^64 over the golden ratio


def of_range(
    root: Node, got: Array, found: Findings, examiner: Examiner, inputs: Sequence[Array]
) -> dict[str, float]:
    """The counts of new NaNs and of overflows, and the share of the elements that underflow."""
    losses = {"underflow": found.underflowed / max(found.sampled, 1)}
    losses = {kind: share for kind, share in losses.items() if share >= LEAST_SHARE}
    if not found.unspecified and found.count == sum(found.histogram):  # every element is finite
        return losses
    if (count := int(np.count_nonzero(np.isnan(got)))) and not any(np.isnan(x).any() for x in inputs):
        losses["nan"] = count
    # The infinities of a mask are exact, and are no overflow.
    places = np.flatnonzero(np.isinf(got))
    tried = places[:: len(places) // 8 + 1]
    if count := sum(isfinite(examiner.words(root, element(got.shape, k))[0].item()) for k in tried):
        losses["overflow"] = len(places) * count // len(tried)
    return losses


def of_rounding(root: Node, found: Findings) -> dict[str, float]:
    """The bits by which its own errors exceed one rounding's, in the root mean square."""
    if not (found.exact_squares and found.error_squares) or found.underflowed >= LEAST_SHARE * found.sampled:
        return {}
    bits = log2(found.error_squares / found.exact_squares) / 2 + root.fmt.precision + 1
    return {"rounding": min(bits, root.fmt.precision)} if bits >= LEAST_BITS else {}


class _Nudged(Plain):
    """Each float input is a little off, as the op before leaves it."""

    def given(self, node: Node, box: Box) -> Array | None:
        found = super().given(node, box)
        if found is None or node.op != "input" or not node.fmt.floating:
            return found
        # The sign follows the value's bits, so that an element is off alike wherever it is read.
        signs = ((found.view(np.uint64) >> 29) + node.detail * 12345) * _MIXER >> 63
        return np.asarray(found * (1 + _NUDGE - 2 * _NUDGE * signs))


def probe_of(root: Node) -> Box | None:
    """A few elements from the middle of the output, if its terms can cancel and are few enough."""
    order = ordered([root])
    if not root.size or not {"add", "sub", "sum"} & {node.op for node in order if node.fmt.floating}:
        return None
    middle = tuple(range(n // 2, n) if i < root.ndim - 1 else range(n) for i, n in enumerate(root.shape))
    for most in (_PROBE, 4):
        box = next(tiles(middle, most))
        if max(map(size_of, needed({root: box}).values())) <= _MOST_READ:
            return box
    return None


@np.errstate(all="ignore")
def of_cancellation(root: Node, probe: Box, inputs: Sequence[Array]) -> dict[str, float]:
    """The bits by which it magnifies the errors that its inputs bring. An exact a - b can lose them all."""
    exact = Plain(inputs)(root, probe)
    moved = _Nudged(inputs)(root, probe) - exact
    usable = np.isfinite(moved)
    size = np.linalg.norm(exact[usable])
    bits = np.log2(np.linalg.norm(moved[usable]) / _NUDGE / size) if size else 0
    return {"cancellation": min(float(bits), root.fmt.precision)} if bits >= LEAST_BITS else {}
