"""Made-up programs, written down in the order in which a GPU would run them."""

import collections
import dataclasses

import numpy as np

from pynvmlx import Trace
from pynvmlx._model.batches import ALL_TIME, OF_A_PROCESS, InMemory
from support import made_up
from support.made_up import EPOCH

US, MS, S = 10**3, 10**6, 10**9
MIB = 2**20
#: From a launch to its start on an idle GPU.
LATENCY = 5 * US
H100, MULTIPROCESSORS = "NVIDIA H100 80GB HBM3", 132
NAMES = [
    *made_up.NAMES,
    *("cudaDeviceSynchronize", "cuCtxSynchronize", "cudaMalloc", "cudaFree"),
    *("cudaMallocAsync", "cudaFreeAsync", "XlaCompile:#module=jit_f#"),
]
PAGEABLE, PINNED, _DEVICE = 1, 2, 3


class Program:
    """One process. `now` is where the GPU's last work ended, plus any pause since."""

    def __init__(self, process=0, device=0, start=S, **about):
        self.process, self.device, self.now = process, device, start
        self.about = about
        self.rows = collections.defaultdict(list)
        self._start = start
        self._ids = {"process": process, "thread": 100 + process}

    def _work(self, table, ns, line, **more):
        row = made_up.span(self.now, ns, device=self.device, **self._ids)
        row |= {"launch_ns": EPOCH + self.now - LATENCY, "correlation": self.now}
        self.rows[table].append(row | {"stack": f"main:{line}" if line else ""} | more)
        self.now += ns

    def kernel(self, ns, line=10, blocks=MULTIPROCESSORS, **more):
        shape = {"name_id": 0, "grid_x": blocks, "grid_y": 1, "grid_z": 1}
        self._work("kernels", ns, line, **shape | more)

    def upload(self, ns, size, memory, line=20, **more):
        kinds = {"direction": 1, "src_kind": memory, "dst_kind": _DEVICE}
        self._work("memcpys", ns, line, bytes=size, **kinds | more)

    def download(self, ns, size, memory, line=30):
        self.upload(ns, size, _DEVICE, line, direction=2, dst_kind=memory)

    def pause(self, ns, seen_in=None):
        """The GPU has no work. A stack sample near the end may find the host."""
        if seen_in:
            sample = made_up.sample(self.now, ns - 2 * LATENCY, seen_in, self.process)
            self.rows["stack_samples"].append(sample)
        self.now += ns

    def call(self, name, since, until, **more):
        """The times are relative to now."""
        row = made_up.span(self.now + since, until - since, name_id=NAMES.index(name), **self._ids)
        self.rows["api"].append(row | more)

    def memory_event(self, after, freed, **more):
        row = {"time_ns": EPOCH + self.now + after, "freed": freed, "memory_kind": _DEVICE}
        self.rows["allocations"].append(row | self._ids | more)

    def as_process(self):
        span = {"start_ns": EPOCH + self._start - MS, "end_ns": EPOCH + self.now}
        return made_up.process(self.process, **{"rank": -1} | span | self.about)


def job(*programs, gpu=H100, names=NAMES, samples=None, **more):
    rows = collections.defaultdict(list, more)
    hosts = {}
    for program in programs:
        rows["processes"].append(about := program.as_process())
        for name, own in program.rows.items():
            rows[name] += own
            hosts |= {row["device"]: about["host"] for row in own if "device" in row}
    rows["devices"] = [
        made_up.device(number, hosts.get(number, "node0")) | {"name": gpu}
        for number in range(max(hosts, default=0) + 1)
    ]
    for name, time in ("stack_samples", "start_ns"), ("allocations", "time_ns"):
        rows[name].sort(key=lambda row, time=time: row[time])
    tables = made_up.stacked_job(names, **{"processes": []} | rows)
    if samples is not None:
        tables.rows["samples"] = samples
    return tables


def findings(*programs, **options):
    return Trace(job(*programs, **options)).findings()


def stakes(found):
    return {finding.kind: finding.at_stake_ns for finding in found}


class CutAt(InMemory):
    """Pieces of the stretches between these times."""

    def __init__(self, tables, times):
        super().__init__(tables)
        self._times = sorted(set(times))

    def cuts(self, processes):
        return self._times

    def of_process(self, process, window=ALL_TIME):
        batch, (first, end) = super().of_process(process), window
        rows = dict(batch.rows)
        for name in OF_A_PROCESS:
            times = rows[name]["start_ns" if "start_ns" in rows[name].dtype.names else "time_ns"]
            if name == "unfinished":
                times = np.full(len(times), ALL_TIME[0])
            rows[name] = rows[name][(first <= times) & (times < end)]
        return dataclasses.replace(batch, rows=rows)
