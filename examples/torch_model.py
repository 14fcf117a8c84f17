"""A small model for `lastbit audit`. Its norm takes the variance in one pass, which cancels."""

import torch
from torch import nn


class Norm(nn.Module):
    def forward(self, x):
        variance = (x * x).mean(-1, keepdim=True) - x.mean(-1, keepdim=True) ** 2
        return (x - x.mean(-1, keepdim=True)) * torch.rsqrt(variance + 1e-5)


class Layer(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = Norm()
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x):
        return x + self.mlp(self.norm(x))


class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layers = nn.Sequential(Layer(width), Layer(width))
        self.final = nn.LayerNorm(width)

    def forward(self, x):
        return self.final(self.layers(x))


tokens = 128
width = 64


def get_inputs():
    return [torch.randn(tokens, width) + 6]


def get_init_inputs():
    return [width]
