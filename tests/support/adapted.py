"""What the tests of the adapters share. Their models run on the CPU, and launch simulated work."""

from support import jobs
from support.simulation import Simulation

FIGURES = {"gpu/utilization": 80, "gpu/power": 350, "gpu/memory_peak": 2**30}
#: The script that gives those.
BUSY = {
    "0.nvmlDeviceGetUtilizationRates.gpu": 80,
    "0.nvmlDeviceGetPowerUsage": 350_000,
    "0.nvmlDeviceGetMemoryInfo_v2.used": 2**30,
}


def launches_by_step(folder, rank=0):
    return jobs.load(f"{folder}/rank-{rank}.pnx").summary("step")["launches"].tolist()


def is_tracing():
    return bool(Simulation().enabled_kinds())
