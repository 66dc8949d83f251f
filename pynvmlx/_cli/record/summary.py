"""What `record` prints when the job has ended."""

import os
import shlex
import time
from pathlib import Path

from pynvmlx._base.formatting import counted
from pynvmlx._cli.record.folder import LauncherFile, Run, has_ended
from pynvmlx._cli.record.problems import remark
from pynvmlx._formats.pnx import chunks

# About ten million kernels. Above it, print no summary: that would keep the job's nodes waiting.
_MAX_BYTES = 2**26
# How long to wait for ranks that have not started. They may be unrecorded, or use another folder.
_TIMEOUT_S = 1.0


def _is_last_rank(launcher: LauncherFile, run: Run) -> bool:
    """Return True if this rank is the last to end, which is the one that prints the summary."""
    if run.size <= 1:
        return run.rank <= 0
    absent = [(run.rank + step) % run.size for step in range(1, run.size)]
    deadline = time.monotonic() + _TIMEOUT_S
    while True:
        unknown, absent = absent, []
        for rank in unknown:
            if (is_over := has_ended(launcher.path_of(rank))) is None:
                absent.append(rank)
            elif not is_over:
                return False
        if not absent or time.monotonic() > deadline:
            break
        time.sleep(0.05)
    try:  # Two ranks may end together. A rank that starts after this prints another summary.
        (launcher.folder / f".summary-{launcher.launch}-{len(absent)}").touch(exist_ok=False)
    except FileExistsError:
        return False
    except OSError:  # The disk is full. Two summaries are better than none.
        pass
    return True


def _print_report(folder: Path) -> int:
    """Return the number of launches."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Or NumPy starts a thread on every core.
    from pynvmlx._analysis.summary.job import summarize_briefly
    from pynvmlx._formats.pnx.reader import Recording
    from pynvmlx._report.text.printing import new_console
    from pynvmlx._report.text.short import print_headline_and_findings

    summary = summarize_briefly(Recording([folder]), with_tables=False)
    print_headline_and_findings(summary, new_console(stderr=True))
    return summary.launches


def show(launcher: LauncherFile, run: Run) -> None:
    if launcher.folder.exists() and not _is_last_rank(launcher, run):
        return
    folder = launcher.folder
    size = sum(path.stat().st_size for path in folder.glob("*" + chunks.SUFFIX))
    if size == 0:
        remark(f"The recording in {folder} was deleted or moved while the job ran.")
        return
    what = f"{size:,} bytes"
    if size <= _MAX_BYTES:
        what = f"{counted(_print_report(folder), 'launch', 'launches')} in {what}"
    remark(f"Recorded {what}. For more: pynvmlx report {shlex.quote(str(folder))}")
