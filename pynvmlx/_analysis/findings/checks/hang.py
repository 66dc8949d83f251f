"""A job that had stopped making progress when its recording ended, or has now if it still runs."""

import collections
from collections.abc import Sequence
from dataclasses import replace
from operator import ior

import numpy as np

from pynvmlx._analysis.calltree.user_lines import NO_LINE
from pynvmlx._analysis.collectives.launches import COLLECTIVE, KEY
from pynvmlx._analysis.collectives.matching import Collectives
from pynvmlx._analysis.communication import is_communication
from pynvmlx._analysis.findings import stalls
from pynvmlx._analysis.findings.check import Check
from pynvmlx._analysis.findings.evidence import with_line
from pynvmlx._analysis.findings.finding import Finding
from pynvmlx._analysis.findings.host_activity import HostActivity
from pynvmlx._analysis.findings.stall_text import MAX_GROUPS, StallText
from pynvmlx._analysis.findings.stalls import MIN_STALL_NS, SECOND, Host, Progress, Stall
from pynvmlx._analysis.summary.scan import Batch, Scan
from pynvmlx._analysis.summary.workers import Slot, slots
from pynvmlx._base.formatting import counted

#: After this long NCCL's watchdog in PyTorch gives up, whatever the late rank is doing.
_WATCHDOG_NS = 600 * SECOND
#: Making a communicator waits for every rank to start, and then connects them.
_INIT_NS = 120 * SECOND
#: A rank whose recording ends this long before those that wait for it is gone.
_GONE_NS = 2 * SECOND

_FOR_ABSENT = (
    "Every rank must call each collective. Look at what that line waits for, and for a branch or a "
    "loop's length that depends on the rank or its data."
)
_FOR_GONE = "Look at that rank's own output, and in `dmesg` for the kernel's out-of-memory killer."
_FOR_DISAGREEING = (
    "Make every rank call the same collectives in the same order, with the same sizes."
)
_FOR_ALL_WAITING = (
    "If the ranks wait in different collectives, call those in one order on all. Otherwise check "
    "the network, with NCCL_DEBUG=INFO."
)
_FOR_NETWORK = (
    "The kind and the size agree. If the root and the data type do too, check the network and the "
    "GPUs, with NCCL_DEBUG=INFO and `dmesg`."
)
_FOR_MISSING = (
    "Look first at the ranks that are not in this report, since these may wait for one of them."
)
_FOR_KERNEL = "Check the kernel's loop bounds, and any flag or barrier that it waits for."
_FOR_HOST = (
    "Look for what that line waits for, such as a lock, a queue, a file or a worker that died."
)


class Hang(Check):
    kind, label = "hang", "Hangs"
    is_certain = True

    def start(self) -> None:
        self._processes, job = self.metadata.rows["processes"], self.metadata.job
        self._status = job.status if job else None
        self._progress: dict[int, Progress] = collections.defaultdict(Progress)

    def connect(self, scan: Scan) -> None:
        self._collectives = scan.accumulator(Collectives)

    def gathers(self, *, is_again: bool) -> list[Slot] | None:
        return [] if is_again else slots(self, _progress=ior)

    def survey(self, batch: Batch, host: HostActivity) -> None:
        if self._status != 0:
            self._progress[batch.process].add(batch)

    def finish(self) -> None:
        found = [
            stalls.stall_of(self.metadata, process, own, has_failed=bool(self._status))
            for process, own in sorted(self._progress.items())
            if own.launches or len(own.unfinished) or self._processes["rank"][process] >= 0
        ]
        # A trace that a program took of itself ended when that was still running.
        has_job = self.metadata.job is not None
        if not any((has_job and each.ns >= MIN_STALL_NS) or len(each.kernel) for each in found):
            return
        is_alone = len(self._progress) == 1
        self._text = StallText(self.metadata, self.lines, self._collectives, is_alone=is_alone)
        for each in found:
            self._locate(each)
        waiting = [each for each in found if self._waits_for_ranks(each)]
        others = [each for each in found if not self._waits_for_ranks(each)]
        self.found.append(self._between_ranks(waiting, others) if waiting else self._alone(found))

    def why_unchecked(self) -> str | None:
        if self._status != 0 and len(self.metadata.rows["intervals"]):
            return "Between captures no progress is seen. `pynvmlx top --once` shows the stacks."
        return None

    def _locate(self, stall: Stall) -> None:
        latest = self._collectives.latest.get(stall.process, stall.launch)
        if len(stall.kernel):
            stall.launch = latest[latest["range_id"] == stall.kernel["range_id"][0]][:1]
            stall.line = int(self.lines.of_stacks(stall.kernel["stack_id"])[0])
        if stall.line == NO_LINE:
            stalls.look_at_host(stall, self._progress[stall.process], self.batches, self.lines)

    def _waits_for_ranks(self, stall: Stall) -> bool:
        names = self.metadata.names[stall.kernel["name_id"]]
        return is_communication(names[0]) if len(names) else bool(stall.nccl_call)

    def _is_long(self, stall: Stall) -> bool:
        least_ns = _INIT_NS if stall.nccl_call.startswith("ncclCommInit") else MIN_STALL_NS
        return stall.ns >= min(max(least_ns, 2 * stall.usual_ns), _WATCHDOG_NS)

    def _is_stuck_on_host(self, stall: Stall) -> bool:
        if stall.host is Host.STILL:
            return self._is_long(stall)
        return stall.host is not Host.MOVING and stall.ns >= max(_WATCHDOG_NS, 2 * stall.usual_ns)

    def _alone(self, found: list[Stall]) -> Finding | None:
        if stuck := [each for each in found if len(each.kernel) and self._is_long(each)]:
            return self._finding("a kernel does not end", stuck, stuck[0], _FOR_KERNEL)
        # A job that exited by itself was not stuck on the host. But torchrun, mpirun and Lightning
        # catch a signal, and then exit with 1.
        job = self.metadata.job
        was_stopped = job and (job.was_interrupted or not 0 <= (self._status or -1) < 128)
        if not (was_stopped and self.rows["kernels"] and all(map(self._is_stuck_on_host, found))):
            return None
        # The others most likely wait for one that saves, or else for the fewest.
        groups = self._text.groups(found).values()
        first = min(groups, key=lambda own: (own[0].host is not Host.SLOW, len(own)))[0]
        return self._finding("the host gives the GPU no work", found, first, _FOR_HOST)

    def _gone(self, waiting: list[Stall], others: list[Stall]) -> list[Stall]:
        offsets, rows = self._collectives.clock_offsets(), self._processes

        def end_ns(stall: Stall) -> int:
            return stall.end_ns + offsets.get(rows["host"][stall.process], 0)

        until_ns = max(map(end_ns, waiting))
        were_ended = self._status and all(rows["ended_cleanly"][each.process] for each in waiting)
        return [
            each
            for each in others
            if end_ns(each) < until_ns - max(_GONE_NS, each.ns)
            or (were_ended and not rows["ended_cleanly"][each.process])
        ]

    def _between_ranks(self, waiting: list[Stall], others: list[Stall]) -> Finding | None:
        members = [
            own
            for own in self._collectives.members.values()
            if any(each.process in own for each in waiting)
        ]
        others = [
            e for e in others if not members or any(e.process in own for own in members)
        ] or others
        longest = max(waiting, key=lambda each: each.ns)
        gone = self._gone(waiting, others)
        if not gone and not self._is_long(longest):
            return None
        if disagreeing := self._disagreement(waiting):
            return disagreeing
        if gone:
            title = f"{self._text.who(gone)} ended while the others wait"
            return self._finding(title, gone + waiting, gone[0], _FOR_GONE, gone)
        if not others:
            return self._all_waiting(waiting, longest)
        others = self._awaited(waiting, others) or others
        absent = [
            each
            for each in others
            if each.ns >= MIN_STALL_NS // 2
            and (len(each.kernel) or each.host in (Host.STILL, Host.UNSEEN))
        ]
        if not (absent := absent or others * (longest.ns >= _WATCHDOG_NS)):
            return None
        advice = _FOR_KERNEL if len(absent[0].kernel) else _FOR_ABSENT
        title = f"{self._text.who(absent)} never entered the collective that the others wait in"
        return self._finding(title, absent + waiting, absent[0], advice)

    def _awaited(self, waiting: list[Stall], others: list[Stall]) -> list[Stall]:
        """Leave out those that take no part in the calls of the waiting ones, or finished them."""
        if not all(len(each.launch) for each in waiting):
            return others
        keys = {each.launch[KEY][0].tolist() for each in waiting}
        found = self._collectives
        return [each for each in others if any(found.awaits(key, each.process) for key in keys)]

    def _all_waiting(self, waiting: list[Stall], longest: Stall) -> Finding:
        if self.metadata.world_size > len(waiting):
            title = "every recorded rank waits in a collective"
            return self._finding(title, waiting, longest, _FOR_MISSING)
        keys = {tuple(each.launch[KEY].tolist()) for each in waiting}
        if len(keys) == 1 and longest.launch["lane"].tolist() == [COLLECTIVE]:
            title = "every rank waits in the same collective"
            return self._finding(title, waiting, longest, _FOR_NETWORK)
        return self._finding("every rank waits in a collective", waiting, longest, _FOR_ALL_WAITING)

    def _disagreement(self, waiting: list[Stall]) -> Finding | None:
        """Find the first of the latest collectives whose kind or size differs between ranks."""
        found, names = self._collectives, list(self._collectives.kinds.numbers)
        calls: dict[tuple[int, ...], dict[tuple[int, int], list[int]]] = {}
        for process, rows in found.latest.items():
            rows = rows[(rows["lane"] == COLLECTIVE) & (rows["replay"] == 0)]
            for key, form in zip(rows[KEY].tolist(), rows[["kind", "bytes"]].tolist(), strict=True):
                calls.setdefault(key, {}).setdefault(form, []).append(process)
        differing = [key for key, forms in calls.items() if len(forms) > 1]
        if (
            key := min(filter(lambda key: found.is_matchable(key[0]), differing), default=None)
        ) is None:
            return None
        parts, by_process = [], {each.process: each for each in waiting}
        for (kind, size_bytes), processes in sorted(
            calls[key].items(), key=lambda e: (len(e[1]), -e[1][0])
        ):
            rows = found.latest[processes[0]]
            row = rows[[own == key for own in rows[KEY].tolist()]][0]
            stacks = np.array([row["stack_id"]])
            if (own := by_process.get(processes[0])) and row["range_id"] in own.kernel["range_id"]:
                stacks = own.kernel["stack_id"]
            (line,) = self.lines.of_stacks(stacks).tolist()
            call = f"{names[kind]} of {counted(size_bytes, 'byte')}{self._text.at(line)}"
            text = f"{self._text.named(processes)} called {call}"
            parts.append((text, line, processes[0]))
        said = "; ".join(text for text, _, _ in parts[:MAX_GROUPS])
        _, line, process = parts[0]
        finding = self._finding(
            "the ranks disagree on a collective", waiting, waiting[0], _FOR_DISAGREEING
        )
        evidence = (
            f"As collective number {key[2] + 1:,} of one communicator, {said}. {finding.evidence}"
        )
        finding = replace(finding, evidence=evidence, process=process)
        return finding if line == NO_LINE else with_line(finding, self.lines.frames[line])

    def _finding(
        self,
        title: str,
        found: list[Stall],
        culprit: Stall,
        advice: str,
        gone: Sequence[Stall] = (),
    ) -> Finding:
        finding = Finding(self.kind, f"Hang: {title}", self._text.evidence(found, gone), advice)
        finding = replace(
            finding, process=culprit.process, start_ns=culprit.start_ns, end_ns=culprit.end_ns
        )
        line = culprit.line
        return finding if line == NO_LINE else with_line(finding, self.lines.frames[line])
