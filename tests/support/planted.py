"""How the programs of gpu/*_programs.py are run, and what their recordings must show.

A program sets itself up and returns its step and the number of steps. Many run in one process,
because starting CUDA takes longer than any of them.
"""

import dataclasses
import json
import sys
import time

import numpy as np

from pynvmlx import Trace
from pynvmlx._model import schema

VARIANTS = "faulty", "mended"
#: The twins whose recordings are in tests/data/findings.
KEPT = "idle", "launch", "sync", "pageable", "allocation", "underfill"


def run(programs, wait):
    """Run those that the arguments name, as NAME or NAME-VARIANT, and print when each ran."""
    for case in sys.argv[1:]:
        name, _, variant = case.partition("-")
        start_ns = time.time_ns()
        step, count = programs[name](**{"mended": variant == "mended"} if variant else {})
        for number in range(count + 1):
            if number == 1:  # The first step loads the kernels.
                wait()
                loop_start_ns = time.time_ns()
            step(number)
        wait()
        end_ns = time.time_ns()
        print(json.dumps([case, start_ns, end_ns, end_ns - loop_start_ns]), flush=True)


def part(trace, windows):
    """What would have been recorded of only these times. There is a window for each process."""
    tables = trace._data
    rows = tables.rows | {"processes": tables.rows["processes"].copy()}
    starts, ends = np.array(windows).T
    order = np.argsort(rows["processes"]["start_ns"])
    rows["processes"]["start_ns"][order], rows["processes"]["end_ns"][order] = starts, ends
    # One row of stack samples may begin before a window, and last far into it.
    rows["stack_samples"] = samples = rows["stack_samples"].copy()
    for start in starts:
        samples["start_ns"][(samples["start_ns"] < start) & (start < samples["end_ns"])] = start
    for name, declared in schema.RECORDED.items():
        times = rows[name][declared.time_column][:, None]
        rows[name] = rows[name][((starts <= times) & (times < ends)).any(axis=1)]
    span = {"start_ns": int(starts[0]), "end_ns": int(ends[-1])}
    return Trace(dataclasses.replace(tables, rows=rows, **span))


def check(kind, variant, trace):
    """Return the finding of this kind, if the variant should have one."""
    found = trace.findings()
    own = [finding for finding in found if finding.kind == kind]
    # Without communication kernels, ranks are compared only by their computing.
    assert kind not in found.unchecked or kind == "lag", found
    assert len(own) == (variant == "faulty"), found
    for finding in own:
        assert (finding.file or "").endswith("_programs.py"), found
        assert (finding.source or "").rstrip().endswith("# planted"), found
    return next(iter(own), None)
