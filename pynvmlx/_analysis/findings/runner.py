"""Run every check over a job's pieces, and keep what is worth telling."""

import collections
from collections.abc import Callable
from dataclasses import replace

from pynvmlx._analysis.busy import host_spans, unrecorded_ns
from pynvmlx._analysis.findings import blocking, idling, pageable
from pynvmlx._analysis.findings.accounts import Accounts
from pynvmlx._analysis.findings.cases import Case
from pynvmlx._analysis.findings.charges import LEAST_REPEATS, Cause
from pynvmlx._analysis.findings.filling import Filling
from pynvmlx._analysis.findings.host import Roles
from pynvmlx._analysis.findings.lagging import Lagging
from pynvmlx._analysis.findings.places import Places
from pynvmlx._analysis.findings.results import KINDS, Finding, Findings
from pynvmlx._analysis.findings.steady import steady_parts
from pynvmlx._analysis.findings.throttling import Throttling
from pynvmlx._analysis.work import Work
from pynvmlx._base.formatting import counted, duration
from pynvmlx._model.batches import Batches, Window
from pynvmlx._model.tables import Table, Tables

#: Less is not worth telling: a share of the job's steady time, and a time.
_LEAST_SHARE, _LEAST_NS = 0.05, 1_000_000
#: Work that is missing looks like a gap. These are the losses that count rows.
_LOST_ROWS = ("dropped", "no_timestamps", "over_max_bytes", "unwritten")
_MOST_LOST_SHARE = 0.01

_NO_KERNELS = "No kernel that finished was recorded. `pynvmlx record` and trace() record them."
_TOO_MANY_LOSSES = (
    "So much was lost that missing work would pass for an idle GPU. See the losses for the cure."
)
_HIDDEN = "Work that never finished hides most of the time. Raise `--timeout` or timeout=."
_NO_CALLS = (
    "Without API calls only waits for copies are seen. Record the calls with `--api` or api=True."
)
_NO_ALLOCATIONS = "No API calls or allocations were recorded. Record with `--api` or api=True."
_NO_KINDS = "The file does not tell pageable memory from pinned. `pynvmlx record` does."


class CheckRunner:
    """Give it each piece once, by host and then by time; then each GPU's samples."""

    def __init__(self, batches: Batches) -> None:
        metadata = self._metadata = batches.metadata
        self._roles, self._places = Roles(metadata.names), Places(metadata)
        self._filling = Filling(metadata, batches.samples_of)
        self._lagging = Lagging(metadata, self._places)
        self._throttling = Throttling(metadata, batches.samples_of)
        self._checks: dict[Cause, Callable[[Case], Finding | None]] = {
            Cause.IDLE: idling.idle,
            Cause.LAUNCH: idling.launch_bound,
            Cause.SYNC: blocking.synchronising,
            Cause.ALLOCATION: blocking.allocating,
            Cause.PAGEABLE: pageable.copying,
            Cause.UNDERFILL: self._filling.finding,
        }
        self._host: str | None = None
        self._accounts: Accounts | None = None
        self._rows: collections.Counter[str] = collections.Counter()
        self._tells_kinds, self._is_hidden = True, False
        #: Of the GPU that has most.
        self._steady_ns = 0
        self._found: list[Finding | None] = []
        #: The most time that a GPU was empty with work queued, and the remark on that.
        self._queued = 0, ""

    def add(self, process: int, batch: Tables, work: Work, window: Window) -> None:
        host = self._metadata.rows["processes"]["host"][process]
        if self._accounts is None or host != self._host:
            self._end_host()
            self._host, self._accounts = host, Accounts(self._roles, self._places, self._filling)
        self._accounts.add(process, batch, work, window)
        self._lagging.add(process, batch, work, window[1])
        self._throttling.add(process, work)
        counted_tables = "kernels", "unfinished", "api", "allocations"
        self._rows.update({name: len(batch.rows[name]) for name in counted_tables})
        self._tells_kinds &= pageable.tells_kinds(batch.rows["memcpys"])

    def _end_host(self) -> None:
        accounts, self._accounts = self._accounts, None
        names, places = self._metadata.names, self._places
        for account, by_cause, steady_ns in steady_parts([*accounts.close()] if accounts else []):
            device, window = account.device, account.window
            self._steady_ns = max(self._steady_ns, steady_ns)
            self._is_hidden |= 2 * account.known_ns < account.used_ns
            for cause, own in by_cause.items():
                case = Case(own, device, window, steady_ns, account.known_ns, names, places)
                if cause == Cause.QUEUED:
                    self._queued = max(self._queued, (case.sum.ns, idling.queued(case)))
                else:
                    self._found.append(self._checks[cause](case))
        self._found += self._throttling.end_host()
        self._filling.end_host()

    def add_samples(self, device: int, samples: Table) -> None:
        self._end_host()
        if self._rows["kernels"] or not len(samples):  # Then the kernels told which GPUs count.
            return
        sampled_ns = int(samples["time_ns"][-1] - samples["time_ns"][0])
        self._steady_ns = max(self._steady_ns, sampled_ns)
        self._found.append(self._throttling.of_samples(device, samples))

    def _blind(self, losses: dict[str, int]) -> dict[str, str]:
        """The kinds of which nothing that was found can be trusted."""
        from_work = [kind for kind in KINDS if kind != "throttling"]
        if not self._rows["kernels"]:
            return dict.fromkeys(from_work, _NO_KERNELS)
        lost = sum(losses.get(kind, 0) for kind in _LOST_ROWS)
        is_holed = losses.get("damaged", 0) >= LEAST_REPEATS
        if is_holed or lost > _MOST_LOST_SHARE * self._rows["kernels"]:
            return dict.fromkeys(from_work, _TOO_MANY_LOSSES)
        return {}

    def _doubts(self) -> dict[str, str | None]:
        """The kinds that may be there even if they were not found."""
        has_calls = self._rows["api"] > 0
        doubts = {
            "sync": None if has_calls else _NO_CALLS,
            "pageable": None if self._tells_kinds else _NO_KINDS,
            "allocation": None if has_calls or self._rows["allocations"] else _NO_ALLOCATIONS,
            "underfill": self._filling.why_unchecked(),
        }
        if self._is_hidden:
            doubts = dict.fromkeys(["idle", "launch", *doubts], _HIDDEN)
        return doubts | {"throttling": self._throttling.why_unchecked}

    def _caveat(self) -> str:
        """Or a GPU that is idle nearly throughout would seem to have a clean bill."""
        processes = self._metadata.rows["processes"]
        spans, gaps = host_spans(processes).items(), unrecorded_ns(processes)
        recorded_ns = max((end - start - gaps[host] for host, (start, end) in spans), default=0)
        if 2 * self._steady_ns >= recorded_ns:
            return ""
        last = ", single pauses and unfinished work" * bool(self._rows["unfinished"])
        return (
            f"Only steady running is judged, which is {duration(self._steady_ns)} of the "
            f"{duration(recorded_ns)} recorded. "
            f"The rest is starting, ending{last or ' and single pauses'}."
        )

    def findings(self, losses: dict[str, int]) -> Findings:
        self._end_host()
        (lag, lag_doubt), blind = self._lagging.conclude(), self._blind(losses)
        least_ns = max(_LEAST_SHARE * self._steady_ns, _LEAST_NS)
        by_kind = collections.defaultdict(list)
        for finding in filter(None, [*self._found, lag]):
            if finding.kind not in blind and not 0 <= finding.at_stake_ns < least_ns:
                by_kind[finding.kind].append(finding)
        doubts = {**self._doubts(), "lag": lag_doubt, **blind}
        queued_ns, queued = self._queued
        remarks = [queued * (queued_ns >= least_ns), "" if self._is_hidden else self._caveat()]
        return Findings(
            (_worst(by_kind[kind]) for kind in KINDS if kind in by_kind),
            {kind: why for kind in KINDS if kind not in by_kind and (why := doubts.get(kind))},
            _caveat="" if blind else " ".join(filter(None, remarks)),
        )


def _worst(found: list[Finding]) -> Finding:
    """GPUs work side by side, so their times do not add up to any that the job could save."""
    worst = min(found, key=lambda finding: (-finding.at_stake_ns, finding.device))
    if len(found) == 1:
        return worst
    others = counted(len(found) - 1, "other GPU")
    return replace(worst, evidence=f"{worst.evidence} It was also found on {others}.")
