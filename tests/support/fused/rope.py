"""Rotary position embeddings, from a table and from positions."""

import numpy as np
import torch

from .kernel import BF16, F16, F32, Fused, Problem, array, declare, normal

KERNELS = []
sound, faulty, itself = declare(KERNELS, "rope")


def rotate_half(x):
    half = x.shape[-1] // 2
    return torch.cat((-x[..., half:], x[..., :half]), dim=-1)


def from_table(q, k, cos, sin):
    cos, sin = torch.cat((cos, cos), dim=-1), torch.cat((sin, sin), dim=-1)
    return q * cos + rotate_half(q) * sin, k * cos + rotate_half(k) * sin


def from_positions(x, positions, theta):
    dim = x.shape[-1]
    frequencies = 1.0 / theta ** (torch.arange(0, dim, 2).float() / dim)
    angles = torch.outer(positions.float(), frequencies).repeat(1, 2)
    return x * angles.cos().to(x.dtype) + rotate_half(x) * angles.sin().to(x.dtype)


def numpy_interleaved(x, cos, sin):
    even, odd = x[..., 0::2], x[..., 1::2]
    return np.stack([even * cos - odd * sin, even * sin + odd * cos], axis=-1).reshape(x.shape)


def angles_of(positions, half, theta=10000.0):
    return positions.double()[:, None] * theta ** (-torch.arange(half).double() / half)


def table(dtype, length, half):
    angles = angles_of(torch.arange(length), half)
    return angles.cos().to(dtype), angles.sin().to(dtype)


def with_table(dtype):
    return lambda heads=2, length=48, half=16: (
        normal(dtype, heads, length, 2 * half, grad=True),
        normal(dtype, 1, length, 2 * half, grad=True),
        *table(dtype, length, half),
    )


def with_positions(dtype):
    return lambda heads=2, length=48, half=16: (
        normal(dtype, heads, length, 2 * half),
        torch.arange(length) + 300,
        10000.0,
    )


def numpy_example(dtype):
    return lambda heads=2, length=48, half=16: tuple(
        map(array, (normal(dtype, heads, length, 2 * half), *table(dtype, length, half)))
    )


TABLE = Problem("rope", from_table, with_table)
POSITIONS = Problem("rope-positions", from_positions, with_positions)
NUMPY = Problem("rope-numpy", numpy_interleaved, numpy_example)

itself(TABLE, BF16)
itself(POSITIONS, F32)
itself(NUMPY, F16)


@sound(TABLE, BF16, F16, F32)
class Rope(Fused):
    def turn(self, x, cos, sin):
        first, second = x.chunk(2, -1)
        return torch.cat((first * cos - second * sin, second * cos + first * sin), -1)

    def forward(self, q, k, cos, sin):
        self.cos, self.sin = cos, sin
        return self.store(self.turn(q, cos, sin)), self.store(self.turn(k, cos, sin))

    def backward(self, dq, dk):
        return self.turn(dq, self.cos, -self.sin), self.turn(dk, self.cos, -self.sin)


@faulty(Rope, "shifted wrong-function", BF16)
class RopeInterleaved(Rope):
    def turn(self, x, cos, sin):
        even, odd = x[..., 0::2], x[..., 1::2]
        return torch.stack((even * cos - odd * sin, odd * cos + even * sin), -1).flatten(-2)


@faulty(Rope, "missing-step wrong-constant", F16)
class RopeBackwardTurnsForward(Rope):
    """The sine is not negated."""

    def backward(self, dq, dk):
        return self.turn(dq, self.cos, self.sin), self.turn(dk, self.cos, self.sin)


@faulty(Rope, "missing-step unwritten", BF16)
class RopeLeavesKeys(Rope):
    def forward(self, q, k, cos, sin):
        return super().forward(q, k, cos, sin)[0], self.store(k)


@faulty(Rope, "narrow-step", F32)
class RopeNarrowTable(Rope):
    def forward(self, q, k, cos, sin):
        return super().forward(q, k, cos.bfloat16().float(), sin.bfloat16().float())


@sound(POSITIONS, BF16, F16)
def rope_angles_in_double(x, positions, theta):
    angles = angles_of(positions, x.shape[-1] // 2, theta)
    return Rope().turn(x.float(), angles.cos().float(), angles.sin().float()).to(x.dtype)


@faulty(rope_angles_in_double, "narrow-step", BF16)
def rope_narrow_positions(x, positions, theta):
    return rope_angles_in_double(x, positions.to(x.dtype), theta)


@faulty(rope_angles_in_double, "shifted", F16)
def rope_positions_from_one(x, positions, theta):
    return rope_angles_in_double(x, positions + 1, theta)


@faulty(rope_angles_in_double, "wrong-constant", BF16)
def rope_fixed_theta(x, positions, theta):
    return rope_angles_in_double(x, positions, 500000.0)


@sound(NUMPY, F16, F32)
def rope_numpy_complex(x, cos, sin):
    pairs = np.ascontiguousarray(x, np.float32).view(np.complex64)
    turns = cos.astype(np.float32) + 1j * sin.astype(np.float32)
    return np.ascontiguousarray(pairs * turns).view(np.float32).astype(x.dtype)


@faulty(rope_numpy_complex, "shifted", F16)
def rope_numpy_table_a_row_late(x, cos, sin):
    return rope_numpy_complex(x, np.roll(cos, 1, 0), np.roll(sin, 1, 0))


@faulty(rope_numpy_complex, "unwritten missing-step", F32)
def rope_numpy_turns_half_the_pairs(x, cos, sin):
    out, turned = rope_numpy_complex(x, cos, sin), cos.shape[-1] // 2 * 2
    out[..., turned:] = x[..., turned:]
    return out
