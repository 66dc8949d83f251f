"""Give each gap one cause, so that no time is at stake twice."""

import numpy as np

from pynvmlx._analysis.findings import blocking, idling, pageable
from pynvmlx._analysis.findings.charges import Cause, Charges, charged
from pynvmlx._analysis.findings.gaps import Gaps
from pynvmlx._analysis.findings.host import Host
from pynvmlx._analysis.findings.places import Places

_NONE = -1


def blame(gaps: Gaps, host: Host, places: Places) -> Charges:
    before, after = gaps.before, gaps.after
    is_compiling = host.compiling.covered(gaps.start_ns, gaps.end_ns) > 0
    is_compiling |= places.compiles(after.stack_id)
    allocates, timing, frees = blocking.allocations(gaps, host)
    waits = blocking.waits(gaps, host)
    rules = {  # The first that holds counts.
        Cause.QUEUED: gaps.is_queued,
        Cause.ONE_OFF: gaps.is_first | is_compiling,
        Cause.ALLOCATION: allocates,
        Cause.PAGEABLE: pageable.is_staging(gaps),
        Cause.SYNC: waits.is_found,
        Cause.LAUNCH: idling.is_launch_bound(gaps),
        Cause.IDLE: idling.is_idle(gaps),
    }
    causes = np.select(list(rules.values()), [np.int8(cause) for cause in rules], np.int8(_NONE))
    is_launch, is_sync, is_allocation = (
        causes == cause for cause in (Cause.LAUNCH, Cause.SYNC, Cause.ALLOCATION)
    )
    found = charged(
        gaps.start_ns,
        gaps.end_ns,
        after.device,
        cause=causes,
        place=places.of(np.where(is_launch | is_sync, before.stack_id, after.stack_id)),
        detail=np.select(
            [is_launch, is_sync, is_allocation, causes == Cause.IDLE],
            [before.what, waits.detail, timing, after.what],
            pageable.STAGING,
        ),
        amount=np.where(is_launch, before.end_ns - before.start_ns, is_allocation & frees),
    )
    at = np.flatnonzero((causes == Cause.IDLE) | is_allocation)
    found.sampled[at] = host.whereabouts(gaps.start_ns[at], gaps.end_ns[at], after.thread[at])
    at = np.flatnonzero(is_sync & (waits.detail != blocking.DOWNLOAD))
    found.sampled[at] = host.whereabouts(waits.start_ns[at], waits.end_ns[at], after.thread[at])
    return found if (causes != _NONE).all() else found.take(causes != _NONE)
