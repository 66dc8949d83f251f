"""A workload in a process of its own, which runs when told to.

Profilers cannot share a process, and only a process that was never traced shows untraced speed.
"""

import functools
import multiprocessing
import os
import time
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import pynvmlx
from harness import rounds, workloads
from harness.profilers import TOOLS
from harness.timing import pinned, pinned_seconds


class Timing(NamedTuple):
    running: float
    stopping: float


def _serve(connection: Connection, workload_name: str, early: str | None) -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    if early == "nvtx":
        pynvmlx.enable_nvtx()
    # It is kept, and so runs, until the process is killed.
    _tracer = pynvmlx.Tracer(graphs="whole", detach=False).start() if early == "whole" else None
    workload: workloads.Workload = getattr(workloads, workload_name)()
    workload.run(5 * workload.steps)
    core = rounds.pin_threads(os.getpid())
    connection.send("ready")
    while True:
        tool, steps = connection.recv()
        with TOOLS[tool](), pinned(core):
            # This process has been asleep. Both runs are called from one line, so that the timed
            # one meets no new stacks.
            for count in [steps] if steps else [max(workload.steps // 8, 1), None]:
                running = pinned_seconds(functools.partial(workload.run, count))
            ended = time.perf_counter()
        connection.send(Timing(running, time.perf_counter() - ended))


class Worker:
    def __init__(self, workload_name: str, early: str | None = None) -> None:
        """`early` switches on "nvtx", or tracing of "whole" graphs, before the workload loads."""
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(
            target=_serve, args=(theirs, workload_name, early), daemon=True
        )
        self._process.start()
        theirs.close()

    def wait_until_ready(self) -> None:
        self._connection.recv()

    def time(self, tool: str = "untraced", steps: int | None = None) -> Timing:
        self._connection.send((tool, steps))
        timing: Any = self._connection.recv()
        return Timing(*timing)

    def close(self) -> None:
        self._process.kill()
        self._process.join()
