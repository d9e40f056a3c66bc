"""A problem in KernelBench's format."""

import torch
from torch import nn

batch_size, width = 16, 128


class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.projection = nn.LayerNorm(width), nn.Linear(width, 2 * width)

    def forward(self, x):
        gate, value = self.projection(self.norm(x)).chunk(2, dim=-1)
        return torch.sigmoid(gate) * value


def get_init_inputs():
    return [width]


def get_inputs():
    return [torch.rand(batch_size, width)]
