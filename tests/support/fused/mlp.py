"""A small MLP: two matmuls around an activation."""

import numpy as np
import torch
import torch.nn.functional as F

from .kernel import BF16, F16, F32, Fused, Problem, array, declare, normal, tf32, whole

KERNELS = []
sound, faulty, itself = declare(KERNELS, "mlp")


def mlp(x, w1, b1, w2):
    return F.linear(F.silu(F.linear(x, w1, b1)), w2)


def numpy_mlp(x, w1, b1, w2):
    return np.maximum(x @ w1.T + b1, 0) @ w2.T


def operands(dtype, rows, dim, hidden):
    return (
        normal(dtype, rows, dim, grad=True),
        normal(dtype, hidden, dim, std=dim**-0.5, grad=True),
        normal(dtype, hidden, std=0.1, grad=True),
        normal(dtype, dim, hidden, std=hidden**-0.5, grad=True),
    )


def example(dtype):
    return lambda rows=32, dim=48, hidden=128: operands(dtype, rows, dim, hidden)


def numpy_example(dtype):
    return lambda rows=32, dim=48, hidden=128: tuple(map(array, operands(dtype, rows, dim, hidden)))


MLP = Problem("mlp", mlp, example)
NUMPY = Problem("mlp-numpy", numpy_mlp, numpy_example)

itself(MLP, BF16, F32)
itself(NUMPY, F32)


@sound(MLP, BF16, F16, F32)
class Mlp(Fused):
    def dot(self, a, b):
        return a @ b

    def activate(self, z):
        return z * torch.sigmoid(z)

    def slope(self, z):
        return torch.sigmoid(z) * (1 + z * torch.sigmoid(-z))

    def forward(self, x, w1, b1, w2):
        self.x, self.w1, self.w2, self.z = x, w1, w2, self.dot(x, w1.T) + b1
        self.hidden = self.narrow(self.activate(self.z))
        return self.store(self.dot(self.hidden, w2.T))

    def backward(self, dy):
        dz = self.narrow(self.dot(dy, self.w2) * self.slope(self.z))
        return self.dot(dz, self.w1), self.dot(dz.T, self.x), dz.sum(0), self.dot(dy.T, self.hidden)


@faulty(Mlp, "tf32 narrow-step", F32)
class MlpTf32(Mlp):
    def dot(self, a, b):
        return tf32(a) @ tf32(b)


@faulty(Mlp, "missing-step", BF16)
class MlpNoBias(Mlp):
    def forward(self, x, w1, b1, w2):
        return super().forward(x, w1, 0, w2)


@faulty(Mlp, "wrong-function", F16)
class MlpGeluForSilu(Mlp):
    def activate(self, z):
        return F.gelu(z)


@faulty(Mlp, "dropped-terms unwritten missing-gradient", F16)
class MlpDropsTailOfK(Mlp):
    """A contraction shorter than one tile gives zeros."""

    def dot(self, a, b):
        end = whole(len(b), 16)
        return a[:, :end] @ b[:end]


@faulty(Mlp, "scale wrong-constant wrong-function", BF16)
class MlpAveragesBiasGradient(Mlp):
    def backward(self, dy):
        dx, dw1, db1, dw2 = super().backward(dy)
        return dx, dw1, db1 / len(dy), dw2


@sound(NUMPY, F32, forward=numpy_mlp)
def mlp_numpy_rule(primals, grad, out, gate=lambda z: z > 0):
    x, w1, b1, w2 = primals
    z = x @ w1.T + b1
    dz = (grad @ w2) * gate(z)
    return dz @ w1, dz.T @ x, dz.sum(0), grad.T @ np.maximum(z, 0)


@faulty(mlp_numpy_rule, "missing-step wrong-function", F32)
def mlp_numpy_rule_no_gate(primals, grad, out):
    return mlp_numpy_rule(primals, grad, out, gate=np.ones_like)


@faulty(mlp_numpy_rule, "missing-step", F32)
def mlp_numpy_rule_recomputes_without_bias(primals, grad, out):
    x, w1, b1, w2 = primals
    return mlp_numpy_rule((x, w1, np.zeros_like(b1), w2), grad, out)
