"""Run the benchmarks whose names are given, or all of them. They need a GPU, and its use alone."""

import functools
import multiprocessing
import sys
import tempfile
import time
import warnings
from collections.abc import Callable

import bindings
import floors
import query
import sampling
import tracing

import pynvmlx

BENCHMARKS: dict[str, Callable[[], None]] = {
    "ticks": sampling.ticks_kept,
    "cpu": sampling.cpu_time,
    "slowdown": sampling.slowdown,
    "freshness": sampling.freshness,
    **{
        name: functools.partial(tracing.overhead, name)
        for name in ("cupy_kernels", "torch_training", "jax_loop", "graph_replay")
    },
    "regained": tracing.regained,
    "stopping": tracing.stopping,
    "scale": tracing.scale,
    "calls": bindings.calls,
    "calls_threaded": functools.partial(bindings.calls, threaded=True),
    "starting": bindings.starting,
    "query": query.rows_kept,
}


def _run(name: str) -> None:
    warnings.filterwarnings("ignore", ".*ticks were missed")
    BENCHMARKS[name]()


def main(names: list[str]) -> int:
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"No benchmark is called {', '.join(unknown)}. There are: {', '.join(BENCHMARKS)}")
    gpu = pynvmlx.devices()[0]
    print(f"{gpu.name}, driver {pynvmlx.nvml.systemGetDriverVersion()}; 95% intervals in brackets")
    status = 0
    with tempfile.TemporaryDirectory() as folder:
        floors.build(folder)
        for name in names or BENCHMARKS:
            print(f"{name}:", flush=True)
            start = time.monotonic()
            process = multiprocessing.get_context("spawn").Process(target=_run, args=(name,))
            process.start()
            process.join()
            print(f"  ({time.monotonic() - start:.0f} s)", flush=True)
            status |= process.exitcode != 0
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
