"""The checks. Each file is named after the `kind` of finding that it raises."""

from pynvmlx._analysis.findings.check import Check
from pynvmlx._analysis.findings.checks import (
    allocation,
    idle,
    lag,
    launch,
    pageable,
    sync,
    throttling,
    underfill,
)

#: If several checks explain the same gap, the last one gets it. So the more specific come later.
CHECKS: tuple[type[Check], ...] = (
    idle.Idle,
    launch.LaunchBound,
    sync.Synchronization,
    pageable.PageableCopies,
    allocation.Allocation,
    throttling.Throttling,
    underfill.SmUnderutilization,
    lag.Straggler,
)
