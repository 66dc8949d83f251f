"""Format launch stacks as text, and turn stack samples into a flame chart."""

from array import array

import numpy as np

from pynvmlx._model import frames, tables
from pynvmlx._model.frames import Frame
from pynvmlx._model.tables import Table, Tables


class StackTexts(dict[int, str]):
    """Maps a stack id to one line per frame, innermost first. Texts are built on demand."""

    def __init__(self, metadata: Tables) -> None:
        self._labels = [frames.label(Frame(*row)) for row in metadata.rows["frames"].tolist()]
        self._parents = metadata.rows["stacks"]["parent"].tolist()
        self._frames = metadata.rows["stacks"]["frame"].tolist()

    def __missing__(self, stack: int) -> str:
        path = frames.upward(self._parents, stack)
        self[stack] = "\n".join(self._labels[self._frames[each]] for each in path)
        return self[stack]


class FlameChart:
    """Merges consecutive samples, so that a call stays one slice as its line changes."""

    def __init__(self, metadata: Tables) -> None:
        functions: dict[tuple[str, str, int], int] = {}
        keys = metadata.rows["frames"][["function", "file", "first_line"]].tolist()
        function_of = [functions.setdefault(key, len(functions)) for key in keys]
        #: The `function` column of `slices` indexes both.
        self.names = [name or frames.UNNAMED for name, _, _ in functions]
        self.files = [f"{file}:{line}" if line > 0 else file for _, file, line in functions]

        calls: dict[tuple[int, int], int] = {}
        self._call_of: list[int] = []
        for parent, frame in metadata.rows["stacks"].tolist():
            call = self._call_of[parent] if parent >= 0 else -1, function_of[frame]
            self._call_of.append(calls.setdefault(call, len(calls)))
        self._callers = [caller for caller, _ in calls]
        self._functions = np.array([function for _, function in calls], np.int64)

    def slices(self, samples: Table) -> Table:
        """Convert time-sorted samples, thread by thread. A caller comes before its callees."""
        samples = samples[(samples["stack_id"] >= 0) & (samples["end_ns"] > samples["start_ns"])]
        samples = samples[np.argsort(samples["thread"], kind="stable")]
        calls, starts, ends, threads = (array("q") for _ in range(4))
        open_rows: dict[int, int] = {}  # By call, outermost first.
        last_end = last_thread = 0

        def close_below(call: int) -> None:
            while open_rows and next(reversed(open_rows)) != call:
                ends[open_rows.popitem()[1]] = last_end

        rows = samples[["start_ns", "end_ns", "thread", "stack_id"]].tolist()
        for start, end, thread, stack in rows:
            if start != last_end or thread != last_thread:
                close_below(-1)
            call, entered = self._call_of[stack], []
            while call >= 0 and call not in open_rows:
                entered.append(call)
                call = self._callers[call]
            close_below(call)
            for call in reversed(entered):
                open_rows[call] = len(calls)
                calls.append(call)
                starts.append(start)
                ends.append(end)
                threads.append(thread)
            last_end, last_thread = end, thread
        close_below(-1)
        functions = self._functions[np.array(calls, np.int64)]
        return tables.from_columns(
            start_ns=np.array(starts, np.int64),
            end_ns=np.array(ends, np.int64),
            thread=np.array(threads, np.int64),
            function=functions,
        )
