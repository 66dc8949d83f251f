"""Fit nvidia-smi's logs to the other files of a job: to their time, and to their GPUs."""

from collections.abc import Hashable
from pathlib import Path

import numpy as np

from pynvmlx._formats.job.joining import Joiner, devices_of
from pynvmlx._model.arrays import union
from pynvmlx._model.samples import metrics_of
from pynvmlx._model.tables import DeviceRow, Tables


def _may_be_alike(one: DeviceRow, other: DeviceRow) -> bool:
    names = {gpu.name.removeprefix("NVIDIA ") for gpu in (one, other)} - {DeviceRow().name}
    hosts = {gpu.host.partition(".")[0] for gpu in (one, other)} - {""}
    return len(names) < 2 and len(hosts) < 2 and not (one.uuid and other.uuid)


class Logs:
    """`others` is the outline of all the other files."""

    def __init__(self, others: Tables, joiner: Joiner, count: int) -> None:
        self._others, self._joiner = others, joiner
        self._by_uuid = {gpu.uuid: gpu for gpu in devices_of(others) if gpu.uuid}
        # A rank that was not chosen is still a process here, but its GPU is not known.
        processes = set(others.rows["processes"][["host", "pid", "rank"]].tolist())
        self._has_one_gpu = count == len(processes) == len(others.rows["devices"]) == 1
        #: By UUID, the metrics that are known already, and from when to when.
        self._sampled: dict[str, list[tuple[set[str], int, int]]] = {}
        if metrics := set(metrics_of(others.rows["samples"])):
            whole = metrics, others.start_ns, others.end_ns
            self._sampled = {uuid: [whole] for uuid in self._by_uuid}

    def add(self, path: Path, part: Path, log: Tables) -> None:
        has_others = len(self._others.rows["processes"]) > 0
        has_times = not (log.rows["samples"]["time_ns"] < 0).any()
        if has_others and has_times:
            self._cut(path, log)
        self._keep_apart(path, log)
        if not has_others:
            return
        log.start_ns, log.end_ns = self._others.start_ns, self._others.end_ns
        if not self._tie(path, part, log, may_guess=has_times):
            log.notes.append(
                f"The GPUs of {path} are listed apart, and not in the tables of those that had "
                "work, as no UUID ties them to those. Report the log alone."
            )

    def _cut(self, path: Path, log: Tables) -> None:
        """A log of days must not lend its energy to a profile of seconds."""
        processes, samples = self._others.rows["processes"], log.rows["samples"]
        starts, ends = union(processes["start_ns"], processes["end_ns"])
        times = samples["time_ns"]
        is_kept = np.searchsorted(starts, times, "right") > np.searchsorted(ends, times)
        log.rows["samples"] = kept = samples[is_kept]
        if len(kept) < len(samples):
            log.notes.append(
                f"Only the profiled time of {path} is read, which has {len(kept):,} of its "
                f"{len(samples):,} rows.{'' if len(kept) else ' Does it need --timezone?'}"
            )

    def _keep_apart(self, path: Path, log: Tables) -> None:
        """One GPU has one row of samples at a time, so one source's metrics would be lost."""
        samples, uuids = log.rows["samples"], log.rows["devices"]["uuid"]
        if len(samples) == 0:
            return
        metrics, (first, last) = set(metrics_of(samples)), samples["time_ns"][[0, -1]].tolist()
        for place in np.flatnonzero(uuids != ""):
            known = self._sampled.setdefault(uuids[place], [])
            if any(its != metrics and start <= last and first <= end for its, start, end in known):
                log.notes.append(
                    f"Another file has other metrics of {uuids[place]} at the same time, so in "
                    f"{path} it counts as a GPU of its own, with no UUID."
                )
                uuids[place] = ""
            else:
                known.append((metrics, first, last))

    def _tie(self, path: Path, part: Path, log: Tables, *, may_guess: bool) -> bool:
        """Whether any of its GPUs is one of the others'."""
        own, rows = devices_of(log), log.rows["devices"]
        tied = [place for place, gpu in enumerate(own) if gpu.uuid in self._by_uuid]
        for place in tied:
            rows[place] = self._by_uuid[own[place].uuid]
        profiled: list[tuple[Hashable, DeviceRow]] = list(self._joiner.gpus.items())
        if tied or not (may_guess and self._has_one_gpu and len(own) == len(profiled) == 1):
            return bool(tied)
        key, gpu = profiled[0]
        if is_alike := _may_be_alike(gpu, own[0]):
            self._joiner.gpu_keys[part, 0], rows[0] = key, gpu
            log.notes.append(f"The one GPU of {path} is taken for the one that was profiled.")
        return is_alike
