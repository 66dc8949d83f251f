"""The program of a `Job`: job_main.py WORKLOAD SOCKET runs when it is told to over that socket."""

import os
import sys
import time
from multiprocessing.connection import Client

from harness import workloads
from harness.timing import pinned_seconds


def _take_turn(workload: workloads.Workload, steps: int, seconds: float) -> tuple[int, float]:
    """Run that many steps, and then more until the time is up. Returns how many, in how long."""

    def work() -> None:
        nonlocal steps
        deadline = time.perf_counter() + seconds
        if steps:
            workload.run(steps)
        while time.perf_counter() < deadline:
            workload.run()
            steps += workload.steps

    taken = pinned_seconds(work)
    return steps, taken


def main(workload_name: str, address: str) -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    with Client(address) as connection:
        workload: workloads.Workload = getattr(workloads, workload_name)()
        # Not pinned, since the frameworks and the profilers start their threads now.
        workload.run()
        connection.send((os.getpid(), workload.steps))
        while request := connection.recv():
            connection.send(_take_turn(workload, *request))


if __name__ == "__main__":
    main(*sys.argv[1:])
