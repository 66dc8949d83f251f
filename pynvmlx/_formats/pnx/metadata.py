"""Combine the facts of a recording's sources into the metadata of one job."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from pynvmlx._base.formatting import as_runs
from pynvmlx._formats.pnx.sources import Facts, Source
from pynvmlx._model import tables
from pynvmlx._model.losses import KINDS

#: Maps a file and a row of its devices to a key. GPUs with no UUID are the same if their keys are.
GpuKeys = Mapping[tuple[Path, int], Hashable]

_MAX_NOTES = 20
_MOSTLY_SEEN = 0.9
# With SIGTERM a launcher ends the other ranks when one has failed.
_SIGTERM_STATUSES = -15, 128 + 15


def in_order(sources: Iterable[Source], role: str) -> list[Source]:
    def key(source: Source) -> tuple[bool, int, str, int, int]:
        facts = source.facts
        return facts.rank < 0, facts.rank, facts.host, facts.created_ns, facts.pid

    return sorted((source for source in sources if source.facts.role == role), key=key)


def span_of(source: Source) -> tuple[int, int]:
    """A process that was never traced covers no time."""
    facts = source.facts
    if facts.start_ns < 0:
        return facts.cuda_ns, facts.cuda_ns
    # A saved process states its span. Rows that overlap a selected window may reach beyond it.
    last_work_ns = -1 if facts.borrows_from else source.last_work_ns
    return facts.start_ns, max(facts.start_ns, facts.end_ns, last_work_ns)


def window(sources: Sequence[Source], limits: tuple[int, int]) -> tuple[int, int]:
    """Intersect `limits` with the time window that was selected when the sources were saved."""
    starts, ends = zip(*[source.facts.window for source in sources] or [limits], strict=True)
    return max(min(starts), limits[0]), min(max(ends), limits[1])


def whole_span(sources: Iterable[Source]) -> tuple[int, int]:
    spans = [span_of(source) for source in sources if source.facts.start_ns >= 0]
    starts, ends = zip(*spans or [(0, 0)], strict=True)
    return min(starts), max(ends)


def process_table(processes: Sequence[Source]) -> tables.Table:
    def row(source: Source, f: Facts) -> tuple[object, ...]:
        who = f.host, f.pid, f.rank, f.command, f.visible_devices
        return *who, source.has_ended, f.created_ns, f.cuda_ns, *span_of(source)

    return np.array([row(each, each.facts) for each in processes], tables.DTYPES["processes"])


def _traced(source: Source) -> list[tuple[int, int, int, int]]:
    """An interval that is still open lasts as far as the process's rows reach."""
    last_ns = span_of(source)[1]
    return [
        (own.capture, own.start_ns, last_ns if own.end_ns < 0 else own.end_ns, own.cost_ns)
        for own in source.intervals.values()
        if own.start_ns >= 0
    ]


def interval_table(sources: Sequence[Source], processes: tables.Table) -> tables.Table:
    """The intervals within each process's span. One that has none there gets one of no length."""
    rows = []
    for number, source in enumerate(sources):
        if source.facts.has_windows:
            first, last = processes[["start_ns", "end_ns"]][number].tolist()
            rows += [
                (number, capture, max(start, first), min(end, last), cost_ns)
                for capture, start, end, cost_ns in sorted(_traced(source), key=lambda own: own[1])
                if max(start, first) < min(end, last)
            ] or [(number, -1, first, first, -1)]
    return np.array(rows, tables.DTYPES["intervals"])


def of_capture(processes: Sequence[Source], number: int) -> dict[Source, tuple[int, int]]:
    """Return the processes that took that capture, each with its own start and end."""
    spans = {
        source: (start, end)
        for source in processes
        for capture, start, end, _ in _traced(source)
        if capture == number and end > source.facts.start_ns
    }
    if not spans:
        present = {
            capture
            for source in processes
            for capture, _, end, _ in _traced(source)
            if capture >= 0 and end > source.facts.start_ns
        }
        has = f"Its captures are {as_runs(present)}" if present else "It has no captures"
        raise ValueError(f"The recording has no capture {number}. {has}.")
    return spans


def unseen_notes(metadata: tables.Tables) -> list[str]:
    """A capture's ranks begin a little apart, which is not worth a note."""
    rows, processes = metadata.rows["intervals"], metadata.rows["processes"]
    own = processes[np.unique(rows["process"])]
    whole_ns = float(np.sum(own["end_ns"] - own["start_ns"], dtype=float))
    seen_ns = float(np.sum(rows["end_ns"] - rows["start_ns"], dtype=float))
    if not 0 < seen_ns < _MOSTLY_SEEN * whole_ns:
        return []
    return [
        f"The GPU's work was traced for only {100 * seen_ns / whole_ns:.2g}% of the time. What ran "
        "between those intervals was not seen, and is not idle time."
    ]


def device_table(
    sources: Iterable[Source], keys: GpuKeys
) -> tuple[tables.Table, dict[str, list[int]]]:
    """Return a table with each GPU once, and for each source the row numbers of its GPUs."""
    rows: list[tables.DeviceRow] = []
    numbers: dict[Hashable, int] = {}
    of_source: dict[str, list[int]] = {}
    for source in sources:
        of_source[source.id] = []
        gpus = source.facts.devices
        if not gpus and source.offsets.keys() & tables.WORK and not source.facts.borrows_from:
            gpus = [tables.DeviceRow(source.facts.host)]
        for index, gpu in enumerate(gpus):
            host, uuid, *_ = gpu
            key = (host, uuid) if uuid else keys.get((source.path, index), (source, index))
            number = numbers.setdefault(key, len(rows))
            rows += [gpu] * (number == len(rows))
            of_source[source.id].append(number)
    return tables.device_table(rows), of_source


def _causes_first(facts: Facts) -> tuple[int, ...]:
    """Sort ranks by their status: the first failure, later ones, unknown, and then success."""
    status, end_ns = facts.status, facts.created_ns + facts.wall_ns
    return status == 0, status is None, status in _SIGTERM_STATUSES, end_ns


def job(launchers: Sequence[Source]) -> tables.Job | None:
    if not launchers:
        return None
    facts = [launcher.facts for launcher in launchers]
    worst = min(facts, key=_causes_first)
    stands_out = worst.status and any(each.status != worst.status for each in facts)
    # Under one --run-id there may be several launches, each with a first rank.
    firsts = [each for each in facts if each.rank <= 0] or facts[:1]
    commands = (each.command for each in sorted(firsts, key=lambda each: each.created_ns))
    return tables.Job(
        command="; ".join(dict.fromkeys(filter(None, commands))) or None,
        status=worst.status,
        failed_rank=worst.rank if stands_out else worst.failed_rank,
        wall_ns=max(each.wall_ns for each in facts),
        is_partial=any(each.is_partial for each in facts),
        was_interrupted=any(each.was_interrupted for each in facts),
        flags=firsts[0].flags,
    )


def files_of(
    files: Sequence[Source], everyone: Sequence[Source], chosen: Sequence[Source]
) -> list[Source]:
    """Leave out the saved files that hold only processes that were not chosen."""
    others = {each.path for each in everyone} - {each.path for each in chosen}
    return [file for file in files if file.path not in others]


def losses(sources: Iterable[Source]) -> dict[str, int]:
    total = dict.fromkeys(KINDS, 0)
    for source in sources:
        for kind, count in source.facts.losses.items():
            total[kind] = total.get(kind, 0) + count
        if source.facts.role == "process" and not source.has_ended:
            total["cut_short"] += 1
            if waiting := source.snapshots.get("waiting"):
                total["unfinished"] += waiting[1].rows
    return total


def missing_ranks(processes: Sequence[Source]) -> list[str]:
    size = max((process.facts.size for process in processes), default=-1)
    present = {process.facts.rank for process in processes if 0 <= process.facts.rank < size}
    if len(present) >= size:
        return []
    return [
        f"Of {size:,} ranks, only these were recorded: {as_runs(present) or 'none'}. The others "
        "did not use CUDA, or ran on hosts that the recorder or its folder did not reach. To be "
        "sure of every rank, put `pynvmlx record` after the launcher: "
        "mpirun pynvmlx record -- PROGRAM."
    ]


def selection_notes(
    ranks: Collection[int] | None,
    chosen: Sequence[Source],
    start_ns: int | None,
    end_ns: int | None,
) -> list[str]:
    """Return notes on the selected ranks and times. Exports carry these notes too."""
    notes = []
    if ranks is not None:
        present = {process.facts.rank for process in chosen}
        notes.append(
            f"Only these ranks were chosen: {as_runs(present)}. A GPU's busy time has only their "
            "work, but its memory and energy are everyone's."
        )
        if absent := [rank for rank in ranks if rank not in present]:
            notes.append(f"These ranks were asked for, but are not recorded: {as_runs(absent)}.")
    if start_ns or end_ns is not None:
        end = "its end" if end_ns is None else f"{end_ns / 1e9:g} s"
        notes.append(
            f"Only a part of the recording was chosen: {(start_ns or 0) / 1e9:g} s to {end}."
        )
    return notes


def limit_notes(notes: Iterable[str]) -> list[str]:
    """Remove repeated notes, and limit their number, since a job may have a thousand ranks."""
    different = list(dict.fromkeys(notes))
    if len(different) <= _MAX_NOTES:
        return different
    return [*different[: _MAX_NOTES - 1], f"And {len(different) - _MAX_NOTES + 1:,} more notes."]
