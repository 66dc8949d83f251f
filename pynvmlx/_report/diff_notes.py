"""The notes and the verdict of `diff`: why two recordings are hard or impossible to compare."""

import math
from collections.abc import Iterator
from typing import Literal

from pynvmlx._analysis.calltree.plugin import COMPILING
from pynvmlx._analysis.diff.comparison import (
    FAILING_WEIGHT,
    MIN_GPU_NS,
    Comparison,
    Side,
    diff_tables,
    is_memory,
)
from pynvmlx._analysis.diff.step_time import may_be_batched
from pynvmlx._analysis.steps.sentences import how_found
from pynvmlx._analysis.views import view_named
from pynvmlx._base.formatting import counted, duration
from pynvmlx._report import prose

Verdict = Literal["passed", "failed", "not_judged"]

#: These losses affect no time that is judged. Assume that any other kind does.
_HARMLESS = {
    *("samples_missed", "samples_overwritten", "sample_errors"),
    *("pc_samples_dropped", "stacks_torn"),
}
_MAX_RUNS = 8
#: A sampler that misses ticks seems a little slower than it was set to be.
_SAME_RATE = 1.5
_RECORDED = {
    "functions": ("stacks", "functions are"),
    "functions_host": ("samples of stacks", "functions' time on the host is"),
    "ranges": ("ranges", "ranges are"),
}


def _sides(comparison: Comparison) -> dict[str, Side]:
    return {"BEFORE": comparison.before, "AFTER": comparison.after}


def _flaws(label: str, side: Side, by: str | None) -> Iterator[str]:
    summary = side.summary
    if not (side.total().launches or is_memory(by)):
        yield f"{label} holds no GPU work that finished. `pynvmlx report` lists possible causes."
    harmless = _HARMLESS if by and view_named(by).needs_stacks else _HARMLESS | {"stacks_dropped"}
    if lost := [kind for kind, count in summary.losses.items() if count and kind not in harmless]:
        yield f"{label} is incomplete: it has losses ({', '.join(lost)})."
    if summary.job and summary.job.status is None:
        yield f"The end of the job of {label} was not recorded."
    elif summary.job and summary.job.status:
        status = summary.job.status
        how = f"exited with status {status}" if status > 0 else f"was ended by signal {-status}"
        yield f"The job of {label} {how}."


def _missing_ranks(comparison: Comparison) -> Iterator[str]:
    """Other tools write a file per rank, so both sides may have the same few ranks on purpose."""
    before, after = comparison.before, comparison.after
    if (
        not (before.summary.job or after.summary.job)
        and before.missing_ranks == after.missing_ranks
    ):
        return
    for label, side in _sides(comparison).items():
        if runs := side.missing_ranks:
            listed = [f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs[:_MAX_RUNS]]
            noun = "ranks" if runs[1:] or runs[0][1:] else "rank"
            more = " and more" * (len(runs) > _MAX_RUNS)
            yield (
                f"{label} lacks {noun} {', '.join(listed)}{more}. "
                "Choose ranks that both recordings have with --ranks."
            )


def _mismatches(comparison: Comparison) -> Iterator[str]:
    before, after, by = comparison.before, comparison.after, comparison.by
    if before.gpu_models and after.gpu_models and before.gpu_models != after.gpu_models:
        old, new = (" and ".join(side.gpu_models) for side in (before, after))
        yield f"The GPUs differ, which alone changes times: {old} before, and {new} after."
    if "kernels" in comparison.tables and not comparison.shares("kernels"):
        yield (
            "No kernel is in both recordings. Are they of one program, with the same --graphs? "
            "If every kernel was replaced, use --by range or --by function."
        )
    judged = [key for key, (_, table) in diff_tables(by).items() if table.can_fail]
    step, limit = comparison.step, comparison.fail_above
    if step and comparison.judges_step:
        if limit is not None and step.verdict(limit) == "not_judged":
            error = f"{step.error_percent:,.1f}"
            how = "A single step does not show how much steps vary"
            if math.isfinite(step.error_percent):
                how = f"The steps vary so much that the change is known only to +/- {error}"
            yield f"{how}, so it cannot be told from {limit:g}%. Record more steps."
    elif is_memory(by):
        if not comparison.tables:
            yield f"--by {by} needs rows of memory in both recordings."
    elif by == "step":
        yield "--by step needs steady steps in both recordings. --range NAME chooses them."
    # Kernels and copies that are all new can still be judged by their total.
    elif by and not (comparison.tables if by in ("kernel", "copy") else comparison.shares(*judged)):
        yield f"--by {by} has no row that can be compared between the recordings."
    if rest := comparison.unjudged_loss:
        what, advice = "from the first GPU work to the last", "Put each step in a range"
        if step:
            what = "after warm-up that is not spent in usual steps"
            advice = "See `pynvmlx report --by step`"
        yield (
            f"The time {what} grew from {duration(rest.before_ns)} to {duration(rest.after_ns)}. "
            f"{advice}, or judge GPU time alone with --by kernel."
        )
    if not (step or is_memory(by)) and may_be_batched(before.steps, after.steps):
        yield (
            "One recording calls its kernel far less often and for far longer, so a call may be "
            "more work. Put the same work in a range in both."
        )
    if comparison.passes_by_being_short:
        yield (
            f"AFTER is slower, but by less than {duration(MIN_GPU_NS)}, which in so short a run "
            "may be noise. Record more work."
        )
    if comparison.passes_by_a_guess:
        yield (
            f"AFTER calls its kernels {comparison.length.ratio:,.4g} times as often, which may be "
            "more steps or more work in each. Record as many steps, or put each in a range."
        )


def doubts(comparison: Comparison) -> list[str]:
    """Return the reasons why --fail-above can neither pass nor fail."""
    both, by = _sides(comparison), comparison.by
    found = [text for label, side in both.items() for text in _flaws(label, side, by)]
    found += _missing_ranks(comparison)
    if is_memory(by) or all(side.total().launches for side in both.values()):
        found += _mismatches(comparison)
    return found


def verdict(comparison: Comparison) -> Verdict | None:
    if comparison.fail_above is None:
        return None
    if doubts(comparison):
        return "not_judged"
    return "failed" if comparison.fails else "passed"


def _not_compared(comparison: Comparison) -> Iterator[str]:
    by, both = comparison.by, _sides(comparison)
    has_kernels = all(side.rows["kernels"] for side in both.values())
    if "kernels" in diff_tables(by) and "kernels" not in comparison.tables and has_kernels:
        yield "Only one recording has stacks to tell autotuning by, so kernels are not compared."
    for table, (what, subject) in _RECORDED.items():
        if table not in diff_tables(by) or table in comparison.tables:
            continue
        if table == "functions_host" and "functions" not in comparison.tables:
            continue
        lacking = [label for label, side in both.items() if not side.rows[table]]
        if table == "functions" and not lacking:
            lacking = [label for label, side in both.items() if not side.summary.has_stacks]
        if table == "ranges" and not lacking:
            lacking = [label for label, side in both.items() if not side.summary.knows_launches]
            what, subject = "links from work to ranges", "their GPU time is"
        if len(lacking) == 1:
            yield f"{lacking[0]} has no {what}, so {subject} not compared."
        elif lacking and by:
            yield f"Neither recording has {what}, so {subject} not compared."
    bare = [label for label, side in both.items() if side.summary.shows_libraries_instead]
    if len(bare) == 1 and (by is None or view_named(by).needs_stacks):
        yield f"{bare[0]} has no frame of your own code. --libraries compares all frames."


def _different_flags(comparison: Comparison) -> Iterator[str]:
    before, after = comparison.before, comparison.after
    old, new = (side.summary.job.flags if side.summary.job else None for side in (before, after))
    if old is not None and new is not None:
        if old != new:
            flags = [" ".join(own) or "none" for own in (old, new)]
            yield (
                "The recordings were made with different flags, which alone can change times: "
                f"{flags[0]} before, and {flags[1]} after."
            )
        return
    signs = [
        f"only {'BEFORE' if has else 'AFTER'} has {what}"
        for what, has in before.optional_content.items()
        if has != after.optional_content[what]
    ]
    rates = before.sampling_hz, after.sampling_hz
    if rates[0] > _SAME_RATE * rates[1] or rates[1] > _SAME_RATE * rates[0]:
        signs.append(
            f"samples are at {rates[0]:,.4g} Hz before, and {rates[1]:,.4g} Hz after (--hz)"
        )
    if signs:
        yield (
            "The recordings seem to have been made with different flags, which alone can change "
            f"times: {'; '.join(signs)}."
        )


def _about_steps(comparison: Comparison) -> Iterator[str]:
    both = _sides(comparison)
    found = {label: how_found(side.steps) for label, side in both.items() if len(side.steps.steady)}
    if len(found) == 1:
        yield f"Only {next(iter(found))} has steady steps, so the whole recordings are compared."
    elif len(found) == 2 and not comparison.before.is_steady:
        yield (
            "The steps that were found may be different amounts of work, so the whole recordings "
            "are compared. --range NAME chooses steps."
        )
    elif not found and all(side.total().launches for side in both.values()):
        part = (
            "the parts that cudaProfilerStart marks"
            if comparison.before.is_steady
            else "the whole recordings"
        )
        yield f"No steps were found, so {part} are compared. --range NAME chooses steps."
    elif len(set(found.values())) > 1:
        yield f"Steps are {found['BEFORE']} in BEFORE, and {found['AFTER']} in AFTER."


def notes(comparison: Comparison) -> Iterator[str]:
    before, after = comparison.before, comparison.after
    if before.processes and after.processes and before.processes != after.processes:
        yield (
            f"{counted(before.processes, 'process', 'processes')} had work before, and "
            f"{after.processes:,} after. Times are sums over them."
        )
    if before.total().launches and after.total().launches:
        yield from _different_flags(comparison)
    if not is_memory(comparison.by):
        yield from _about_steps(comparison)
    yield from _not_compared(comparison)
    for label, side in _sides(comparison).items():
        spent_ns = sum(r.total_ns for r in side.rows["functions"] if r.name == COMPILING.function)
        if spent_ns > FAILING_WEIGHT * side.total().total_ns:
            yield f"{label} spent {duration(spent_ns)} of GPU time compiling and autotuning."
    old, new = (prose.losses(side.summary) + side.summary.notes for side in (before, after))
    for text in dict.fromkeys(old + new):
        yield f"{'AFTER' if text not in old else 'Both' if text in new else 'BEFORE'}: {text}"
