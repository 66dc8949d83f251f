"""The kernels, copies and memsets of a batch, in the order in which they were launched."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.calltree.compiling import is_compiler
from pynvmlx._analysis.categories import category_of
from pynvmlx._analysis.summary.scan import Batch
from pynvmlx._analysis.work import KernelKinds
from pynvmlx._model.arrays import Integers, columns, nearest
from pynvmlx._model.tables import LABELS, WORK, Tables

COMPUTING, COMMUNICATION, COPY = range(3)
_DOWNLOAD = LABELS["direction"].index("device_to_host") + 1
#: Copies and memsets are numbered below the kernels' names.
_KINDS_OF_COPY = 16


class Launches(NamedTuple):
    #: When it was launched, or else when it started.
    time_ns: Integers
    start_ns: Integers
    end_ns: Integers
    #: Equal for launches of one kernel from one line and module.
    token: Integers
    #: COMPUTING, COMMUNICATION or COPY.
    use: NDArray[np.int8]
    downloaded_bytes: Integers
    is_optimizer: NDArray[np.bool_]
    is_compiling: NDArray[np.bool_]

    def _take(self, indices: NDArray[np.intp]) -> "Launches":
        return Launches._make(column.take(indices) for column in self)

    def where(self, is_kept: NDArray[np.bool_]) -> "Launches":
        return self if is_kept.all() else self._take(np.flatnonzero(is_kept))

    def in_launch_order(self) -> "Launches":
        is_sorted = (self.time_ns[1:] >= self.time_ns[:-1]).all()
        return self if is_sorted else self._take(np.argsort(self.time_ns, kind="stable"))


def joined(parts: list[Launches]) -> Launches:
    if len(parts) == 1:
        return parts[0]
    return Launches(*map(np.concatenate, zip(*parts, strict=True))).in_launch_order()


def _is_optimizer_step(function: str, file: str) -> bool:
    is_step = function.rpartition(".")[2] in ("step", "update")
    return is_step and ("/optim/" in f"/{file}" or "optimizer" in file.rpartition("/")[2])


class LaunchReader:
    """Each array by stack has a last entry for a `stack_id` of -1."""

    def __init__(self, metadata: Tables) -> None:
        stacks, frames = metadata.rows["stacks"], metadata.rows["frames"]
        self._names = metadata.names
        self._is_fused_optimizer = KernelKinds(
            self._names, lambda name: category_of(name) == "optimizer"
        )
        code = [(name or "", file or "") for name, file in frames[["function", "file"]].tolist()]
        every_stack = np.append(np.arange(len(stacks)), -1)

        def innermost(is_wanted: Any) -> Integers:
            return nearest(stacks, np.array(is_wanted, bool), every_stack)

        #: The frame of the user's innermost line, or -1.
        self.line_of = innermost(frames["is_user"])
        self.is_compiling = innermost([is_compiler(*each) for each in code]) >= 0
        is_module = frames["kind"] == "module"
        # An optimizer may call a closure that runs the model, as it does under Lightning.
        is_step = np.array([_is_optimizer_step(*each) for each in code], bool)
        is_step &= ~frames["is_user"]
        ends_closure = (
            frames["is_user"] | is_module | np.isin(frames["kind"], ["backward", "inferred"])
        )
        ends_closure |= np.array([name.endswith("backward") for name, _ in code], bool)
        self._is_optimizer = np.append(is_step, False)[innermost(is_step | ends_closure)]
        pairs = (self.line_of + 1) * (len(frames) + 1) + innermost(is_module) + 1
        self._context = np.unique(pairs, return_inverse=True)[1]

    def read(self, batch: Batch) -> Launches:
        work, rows = batch.work, batch.tables.rows
        stack_ids, streams = columns([rows[name] for name in WORK], "stack_id stream")
        stack_ids = stack_ids.astype(np.intp)  # Otherwise each lookup converts them.
        size, kernels, copies = len(stack_ids), len(work.name_id), rows["memcpys"]
        what = np.zeros(size, np.int64)
        what[:kernels] = work.name_id + _KINDS_OF_COPY
        what[kernels:][: len(copies)] = np.clip(copies["direction"], 1, _KINDS_OF_COPY - 1)
        use = np.full(size, COPY, np.int8)
        use[:kernels] = work.communicates
        downloaded = np.zeros(size, np.int64)
        downloaded[kernels:][: len(copies)] = copies["bytes"] * (copies["direction"] == _DOWNLOAD)
        is_optimizer = self._is_optimizer.take(stack_ids)
        if (is_bare := stack_ids[:kernels] < 0).any():
            is_optimizer[:kernels] |= is_bare & (self._is_fused_optimizer.of(work.name_id) > 0)
        # Without a stack, only its stream tells one launch of a kernel from another.
        context = np.where(stack_ids < 0, -2 - streams, self._context.take(stack_ids))
        return Launches(
            time_ns=np.where(work.launch_ns < 0, work.start_ns, work.launch_ns),
            start_ns=work.start_ns,
            end_ns=work.end_ns,
            token=context * (len(self._names) + _KINDS_OF_COPY) + what,
            use=use,
            downloaded_bytes=downloaded,
            is_optimizer=is_optimizer,
            is_compiling=self.is_compiling.take(stack_ids),
        ).in_launch_order()
