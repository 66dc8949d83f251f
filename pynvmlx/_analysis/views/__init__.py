"""The list of views. A view is one table of a report, and is declared in the file of its name.

This module imports no NumPy, because the command line reads the list before it starts.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pynvmlx._analysis.summary.view import View

#: In the order of the report.
ALL = (
    "step",
    "interval",
    "estimate",
    "function",
    "line",
    "file",
    "module",
    "tree",
    "kernel",
    "category",
    "cuda-line",
    "copy",
    "collective",
    "api",
    "range",
    "operator",
    "stream",
    "memory",
    "memory-function",
    "memory-module",
    "device",
    "samples",
    "process",
    "unfinished",
)
#: The choices of `--by`. The tree has its own flag, and the other two are only in the full report.
BY = tuple(name for name in ALL if name not in ("tree", "samples", "unfinished"))


def view_named(name: str) -> View:
    view: View = importlib.import_module(f"{__name__}.{name.replace('-', '_')}").VIEW
    return view
