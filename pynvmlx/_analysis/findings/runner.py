"""Run every check over the batches of a job, and keep the significant findings."""

import collections
from dataclasses import replace
from operator import add, iadd, ior

from pynvmlx._analysis.busy import host_spans, processes_by_host, unrecorded_ns
from pynvmlx._analysis.calltree.user_lines import UserLines
from pynvmlx._analysis.findings.check import LostTimeCheck
from pynvmlx._analysis.findings.checks import CHECKS
from pynvmlx._analysis.findings.classify import QUEUED
from pynvmlx._analysis.findings.evidence import Evidence
from pynvmlx._analysis.findings.finding import Finding
from pynvmlx._analysis.findings.frameworks import Framework
from pynvmlx._analysis.findings.gpu_totals import GpuTotal, LostTimeTotals
from pynvmlx._analysis.findings.host_activity import HostActivity, compile_range_pattern
from pynvmlx._analysis.findings.lost_time import MIN_REPEATS
from pynvmlx._analysis.findings.results import Findings
from pynvmlx._analysis.findings.steady_state import steady_states
from pynvmlx._analysis.steps.finder import StepFinder
from pynvmlx._analysis.steps.steady import overlapping
from pynvmlx._analysis.summary.scan import Accumulator, Batch, Scan
from pynvmlx._analysis.summary.workers import Slot, by_key, slots, together
from pynvmlx._base.formatting import counted, duration
from pynvmlx._model.arrays import NEVER
from pynvmlx._model.tables import Table

#: A finding is reported only if it costs this share of the steady state, and this much time.
_MIN_SHARE, _MIN_NS = 0.05, 1_000_000
#: The losses that count rows. A lost kernel looks like a gap, so only a few can be tolerated.
_LOST_ROWS = ("dropped", "no_timestamps", "over_max_bytes", "unwritten")
_MAX_LOST_SHARE = 0.01

_NO_KERNELS = "The recording has no finished kernel. `pynvmlx record` and trace() record kernels."
_TOO_MANY_LOSSES = (
    "So many records were lost that the missing work would look like an idle GPU. The list of "
    "losses says how to avoid that."
)
_UNFINISHED = (
    "Work that never finished hides most of the GPU's time. Raise `--timeout` or timeout=."
)


class CheckRunner(Accumulator):
    """It waits for the second pass, since the first finds the steps."""

    def __init__(self, scan: Scan) -> None:
        super().__init__(scan)
        self._finder, self._passes = scan.accumulator(StepFinder), 0
        self._lines = UserLines(self.metadata)
        self._lines.number_all()
        self._compile_ranges = compile_range_pattern(self.metadata)
        self._rows: collections.Counter[str] = collections.Counter()
        shared = self.batches, self._lines, Framework(self.metadata), self._rows
        self._checks = [check(*shared) for check in CHECKS]
        self._surveyed: dict[int, HostActivity] = {}
        for check in self._checks:
            check.connect(scan)
        self._lost_time_checks = {c.kind: c for c in self._checks if isinstance(c, LostTimeCheck)}
        self._totals: LostTimeTotals | None = None
        self._is_mostly_unfinished = False
        #: The longest steady state of any GPU.
        self._steady_ns = 0
        #: The most time that a GPU was idle with work queued, and the sentences that say so.
        self._queued = 0, ""

    def gathers(self, *, is_again: bool) -> list[Slot] | None:
        found = slots(self, _steady_ns=max, _is_mostly_unfinished=ior, _queued=max)
        found += [] if is_again else slots(self, _rows=by_key(add))
        for check in self._checks:  # A check adds its findings in one pass only.
            found += [] if check.found else slots(check, found=iadd)
        return together([found, *(check.gathers(is_again=is_again) for check in self._checks)])

    def add(self, batch: Batch) -> None:
        self._rows.update({name: len(rows) for name, rows in batch.tables.rows.items()})
        host = self._surveyed.pop(batch.process, None)
        host = host or HostActivity(self._lines, self._compile_ranges)
        host.add(batch.tables, batch.window[0])
        for check in self._checks:
            check.survey(batch, host)
        if not 0 <= batch.tables.end_ns < batch.window[1]:
            self._surveyed[batch.process] = host

    def end_pass(self) -> bool:
        self._passes += 1
        if self._passes == 1:
            return False
        for device in range(0 if self._rows["kernels"] else len(self.metadata.rows["devices"])):
            self._add_samples(device, self.batches.samples_of(device))
        return True

    def add_again(self, batch: Batch) -> None:
        # Checkpoints and evaluation stay in, since they cost time if they come often.
        if judged := self._finder.steps.judged.get(batch.process):
            batch = overlapping(batch, judged.window)
        if self._totals is None:
            self._totals = LostTimeTotals(
                self.metadata, self._lost_time_checks, self._lines, self._compile_ranges
            )
        self._totals.add(batch)
        for check in self._checks:
            check.add(batch)
        if batch.next_ns == NEVER:
            gpus, self._totals = [*self._totals.finish()], None
            self._end_host(gpus)

    def _end_host(self, gpus: list[GpuTotal]) -> None:
        names, lines = self.metadata.names, self._lines
        for gpu, steady_ns in steady_states(gpus, self._lost_time_checks):
            self._steady_ns = max(self._steady_ns, steady_ns)
            self._is_mostly_unfinished |= 2 * gpu.known_ns < gpu.used_ns
            for cause, lost in gpu.by_cause.items():
                found = Evidence(lost, gpu.device, gpu.window, steady_ns, names, lines)
                if cause == QUEUED:
                    queued = found.total.ns, _queued_caveat(found, gpu.known_ns)
                    self._queued = max(self._queued, queued)
                else:
                    judge = self._lost_time_checks[cause]
                    judge.found.append(judge.judge(found))
        for check in self._checks:
            check.end_host()

    def _add_samples(self, device: int, samples: Table) -> None:
        if len(samples):
            sampled_ns = int(samples["time_ns"][-1] - samples["time_ns"][0])
            self._steady_ns = max(self._steady_ns, sampled_ns)
        for check in self._checks:
            check.add_samples(device, samples)

    def _why_kernels_are_missing(self, losses: dict[str, int]) -> str | None:
        if not self._rows["kernels"]:
            return _NO_KERNELS
        lost = sum(losses.get(kind, 0) for kind in _LOST_ROWS)
        is_damaged = losses.get("damaged", 0) >= MIN_REPEATS
        if is_damaged or lost > _MAX_LOST_SHARE * self._rows["kernels"]:
            return _TOO_MANY_LOSSES
        return None

    def _short_steady_state_caveat(self) -> str:
        """Without this, a GPU that is idle for nearly the whole job would seem to be fine."""
        processes = self.metadata.rows["processes"]
        spans, on_host = host_spans(processes).items(), processes_by_host(processes)
        recorded_ns = max(
            (
                end - start - unrecorded_ns(self.metadata, on_host[host])
                for host, (start, end) in spans
            ),
            default=0,
        )
        if self._is_mostly_unfinished or 2 * self._steady_ns >= recorded_ns:
            return ""
        unfinished = ", work that never finished" if self._rows["unfinished"] else ""
        return (
            f"The checks cover only the steady state, which is {duration(self._steady_ns)} of the "
            f"{duration(recorded_ns)} recorded. "
            f"The rest is start-up, warm-up, rare pauses{unfinished} and shutdown."
        )

    def findings(self, losses: dict[str, int]) -> Findings:
        missing = self._why_kernels_are_missing(losses)
        min_ns = max(_MIN_SHARE * self._steady_ns, _MIN_NS)
        raised, unchecked = [], {}
        for check in self._checks:
            check.finish()
            if missing and check.needs_kernels and not (check.is_certain and any(check.found)):
                unchecked[check.kind] = missing
            elif found := [f for f in check.found if f and not 0 <= f.at_stake_ns < min_ns]:
                raised.append(_worst(found))
            elif self._is_mostly_unfinished and isinstance(check, LostTimeCheck):
                unchecked[check.kind] = _UNFINISHED
            elif why := check.why_unchecked():
                unchecked[check.kind] = why
        queued_ns, queued = self._queued
        caveats = queued if queued_ns >= min_ns else "", self._short_steady_state_caveat()
        return Findings(raised, unchecked, _caveats=("", "") if missing else caveats)


def _queued_caveat(gaps: Evidence, known_ns: int) -> str:
    """This is not a finding, because the recording does not show the cause."""
    return (
        f"GPU {gaps.device} ran nothing for {duration(gaps.total.ns)} of "
        f"{duration(known_ns)}, although work was queued. That work may have waited for "
        "another program on the GPU, a CUDA event or a host function, or the profiler may have "
        "missed some kernels."
    )


def _worst(found: list[Finding]) -> Finding:
    """GPUs run in parallel, so the sum of their lost times is more than the job could save."""
    worst = min(found, key=lambda finding: (-finding.at_stake_ns, finding.device))
    if len(found) == 1:
        return worst
    others = counted(len(found) - 1, "other GPU")
    return replace(worst, evidence=f"{worst.evidence} The same problem was found on {others}.")
