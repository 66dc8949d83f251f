"""Launches from modules, and prints the path and class that each launch's module should have."""

import ctypes
import gc
import json
import os
import random
import sys
import threading
import weakref

from torch.nn.modules.module import Module

cuda, holding_gil = (
    kind(os.environ["PYNVMLX_CUDA_LIBRARY"]) for kind in (ctypes.CDLL, ctypes.PyDLL)
)
context, kernel, duration = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_longlong(10)
arguments = (ctypes.c_void_p * 1)(ctypes.addressof(duration))
expected = []


class Leaf(Module):
    def forward(self, path, library=cuda):
        expected.append([path, type(self).__name__])
        cuda.cuCtxSetCurrent(context)
        library.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, arguments, None)


class Loss(Leaf):
    pass


class Net(Module):
    def forward(self, path):
        for name, child in self._modules.items():
            if child is not None:
                child(f"{path}.{name}")


class Outer(Module):
    def forward(self, call):
        call()


cuda.cuInit(0)
cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
cuda.cuModuleGetFunction(ctypes.byref(kernel), None, b"f")

# Each model takes the addresses of the one before, in another order.
generator = random.Random(0)
for _ in range(40):
    leaves = [Leaf() for _ in range(4)]
    generator.shuffle(leaves)
    model = Net(a=leaves[0], unset=None, b=Net(**{"0": leaves[1], "1": leaves[2]}), é=leaves[3])
    model("Net")
    model("Net")
    references = list(map(weakref.ref, [model, *leaves]))
    del model, leaves
    assert not any(reference() for reference in references)

model = Net(a=Leaf())
model("Net")
model._modules["later"] = Leaf()
model("Net")

# No other thread can name a module while the main thread only waits.
thread = threading.Thread(target=Net(a=Net(b=Leaf())), args=["Net_2"])
thread.start()
thread.join()

# These are not children of the module that calls them.
outer = Outer()
for _ in range(20):
    outer(lambda: Loss()("Outer.Loss"))
outer(lambda: model("Outer.Net"))
model("Net")

# A launch that keeps the GIL cannot wait for it, so a new module has only its class.
Leaf()("Leaf", holding_gil)


class OptimizedModule(Module):
    """What torch.compile returns. The wrapped module is called only after a graph break."""

    def forward(self, path):
        wrapped = self._modules["_orig_mod"]
        expected.append([path, type(wrapped).__name__])
        cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, arguments, None)
        wrapped(path)


OptimizedModule(_orig_mod=model)("Net")
model("Net")
OptimizedModule(_orig_mod=Net(a=OptimizedModule(_orig_mod=Net(b=Leaf()))))("Net_2")


class Task(Module):
    """Lightning calls a method of its module, and never the module itself."""

    def step(self):
        for name, child in self._modules.items():
            child(f"Task.{name}")

    def step_with_closure(self):
        (lambda child: (self, child("Task.encoder")))(self._modules["encoder"])


Task(encoder=Net(a=Leaf()), decoder=Net(a=Leaf())).step()
if sys.version_info >= (3, 11):  # Before that, a frame keeps its cells apart from its arguments.
    Task(encoder=Net(a=Leaf())).step_with_closure()

model = None
cyclic = Net(a=Leaf())
cyclic._modules["a"]._modules["parent"] = cyclic
cyclic("Net")
reference = weakref.ref(cyclic)
del cyclic
gc.collect()
assert reference() is None
assert gc.isenabled()
print(json.dumps(expected))
