"""PyTorch programs for test_findings_on_gpu.py, in the form of those in cupy_programs.py."""

import torch
from support import planted
from torch import nn
from torch.nn import functional

HALF = {"device": "cuda", "dtype": torch.bfloat16}


def precision(mended):
    x = torch.ones(4096, 4096, device="cuda")
    x = x.bfloat16() if mended else x

    def step(number):
        return x @ x  # planted

    return step, 40


def layout(mended):
    memory_format = torch.channels_last if mended else torch.contiguous_format
    x = torch.ones(256, 64, 56, 56, **HALF).to(memory_format=memory_format)
    weight = torch.ones(64, 64, 3, 3, **HALF).to(memory_format=memory_format)

    def step(number):
        functional.conv2d(x, weight, padding=1)  # planted

    return step, 200


def fusion(mended):
    x = torch.ones(2**26, **HALF)

    def step(number):
        if mended:
            return functional.gelu(x, approximate="tanh")
        return 0.5 * x * (1 + torch.tanh(0.79788 * (x + 0.044715 * x * x * x)))  # planted

    return step, 100


def training():
    model = nn.Sequential(nn.Linear(4096, 4096), nn.GELU(), nn.Linear(4096, 4096)).to(**HALF)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    x, labels = torch.randn(16384, 4096, **HALF), torch.arange(16384, device="cuda") % 4096

    def step(number):
        functional.cross_entropy(model(x), labels).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step, 40


if __name__ == "__main__":
    planted.run(globals(), torch.cuda.synchronize)
