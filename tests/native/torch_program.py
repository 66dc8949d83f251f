"""torch_program.py KERNELS_LIBRARY trains on a CPU, and launches as if it were on a GPU.

It imports nothing of pynvmlx's. Tests find a line by its function and its text.
"""

import _thread
import ctypes
import sys
import threading

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 2


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        hidden = self.up(x)
        hidden = hidden.tanh()
        return self.down(hidden)


class Net(nn.Module):
    def __init__(self, call=lambda layer, x: layer(x)):
        super().__init__()
        self.layers, self.call = nn.ModuleList(Block() for _ in range(3)), call

    def forward(self, x):
        for layer in self.layers:
            x = self.call(layer, x)
        return x


def ones():
    return torch.ones(2, 4, requires_grad=True)


def plain(model):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(2):
        with torch.profiler.record_function("step"):
            loss = model(ones()).sum()
            loss.backward()
            optimizer.step()
    torch.ones(1).tanh()


def view_without_a_kernel():
    part = ones()[:, :2]
    loss = part.tanh().sum()
    loss.backward()


def custom_function():
    scaled = Scale.apply(ones())
    scaled.sum().backward()


def checkpointed(model):
    model(ones()).sum().backward()


def reentrant(model):
    model(ones()).sum().backward()


def several_threads():
    """New threads give their nodes the same numbers."""
    losses = []

    def first():
        losses.append(ones().tanh().sum())

    def second():
        losses.append(ones().tanh().tanh().sum())

    for target in first, second:
        thread = threading.Thread(target=target)
        thread.start()
        thread.join()
    torch.autograd.backward(losses)


def autograd_thread(model):
    """On a GPU the nodes run on a thread with this name, and with no Python frames."""
    x, done = ones(), _thread.allocate_lock()
    loss = model(x).sum()
    done.acquire()
    x.register_hook(lambda _: done.release())
    set_name = 15
    ctypes.CDLL(None).prctl(set_name, b"pt_autograd_0")
    run = torch.autograd.Variable._execution_engine.run_backward
    _thread.start_new_thread(run, ((loss,), (torch.ones(()),), False, False, (), True, True))
    ctypes.CDLL(None).prctl(set_name, b"python")
    done.acquire()


def captured(model):
    kernels.begin_capture()
    with torch.profiler.record_function("captured step"):
        loss = model(ones()).sum()
        loss.backward()
    return ctypes.c_void_p(kernels.end_capture())


def replayed(graph):
    for _ in range(2):
        kernels.replay(graph)


def distributed(model):
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    nn.parallel.DistributedDataParallel(model)(ones()).sum().backward()
    torch.distributed.destroy_process_group()


torch.set_num_threads(1)
torch.manual_seed(0)
trained = Net()
models = [Net(lambda f, x, r=r: checkpoint(f, x, use_reentrant=r)) for r in (False, True)]
models += [Net(), Net(), Net()]
if len(sys.argv) > 1:
    kernels = ctypes.CDLL(sys.argv[1])
    kernels.end_capture.restype = ctypes.c_void_p
    kernels.launch_kernels_of_operators()
plain(trained)
print([parameter.tolist() for parameter in trained.parameters()], flush=True)
if len(sys.argv) > 1:
    view_without_a_kernel()
    custom_function()
    checkpointed(models[0])
    reentrant(models[1])
    several_threads()
    replayed(captured(models[2]))
    autograd_thread(models[3])
    distributed(models[4])
