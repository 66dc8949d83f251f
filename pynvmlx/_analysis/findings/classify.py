"""Attribute each gap to exactly one cause, so that no time is counted twice."""

from collections.abc import Iterator, Sequence

import numpy as np

from pynvmlx._analysis.calltree.user_lines import NO_LINE, UserLines
from pynvmlx._analysis.findings.check import LostTimeCheck
from pynvmlx._analysis.findings.gaps import Gaps
from pynvmlx._analysis.findings.host_activity import HostActivity
from pynvmlx._analysis.findings.lost_time import Intervals, make_intervals

# A cause is the `kind` of a check, or one of these two.
#: The next work was already launched. The recording does not show what it waited for.
QUEUED = "(queued)"
#: The gap comes before the first launch of a kernel, or the process was compiling.
WARM_UP = "(warm-up)"


def classify_gaps(
    gaps: Gaps, host: HostActivity, lines: UserLines, checks: Sequence[LostTimeCheck]
) -> Iterator[tuple[str, Intervals]]:
    """Yield each cause with its gaps. A gap that no check explains is left out."""
    columns = gaps.start_ns, gaps.end_ns, gaps.after.device
    is_warm_up = gaps.is_first | (host.compiling.covered_ns(gaps.start_ns, gaps.end_ns) > 0)
    is_warm_up |= lines.is_compiling(gaps.after.stack_id)
    for cause, chosen in (QUEUED, gaps.is_queued), (WARM_UP, is_warm_up & ~gaps.is_queued):
        yield cause, make_intervals(*(column[chosen] for column in columns))
    is_open = ~(gaps.is_queued | is_warm_up)
    for check in reversed(checks):
        if not (explanation := check.explain_gaps(gaps, host)):
            continue
        at = np.flatnonzero(is_open & explanation.is_explained)
        is_open[at] = False
        intervals = make_intervals(
            *(column[at] for column in columns),
            launch_line=lines.of_stacks(explanation.stack_id[at]),
            detail=np.broadcast_to(explanation.detail, len(is_open))[at],
            amount=np.broadcast_to(explanation.amount, len(is_open))[at],
        )
        if explanation.sampled_during:
            starts, ends = (times[at] for times in explanation.sampled_during)
            threads = gaps.after.thread[at]
            intervals.sampled_line[:] = host.sampled_lines(starts, ends, threads, check.kind)
        if explanation.call_stack_id is not None:
            called = lines.of_stacks(explanation.call_stack_id[at])
            np.copyto(intervals.sampled_line, called, where=called != NO_LINE)
        yield check.kind, intervals
