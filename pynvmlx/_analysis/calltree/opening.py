"""Open the user's lines behind which a library runs the whole program, such as `trainer.train()`.

A library's frames are hidden, so all its time would go to that one line. But a few of them mean
something to the user: the modules of a model, and the public function by which one package calls
another, such as `AdamW.step`. These are called entries here. A line is opened if the entry that it
calls leads to several others. Its time then goes to the innermost entry, below the line.
"""

import collections
import re
from typing import NamedTuple

from pynvmlx._analysis.calltree.compiling import is_compiler
from pynvmlx._model.frames import Frame
from pynvmlx._model.tables import Table

_MIN_INNER_ENTRIES = 3
# torch.profiler's paths begin at the package, and the standard library has none.
_PACKAGE = re.compile(r"(?:.*/(?:site|dist)-packages/|^)(\w+)/")
# Python 3.10 does not say that a decorator's function is a local one.
_PRIVATE = re.compile(r"<|(^|\.)(_(?!_\w+__$)\w*|wrap\w*|inner|decorate\w*)$")


class _State(NamedTuple):
    """What a stack has called since its last frame of the user's code."""

    line: Frame | None = None
    entry: str = ""
    package: str = ""
    is_module: bool = False
    is_inner: bool = False


def _package_entered(frame: Frame) -> str:
    found = _PACKAGE.match(frame.file)
    is_public = frame.kind == "python" and not _PRIVATE.search(frame.function)
    return found[1] if found and is_public and found[1] != "pynvmlx" else ""


def _is_start_up(frame: Frame) -> bool:
    return frame.function == "<module>" or is_compiler(frame.function, frame.file)


def opened_frames(stacks: Table, frames: list[Frame]) -> dict[int, Frame]:
    """Return the frame to put at the end of each stack that is inside an opened line."""
    packages = [_package_entered(frame) for frame in frames]
    ends_search = [frame.kind in ("node", "traced") or _is_start_up(frame) for frame in frames]
    states = [_State()] * (len(stacks) + 1)  # The last one is for a parent of -1.
    inner_entries: dict[tuple[str, str, int], set[str]] = collections.defaultdict(set)
    for stack_id, (parent, frame_id) in enumerate(stacks.tolist()):
        state, frame, package = states[parent], frames[frame_id], packages[frame_id]
        is_module = frame.kind == "module"
        if frame.is_user and state.package != "traced":
            state = _State(frame)
        elif ends_search[frame_id]:
            state = _State(package=frame.kind)
        elif frame.kind == "backward":  # The forward operation's frames follow.
            state = _State(state.line, is_inner=state.is_inner)
        elif state.line and (
            is_module or (package not in ("", state.package) and not state.is_module)
        ):
            is_inner = state.is_inner or bool(state.entry)
            state = _State(state.line, frame.function, package, is_module, is_inner)
            if is_inner and state.line:
                inner_entries[state.line[:3]].add(frame.function)
        states[stack_id] = state
    opened = {line for line, entries in inner_entries.items() if len(entries) >= _MIN_INNER_ENTRIES}
    return {
        stack_id: Frame(entry, line.file, line.line, line.line, "inside", source=line.source)
        for stack_id, (line, entry, *_) in enumerate(states)
        if line and entry and line[:3] in opened
    }
