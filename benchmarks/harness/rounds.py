"""Resolve a difference of 1% between profilers, on a host whose speed drifts by far more.

The profilers take short turns in one process, so they share its memory layout and, within a round,
the host's speed. Only the ratios within rounds are used.
"""

import contextlib
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import pynvmlx
from harness import workloads
from harness.timing import alternate, estimate, pinned

_ROUNDS_BETWEEN_CHECKS = 100
_WIDEST_INTERVAL = 0.008

# A new trace touches its first buffers and asks NVML for the memory on other threads. A turn that
# began sooner would pay for that, as no later part of a long trace does.
_SETTLING_S = 0.01
_WARM_STEPS = 3
_STEPS_OF_A_TURN = {
    "graph_replay": 10,
    "cupy_kernels": 12,
    "cupy_temporaries": 12,
    "jax_loop": 4,
    "torch_training": 2,
    "gpu_bound_loop": 2,
}


def pin_threads(pid: int) -> int:
    """Give a process's busiest threads a core each, and return the one kept for its main thread.

    They get every other core of the upper half, since neighbours may be one core's hyperthreads.
    The main thread moves to the lower half, which the threads that a profiler starts then inherit.
    """

    def cpu_ticks(task: Path) -> int:
        return sum(map(int, (task / "stat").read_text().rpartition(")")[2].split()[11:13]))

    cores = sorted(os.sched_getaffinity(0))
    lower, upper = cores[: len(cores) // 2] or cores, cores[len(cores) // 2 :]
    own, *others = upper[::-2]
    os.sched_setaffinity(pid, lower)
    ticks = {}
    for task in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(OSError):  # The thread has ended.
            ticks[int(task.name)] = cpu_ticks(task)
    del ticks[pid]
    for rank, thread in enumerate(sorted(ticks, key=ticks.__getitem__, reverse=True)):
        with contextlib.suppress(OSError):
            os.sched_setaffinity(thread, others[rank : rank + 1] or lower)
    return own


def start_workload(name: str) -> Callable[[], float]:
    """Return a function that times a turn. It needs a process of its own."""
    steps = _STEPS_OF_A_TURN[name]
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    pynvmlx.enable_nvtx()  # As under `record`. XLA looks for a tool only once.
    workload: workloads.Workload = getattr(workloads, name)()
    workload.run(5 * workload.steps)
    core = pin_threads(os.getpid())

    def time_turn() -> float:
        with pinned(core):
            time.sleep(_SETTLING_S)
            workload.prepare()
            # Each trace meets its stacks anew, so both runs must be called from one line.
            for count in max(steps // 3, _WARM_STEPS), steps:
                start = time.perf_counter()
                workload.run(count)
            return time.perf_counter() - start

    return time_turn


def ratios_to_floor(
    floor: Callable[[], float], contestant: Callable[[], float], budget_s: float
) -> tuple[list[float], list[float]]:
    """The contestant's time over the floor's, round by round, and as a control the floor's own.

    It ends when both intervals are narrow, or when the budget is spent. Where the intervals lie
    plays no part in that, since it would favour a result.
    """
    deadline, turns = time.monotonic() + budget_s, [floor, contestant, floor]
    ratios: list[float] = []
    controls: list[float] = []
    seconds = {}
    for _, index in alternate(range(len(turns)), sys.maxsize):
        seconds[index] = turns[index]()
        if len(seconds) < len(turns):
            continue
        ratios.append(seconds[1] / seconds[0])
        controls.append(seconds[2] / seconds[0])
        seconds.clear()
        is_resolved = len(ratios) % _ROUNDS_BETWEEN_CHECKS == 0 and all(
            each.high - each.low <= _WIDEST_INTERVAL for each in map(estimate, (ratios, controls))
        )
        if is_resolved or time.monotonic() > deadline:
            break
    return ratios, controls
