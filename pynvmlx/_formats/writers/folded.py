"""Export the call tree as folded stacks: one line per stack, with its time in nanoseconds."""

import re
from typing import BinaryIO

from pynvmlx._analysis.calltree.tree import CallTree, call_tree
from pynvmlx._base.errors import Error
from pynvmlx._model.batches import Batches
from pynvmlx._model.frames import Frame, label, upward

# Flame graph tools would read a number at the end of a name as a count.
_BEFORE_A_NUMBER = re.compile(r" (?=[0-9.]+$)")


def _label(frame: Frame) -> bytes:
    return _BEFORE_A_NUMBER.sub("_", label(frame).strip()).replace(";", r"\x3b").encode()


def _write(tree: CallTree, column: str, file: BinaryIO) -> None:
    labels = [_label(Frame(*row)) for row in tree.frames.tolist()]
    parents, frames = tree.nodes["parent"].tolist(), tree.nodes["frame"].tolist()
    for node, time_ns in enumerate(tree.nodes[column].tolist()):
        if time_ns > 0:
            names = [labels[frames[above]] for above in upward(parents, node)]
            file.write(b"%s %d\n" % (b";".join(reversed(names)), time_ns))


def write(batches: Batches, file: BinaryIO) -> None:
    _write(call_tree(batches, libraries=True), "gpu_ns", file)


def write_wall_time(batches: Batches, file: BinaryIO) -> None:
    tree = call_tree(batches, libraries=True)
    if not tree.has_wall_time:
        raise Error(
            "There is no wall time to export, as no stacks were sampled. Record with "
            "stacks, or end the name with just .folded for GPU time."
        )
    _write(tree, "wall_ns", file)
