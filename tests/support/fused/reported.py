"""Small inputs from public bug reports. Their sizes are fixed, so `args` is a tuple."""

import math

import torch
import torch.nn.functional as F

from .kernel import BF16, F32, NARROW_SUM, Problem, declare, in_order, normal, online, whole
from .rms_norm import Rms, RmsNarrowAtomicDw, rounded_once, weight_of

KERNELS = []
sound, faulty, itself = declare(KERNELS, "reported")


def four_ones(dtype):
    return (
        torch.ones(4, 1, dtype=dtype, requires_grad=True),
        torch.ones(1, dtype=dtype, requires_grad=True),
        1e-6,
    )


def tall(dtype):
    return normal(dtype, 4096, 2, grad=True), weight_of(dtype, 2), 1e-6


# The weight's gradient is 1, but in bfloat16 256 + 1 is 256.
CANCELLING = torch.tensor([[256.0], [1.0], [-256.0], [0.0]], dtype=BF16)
sound(Problem("four-ones", rounded_once, four_ones), BF16, name="four-ones", grad=CANCELLING)(Rms)
faulty("four-ones", NARROW_SUM, BF16, name="four-ones-narrow-dw")(RmsNarrowAtomicDw)
sound(Problem("tall-rms", rounded_once, tall), BF16, name="tall-rms")(Rms)


@faulty("tall-rms", "missing-gradient unwritten missing-step dropped-terms scale", BF16)
class TallRmsZeroDw(Rms):
    def dw(self, terms):
        return torch.zeros_like(terms[0])


def layer_norm(x):
    return F.layer_norm(x, x.shape[-1:])


RAMP = Problem("ramp", layer_norm, lambda dtype: ((100 + torch.arange(16).double() / 1000).to(dtype),))
itself(RAMP, F32)


@sound(RAMP, F32)
def ramp_two_passes(x):
    centred = x - x.mean()
    return centred * torch.rsqrt(centred.square().mean() + 1e-5)


@faulty(ramp_two_passes, "cancellation overflow scale", F32)
def ramp_one_pass(x):
    """There is one row, so a wrong variance is one factor on all of it."""
    return (x - x.mean()) * torch.rsqrt(x.square().mean() - x.mean().square() + 1e-5)


def cross_entropy(logits, labels):
    return F.cross_entropy(logits, labels)


def confident(dtype):
    return torch.tensor([[0.0, 9.0]], dtype=dtype), torch.tensor([1])


itself(Problem("confident-loss", cross_entropy, confident), F32)


def logsumexp(x):
    return torch.logsumexp(x.float(), dim=-1).to(x.dtype)


LONG_ROW = Problem("long-row", logsumexp, lambda dtype: (normal(dtype, 1, 32003),))
BESIDE_MASK = Problem("beside-mask", logsumexp, lambda dtype: (torch.tensor([0, -math.inf], dtype=dtype),))
itself(BESIDE_MASK, F32)


@sound(BESIDE_MASK, F32, name="beside-mask-online")
@sound(LONG_ROW, BF16)
def long_row_online(x):
    top, total = online(x.float(), 4096)
    return (top + torch.log(total))[..., 0].to(x.dtype)


@faulty(long_row_online, "dropped-terms", BF16)
def long_row_drops_last_block(x):
    return long_row_online(x[:, : whole(x.shape[-1], 4096)])


@faulty(long_row_online, "dropped-terms", BF16)
def long_row_drops_last_three(x):
    """It shows only where one of the three is among the row's largest."""
    return long_row_online(x[:, : whole(x.shape[-1], 256)])


@faulty("beside-mask-online", "overflow", F32)
def beside_mask_lane_is_nan(x):
    """Each lane keeps its own maximum, and a masked one takes exp(-inf - -inf)."""
    tops, totals = online(x[:, None], 1, guard=False)
    return tops.max() + torch.log((totals * torch.exp(tops - tops.max())).sum())


def floor_divide(a, b):
    return (a.float() // b.float()).to(a.dtype)


FLOOR = Problem(
    "floor-divide",
    floor_divide,
    lambda dtype: (torch.tensor([560.0], dtype=dtype), torch.tensor([3.0], dtype=dtype)),
)
itself(FLOOR, BF16)


@sound(FLOOR, BF16)
def floor_divide_in_double(a, b):
    return torch.floor(a.double() / b.double()).to(a.dtype)


@faulty(floor_divide_in_double, "narrow-step", BF16)
def floor_divide_rounds_first(a, b):
    """186.67 rounds to 187 before the floor."""
    return torch.floor(a / b)


def quantise(x):
    return torch.round(x / (x.abs().max() / 127)).to(torch.int8)


# 6.5 lies at 63.5: the roundings of the scale decide between 63 and 64.
TIE = Problem("tie", quantise, lambda dtype: (torch.tensor([6.5, 13.0], dtype=dtype),))
itself(TIE, F32)


@sound(TIE, F32)
def tie_by_reciprocal(x):
    return torch.round(x * torch.div(127, x.abs().max())).to(torch.int8)


@sound(TIE, F32)
def tie_divides_first(x):
    return torch.round(x / x.abs().max() * 127).to(torch.int8)


def mean(x):
    return x.mean()


COUNTED = Problem("counted-mean", mean, lambda dtype: (normal(dtype, 512, mean=1),))
itself(COUNTED, BF16)


@sound(COUNTED, BF16)
def counted_mean(x, counter=F32):
    return (x.float().sum() / in_order(torch.ones_like(x), 0, counter)).to(x.dtype)


@faulty(counted_mean, f"{NARROW_SUM} wrong-constant scale", BF16)
def counted_mean_narrow_count(x):
    """The count stops at 256."""
    return counted_mean(x, counter=x.dtype)
