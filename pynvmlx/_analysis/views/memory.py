"""GPU memory by the line that allocated it."""

from pynvmlx._analysis.findings.evidence import line_label
from pynvmlx._analysis.summary import memory
from pynvmlx._analysis.views.line import labels, named_by_source
from pynvmlx._model.tables import Table


class MemoryByLine(memory.MemoryTotals):
    def table(self) -> Table:
        return self.by_code(lambda frame: (line_label(frame), frame))


VIEW = memory.declare_view(
    "memory", "line", named_by_source, accumulator=MemoryByLine, labels=labels
)
