"""What a kernel does beside its arithmetic: its buffers, its state, its result's type, and autodiff."""

import numpy as np

from .twin import BF16, F32, declare, libm, single

KERNELS = []
sound, faulty = declare(KERNELS)


def pooled(copies=1):
    """Gives a function that adds into a buffer kept for each shape, or into several by turns."""
    pool = {}

    def add(a, b):
        shape = np.broadcast_shapes(a.shape, b.shape)
        if shape not in pool:
            pool[shape] = [np.empty(shape, F32) for _ in range(copies)]
        pool[shape].append(pool[shape].pop(0))
        return np.add(a, b, out=pool[shape][-1])

    return add


@sound("add", F32, factory=True)
def add_copies_out_of_its_workspace():
    add = pooled()
    return lambda a, b: add(a, b).copy()


@faulty(add_copies_out_of_its_workspace, "overwritten-result", factory=True)
def add_returns_the_same_buffer():
    """As a CUDA graph's static output does."""
    return pooled()


@faulty(add_copies_out_of_its_workspace, "overwritten-result", factory=True)
def add_returns_two_buffers_by_turns():
    return pooled(copies=2)


@faulty(add_copies_out_of_its_workspace, "overwritten-result", factory=True)
def add_returns_a_view_of_its_arena():
    arena = np.empty(1 << 18, F32)

    def kernel(a, b):
        total = np.asarray(a + b)
        if total.size > arena.size:
            return total
        arena[: total.size] = total.ravel()
        return arena[: total.size].reshape(total.shape)

    return kernel


@faulty(add_copies_out_of_its_workspace, "nondeterministic", factory=True)
def add_remembers_b_by_its_shape():
    """A constant uploaded once, and found again by its shape alone."""
    cache = {}
    return lambda a, b: a + cache.setdefault(b.shape, b.copy())


@faulty(add_copies_out_of_its_workspace, "nondeterministic", "long-arrays", "vector-tail", factory=True)
def add_is_read_before_it_ends():
    """No wait for the stream: in a long array, one block of 256 is often still zero."""
    random = np.random.default_rng(0)

    def kernel(a, b):
        out = np.array(a + b, order="C")
        if out.size > 2048 and random.random() < 0.5:
            start = 256 * random.integers(8, -(-out.size // 256))
            out.reshape(-1)[start : start + 256] = 0
        return out

    return kernel


@sound("mul", F32)
def mul_gives_a_read_only_column_major_array(a, b):
    out = np.array(a * b, order="F")
    out.flags.writeable = False
    return out


@faulty(mul_gives_a_read_only_column_major_array, "changed-input")
def mul_works_in_place(a, b):
    out = np.asarray(a * b)
    if a.shape == out.shape and a.flags.writeable:
        a[...] = out
    return out


@faulty(mul_gives_a_read_only_column_major_array, "wrong-shape")
def mul_gives_a_vector_for_rank_zero(a, b):
    return np.ascontiguousarray(a * b)


@faulty(mul_gives_a_read_only_column_major_array, "wrong-shape")
def mul_squeezes_its_result(a, b):
    return np.squeeze(a * b)


@faulty(mul_gives_a_read_only_column_major_array, "wrong-shape")
def mul_gives_a_flat_empty_array(a, b):
    out = a * b
    return out if out.size else np.empty(0, F32)


@sound("sqrt", BF16)
def sqrt_casts_back(x):
    return np.sqrt(single(x)).astype(BF16)


@faulty(sqrt_casts_back, "wrong-dtype")
def sqrt_stays_in_float32(x):
    return np.sqrt(single(x))


@sound("sum", F32, axes=-1)
def sum_clears_its_output(x, axes):
    return x.sum(axis=axes if x.ndim else None)


@faulty(sum_clears_its_output, "nondeterministic", factory=True)
def sum_adds_to_its_last_output():
    """Atomic adds into a buffer that was zeroed only when it was made."""
    totals = {}

    def kernel(x, axes):
        totals[x.shape] = totals.get(x.shape, 0) + sum_clears_its_output(x, axes)
        return totals[x.shape].copy()

    return kernel


@sound("sin", F32, "vjp", forward=lambda x: libm(np.sin, x))
def sin_vjp(primals, grad, out):
    return (grad * libm(np.cos, primals[0]),)


@faulty(sin_vjp, "changed-input")
def sin_vjp_scales_the_gradient_in_place(primals, grad, out):
    (result,) = sin_vjp(primals, grad, out)
    if grad.flags.writeable:
        grad[...] = result
    return (result,)


@sound("tanh", F32, "vjp", arrays="torch")
def torch_tanh_with_its_own_backward(x):
    import torch

    class Tanh(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x.double().tanh().float()

        @staticmethod
        def backward(context, grad):
            return (grad / context.saved_tensors[0].double().cosh() ** 2).float()

    return Tanh.apply(x)


@faulty(torch_tanh_with_its_own_backward, verdict="inconclusive")
def torch_tanh_is_detached(x):
    return x.detach().tanh()


@faulty(torch_tanh_with_its_own_backward, "cancellation", "flushed-subnormals")
def torch_tanh_backward_cancels(x):
    """PyTorch's own rule is 1 - out^2."""
    return x.tanh()


@sound("sin", F32, "jvp", arrays="torch")
def torch_sin(x):
    return x.double().sin().float()


@faulty(torch_sin, verdict="inconclusive")
def torch_sin_writes_into_a_new_tensor(x):
    """As a Triton kernel does when no autograd.Function is put round it."""
    return x.new_empty(x.shape).copy_(torch_sin(x).detach())


@sound("mul", F32, "vjp", arrays="torch")
def torch_mul(a, b):
    return a * b


@faulty(torch_mul, "missing-term", "dropped-term")
def torch_mul_holds_b_constant(a, b):
    """The output stays connected to both inputs, but b gets a gradient of zero."""
    return a * (b.detach() + 0 * b.nan_to_num())


@sound("exp", F32, "vjp", forward=lambda x: x.double().exp().float(), arrays="torch")
def torch_exp_rule(primals, grad, out):
    return (grad * out,)


@faulty(torch_exp_rule)
def torch_exp_rule_cleans_its_gradient(primals, grad, out):
    return (grad.nan_to_num(0, 0, 0) * out,)
