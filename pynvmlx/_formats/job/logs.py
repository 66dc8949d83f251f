"""Match nvidia-smi logs to the time span and the GPUs of a job's other files."""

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
    """`others` is the combined metadata of all the files that are not logs."""

    def __init__(self, others: Tables, joiner: Joiner, count: int) -> None:
        self._others, self._joiner = others, joiner
        self._by_uuid = {gpu.uuid: gpu for gpu in devices_of(others) if gpu.uuid}
        # A rank that was not selected still counts as a process, but its GPU is unknown.
        processes = set(others.rows["processes"][["host", "pid", "rank"]].tolist())
        self._has_one_gpu = count == len(processes) == len(others.rows["devices"]) == 1
        #: For each UUID: the metrics that other files already have, with their start and end.
        self._sampled: dict[str, list[tuple[set[str], int, int]]] = {}
        if metrics := set(metrics_of(others.rows["samples"])):
            whole = metrics, others.start_ns, others.end_ns
            self._sampled = {uuid: [whole] for uuid in self._by_uuid}

    def add(self, path: Path, part: Path, log: Tables) -> None:
        has_others = len(self._others.rows["processes"]) > 0
        has_times = not (log.rows["samples"]["time_ns"] < 0).any()
        if has_others and has_times:
            self._trim(path, log)
        self._separate_conflicts(path, log)
        if not has_others:
            return
        log.start_ns, log.end_ns = self._others.start_ns, self._others.end_ns
        if not self._match_gpus(path, part, log, may_guess=has_times):
            log.notes.append(
                f"The GPUs of {path} are listed separately from the profiled GPUs, because no UUID "
                "links them. Report the log alone to see its tables."
            )

    def _trim(self, path: Path, log: Tables) -> None:
        """Drop samples outside the profiled time, which would inflate the job's energy."""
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

    def _separate_conflicts(self, path: Path, log: Tables) -> None:
        """Treat a GPU as a separate one if another file has other metrics of it at that time."""
        samples, uuids = log.rows["samples"], log.rows["devices"]["uuid"]
        if len(samples) == 0:
            return
        metrics, (first, last) = set(metrics_of(samples)), samples["time_ns"][[0, -1]].tolist()
        for index in np.flatnonzero(uuids != ""):
            known = self._sampled.setdefault(uuids[index], [])
            if any(
                other != metrics and start <= last and first <= end for other, start, end in known
            ):
                log.notes.append(
                    f"Another file has other metrics of {uuids[index]} at the same time, so in "
                    f"{path} it counts as a GPU of its own, with no UUID."
                )
                uuids[index] = ""
            else:
                known.append((metrics, first, last))

    def _match_gpus(self, path: Path, part: Path, log: Tables, *, may_guess: bool) -> bool:
        """Match the log's GPUs to those of the other files. Return True if any matched."""
        own, rows = devices_of(log), log.rows["devices"]
        matched = [index for index, gpu in enumerate(own) if gpu.uuid in self._by_uuid]
        for index in matched:
            rows[index] = self._by_uuid[own[index].uuid]
        profiled = list(self._joiner.gpus.items())
        if matched or not (may_guess and self._has_one_gpu and len(own) == len(profiled) == 1):
            return bool(matched)
        key, gpu = profiled[0]
        if is_alike := _may_be_alike(gpu, own[0]):
            self._joiner.gpu_keys[part, 0], rows[0] = key, gpu
            log.notes.append(f"The one GPU of {path} is assumed to be the one that was profiled.")
        return is_alike
