"""GPU memory by the innermost function of the user's code that allocated it."""

from pynvmlx._analysis.summary import memory
from pynvmlx._analysis.views import view_named
from pynvmlx._model.frames import Frame
from pynvmlx._model.tables import Table


def _function(frame: Frame) -> tuple[str, Frame]:
    line = frame.line if frame.kind == "inside" else frame.first_line
    return frame.function, Frame(frame.function, frame.file, line, kind=frame.kind)


class MemoryByFunction(memory.MemoryTotals):
    def table(self) -> Table:
        return self.by_code(_function)


VIEW = memory.declare_view(
    "memory-function",
    "function",
    accumulator=MemoryByFunction,
    labels=view_named("function").labels,
)
