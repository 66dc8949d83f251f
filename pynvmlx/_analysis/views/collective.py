"""Communication by kind: waiting and transfer, bandwidth, and what computing does not hide."""

import collections
from collections.abc import Iterator

import numpy as np

from pynvmlx._analysis.collectives.matching import SUMMED, Collectives
from pynvmlx._analysis.summary.job import JobSummary
from pynvmlx._analysis.summary.scan import Accumulator, Scan
from pynvmlx._analysis.summary.view import Column, DiffTable, View
from pynvmlx._base import shortening
from pynvmlx._base.formatting import counted, duration
from pynvmlx._model.arrays import groups, longest_first
from pynvmlx._model.tables import Table

_DTYPE = np.dtype(
    [
        ("name", "O"),
        *((name, "i8") for name in ("count", "total_ns", "bytes", "wait_ns", "transfer_ns")),
        *((name, "f8") for name in ("bus_bytes_per_s", "algorithm_bytes_per_s")),
        *((name, "i8") for name in ("exposed_ns", "comm_size", "ranks_recorded", "unmatched_ns")),
        ("buffered_ns", "i8"),
    ]
)
_Sums = collections.Counter[str]
#: For these NCCL states one rank's part, and its bandwidths count all the parts.
_IN_PARTS = "AllGather", "ReduceScatter", "AlltoAll", "Gather", "Scatter"


def _factors(kind: str, size: int) -> tuple[float, float]:
    """From the stated bytes to the algorithm's, and from those to the bus's, as in nccl-tests."""
    if kind in _IN_PARTS:
        return size, (size - 1) / size
    return {"AllReduce": (1, 2 * (size - 1) / size), "Group": (np.nan, np.nan)}.get(kind, (1, 1))


class CollectiveTotals(Accumulator):
    def __init__(self, scan: Scan) -> None:
        super().__init__(scan)
        self._found = scan.accumulator(Collectives)

    def _by_kind_and_communicator(self) -> dict[tuple[int, int], _Sums]:
        found = self._found
        sums = collections.defaultdict[tuple[int, int], _Sums](collections.Counter)
        for key, totals in found.sums.items():
            sums[key].update(dict(zip(SUMMED, totals.tolist(), strict=True)))
        rows, is_buffered = found.matches, found.are_buffered(found.matches)
        columns = {
            "buffered_ns": rows["sum_ns"] * is_buffered,
            "split_ns": rows["sum_ns"] * ~is_buffered,
            "transfer_ns": rows["ranks"] * rows["total_ns"] * ~is_buffered,
            # The bandwidth comes from one rank's figures.
            "own_ns": rows["total_ns"] * (~is_buffered & (rows["bytes"] >= 0)),
            "own_bytes": rows["bytes"].clip(0) * ~is_buffered,
        }
        for communicator, own in groups(rows["communicator"]):
            for kind, same in groups(rows["kind"][own]):
                sums[kind, communicator].update(
                    {name: int(column[own][same].sum()) for name, column in columns.items()}
                )
        return sums

    def table(self) -> Table:
        found, names = self._found, list(self._found.kinds.numbers)
        sums = collections.defaultdict[tuple[str, int], _Sums](collections.Counter)
        recorded: dict[tuple[str, int], int] = {}
        for (kind, communicator), own in self._by_kind_and_communicator().items():
            # A pair's send and receive are matched together, and so share a row.
            name = "SendRecv" if names[kind] in ("Send", "Recv") else names[kind]
            key = name, found.size(communicator)
            sums[key].update(own)
            members = found.recorded(communicator)
            recorded[key] = min(recorded.get(key, members), members)
        rows, sizes = [], collections.Counter(name for name, _ in sums)
        for (name, size), own in sums.items():
            parts, on_bus = _factors(name, size)
            rate = 1e9 * parts * own["own_bytes"] / own["own_ns"] if own["own_ns"] else np.nan
            split_ns, transfer_ns = own["split_ns"], own["transfer_ns"]
            rows.append(
                (
                    f"{name}, {counted(size, 'rank')}" if sizes[name] > 1 and size > 0 else name,
                    *(own["calls"], own["total_ns"], own["bytes"] or -1),
                    *((split_ns - transfer_ns, transfer_ns) if split_ns else (-1, -1)),
                    *(rate * on_bus, rate, own["exposed_ns"], size, recorded[name, size]),
                    *(own["total_ns"] - split_ns - own["buffered_ns"], own["buffered_ns"]),
                )
            )
        return longest_first(np.array(sorted(rows), _DTYPE))


def _remarks(rows: Table, shown: Table, summary: JobSummary) -> Iterator[str]:
    if (rows["comm_size"] < 0).any():
        yield (
            "A row without a number of ranks is known only from its kernels. Its calls take NCCL "
            "2.26 or later with NVTX, and for a CUDA graph a traced capture."
        )
    known = rows[rows["comm_size"] > 0]
    if (known["ranks_recorded"] < known["comm_size"]).any():
        yield (
            "Some ranks are not in the recording, or share a process. Waiting for them counts as "
            "transfer, so the true bandwidth may be higher."
        )
    if 20 * known["unmatched_ns"].sum() > known["total_ns"].sum():
        yield (
            "Wait, Transfer and the bandwidths cover only calls that all recorded ranks match. A "
            "call has no match if a rank's recording lacks it, if the ranks disagree on it, or if "
            "it has no sequence number, as in the files of older versions of torch.profiler."
        )
    if len(buffered := rows[20 * rows["buffered_ns"] > rows["total_ns"]]):
        kinds = ", ".join(dict.fromkeys(name.partition(",")[0] for name in buffered["name"]))
        how_long = duration(int(buffered["buffered_ns"].sum()))
        yield (
            f"Wait, Transfer and the bandwidths leave out {how_long} of {kinds}. NCCL buffers "
            "those calls, so one rank can finish before another begins."
        )


VIEW = View(
    name="collective",
    key="collectives",
    title="Collectives",
    about="summed over the ranks",
    accumulator=CollectiveTotals,
    columns=[
        Column("total_ns", "GPU", "ns", is_summed=True),
        Column("wait_ns", "Wait", "ns", "time until the last rank arrived", is_summed=True),
        Column(
            "transfer_ns", "Transfer", "ns", "the time of the last rank's kernel", is_summed=True
        ),
        Column("exposed_ns", "Exposed", "ns", "time with no computing beside it", is_summed=True),
        Column("count", "Calls", "count", is_summed=True),
        Column("bytes", "Bytes", "bytes", is_summed=True),
        Column(
            "algorithm_bytes_per_s", "Algorithm", "bytes/s", "size over transfer", is_detail=True
        ),
        Column("bus_bytes_per_s", "Bus", "bytes/s", "bus bandwidth, as in nccl-tests"),
        Column("comm_size", "Ranks", "count"),
    ],
    diff=[
        DiffTable("collectives", "Collectives", "The GPU time of {}", launches=None, calls="count")
    ],
    if_empty="No communication kernel was recorded.",
    in_report="if it has rows",
    label_forms=shortening.cpp_forms,
    remarks=_remarks,
)
