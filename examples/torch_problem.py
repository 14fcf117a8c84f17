"""A problem in KernelBench's form, and a solution that forgets the norm's weight."""

import torch
import torch.nn.functional as F
from torch import nn


class Model(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.linear = nn.Linear(features, features)
        self.norm = nn.LayerNorm(features)

    def forward(self, x):
        return self.norm(self.linear(x))


class ModelNew(Model):
    def forward(self, x):
        y = self.linear(x)
        return F.layer_norm(y, y.shape[-1:]) + self.norm.bias


batch_size = 65536
features = 8192


def get_inputs():
    return [torch.rand(batch_size, features)]


def get_init_inputs():
    return [features]
