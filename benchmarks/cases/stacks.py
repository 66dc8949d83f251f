"""Measure the cost that stacks add to tracing."""

import collections
import statistics

import numpy as np
from harness.timing import alternate, interval, show
from harness.workers import Worker

_ROUNDS, _PEER_ROUNDS = 100, 6
_OURS = "pynvmlx with stacks"

PEERS = {
    "cupy_kernels": ["Proton with stacks"],
    "torch_training": ["Proton with stacks", "torch.profiler with stacks"],
    "jax_loop": [],
}


def _take_turns(worker: Worker, tools: list[str], rounds: int) -> dict[str, list[float]]:
    seconds = collections.defaultdict(list)
    for _, tool in alternate(tools, rounds):
        seconds[tool].append(worker.time(tool).running)
    return seconds


def overhead(name: str) -> None:
    """Time each process untraced, then alternate stacks, the baseline and plain tracing."""
    workers = {tool: Worker(name) for tool in (_OURS, *PEERS[name])}
    for worker in workers.values():
        worker.wait_until_ready()
    for tool, worker in workers.items():
        untraced = [worker.time().running for _ in range(20)]
        if tool == _OURS:
            seconds = _take_turns(worker, ["floor", "pynvmlx", tool], _ROUNDS)
            for label, base in (tool, "floor"), (tool, "pynvmlx"), ("pynvmlx", "floor"):
                show(f"{label} / {base}", interval(np.divide(seconds[label], seconds[base])))
        else:
            seconds = _take_turns(worker, [tool], _PEER_ROUNDS)
        for label, taken in seconds.items():
            show(f"{label} / untraced", interval(taken, over=untraced))
        worker.close()


def native() -> None:
    """The launches come from C++ under ctypes, so each stack goes down through the interpreter."""
    worker, tool, launches = Worker("native_kernels"), "pynvmlx with native stacks", 8000
    worker.wait_until_ready()
    seconds = _take_turns(worker, ["pynvmlx", tool], 30)
    worker.close()
    added = [
        1e6 * (a - b) / launches for a, b in zip(seconds[tool], seconds["pynvmlx"], strict=True)
    ]
    show("added to a launch, µs", interval(added, form="{:.2f}"))
    show(
        "a launch without them, µs", f"{1e6 * statistics.median(seconds['pynvmlx']) / launches:.2f}"
    )
