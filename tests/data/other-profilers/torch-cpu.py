"""Writes torch-cpu.json: a training step on the CPU, with both kinds of checkpointing."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, gradient):
        return 2 * gradient * ctx.saved_tensors[0]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        return self.second(Square.apply(self.first(x)))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([Block(), Block(), Block()])

    def forward(self, x):
        x = checkpoint(self.blocks[1], self.blocks[0](x), use_reentrant=True)
        return checkpoint(self.blocks[2], x, use_reentrant=False)


def step(net):
    net(torch.ones(2, 4, requires_grad=True)).sum().backward()


step(net := Net())
with torch.profiler.profile(with_stack=True) as profiler:
    step(net)
profiler.export_chrome_trace("torch-cpu.json")
