"""Group and instance norm, whose references are written with mean and var."""

import torch
import torch.nn.functional as F

from .kernel import BF16, F16, F32, NARROW_SUM, Problem, declare, in_order, normal

KERNELS = []
sound, faulty, itself = declare(KERNELS, "group_norm")


def group_norm(x, weight, bias, groups):
    grouped = x.float().reshape(x.shape[0], groups, -1)
    mean = grouped.mean(-1, keepdim=True)
    variance = grouped.var(-1, unbiased=False, keepdim=True)
    unit = ((grouped - mean) / torch.sqrt(variance + 1e-5)).reshape(x.shape)
    return (unit * weight.float()[:, None] + bias.float()[:, None]).to(x.dtype)


def instance_norm(x):
    mean = x.mean(dim=(2, 3), keepdim=True)
    return (x - mean) / torch.sqrt(x.var(dim=(2, 3), correction=0, keepdim=True) + 1e-5)


def channels(dtype):
    return lambda batch=2, groups=4, width=4, length=96: (
        normal(dtype, batch, groups * width, length),
        normal(dtype, groups * width, std=0.1, mean=1),
        normal(dtype, groups * width, std=0.1),
        groups,
    )


def images(dtype):
    return lambda batch=2, planes=4, height=16, width=16: (
        normal(dtype, batch, planes, height, width, grad=True),
    )


GROUP = Problem("group-norm", group_norm, channels)
INSTANCE = Problem("instance-norm", instance_norm, images)

itself(GROUP, BF16)
itself(INSTANCE, F32)


@sound(GROUP, F32)
def group_norm_torch(x, weight, bias, groups):
    return F.group_norm(x, groups, weight, bias)


@sound(GROUP, BF16, F16)
def group_norm_fused(x, weight, bias, groups, total=lambda terms: terms.sum(-1)):
    rows = x.float().reshape(len(x), groups, -1)
    centred = rows - total(rows)[..., None] / rows.shape[-1]
    unit = centred * torch.rsqrt(total(centred * centred)[..., None] / rows.shape[-1] + 1e-5)
    return torch.addcmul(bias.float()[:, None], unit.reshape(x.shape), weight.float()[:, None]).to(x.dtype)


@faulty(group_norm_fused, f"{NARROW_SUM} overflow", F16)
def group_norm_narrow_sums(x, weight, bias, groups):
    return group_norm_fused(x, weight, bias, groups, lambda terms: in_order(terms, -1, x.dtype))


@faulty(group_norm_fused, "shifted", BF16)
def group_norm_weight_by_group(x, weight, bias, groups):
    """Every channel reads the weight of its group's first."""
    width = len(weight) // groups
    return group_norm_fused(x, weight[::width].repeat_interleave(width), bias, groups)


@sound(INSTANCE, F32)
def instance_norm_fused(x):
    variance, mean = torch.var_mean(x, (2, 3), correction=0, keepdim=True)
    return (x - mean) * torch.rsqrt(variance + 1e-5)


@faulty(instance_norm_fused, "wrong-constant scale overflow", F32)
def instance_norm_unbiased(x):
    """A plane of one pixel gives NaN."""
    centred = x - x.mean((2, 3), keepdim=True)
    variance = centred.square().sum((2, 3), keepdim=True) / (x[0, 0].numel() - 1)
    return centred * torch.rsqrt(variance + 1e-5)


@faulty(instance_norm_fused, "cancellation", F32)
def instance_norm_clamped_one_pass(x):
    mean = x.mean((2, 3), keepdim=True)
    return (x - mean) * torch.rsqrt(((x * x).mean((2, 3), keepdim=True) - mean * mean).clamp(min=0) + 1e-5)


@faulty(instance_norm_fused, "missing-gradient missing-step", F32)
def instance_norm_detached_variance(x):
    variance, mean = torch.var_mean(x, (2, 3), correction=0, keepdim=True)
    return (x - mean) * torch.rsqrt(variance.detach() + 1e-5)
