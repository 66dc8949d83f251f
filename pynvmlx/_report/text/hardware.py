"""The report's tables of counters and of CUDA lines, as cells of text."""

import os
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from pynvmlx._base import formatting, shortening
from pynvmlx._base.formatting import duration, number, percent
from pynvmlx._model.samples import counters_of
from pynvmlx._model.tables import Table
from pynvmlx._report.text.layout import Section

#: Each counter's header in a table, its name in a list, and how to spell its values.
COUNTERS: dict[str, tuple[str, str, Callable[[Any], str]]] = {
    "sm_active": ("Active", "Multiprocessors active", percent),
    "sm_occupancy": ("Occupancy", "Occupancy", percent),
    "tensor_active": ("Tensor", "Tensor cores active", percent),
    "dram_read": ("Mem. read", "Memory read", formatting.rate),
    "dram_write": ("Mem. write", "Memory written", formatting.rate),
    "pcie_read": ("PCIe read", "PCIe read", formatting.rate),
    "pcie_write": ("PCIe write", "PCIe written", formatting.rate),
    "nvlink_rx": ("NVLink in", "NVLink received", formatting.rate),
    "nvlink_tx": ("NVLink out", "NVLink sent", formatting.rate),
}
_ON_CHIP = tuple(COUNTERS)[:5]

#: Why a warp was at an instruction, by CUPTI's name: in a few words, and what that means.
REASONS = {
    "selected": ("running", "the instruction was being issued"),
    "not_selected": ("awaiting its turn", "it was ready, and another warp was issued"),
    "long_scoreboard": ("global memory", "it needs a value from global or local memory"),
    "short_scoreboard": (
        "shared memory or math",
        "it needs a value from shared memory, or from a special function such as sin or a division",
    ),
    "wait": ("the last result", "it needs the result of the instruction just before"),
    "math_pipe_throttle": ("busy arithmetic", "the unit for this kind of arithmetic was full"),
    "lg_throttle": ("too many loads", "the queue for global and local memory was full"),
    "mio_throttle": (
        "busy shared memory",
        "the queue for shared memory and special functions was full",
    ),
    "tex_throttle": ("busy texture unit", "the queue for texture accesses was full"),
    "barrier": ("a barrier", "other warps of its block had not yet arrived"),
    "membar": ("a memory fence", "its earlier accesses were not yet visible"),
    "branch_resolving": ("a branch", "the branch's target was being worked out"),
    "no_instructions": ("fetching code", "the next instruction was not in the cache"),
    "imc_miss": ("constant memory", "a constant or an argument was not in the cache"),
    "dispatch_stall": ("dispatch", "the dispatcher held it back, as in a conflict of registers"),
    "drain": ("its last stores", "it had ended, and its stores were still being written"),
    "sleeping": ("sleeping", "all its threads were asleep, blocked or yielding"),
    "warpgroup_arrive": ("tensor cores", "it waits for its group's matrix instructions"),
    "gmma": ("tensor cores", "it waits for its group's matrix instructions"),
}
_OTHER = "something else", "--json has CUPTI's name for it"

# CuPy compiles from a temporary file that is named for a hash.
_CUPY_SOURCE = re.compile(r"[0-9a-f]{32,}.*\.cu")


def _and_more(section: Section, count: int) -> None:
    if count:
        section.remarks.append(f"And {count:,} more.")


def counters(rows: Table, noun: str, top: int | None) -> Section:
    """Of the kernels or ranges in `rows`; it has no rows unless counters were sampled."""
    section = Section(f"Counters by {noun} (of the whole GPU, while it ran)", [], [])
    sampled = [metric for metric in counters_of(rows) if metric in COUNTERS]
    if not (shown := [metric for metric in sampled if metric in _ON_CHIP] or sampled):
        return section
    section.headers = ["Sampled", *(COUNTERS[metric][0] for metric in shown), "Name"]
    for row in rows[:top]:
        figures = [COUNTERS[metric][2](float(row[metric])) for metric in shown]
        section.rows.append([duration(int(row["sampled_ns"])), *figures, row["name"]])
    if noun == "kernel":
        section.forms_of = shortening.cpp_forms
    _and_more(section, len(rows) - len(section.rows))
    if (rows["sampled_ns"][:top] == 0).any():
        beside = ", or ran beside another" if noun == "kernel" else ""
        section.remarks.append(
            f"{formatting.MISSING} is a {noun} that held no two whole samples{beside}. A higher "
            "--hz tells shorter ones. Under `record` the counters miss a job's first half second."
        )
    return section


def _line_label(row: Any) -> str:
    kernel = shortening.shorten([row["kernel"]], 40, shortening.cpp_forms)[0]
    if not row["file"]:
        return f"{kernel} (no lines)"
    file = os.path.basename(row["file"])
    place = f"line {row['line']}" if _CUPY_SOURCE.fullmatch(file) else f"{file}:{row['line']}"
    return f"{place} in {kernel}  {row['source'] or ''}".rstrip()


def cuda_lines(rows: Table, top: int | None) -> Section:
    title = "CUDA lines (a kernel's time, shared out by where its warps were)"
    section = Section(title, ["Share", "Time", "Of kernel", "Samples", "Mostly for", "Line"], [])
    meanings = {}
    for row in rows[:top]:
        words, meaning = REASONS.get(row["reason"], _OTHER)
        meanings[words] = meaning
        figures = (
            percent(row["share"]),
            duration(int(row["total_ns"])),
            percent(row["kernel_share"]),
        )
        why = f"{words} {row['reason_share']:3.0f}%"
        section.rows.append([*figures, number(int(row["count"])), why, _line_label(row)])
    _and_more(section, len(rows) - len(section.rows))
    section.remarks += [f"{words.capitalize()}: {meaning}." for words, meaning in meanings.items()]
    if np.any(rows["line"][:top] < 0):
        section.remarks.append("A kernel has lines only if it was compiled with -lineinfo.")
    return section
