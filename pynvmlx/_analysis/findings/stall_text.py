"""Say where stalled processes stand. Those at the same place are one group."""

import collections
from collections.abc import Sequence

from pynvmlx._analysis.calltree.user_lines import NO_LINE, UserLines
from pynvmlx._analysis.collectives.matching import Collectives
from pynvmlx._analysis.findings.evidence import line_label, short_name
from pynvmlx._analysis.findings.stalls import Stall
from pynvmlx._base.formatting import briefly_numbered, counted, duration, size
from pynvmlx._model.tables import Tables

MAX_GROUPS = 4
#: Where a process is, and whether it has stood there for some time.
_Place = tuple[str, bool]


class StallText:
    def __init__(
        self, metadata: Tables, lines: UserLines, collectives: Collectives, *, is_alone: bool
    ) -> None:
        self._metadata, self._lines, self._collectives = metadata, lines, collectives
        self._is_alone = is_alone

    def named(self, processes: Sequence[int]) -> str:
        if ranks := set(self._metadata.rows["processes"]["rank"][list(processes)].tolist()) - {-1}:
            return briefly_numbered("rank", ranks)
        return "the process" if self._is_alone else counted(len(processes), "process", "processes")

    def who(self, found: Sequence[Stall]) -> str:
        return self.named([each.process for each in found])

    def at(self, line: int) -> str:
        return "" if line == NO_LINE else f" at {line_label(self._lines.frames[line])}"

    def _place(self, stall: Stall) -> str:
        where = self.at(stall.line)
        if len(stall.launch):
            kind, sequence, size_bytes = stall.launch[["kind", "sequence", "bytes"]][0].tolist()
            name = list(self._collectives.kinds.numbers)[kind]
            return f"in {name} number {sequence + 1:,} of {size(size_bytes)}{where}"
        if len(stall.kernel):
            return f'in "{short_name(self._metadata.names[stall.kernel["name_id"][0]])}"{where}'
        inside = stall.nccl_call or stall.function
        is_own = stall.line == NO_LINE or inside == self._lines.frames[stall.line].function
        return f"on the host{where}" + f", in {inside}" * bool(stall.nccl_call or not is_own)

    def groups(
        self, found: Sequence[Stall], gone: Sequence[Stall] = ()
    ) -> dict[_Place, list[Stall]]:
        ended, groups = {each.process for each in gone}, collections.defaultdict(list)
        for each in found:
            if each.process in ended:
                groups[f"last seen {self._place(each)}", False].append(each)
            elif each.is_working:
                groups["still running GPU work", False].append(each)
            else:
                groups[self._place(each), True].append(each)
        return groups

    def _sentence(self, place: _Place, group: list[Stall]) -> str:
        who, were = self.who(group), "were" if len(group) > 1 else "was"
        where, is_stalled = place
        how_long = f" for the last {duration(max(each.ns for each in group))}" * is_stalled
        used = {int(own) for each in group for own in each.launch["communicator"]}
        apart = f", in {len(used):,} different communicators" * (len(used) > 1)
        return f"{who[0].upper()}{who[1:]} {were} {where}{how_long}{apart}."

    def evidence(self, found: Sequence[Stall], gone: Sequence[Stall] = ()) -> str:
        """Describe the first groups, and the largest of the rest."""
        groups = list(self.groups(found, gone).items())
        shown, rest = groups[: MAX_GROUPS - 1], groups[MAX_GROUPS - 1 :]
        shown += sorted(rest, key=lambda group: -len(group[1]))[:1]
        sentences = [self._sentence(*group) for group in shown]
        if len(rest) > 1:
            sentences.append(f"The others are in {counted(len(rest) - 1, 'more place')}.")
        return " ".join(sentences)
