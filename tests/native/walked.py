"""walked.py PTX_FILE launches from awkward places, and prints what `traceback` says of each launch.

It runs on any Python, and imports nothing of pynvmlx's.
"""

import asyncio
import ctypes
import gc
import json
import os
import random
import sys
import threading
import time
import traceback

cuda = ctypes.CDLL(os.environ["PYNVMLX_CUDA_LIBRARY"])
context, module, kernel = (ctypes.c_void_p() for _ in range(3))
duration = ctypes.c_longlong(10)
arguments = (ctypes.c_void_p * 1)(ctypes.addressof(duration))
expected = []


def start_cuda():
    cuda.cuInit(0)
    cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    cuda.cuCtxSetCurrent(context)
    with open(sys.argv[1], "rb") as file:
        cuda.cuModuleLoadData(ctypes.byref(module), file.read())
    cuda.cuModuleGetFunction(ctypes.byref(kernel), module, b"f")


def grid():
    """A launch's grid is its number."""
    stack = []
    for frame, line in traceback.walk_stack(sys._getframe(1)):
        code = frame.f_code
        name = getattr(code, "co_qualname", code.co_name)
        stack.append([name, code.co_filename, line, code.co_firstlineno])
    expected.append(stack[::-1])
    return len(expected)


def launch(*_):
    cuda.cuLaunchKernel(kernel, grid(), 1, 1, 1, 1, 1, 0, None, arguments, None)
    return 0


def generators():
    def inner():
        yield launch()
        try:
            yield
        except KeyError:
            yield launch()
        finally:
            launch()

    def outer():
        yield from inner()

    running = outer()
    next(running)
    next(running)
    running.throw(KeyError())
    running.close()
    sum(launch() for _ in range(2))
    return [launch() for _ in range(2)]


async def coroutines():
    async def stream():
        for _ in range(2):
            await asyncio.sleep(0)
            yield launch()

    async def task():
        async for _ in stream():
            launch()

    await asyncio.gather(task(), task())


class Thing:
    def __init__(self):
        launch()

    def __getitem__(self, key):
        return launch()

    @property
    def größe(self):
        return launch()

    def __del__(self):
        launch()


def special_methods():
    for _ in range(100):  # Until the interpreter has specialised these calls.
        thing = Thing()
        thing[0] + thing.größe
        del thing
    sorted([1, 2], key=launch)
    cycle = [Thing()]
    cycle.append(cycle)
    del cycle
    gc.collect()


def recurse(depth):
    return recurse(depth - 1) if depth else launch()


def odd_sources():
    class Name(str):
        pass

    long_jumps = "for _ in range(2):\n" + "\n" * 70_000 + "    launch(\n" + "\n" * 300 + "launch())"
    many_lines = "".join(f"x = {n}\n" + "launch()\n" * (n % 500 == 0) for n in range(3000))
    in_class = "class Body:\n    launch()"
    for source, file in (long_jumps, "λ.py"), (many_lines, "🙂.py"), (in_class, "é.py"):
        exec(compile(source, file, "exec"), globals())
    exec(compile("launch()", "", "exec").replace(co_filename=Name("subclass.py")))
    eval("(lambda: launch())()")


def churn(seconds):
    """Returns how often new code took the address of earlier code."""
    generator, addresses, count = random.Random(0), set(), 0
    deadline = time.monotonic() + seconds
    while count < 2000 or time.monotonic() < deadline:
        # Often only one of the three differs from the code before, and all sizes stay the same.
        name, file, gap = (generator.randrange(3) for _ in range(3))
        call = "launch()" if count < 2000 else "sum(range(300))"
        scope = {"launch": launch}
        source = f"def churn_{name}():\n" + "\n" * gap + f"    {call}"
        exec(compile(source, f"churn_{file}.py", "exec"), scope)
        function = scope.pop(f"churn_{name}")
        addresses.add(id(function.__code__))
        function()
        del function
        count += 1
    return count - len(addresses)


def in_thread(work):
    def run():
        cuda.cuCtxSetCurrent(context)
        work()

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread


def rest():
    time.sleep(1.5)  # Longer than a loaded machine keeps the sampler from running.


def launch_for_ever(depth=100):
    if depth:
        launch_for_ever(depth - 1)
    while True:
        cuda.cuLaunchKernel(kernel, 2**20, 1, 1, 1, 1, 1, 0, None, arguments, None)


start_cuda()
launch()
generators()
asyncio.run(coroutines())
special_methods()
sys.setrecursionlimit(10_000)
for depth in 400, 509, 510, 3000:
    recurse(depth)
odd_sources()
in_thread(generators).join()
for _ in range(200):
    in_thread(launch).join()
resting = in_thread(rest)
reused = churn(0.5)
resting.join()
json.dump({"stacks": expected, "reused": reused, "resting": resting.native_id}, sys.stdout)
for _ in range(3):  # Python frees their frames while they launch.
    in_thread(launch_for_ever)
time.sleep(0.02)
