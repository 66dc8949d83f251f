"""Show the functions that torch.compile (TorchDynamo) has rewritten as the user wrote them.

A rewritten function keeps the user's file name and line numbers, so it looks like user code.
"""

from collections.abc import Iterator

from pynvmlx._analysis.calltree.plugin import Plugin
from pynvmlx._model.frames import Frame
from pynvmlx._model.tables import Tables

#: After a graph break, Dynamo runs the rest of a function as a new function with this prefix.
_RESUME = "torch_dynamo_resume_in_"
_WRAPPER_FILE = "/torch/_dynamo/eval_frame.py"


def _name(frame: Frame) -> str:
    return frame.function.rpartition(".")[2]


def _enters_graph(outward: Iterator[Frame]) -> bool:
    """Return whether a rewritten function calls its compiled graph here."""
    wrapper = next(outward, Frame())
    if not wrapper.file.endswith(_WRAPPER_FILE) or _name(wrapper) != "_fn":
        return False
    return next(outward, Frame()).is_user and any(f.file.endswith(_WRAPPER_FILE) for f in outward)


class Dynamo(Plugin):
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
