"""Give the work of PyTorch's backward pass the stack of its forward operator."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pynvmlx._formats.readers.shared.nesting import BackwardCallers, Nesting
from pynvmlx._model.arrays import Integers, columns
from pynvmlx._model.frames import Frame, from_object, upward
from pynvmlx._model.tables import Table
from pynvmlx._symbols.stack_tree import StackTree

#: The evaluation of a backward node. `frame` is its "node" frame, or -1 if it is a recomputation.
#: Its forward operator began at `forward_ns` on `forward_thread`. Both are -1 if that is unknown.
NODE = np.dtype(
    [(n, "i8") for n in ("start_ns", "end_ns", "thread", "frame", "forward_thread", "forward_ns")]
)

#: Ids of frames, outermost first.
_Path = tuple[int, ...]

_INFERRED = from_object({"kind": "inferred"})
_BACKWARD = Frame("(backward)", kind="backward")
_CHECKPOINTING = "torch/utils/checkpoint.py"


class _Context(NamedTuple):
    """What the launches of a node share."""

    #: The stack that called `backward()`, and whether that is another thread's.
    caller: int
    is_inferred: bool
    origin: _Path = ()
    #: The thread's own stack when the node began.
    entry: int = -1


class BackwardStacks:
    """The backward passes of one process. `nodes` are in `outer_first` order."""

    def __init__(
        self,
        tree: StackTree,
        frames: Sequence[Frame],
        stacks_at: Callable[[NDArray[Any], Integers], NDArray[Any]],
        nodes: Table,
        callers: BackwardCallers | None,
    ) -> None:
        self._tree, self._stacks_at, self._callers = tree, stacks_at, callers
        self._parents, self._frame_ids = zip(*tree.stacks, strict=True)
        self._recomputing = {
            frame_id
            for frame, frame_id in tree.frames.items()
            if frame.kind == "module" or frame.file.replace("\\", "/").endswith(_CHECKPOINTING)
        }
        self._path = functools.cache(self._walk)
        self._nesting = Nesting(*columns([nodes], "thread start_ns end_ns"))
        numbers: dict[_Context, int] = {}
        found = [
            numbers.setdefault(each, len(numbers)) for each in self._contexts_of(nodes, frames)
        ]
        self._contexts, self._context_of = list(numbers), np.array(found, np.int64)

    def _walk(self, stack: int) -> _Path:
        return tuple(self._frame_ids[each] for each in upward(self._parents, stack))[::-1]

    def _waiting(self, threads: NDArray[Any], times: Integers) -> NDArray[Any]:
        """Return the stack that called `backward()` for each time on an autograd thread, or -1."""
        if not self._callers:
            return np.full(len(times), -1)
        stacks = self._stacks_at(self._callers.at(times), times)
        return np.where(self._callers.is_autograd(threads), stacks, -1)

    def _contexts_of(self, nodes: Table, frames: Sequence[Frame]) -> list[_Context]:
        node_frames, *starts = columns([nodes], "frame thread start_ns")
        forwards = columns([nodes], "forward_thread forward_ns")
        facts = (
            *(self._nesting.parents, self._stacks_at(*starts), self._waiting(*starts)),
            *(node_frames, self._stacks_at(*forwards), self._nesting.around(*forwards)),
        )
        contexts: list[_Context] = []

        @functools.cache
        def context(
            outer: _Context, made_in: _Context | None, entry: int, frame: int, forward: int
        ) -> _Context:
            if made_in:  # The node comes from a recomputation, or is for a second derivative.
                origin = self._below_marker(made_in, forward)
            else:  # The last shared function stays, since it ran another of its lines.
                origin = self._path(forward)[max(self._shared(forward, outer.caller) - 1, 0) :]
            if not origin and frame >= 0:
                origin = (self._tree.frame_id(frames[frame]),)
            return outer._replace(origin=origin, entry=entry)

        rows = zip(*(column.data for column in facts), strict=True)
        for parent, entry, waiting, frame, forward, maker in rows:
            if parent >= 0:  # Reentrant checkpointing runs a backward pass inside a node.
                outer = contexts[parent]
            else:
                outer = _Context(waiting, True) if entry < 0 <= waiting else _Context(entry, False)
            made_in = contexts[maker] if 0 <= maker < len(contexts) else None
            contexts.append(context(outer, made_in, entry, frame, forward))
        return contexts

    def _shared(self, stack: int, other: int) -> int:
        """Count the frames with which both stacks begin."""
        pairs = zip(self._path(stack), self._path(other), strict=False)
        return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))

    def _below_marker(self, context: _Context, stack: int) -> _Path:
        own = self._path(stack)[self._shared(stack, context.entry) :]
        # A recomputation is no part of the node that happened to need its result first.
        return context.origin + own if self._recomputing.isdisjoint(own) else own

    def _stack(self, context: _Context, own: int) -> int:
        markers = map(self._tree.frame_id, [_INFERRED] * context.is_inferred + [_BACKWARD])
        frames = *markers, *self._below_marker(context, own)
        return functools.reduce(self._tree.stack_id, frames, context.caller)

    def of_launches(self, threads: NDArray[Any], times: Integers) -> NDArray[Any]:
        stacks, nodes = self._stacks_at(threads, times), self._nesting.around(threads, times)
        inside, width = np.flatnonzero(nodes >= 0), len(self._parents) + 1
        keys = self._context_of[nodes[inside]] * width + stacks[inside] + 1
        different, indices = np.unique(keys, return_inverse=True)
        pairs = (divmod(key, width) for key in different.tolist())
        found = [self._stack(self._contexts[context], own - 1) for context, own in pairs]
        stacks[inside] = np.array(found, np.int32)[indices]
        # An autograd thread also launches between nodes, as when DDP copies the gradients back.
        between = np.flatnonzero(stacks < 0)
        waiting = self._waiting(threads[between], times[between])
        different, indices = np.unique(waiting, return_inverse=True)
        found = [s if s < 0 else self._stack(_Context(s, True), -1) for s in different.tolist()]
        stacks[between] = np.array(found, np.int32)[indices]
        return stacks
