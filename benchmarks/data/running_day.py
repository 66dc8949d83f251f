"""Make the folder of a job that has run for a day under `--standby` or `--continuous`."""

from pathlib import Path

import pynvmlx
from data.large_recordings import TRAINING, contents_of, head_of_rank, packed
from pynvmlx._formats.pnx import chunks, writer

#: A rank writes about this much in a day. Its first file lists a window for every ten minutes.
_DAY_BYTES, _LISTED_WINDOWS, _BETWEEN_LISTED_NS = 60_000_000, 144, 600 * 10**9
_METADATA = "names", "frames", "stacks"
#: The rows of one flush between windows.
_FLUSHED_ROWS = {"samples": 30, "stack_samples": 3, "memory_totals": 1}


def _flush(trace: pynvmlx.Trace, source: int) -> bytes:
    written = chunks.pack_object("facts", source, {"end_ns": trace._data.end_ns, "losses": {}})
    for name, count in _FLUSHED_ROWS.items():
        written += b"".join(writer._row_chunks(name, source, trace._data.rows[name][-count:]))
    return written


def save(folder: Path, ranks: int, steps: int) -> None:
    """The latest window has so many steps of a real training. One flush, repeated, is the rest."""
    whole = pynvmlx.load(TRAINING)
    edges_ns = whole.summary("step")["start_ns"][[-1 - max(steps, 1), -1]]
    start, end = (edges_ns - whole._data.start_ns) / 1e9
    trace = pynvmlx.load(TRAINING, end=end)
    contents = contents_of(pynvmlx.load(TRAINING, start=start, end=end))
    metadata = [each for each in contents if each[0].kind in _METADATA]
    traced = [each for each in contents if steps and each[0].kind not in _METADATA]
    folder.mkdir()
    launcher = chunks.pack_object("facts", chunks.new_source(), {"role": "launcher"})
    (folder / f"{chunks.LAUNCHER_PREFIX}0{chunks.SUFFIX}").write_bytes(
        chunks.FILE_HEADER + launcher
    )
    for rank in range(ranks):
        source = chunks.new_source()
        flush, window = _flush(trace, source), packed(traced, source)
        half_day = flush * (_DAY_BYTES // 2 // len(flush))
        before = chunks.FILE_HEADER + chunks.pack_object("facts", source, {"part": 1}) + half_day
        (folder / f"{rank}.part1{chunks.SUFFIX}").write_bytes(before + window + half_day)
        head = head_of_rank(trace, rank, source) + packed(metadata, source)
        head += chunks.pack_object("facts", source, {"has_windows": 1})
        for index in range(_LISTED_WINDOWS if steps else 0):
            age_ns = (_LISTED_WINDOWS - 1 - index) * _BETWEEN_LISTED_NS
            times = {"start_ns": int(edges_ns[0]) - age_ns, "end_ns": trace._data.end_ns - age_ns}
            place = {"part": 1, "offset": len(before), "bytes": len(window)}
            head += chunks.pack_object("interval", source, {"index": index} | times | place)
        (folder / f"{rank}{chunks.SUFFIX}").write_bytes(head)
