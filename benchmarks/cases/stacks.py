"""Measure the cost that native stacks add to tracing."""

import collections
import statistics

from harness.timing import alternate, interval, show
from harness.workers import Worker


def native() -> None:
    """The launches come from C++ under ctypes, so each stack goes down through the interpreter."""
    worker, tool, launches = Worker("native_kernels"), "pynvmlx with native stacks", 8000
    worker.wait_until_ready()
    seconds = collections.defaultdict(list)
    for _, each in alternate(["pynvmlx", tool], 30):
        seconds[each].append(worker.time(each).running)
    worker.close()
    added = [
        1e6 * (a - b) / launches for a, b in zip(seconds[tool], seconds["pynvmlx"], strict=True)
    ]
    show("added to a launch, µs", interval(added, form="{:.2f}"))
    show(
        "a launch without them, µs", f"{1e6 * statistics.median(seconds['pynvmlx']) / launches:.2f}"
    )
