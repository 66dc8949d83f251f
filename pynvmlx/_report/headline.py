"""The answer that leads a report: a step's time, where that goes, and what bounds it."""

from collections.abc import Iterator

import numpy as np

from pynvmlx._analysis.findings import Findings
from pynvmlx._analysis.steps.finder import Steps
from pynvmlx._analysis.steps.sentences import NO_STEPS, how_found, not_judged
from pynvmlx._analysis.summary.job import JobSummary
from pynvmlx._base.formatting import counted, duration, percent

_PARTS = {
    "computing_ns": "computing",
    "communication_ns": "communication",
    "copy_ns": "copies",
    "idle_ns": "idle",
}
_BOUNDS = {
    "computing": "computing on the GPU",
    "communication": "communication, including waits for other ranks",
    "copies": "copies",
}
#: The kinds of finding that explain an idle GPU.
_IDLE_CAUSES = {
    "launch": "the CPU's launches",
    "idle": "work on the host",
    "sync": "synchronization",
    "pageable": "copies of pageable memory",
    "allocation": "allocating memory",
    "migration": "migrating managed memory",
    "recompilation": "compiling",
}
#: A part of a step, or a cause of its idle time, is named as a bound if it has this share.
_MIN_BOUND_SHARE = 0.25
#: The mean is given too if it is further than this from the median.
_MAX_SKEW = 0.05


def step_parts(steps: Steps) -> dict[str, float]:
    """The mean time of each part of a steady step."""
    return {name: steps.steady[key].sum() / steps.steady_count for key, name in _PARTS.items()}


def _step_time(steps: Steps) -> str:
    count, median = steps.steady_count, steps.step_ns
    mean = steps.steady["wall_ns"].sum() / count
    subject = counted(count, "steady step")
    if count < steps.count:
        subject += f" of {steps.count:,}"
    if count == 1:
        return f"{subject} takes {duration(median)}."
    if abs(mean - median) > _MAX_SKEW * median:
        return f"{subject} take a median of {duration(median)} and a mean of {duration(mean)}."
    return f"{subject} take {duration(median)} each."


def _where_time_goes(parts: dict[str, float]) -> str:
    whole = sum(parts.values()) or 1
    shown = {name: ns for name, ns in parts.items() if ns or name in ("computing", "idle")}
    figures = ", ".join(f"{percent(100 * ns / whole)} {name}" for name, ns in shown.items())
    return f"A step is {figures}."


def _why_idle(findings: Findings, idle_ns: int) -> str:
    causes = [finding for finding in findings if finding.kind in _IDLE_CAUSES]
    explained_ns = sum(finding.at_stake_ns for finding in causes)
    if not causes or 2 * explained_ns < idle_ns:
        if "idle" in findings.unchecked:
            return "idle time or work that the recording lacks"
        # Where ranks share a GPU, the others' waiting kernels fill a straggler's gaps.
        if any(f.kind == "lag" and 2 * f.at_stake_ns >= idle_ns for f in findings):
            return "a straggler"
        return "idle time that no finding explains"
    others = [f for f in causes[1:] if f.at_stake_ns >= _MIN_BOUND_SHARE * explained_ns]
    return " and ".join(_IDLE_CAUSES[finding.kind] for finding in [causes[0], *others[:1]])


def _bound(steps: Steps, findings: Findings) -> str:
    parts = step_parts(steps)
    bounds = _BOUNDS | {"idle": _why_idle(findings, int(steps.steady["idle_ns"].sum()))}
    for stake_ns in (finding.at_stake_ns for finding in findings if finding.kind == "migration"):
        # A kernel that waits for its pages is not computing.
        stalled_ns = np.clip(stake_ns / steps.steady_count - parts["idle"], 0, parts["computing"])
        parts |= {"computing": parts["computing"] - stalled_ns, "idle": parts["idle"] + stalled_ns}
    first, second, *_ = sorted(parts, key=lambda name: -parts[name])
    if parts[second] > _MIN_BOUND_SHARE * sum(parts.values()):
        return f"It is bound first by {bounds[first]}, and then by {bounds[second]}."
    return f"It is bound by {bounds[first]}."


def _without_steps(summary: JobSummary, steps: Steps) -> Iterator[str]:
    if steps.judged:
        yield "No steps were found. The part that cudaProfilerStart marks is judged as a whole."
    elif len(steps.rows):
        yield f"No step of {steps.count:,} is steady, so the job is judged as a whole."
    else:
        yield NO_STEPS
    busiest = summary.tables["devices"][:1]
    for device, busy_ns, covered_ns in busiest[["device", "busy_ns", "covered_ns"]].tolist():
        if covered_ns > 0:
            gpu = f"The busiest GPU, number {device}," if summary.gpus_used > 1 else "The GPU"
            yield f"{gpu} computed for {duration(busy_ns)} of the {duration(covered_ns)} recorded."


def answer(summary: JobSummary) -> list[str]:
    steps, findings = summary.steps, summary.findings
    if steps is None or findings is None or not summary.launches:
        return []
    if not len(steps.steady):
        return list(_without_steps(summary, steps))
    slowdown = (
        filter(None, summary.tables["intervals"]["slowdown"])
        if "intervals" in summary.tables
        else ()
    )
    return [
        _step_time(steps),
        _where_time_goes(step_parts(steps)),
        _bound(steps, findings),
        *slowdown,
    ]


def basis(summary: JobSummary) -> Iterator[str]:
    """Say which steps the answer is about, and what it leaves out."""
    steps = summary.steps
    if steps is None or not len(steps.steady):
        return
    yield f"Steps are {how_found(steps)}."
    rows = summary.tables["processes"]
    rows = rows[rows["count"] > 0]
    is_shown = rows["process"] == steps.rows["process"][0]
    if len(rows) > 1:
        yield f"They are those of {rows['name'][is_shown][0]}, which computes most in them."
    if summary.gpus_used > len(rows):
        yield "A step is idle only while all of its GPUs are."
    if steps.start_up_ns or steps.steady_count < steps.count:
        yield not_judged(steps)
    has_no_steps = [process not in steps.judged for process in rows["process"].tolist()]
    outside_ns = rows["total_ns"][is_shown | has_no_steps].sum() - steps.steady["total_ns"].sum()
    if 2 * outside_ns > rows["total_ns"].sum():
        yield f"Most of the GPU time, {duration(outside_ns)}, is outside the steady steps."
