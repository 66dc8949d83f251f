"""Facts about a recording that decide whether it can be compared with another."""

from collections.abc import Collection

import numpy as np

from pynvmlx._analysis.summary.job import JobSummary
from pynvmlx._analysis.views.api import has_only_default_calls
from pynvmlx._model.batches import Batches
from pynvmlx._model.samples import counters_of
from pynvmlx._model.tables import Tables


def missing_ranks(metadata: Tables, chosen: Collection[int] | None) -> list[range]:
    """Return the ranges of missing ranks. If ranks were chosen, only those count."""
    present = sorted(set(metadata.rows["processes"]["rank"].tolist()) - {-1})
    if chosen is not None:
        size = metadata.world_size
        absent = sorted(set(chosen) - set(present))
        return [range(rank, rank + 1) for rank in absent if size < 0 or rank < size]
    edges = zip([-1, *present], [*present, metadata.world_size], strict=True)
    return [range(below + 1, above) for below, above in edges if above > below + 1]


def optional_content(batches: Batches, summary: JobSummary) -> dict[str, bool]:
    """For each kind of data that a flag of `record` controls, whether it is present."""
    metadata, tables = batches.metadata, summary.tables
    kinds = set(metadata.host_frames["kind"].tolist())
    return {
        "API calls (--api)": len(tables["api"]) > 0 and not has_only_default_calls(metadata.job),
        "allocations (--allocations)": summary.has_allocations,
        "Python stacks (--no-stacks)": "python" in kinds,
        "native stacks (--native-stacks)": "native" in kinds and metadata.has_stacks,
        "PC samples (--pc-sampling)": len(tables["cuda_lines"]) > 0,
        "hardware counters (--metrics)": bool(counters_of(metadata.rows["samples"])),
        "graphs traced whole (--graphs)": any(
            name.startswith("CUDA graph ") for name in tables["kernels"]["name"]
        ),
        "a chosen part of its job (--delay, --duration, --standby)": bool(
            metadata.job and metadata.job.is_partial
        ),
    }


def sampling_hz(batches: Batches, summary: JobSummary) -> float:
    """Return the sampling rate, or NaN if there are too few samples."""
    devices = summary.tables["samples"]["device"]
    steps = np.diff(batches.samples_of(int(devices[0]))["time_ns"]) if len(devices) else np.empty(0)
    return 1e9 / max(float(np.median(steps)), 1) if len(steps) >= 5 else np.nan
