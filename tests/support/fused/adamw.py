"""AdamW's step, in place. Each kernel returns the parameter and both moments."""

import math

import torch

from .kernel import BF16, F32, Problem, declare, normal, truncated, whole

KERNELS = []
sound, faulty, itself = declare(KERNELS, "adamw")
SETTINGS = {"lr": 1e-3, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "decay": 0.01}


def adamw(param, grad, mean, square, step, lr, beta1, beta2, eps, decay):
    param.mul_(1 - lr * decay)
    mean.lerp_(grad, 1 - beta1)
    square.mul_(beta2).addcmul_(grad, grad, value=1 - beta2)
    denominator = (square.sqrt() / math.sqrt(1 - beta2**step)).add_(eps)
    param.addcdiv_(mean, denominator, value=-lr / (1 - beta1**step))
    return param, mean, square


def mixed(param, grad, mean, square, step, **settings):
    """16-bit parameters and gradients, with moments in float32."""
    master, _, _ = adamw(param.float(), grad.float(), mean, square, step, **settings)
    return param.copy_(master), mean, square


def later(dtype):
    return lambda size=4096: (
        normal(dtype, size, std=0.02),
        normal(dtype, size, std=0.01),
        normal(F32, size, std=0.003),
        (torch.rand(size) + 0.1) * 1e-6,
        10,
    )


def first(dtype):
    return lambda size=4096: (
        normal(dtype, size, std=0.02),
        normal(dtype, size, std=0.01),
        torch.zeros(size),
        torch.zeros(size),
        1,
    )


LATER = Problem("adamw", adamw, later, SETTINGS)
FIRST = Problem("adamw-first-step", adamw, first, SETTINGS)
MIXED = Problem("adamw-mixed", mixed, later, SETTINGS)

itself(LATER, F32)
itself(FIRST, F32)
itself(MIXED, BF16)


@sound(LATER, F32)
def adamw_torch_fused(param, grad, mean, square, step, lr, beta1, beta2, eps, decay):
    # The fused kernel reads its operands as flat memory.
    state = param, mean, square = tuple(x.contiguous() for x in (param, mean, square))
    operands = [param], [grad.contiguous()], [mean], [square], [], [torch.tensor(float(step))]
    torch._fused_adamw_(
        *operands, lr=lr, beta1=beta1, beta2=beta2, weight_decay=decay, eps=eps, amsgrad=False, maximize=False
    )
    return state


def update(mean, square, step, beta1, beta2, eps):
    return mean / (1 - beta1**step) / (torch.sqrt(square / (1 - beta2**step)) + eps)


@sound(MIXED, BF16, name="adamw-fused-mixed")
@sound(FIRST, F32, name="adamw-fused-first-step")
@sound(LATER, F32)
def adamw_fused(param, grad, mean, square, step, lr, beta1, beta2, eps, decay, update=update):
    wide, grad = param.float(), grad.float()
    mean.copy_(beta1 * mean + (1 - beta1) * grad)
    square.copy_(beta2 * square + (1 - beta2) * grad * grad)
    param.copy_(wide - lr * (update(mean, square, step, beta1, beta2, eps) + decay * wide))
    return param, mean, square


@faulty("adamw-fused-first-step", "missing-step wrong-constant", F32, name="adamw-first-step-uncorrected")
@faulty("adamw-fused-mixed", "missing-step wrong-constant", BF16)
def adamw_uncorrected(*args, **settings):
    return adamw_fused(
        *args, **settings, update=lambda mean, square, step, beta1, beta2, eps: mean / (square.sqrt() + eps)
    )


@faulty(adamw_fused, "wrong-constant missing-step", F32)
def adamw_eps_under_root(*args, **settings):
    def inside(mean, square, step, beta1, beta2, eps):
        return mean / (1 - beta1**step) * torch.rsqrt(square / (1 - beta2**step) + eps)

    return adamw_fused(*args, **settings, update=inside)


@faulty("adamw-fused-first-step", "wrong-constant", F32)
def adamw_eps_before_correction(*args, **settings):
    def early(mean, square, step, beta1, beta2, eps):
        return update(mean, square, step, beta1, beta2, eps / math.sqrt(1 - beta2**step))

    return adamw_fused(*args, **settings, update=early)


@faulty(adamw_fused, "shifted wrong-constant", F32)
def adamw_step_ahead(param, grad, mean, square, step, **settings):
    return adamw_fused(param, grad, mean, square, step + 1, **settings)


@faulty(adamw_fused, "missing-step wrong-constant", F32)
def adamw_no_decay(*args, **settings):
    return adamw_fused(*args, **settings | {"decay": 0.0})


@faulty("adamw-fused-mixed", "wrong-constant", BF16)
def adamw_fixed_beta2(*args, **settings):
    return adamw_fused(*args, **settings | {"beta2": 0.99})


@faulty("adamw-fused-mixed", "narrow-step", BF16)
def adamw_narrow_moments(*args, **settings):
    param, mean, square = adamw_fused(*args, **settings)
    return param, mean.copy_(mean.bfloat16()), square.copy_(square.bfloat16())


@faulty("adamw-fused-mixed", "truncation", BF16)
def adamw_truncates_parameters(param, *args, **settings):
    master, mean, square = adamw_fused(param.float(), *args, **settings)
    return param.copy_(truncated(master, param.dtype)), mean, square


@faulty(adamw_fused, "unwritten", F32)
def adamw_skips_tail(param, grad, mean, square, step, **settings):
    end = whole(len(param), 4)
    adamw_fused(param[:end], grad[:end], mean[:end], square[:end], step, **settings)
    return param, mean, square
