"""Which of two losses matters more. Reports use this, so it imports nothing heavy."""

from collections.abc import Mapping


def worse(some: Mapping[str, float], others: Mapping[str, float]) -> dict[str, float]:
    return {kind: max(some.get(kind, 0), others.get(kind, 0)) for kind in {**some, **others}}


def bits_lost(lost: Mapping[str, float]) -> float:
    return max(lost.get("cancellation", 0), lost.get("rounding", 0))


def rank(lost: Mapping[str, float]) -> tuple[float, ...]:
    """Larger for the loss that matters more. Values that underflow are small beside the others."""
    return "nan" in lost, "overflow" in lost, max(bits_lost(lost), 8 * lost.get("underflow", 0))
