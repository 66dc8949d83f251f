"""A job that had stopped making progress when its recording ended, or has now if it still runs."""

import collections
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pynvmlx._analysis.calltree.user_lines import NO_LINE
from pynvmlx._analysis.collectives.launches import COLLECTIVE, KEY
from pynvmlx._analysis.collectives.matching import Collectives
from pynvmlx._analysis.communication import is_communication
from pynvmlx._analysis.findings import stalls
from pynvmlx._analysis.findings.check import Check
from pynvmlx._analysis.findings.evidence import line_label, short_name, with_line
from pynvmlx._analysis.findings.finding import Finding
from pynvmlx._analysis.findings.host_activity import HostActivity
from pynvmlx._analysis.findings.stalls import MIN_STALL_NS, SECOND, Host, Progress, Stall
from pynvmlx._analysis.summary.scan import Batch, Scan
from pynvmlx._base.formatting import counted, duration, numbered, size

#: After this long NCCL's watchdog in PyTorch gives up, whatever the late rank is doing.
_WATCHDOG_NS = 600 * SECOND
#: A rank whose recording ends this long before those that wait for it is gone.
_GONE_NS = 2 * SECOND
_MAX_GROUPS = 4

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
        for each in found:
            if self._line(each) == NO_LINE:
                stalls.look_at_host(each, self.batches, self.lines)
        waiting = [each for each in found if self._waits_for_ranks(each)]
        others = [each for each in found if not self._waits_for_ranks(each)]
        self.found.append(self._between_ranks(waiting, others) if waiting else self._alone(found))

    def why_unchecked(self) -> str | None:
        if self._status != 0 and len(self.metadata.rows["intervals"]):
            return "Between captures no progress is seen. `pynvmlx top --once` shows the stacks."
        return None

    def _waits_for_ranks(self, stall: Stall) -> bool:
        names = self.metadata.names[stall.kernel["name_id"]]
        return is_communication(names[0]) if len(names) else bool(stall.nccl_call)

    def _is_long(self, stall: Stall) -> bool:
        return stall.ns >= min(max(MIN_STALL_NS, 2 * stall.usual_ns), _WATCHDOG_NS)

    def _is_stuck_on_host(self, stall: Stall) -> bool:
        if stall.host is Host.STILL:
            return self._is_long(stall)
        return stall.host is not Host.MOVING and stall.ns >= max(_WATCHDOG_NS, 2 * stall.usual_ns)

    def _alone(self, found: list[Stall]) -> Finding | None:
        if stuck := [each for each in found if len(each.kernel) and self._is_long(each)]:
            return self._finding("a kernel does not end", stuck, stuck[0], _FOR_KERNEL)
        # A job that exited by itself was not stuck on the host.
        was_stopped = self.metadata.job and not 0 <= (self._status or -1) < 128
        if not (was_stopped and self.rows["kernels"] and all(map(self._is_stuck_on_host, found))):
            return None
        rarest = min(self._groups(found).values(), key=len)[0]
        return self._finding("the host gives the GPU no work", found, rarest, _FOR_HOST)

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
            title = f"{self._who(gone)} ended while the others wait"
            return self._finding(title, gone + waiting, gone[0], _FOR_GONE, gone)
        if not others:
            missing = self.metadata.world_size > len(waiting)
            title = f"every {'recorded ' * missing}rank waits in a collective"
            return self._finding(title, waiting, longest, _FOR_ALL_WAITING)
        absent = [
            each
            for each in others
            if each.ns >= MIN_STALL_NS // 2
            and (len(each.kernel) or each.host in (Host.STILL, Host.UNSEEN))
        ]
        if not (absent := absent or others * (longest.ns >= _WATCHDOG_NS)):
            return None
        advice = _FOR_KERNEL if len(absent[0].kernel) else _FOR_ABSENT
        title = f"{self._who(absent)} never entered the collective that the others wait in"
        return self._finding(title, absent + waiting, absent[0], advice)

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
            call = f"{names[kind]} of {size(size_bytes)}{self._at(line)}"
            text = f"{self._named(processes)} called {call}"
            parts.append((text, line, processes[0]))
        said = "; ".join(text for text, _, _ in parts[:_MAX_GROUPS])
        _, line, process = parts[0]
        finding = self._finding(
            "the ranks disagree on a collective", waiting, waiting[0], _FOR_DISAGREEING
        )
        evidence = (
            f"As collective number {key[2] + 1:,} of one communicator, {said}. {finding.evidence}"
        )
        finding = replace(finding, evidence=evidence, process=process)
        return finding if line == NO_LINE else with_line(finding, self.lines.frames[line])

    def _named(self, processes: Sequence[int]) -> str:
        if ranks := set(self._processes["rank"][list(processes)].tolist()) - {-1}:
            return numbered("rank", ranks)
        return (
            "the process"
            if len(self._progress) == 1
            else counted(len(processes), "process", "processes")
        )

    def _who(self, found: Sequence[Stall]) -> str:
        return self._named([each.process for each in found])

    def _at(self, line: int) -> str:
        return "" if line == NO_LINE else f" at {line_label(self.lines.frames[line])}"

    def _line(self, stall: Stall) -> int:
        launched = self.lines.of_stacks(stall.kernel["stack_id"]).tolist()
        return next((line for line in launched if line != NO_LINE), stall.line)

    def _place(self, stall: Stall) -> str:
        where = self._at(self._line(stall))
        if not len(stall.kernel):
            inside = stall.nccl_call or stall.function
            is_own = stall.line == NO_LINE or inside == self.lines.frames[stall.line].function
            return f"on the host{where}" + f", in {inside}" * bool(stall.nccl_call or not is_own)
        latest, (kernel,) = self._collectives.latest.get(stall.process), stall.kernel
        if latest is not None and len(own := latest[latest["range_id"] == kernel["range_id"]]):
            kind, sequence, size_bytes = own[["kind", "sequence", "bytes"]][0].tolist()
            name = list(self._collectives.kinds.numbers)[kind]
            return f"in {name} number {sequence + 1:,} of {size(size_bytes)}{where}"
        name = short_name(self.metadata.names[kernel["name_id"]])
        return f'in "{name}"{where}'

    def _groups(
        self, found: Sequence[Stall], gone: Sequence[Stall] = ()
    ) -> dict[tuple[bool, str], list[Stall]]:
        ended, groups = {each.process for each in gone}, collections.defaultdict(list)
        for each in found:
            groups[each.process in ended, self._place(each)].append(each)
        return groups

    def _finding(
        self,
        title: str,
        found: list[Stall],
        culprit: Stall,
        advice: str,
        gone: Sequence[Stall] = (),
    ) -> Finding:
        groups, sentences = self._groups(found, gone), []
        for (is_gone, place), own in list(groups.items())[:_MAX_GROUPS]:
            who, are = self._who(own), "were" if len(own) > 1 else "was"
            how_long = duration(max(each.ns for each in own))
            said = (
                f"{are} last seen {place}" if is_gone else f"{are} {place} for the last {how_long}"
            )
            sentences.append(f"{who[0].upper()}{who[1:]} {said}.")
        if len(groups) > _MAX_GROUPS:
            sentences.append(
                f"The others are in {counted(len(groups) - _MAX_GROUPS, 'more place')}."
            )
        finding = Finding(self.kind, f"Hang: {title}", " ".join(sentences), advice)
        finding = replace(
            finding, process=culprit.process, start_ns=culprit.start_ns, end_ns=culprit.end_ns
        )
        line = self._line(culprit)
        return finding if line == NO_LINE else with_line(finding, self.lines.frames[line])
