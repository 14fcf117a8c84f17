"""Kernels that differ in what they do beside their arithmetic. Tests also name them as FILE.py:NAME."""

import numpy as np

F32 = np.dtype(np.float32)
RANDOM = np.random.default_rng(0)
BUFFERS = {}
ARENA = np.empty(2**20, F32)


def buffered(values, turns=1):
    """The values, in one of the buffers that are kept for their shape."""
    values = np.asarray(values)
    ring = BUFFERS.setdefault((turns, values.shape), [np.empty(values.shape, F32) for _ in range(turns)])
    ring.append(ring.pop(0))
    ring[-1][...] = values
    return ring[-1]


def add_copies_out(a, b):
    return buffered(a + b).copy()


def add_into_a_buffer_for_each_shape(a, b):
    return buffered(a + b)


def add_into_two_buffers(a, b):
    return buffered(a + b, 2)


def add_buffers_only_long_results(a, b):
    return buffered(a + b) if np.size(a + b) > 2**16 else a + b


def add_into_an_arena(a, b):
    total = np.asarray(a + b)
    ARENA[: total.size] = total.ravel()
    return ARENA[: total.size].reshape(total.shape)


def add_into_a_ring(a, b, end=[0]):  # noqa: B006
    """Each result follows the last, and so is overwritten only much later."""
    total = np.asarray(a + b)
    start = end[0] if end[0] + total.size <= 400_000 else 0
    end[0] = start + total.size
    ARENA[start : end[0]] = total.ravel()
    return ARENA[start : end[0]].reshape(total.shape)


def torch_add(a, b):
    return a + b


def torch_add_into_a_buffer(a, b):
    import torch

    return torch.from_numpy(buffered((a + b).numpy()))


def negated(primals, grad, out):
    return grad, -grad


def negated_into_a_buffer(primals, grad, out):
    return grad, buffered(-grad)


def subtract(a, b):
    return a - b


def cast_gives_its_input(x):
    return x


def sum_by_atomics(x):
    """Over the last axis."""
    x = np.atleast_1d(x)
    terms = np.concatenate([x[..., RANDOM.permutation(x.shape[-1])], np.zeros((*x.shape[:-1], 1), F32)], -1)
    return np.add.accumulate(terms, -1)[..., -1]


def sum_in_order(x):
    return np.atleast_1d(x).sum(-1)


def wrong_every_second_time(kernel, first):
    calls = [first]

    def flaky(*inputs):
        calls[0] += 1
        return kernel(*inputs) * F32.type(1 if calls[0] % 2 else 1.5)

    return flaky


sum_wrong_in_its_first_run = wrong_every_second_time(sum_in_order, 1)
sum_wrong_in_its_second_run = wrong_every_second_time(sum_in_order, 0)


def sin(x):
    return x.double().sin().float()


def sin_detached(x):
    return sin(x.detach())


def sin_through_numpy(x):
    import torch

    return torch.as_tensor(np.sin(x.double().numpy())).float()


def sin_into_a_new_tensor(x):
    import torch

    return torch.sin(x.double(), out=torch.empty(x.shape, dtype=torch.float64)).float()


def sin_returns_early(x):
    return sin(x) if x.numel() else x.new_empty(x.shape)


def sin_with_only_a_backward(x):
    import torch

    class Sin(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return sin(x)

        @staticmethod
        def backward(context, grad):
            return sin_rule(context.saved_tensors, grad, None)

    return Sin.apply(x)


def sin_by_floor_divide(x):
    return sin(x) + 0 * x.floor_divide(1)


def sin_rule(primals, grad, out):
    return (grad * primals[0].double().cos()).float()


def sin_rule_with_the_wrong_sign(primals, grad, out):
    return -sin_rule(primals, grad, out)
