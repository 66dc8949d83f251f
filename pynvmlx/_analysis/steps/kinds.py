"""Tell the steady steps from warm-up and from those that did something else as well."""

import posixpath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.steps.totals import SUMS
from pynvmlx._base.formatting import counted, duration, size
from pynvmlx._model.tables import Table, from_columns

COLUMNS = np.dtype(
    [
        ("name", "O"),
        *(
            (name, "i8")
            for name in ("count", "total_ns", "start_ns", "wall_ns", "busy_ns", "launches")
        ),
        ("is_steady", "?"),
        ("kind", "O"),
        *((name, "i8") for name in ("computing_ns", "communication_ns", "copy_ns", "idle_ns")),
        ("difference", "O"),
        ("process", "i8"),
    ]
)
STEADY, COMPILING, SKIPPED, CUT = "steady", "compiling", "skipped", "cut"
#: A step is slow if it exceeds the median by this many median deviations, and by this share of it.
_DEVIATIONS, _SLOW_SHARE, _WARM_SHARE = 5, 0.5, 0.1
#: What happens in more than this share of the steps is a part of the steady state.
_MAX_RARE = 0.25
#: Warm-up is over once this many steps in a row have their usual time.
_SETTLED_STEPS = 3
#: After the last compiling, warm-up lasts at most so many steps, or this share of them all.
_MAX_WARM_STEPS, _MAX_WARM_SHARE = 10, 0.1
#: Numbers of launches within this share count as equal.
_SAME_LAUNCHES = 0.1
_MIN_CHECKPOINT_BYTES = 2**20
_PARTS = {"computing_ns": "computing", "communication_ns": "communication", "copy_ns": "copies"}


def _exceeds(values: NDArray[Any], share: float) -> NDArray[np.bool_]:
    later = values[len(values) // 3 :]
    median = np.median(later)
    margin = max(_DEVIATIONS * np.median(np.abs(later - median)), share * median)
    found: NDArray[np.bool_] = values > median + margin
    return found


def _if_rare(flags: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return flags if flags[len(flags) // 3 :].mean() <= _MAX_RARE else np.zeros_like(flags)


def are_slow(wall_ns: NDArray[Any]) -> NDArray[np.bool_]:
    return _exceeds(wall_ns, _SLOW_SHARE)


def _per_step(rows: Table, counts: NDArray[Any]) -> Table:
    rows = rows.copy()
    for name in {*SUMS, *_PARTS, "wall_ns", "idle_ns"}.intersection(rows.dtype.names or ()):
        rows[name] = -(-rows[name] // counts)
    return rows


def kinds_of(steps: Table, *, is_period: bool) -> NDArray[np.object_]:
    steps = _per_step(steps, steps["count"])
    kinds = np.full(len(steps), STEADY, object)
    is_slow, launches = are_slow(steps["wall_ns"]), steps["launches"]
    has_extra = _if_rare(is_slow & _exceeds(launches, _SLOW_SHARE))
    kinds[has_extra] = "evaluation" if steps["optimizer_launches"].any() else "extra work"
    saves = _exceeds(steps["downloaded_bytes"], 10) & (
        steps["downloaded_bytes"] >= _MIN_CHECKPOINT_BYTES
    )
    kinds[_if_rare(is_slow & saves)] = "checkpoint"
    compiles = _if_rare(steps["compile_ns"] + steps["compiler_launches"] > 0)
    # If the later steps are of several lengths, the longer ones are no sign of warm-up.
    usual_ns = np.quantile(steps["wall_ns"][len(steps) // 3 :], 1 - _MAX_RARE)
    is_cold = _exceeds(steps["wall_ns"], _WARM_SHARE) & (
        steps["wall_ns"] > (1 + _WARM_SHARE) * usual_ns
    )
    is_cold |= compiles
    cold_so_far = np.cumsum(np.append(0, np.pad(is_cold, (0, _SETTLED_STEPS))))
    settled = int(np.argmax(cold_so_far[_SETTLED_STEPS:] == cold_so_far[:-_SETTLED_STEPS]))
    compiled = int(np.flatnonzero(compiles[:settled]).max(initial=-1)) + 1
    longest = compiled + max(_MAX_WARM_STEPS, int(_MAX_WARM_SHARE * len(steps)))
    kinds[: min(settled, longest, len(steps) // 2)] = "warm-up"
    if len(steps) > _SETTLED_STEPS:  # The recording may begin or end within a step.
        is_cut = launches < (1 - _SAME_LAUNCHES) * launches[1:-1].min()
        kinds[0] = "warm-up" if is_cut[0] else kinds[0]
        if is_period:  # It may begin anywhere in the loop's body, so the last is short or overruns.
            is_cut[-1] = 2 * launches[-1] < np.median(launches)
            kinds[-1] = "extra work" if is_slow[-1] else kinds[-1]
        kinds[-1] = "partial" if is_cut[-1] else kinds[-1]
    kinds[compiles] = COMPILING
    return kinds


def _what_differed(step: dict[str, int], usual: dict[str, float], frames: Table) -> str:
    extra = {name: step[name] - usual[name] for name in (*_PARTS, "idle_ns")}
    part = max(extra, key=extra.__getitem__)
    texts = [f"{duration(extra[part])} more {_PARTS.get(part, 'idle time')}"]
    if part == "idle_ns" and step["pause_line"] >= 0 and 2 * step["pause_ns"] > extra[part] > 0:
        file, line, function = frames[["file", "line", "function"]][step["pause_line"]].tolist()
        texts[0] += f" at {posixpath.basename(file)}:{line}" if line > 0 else f" in {function}"
    if (launches := int(step["launches"] - usual["launches"])) > _SAME_LAUNCHES * usual["launches"]:
        texts.append(counted(launches, "more launch", "more launches"))
    if (
        downloaded := step["downloaded_bytes"] - usual["downloaded_bytes"]
    ) >= _MIN_CHECKPOINT_BYTES:
        texts.append(f"{size(downloaded)} more copied to the host")
    return ", ".join(texts)


def described(steps: Table, kinds: NDArray[np.object_], process: int, frames: Table) -> Table:
    """Return the rows of the view. Each part of a step leaves out what an earlier part overlaps."""
    busy = np.minimum(steps["busy_ns"], steps["wall_ns"])
    kernels, computing = (np.minimum(steps[name], busy) for name in ("kernels_ns", "computing_ns"))
    rows = np.empty(len(steps), COLUMNS)
    counts = steps["count"]
    rows["name"] = [
        f"step {last}" if count == 1 else f"steps {last - count + 1} to {last}"
        for count, last in zip(counts.tolist(), np.cumsum(counts).tolist(), strict=True)
    ]
    for name in "count", "total_ns", "start_ns", "wall_ns", "launches":
        rows[name] = steps[name]
    rows["process"], rows["kind"], rows["is_steady"] = process, kinds, kinds == STEADY
    rows["busy_ns"], rows["idle_ns"] = busy, steps["wall_ns"] - busy
    rows["computing_ns"], rows["communication_ns"] = computing, np.maximum(kernels - computing, 0)
    rows["copy_ns"] = busy - computing - rows["communication_ns"]
    names = "launches", "downloaded_bytes", "pause_ns", "pause_line"
    parts = {name: rows[name] for name in (*_PARTS, "idle_ns")}
    figures = _per_step(from_columns(**parts, **{name: steps[name] for name in names}), counts)
    steady = figures[rows["is_steady"]] if rows["is_steady"].any() else figures
    usual = {name: float(np.median(steady[name])) for name in figures.dtype.names or ()}
    is_slow = are_slow(rows["wall_ns"] / counts) & (kinds != CUT)
    rows["difference"][is_slow] = [
        _what_differed(dict(zip(usual, step, strict=True)), usual, frames)
        for step in figures[is_slow].tolist()
    ]
    return rows
