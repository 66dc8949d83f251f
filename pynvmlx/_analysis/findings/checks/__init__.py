"""The checks. Each file is named after the `kind` of finding that it raises."""

from pynvmlx._analysis.findings.check import Check
from pynvmlx._analysis.findings.checks import (
    allocation,
    errors,
    fragmentation,
    fusion,
    hang,
    idle,
    lag,
    launch,
    layout,
    leak,
    migration,
    oom,
    pageable,
    precision,
    recompilation,
    serialization,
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
    migration.Migration,
    recompilation.Recompilation,
    precision.Precision,
    layout.Layout,
    fusion.Fusion,
    serialization.Serialization,
    throttling.Throttling,
    underfill.SmUnderutilization,
    errors.Errors,
    oom.OutOfMemory,
    leak.Leak,
    fragmentation.Fragmentation,
    lag.Straggler,
    hang.Hang,
)
