"""Know the frames of torch.compile's rewritten functions, which bear the user's file and lines."""

from collections.abc import Iterator

from pynvmlx._model.frames import Frame

_RESUMPTION = "torch_dynamo_resume_in_"


def _is_wrapper(frame: Frame) -> bool:
    return frame.file.endswith("/torch/_dynamo/eval_frame.py")


def is_resumption(frame: Frame) -> bool:
    """Whether it is the rest of its caller, after a graph break."""
    return frame.function.rpartition(".")[2].startswith(_RESUMPTION)


def enters_graph(frame: Frame, callers: Iterator[Frame]) -> bool:
    """Whether a rewritten function runs its compiled graph here. The callers go outward.

    That function's line is then its first or a graph break's, and says nothing about the work.
    """
    if frame.is_user or not (wrapper := next(callers, None)):
        return False
    if not _is_wrapper(wrapper) or wrapper.function.rpartition(".")[2] != "_fn":
        return False
    return next(callers, Frame()).is_user and any(map(_is_wrapper, callers))
