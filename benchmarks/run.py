"""Run the benchmarks whose names are given, or all of them.

All but those in `_WITHOUT_GPU` need a GPU that no other process uses.
"""

import functools
import multiprocessing
import os
import sys
import tempfile
import time
import warnings
from collections.abc import Callable

from cases import (
    bindings,
    collective_calls,
    importing,
    memory,
    native_sampling,
    overhead,
    perfmon,
    query,
    reading,
    recording,
    running_jobs,
    sampling,
    stacks,
    steps,
    top,
    tracing,
    viewing,
    write_lag,
)
from harness import floors

import pynvmlx

_WITHOUT_GPU = {
    "stacks_native_sampling": native_sampling.cost,
    "collective_calls": collective_calls.cost,
    "hang": reading.hang,
    "reading": reading.summing,
    "long_job": reading.long_job,
    "ranks": reading.ranks,
    "ranks_on_cores": reading.ranks_on_cores,
    "steps": steps.cost,
    "exporting": reading.exporting,
    "exporting_threads": reading.exporting_threads,
    "import_nsys": importing.from_nsys,
    "import_kineto": importing.from_kineto,
    "import_json": importing.against_json,
    "page": viewing.page,
    "top": top.opening,
}
BENCHMARKS: dict[str, Callable[[], None]] = {
    "ticks": sampling.ticks_kept,
    "cpu": sampling.cpu_time,
    "slowdown": sampling.slowdown,
    "measure": sampling.measuring,
    "freshness": sampling.freshness,
    **{
        name: functools.partial(tracing.overhead, name)
        for name in ("cupy_kernels", "torch_training", "jax_loop", "graph_replay")
    },
    "regained": tracing.regained,
    "stopping": tracing.stopping,
    "scale": tracing.scale,
    "overhead": overhead.targets,
    "memory_cost": memory.cost,
    "stacks_native": stacks.native,
    "calls": bindings.calls,
    "calls_threaded": functools.partial(bindings.calls, threaded=True),
    "starting": bindings.starting,
    "query": query.rows_kept,
    **{
        f"record_{name}": functools.partial(recording.overhead, name)
        for name in recording.WORKLOADS
    },
    **{
        f"{measure.__name__}_{name}": functools.partial(measure, name)
        for measure in (running_jobs.initialised, running_jobs.standby, running_jobs.continuous)
        for name in running_jobs.WORKLOADS
    },
    "record_size": recording.size,
    "record_memory": recording.memory,
    "record_short": recording.short_job,
    "record_lag": write_lag.lag,
    "verdicts": steps.verdicts,
    "counters_streaming": perfmon.streaming,
    "counters_burst": perfmon.burst,
    "counters_cost": perfmon.cost,
    "counters_clocks": perfmon.clocks,
    "pc_sampling": perfmon.pc_sampling,
    **_WITHOUT_GPU,
}


def _run(name: str) -> None:
    warnings.filterwarnings("ignore", ".*ticks were missed")
    BENCHMARKS[name]()


def main(names: list[str]) -> int:
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"No benchmark is called {', '.join(unknown)}. There are: {', '.join(BENCHMARKS)}")
    names = names or list(BENCHMARKS)
    status = 0
    with tempfile.TemporaryDirectory() as folder:
        if set(names) - set(_WITHOUT_GPU):
            print(f"{pynvmlx.devices()[0].name}, driver {pynvmlx.nvml.systemGetDriverVersion()}")
            floors.build(folder)
        print(f"{len(os.sched_getaffinity(0))} cores; 95% intervals in brackets")
        for name in names:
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
