"""Findings tell what costs a job time, and what to try. docs/findings.md gives the rules.

Each kind of finding is one file in `checks/`, written against the interface in `check.py`.
The other modules are what the checks share. In the order in which data passes through them:

    runner         feeds each batch of rows to the checks, and keeps the significant findings
    gaps           finds the gaps in which a process has no work on any GPU
    classify       attributes each gap to one check, with the help of `host_activity`
    overlap        subtracts the time in which other streams or processes kept the GPU busy
    gpu_totals     totals the lost time per GPU, in the form that `lost_time` defines
    steady_state   separates the steady state from warm-up
    evidence       gives a check its totals, and adds the user's line

`kernels` and `gpu_models` serve the checks of slow kernels, and `frameworks` chooses the advice.
"""

from pynvmlx._analysis.findings.finding import Finding
from pynvmlx._analysis.findings.results import Findings

__all__ = ["Finding", "Findings"]
