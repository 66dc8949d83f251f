"""Show the functions that torch.compile (TorchDynamo) has rewritten as the user wrote them.

A rewritten function keeps the user's file name and line numbers, so it looks like user code. Inside
the compiled graph, the text of a generated frame is Inductor's comment on the kernel that it calls.
"""

import re
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.calltree.plugin import Origin, Plugin
from pynvmlx._model.arrays import Integers, columns, nearest
from pynvmlx._model.frames import Frame
from pynvmlx._model.tables import WORK, Tables

#: After a graph break, Dynamo runs the rest of a function as a new function with this prefix.
_RESUME = "torch_dynamo_resume_in_"
_WRAPPER_FILE = "/torch/_dynamo/eval_frame.py"
#: A very long comment is cut, and may then lack its operators.
_COMMENT = re.compile(r"#[\w ]* Source Nodes: \[([^]]*)(?:\], Original ATen: \[([^]]*))?")


def _name(frame: Frame) -> str:
    return frame.function.rpartition(".")[2]


def _enters_graph(outward: Iterator[Frame]) -> bool:
    """Return whether a rewritten function calls its compiled graph here."""
    wrapper = next(outward, Frame())
    if not wrapper.file.endswith(_WRAPPER_FILE) or _name(wrapper) != "_fn":
        return False
    return next(outward, Frame()).is_user and any(f.file.endswith(_WRAPPER_FILE) for f in outward)


def _source_nodes(text: str | None) -> Origin:
    """Name a kernel like "qkv, gelu [addmm, gelu]", by its source nodes and their operators."""
    if not (comment := _COMMENT.match(text or "")):
        return ()
    # Without the numbers that make a graph's names unique, repeated layers share a row.
    nodes = ", ".join(dict.fromkeys(re.sub(r"(_\d+)+\b", "", comment[1]).split(", ")))
    operators = comment[2] and f"[{comment[2].replace('aten.', '')}]"
    name = " ".join(filter(None, [nodes, operators]))
    return (Frame(name, kind="scope"),) if name else ()


class Dynamo(Plugin):
    def __init__(self, metadata: Tables) -> None:
        self._stacks, frames = metadata.rows["stacks"], metadata.rows["frames"]
        generated = np.where(frames["is_user"], "", frames["source"]).tolist()
        self._origins = [*map(_source_nodes, generated)]
        # If the graph calls the user's own operator, that function is the better answer.
        self._decides = np.array([bool(own) for own in self._origins], bool) | frames["is_user"]

    @staticmethod
    def applies_to(metadata: Tables) -> bool:
        frames = metadata.rows["frames"][["function", "file"]].tolist()
        return any(
            _RESUME in (name or "") or _WRAPPER_FILE in (file or "") for name, file in frames
        )

    @staticmethod
    def rewrite_call(
        caller: Frame, callee: Frame, outward: Iterator[Frame], *, is_outermost: bool
    ) -> tuple[Frame, ...] | None:
        if callee.is_user and _name(callee).startswith(_RESUME) and callee.file == caller.file:
            return (caller._replace(line=callee.line, source=callee.source),)
        if not callee.is_user and not is_outermost and _enters_graph(outward):
            # The caller's line is its first line or a graph break, and says nothing about the work.
            return Frame(f"torch.compile({caller.function})", kind="scope"), callee
        return None

    def origins(
        self, batch: Tables, has_user_frame: NDArray[np.bool_]
    ) -> tuple[Integers, list[Origin]] | None:
        if not any(self._origins):
            return None
        (stack_ids,) = columns([batch.rows[name] for name in WORK], "stack_id")
        return nearest(self._stacks, self._decides, stack_ids) + 1, [(), *self._origins]
