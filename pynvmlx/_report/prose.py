"""The sentences of a report: the job's header, its losses, and why it has no GPU work."""

import re
from collections.abc import Iterator

import numpy as np

from pynvmlx._analysis.summary.job import JobSummary
from pynvmlx._analysis.views.api import failed_calls
from pynvmlx._base import shortening
from pynvmlx._base.formatting import counted, duration, energy, size
from pynvmlx._model.losses import describe
from pynvmlx._model.tables import Job, Tables

NO_STACKS = (
    "No stacks were recorded. `pynvmlx record` and trace(stacks=True) record those of Python, and "
    "`pynvmlx record --native-stacks` those of C, C++ and Fortran."
)

_LONGEST_COMMAND, _LONGEST_NAME = 300, 50
# Linux's signals from 1 up. The system that reads the recording may number them differently.
_SIGNALS = (
    *("HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2"),
    *("PIPE", "ALRM", "TERM", "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG"),
    *("XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO", "PWR", "SYS"),
)
_LAUNCHES = re.compile(r"cu(da)?((Graph)?Launch|Memcpy|Memset)")
_CURES_UNDER_RECORD = {
    "unfinished": "if the job ended by itself, raise --timeout",
    "over_max_bytes": "raise --max-bytes",
    "samples_missed": "lower --hz, or leave a CPU core free",
    "samples_overwritten": "lower --hz",
    "cut_short": "SIGKILL does that, or a crash, or a full disk",
}


def _ending(job: Job, subject: str = "It") -> str:
    after = f" after {duration(job.wall_ns)}" if job.wall_ns >= 0 else ""
    if job.is_running:
        return "The job is still running."
    if job.status is None:
        return "The job's end was not recorded: it still runs, or the recorder was killed with it."
    name = f" (SIG{_SIGNALS[-job.status - 1]})" if 0 < -job.status <= len(_SIGNALS) else ""
    how = f"was ended by signal {-job.status}{name}"
    if job.status >= 0:
        how = f"exited with status {job.status}"
    if job.failed_rank >= 0:
        return f"Rank {job.failed_rank} {how}, and the job ended{after}."
    return f"{subject} {how}{after}."


def _before_cuda(summary: JobSummary) -> Iterator[str]:
    times = summary.tables["processes"]["before_cuda_ns"]
    if len(times := np.sort(times[times >= 0])):
        span = " to ".join(dict.fromkeys(map(duration, times[[0, -1]].tolist())))
        whose = "the process" if summary.processes == 1 else "a process"
        yield f"CUDA was initialized {span} after {whose} started."


def command(summary: JobSummary) -> Iterator[str]:
    if text := summary.job and summary.job.command:
        yield f"Command: {text[:_LONGEST_COMMAND]}{'...' * (len(text) > _LONGEST_COMMAND)}"


def _extent(summary: JobSummary) -> Iterator[str]:
    if summary.job and summary.job.is_partial and not summary.has_intervals:
        yield "Only the part that --delay and --duration chose was recorded."
    if summary.processes:
        gpus = counted(summary.gpus, "GPU")
        if summary.gpus_used < summary.gpus:
            gpus = f"{summary.gpus_used:,} of {gpus}"
        who = counted(summary.processes, "process", "processes")
        yield f"{who} on {counted(summary.hosts, 'host')} used {gpus}."


def _failed_launches(summary: JobSummary) -> Iterator[str]:
    # Libraries make other calls that are expected to fail, but a failed launch or copy never ran.
    calls = summary.tables["api"]
    yield from failed_calls(calls[[bool(_LAUNCHES.match(name)) for name in calls["name"]]])


def head(summary: JobSummary) -> Iterator[str]:
    """The header of the full report and of the page."""
    yield from command(summary)
    if summary.job:
        yield _ending(summary.job)
    yield from _extent(summary)
    yield from _before_cuda(summary)
    yield from _failed_launches(summary)


def alarms(summary: JobSummary) -> Iterator[str]:
    """What went wrong. The short report says it before anything else."""
    yield from (f"{each.title}." for each in summary.findings or () if each.kind == "hang")
    if summary.job and summary.job.status != 0 and not summary.job.is_running:
        yield _ending(summary.job, "The job")
    yield from _failed_launches(summary)
    if len(rows := summary.tables["unfinished"]):
        (name,) = shortening.shorten([rows["name"][0]], _LONGEST_NAME, shortening.cpp_forms)
        count = counted(int(rows["count"].sum()), "kernel")
        yield f"{count} never finished{', such as' if len(rows) > 1 else ':'} {name.rstrip()}."


def facts(summary: JobSummary) -> Iterator[str]:
    """The rest of the header, and the totals of the tables that the short report lacks."""
    if summary.job and (summary.job.status == 0 or summary.job.is_running):
        yield _ending(summary.job)
    yield from _extent(summary)
    gpus = summary.tables["devices"]
    if (peak := gpus["peak_memory_bytes"][gpus["count"] > 0].max(initial=-1)) >= 0:
        yield f"Peak GPU memory: {size(peak)}."
    if summary.energy_j() >= 0:
        yield f"Energy: {energy(summary.energy_j())}{' (estimate)' * summary.energy_is_estimate()}."


def why_no_work(summary: JobSummary) -> tuple[str, list[str]]:
    """Return a sentence that says there was no GPU work, and the likely causes."""
    if not (summary.processes or summary.job) and summary.has_metrics:
        return "There are only samples. `pynvmlx record` records kernels beside them.", []
    if summary.has_intervals and not len(summary.tables.get("intervals", ())):
        if any(
            flag.startswith("--capture-range") for flag in (summary.job and summary.job.flags) or ()
        ):
            return "No GPU work was traced, since the job did not call cudaProfilerStart.", []
        return "No GPU work was traced. While the job runs, `pynvmlx capture` traces some.", []
    if summary.has_intervals:
        return (
            "The job launched nothing on a GPU while it was traced. It was idle, or waiting for "
            "earlier work, which may hang."
        ), []
    is_partial = summary.job is not None and summary.job.is_partial
    causes = ["The part that --delay and --duration chose held no work."] * is_partial
    if any(summary.losses[kind] for kind in ("untraced", "cut_short", "unwritten", "damaged")):
        causes.append("Its work is among the losses below.")
    if summary.job and summary.job.status:  # The failure explains it.
        what = "No GPU work was recorded, and the job failed. Its own output should say why."
        return what, causes
    calls = summary.tables["api"]["name"] if "api" in summary.tables else ()
    if any(map(_LAUNCHES.match, calls)):
        causes += [
            "The calls failed, or their work lies outside the time that was chosen.",
            "If the file is another profiler's, that collected counters in place of kernels.",
        ]
        what = "The program made calls that launch GPU work, but none of that work was recorded."
        return f"{what} Possible causes:", causes
    causes.append("It ran on the CPU, as a framework's CPU-only build does.")
    if summary.processes:
        causes.append("Its work lies outside the time or the ranks that were chosen.")
        what = "The program launched nothing on a GPU while it was recorded."
    else:
        what = "The program never touched a GPU, as far as the recording shows."
    causes.append("CUDA_VISIBLE_DEVICES hid the GPUs, or the job was given none.")
    if summary.processes and not summary.job:
        causes.append("If the file is another profiler's, that was not set to trace CUDA.")
    else:
        causes += [
            "Its ranks ran on other hosts, and were not started through `pynvmlx record`.",
            "sudo or a container cleared the environment, through which `record` follows it.",
            "The driver could not load pynvmlx into it, as happens with an older libstdc++.",
        ]
    return f"{what} Possible causes:", causes


def losses(summary: JobSummary | Tables) -> list[str]:
    """Describe each loss. For a job that `record` ran, the advice names `record`'s flags."""

    def sentence(kind: str, count: int) -> str:
        text = describe(kind, count)
        if summary.job and kind in _CURES_UNDER_RECORD:
            text = f"{text.partition(' (')[0]} ({_CURES_UNDER_RECORD[kind]})"
        return text + "."

    return [sentence(kind, count) for kind, count in summary.losses.items() if count]
