"""PC samples, summed by kernel and line."""

import collections
from collections.abc import Iterator
from typing import Any

import numpy as np

from pynvmlx._model.arrays import Integers, run_starts
from pynvmlx._model.tables import Table, Tables

_LINES = np.dtype(
    [
        ("name", "O"),
        *((name, "i8") for name in ("count", "total_ns")),
        *((name, "f8") for name in ("share", "kernel_share")),
        *((name, "O") for name in ("kernel", "file")),
        ("line", "i4"),
        ("source", "O"),
        ("reason", "O"),
        ("reason_share", "f8"),
        ("second_reason", "O"),
        ("second_reason_share", "f8"),
    ]
)

#: A kernel's `name_id`, and a file and a line, or None and -1.
_Place = tuple[int, str | None, int]
_NOWHERE = None, -1, None


class CudaLines:
    """Give it each piece once."""

    def __init__(self, metadata: Tables) -> None:
        self._metadata = metadata
        #: By `name_id`, `stack_id` and `reason_id`.
        self._counts: collections.Counter[tuple[int, ...]] = collections.Counter()

    def add(self, batch: Tables) -> None:
        rows = batch.rows["pc_samples"]
        if len(rows := rows[rows["count"] > 0]) == 0:
            return
        keys = np.array([rows[column] for column in ("name_id", "stack_id", "reason_id")])
        order = np.lexsort(keys)
        starts = run_starts(*keys[:, order])
        sums = np.add.reduceat(rows["count"][order], starts).tolist()
        distinct = map(tuple, keys[:, order[starts]].T.tolist())
        self._counts.update(dict(zip(distinct, sums, strict=True)))

    def _rows(self, times: Integers) -> Iterator[tuple[Any, ...]]:
        names, stacks = self._metadata.names, self._metadata.rows["stacks"]
        frames = self._metadata.rows["frames"][["file", "line", "source"]]
        places: dict[_Place, collections.Counter[str]] = {}
        sources: dict[_Place, str | None] = {}
        of_kernel: collections.Counter[int] = collections.Counter()
        for (kernel, stack, reason), count in self._counts.items():
            file, line, source = frames[stacks["frame"][stack]].tolist() if stack >= 0 else _NOWHERE
            place = kernel, file, line
            places.setdefault(place, collections.Counter())[names[reason]] += count
            sources[place] = sources.get(place) or source
            of_kernel[kernel] += count
        all_ns = sum(times.tolist())
        for place, reasons in places.items():
            (kernel, file, line), count = place, reasons.total()
            part, kernel_ns = count / of_kernel[kernel], int(times[kernel])
            # A kernel of a graph that was traced whole has samples, but no time.
            time = (round(part * kernel_ns), 100 * part * kernel_ns / all_ns) if kernel_ns else None
            ranked = sorted(reasons.items(), key=lambda pair: (-pair[1], pair[0]))
            why = [(reason, 100 * n / count) for reason, n in ranked[:2]] + [(None, np.nan)]
            name = f"{file}:{line}" if file else names[kernel]
            where = names[kernel], file, line, sources[place]
            yield name, count, *(time or (-1, np.nan)), 100 * part, *where, *why[0], *why[1]

    def table(self, kernel_ns: Integers) -> Table:
        """A line's time is its kernel's, by `name_id`, times its share of that kernel's samples."""
        rows = np.array(list(self._rows(np.clip(kernel_ns, 0, 2**62))), _LINES)
        return rows[np.lexsort((rows["line"], -rows["count"], -rows["total_ns"]))]
