"""Export the calling-context tree as folded stacks: a line for each, with its nanoseconds."""

import re
from typing import BinaryIO

from pynvmlx._analysis.calltree.tree import CallTree, call_tree
from pynvmlx._base.errors import Error
from pynvmlx._model import frames as _frames
from pynvmlx._model.batches import Batches
from pynvmlx._model.frames import Frame

# Readers would take a number at the end of a name for a first count.
_BEFORE_A_NUMBER = re.compile(r" (?=[0-9.]+$)")


def _label(frame: Frame) -> bytes:
    return _BEFORE_A_NUMBER.sub("_", _frames.label(frame).strip()).replace(";", r"\x3b").encode()


def _write(tree: CallTree, column: str, file: BinaryIO) -> None:
    labels = [_label(Frame(*row)) for row in tree.frames.tolist()]
    parents, frames = tree.nodes["parent"].tolist(), tree.nodes["frame"].tolist()
    for node, time_ns in enumerate(tree.nodes[column].tolist()):
        if time_ns > 0:
            names = [labels[frames[above]] for above in _frames.upward(parents, node)]
            file.write(b"%s %d\n" % (b";".join(reversed(names)), time_ns))


def write(batches: Batches, file: BinaryIO) -> None:
    _write(call_tree(batches, libraries=True), "gpu_ns", file)


def write_wall_time(batches: Batches, file: BinaryIO) -> None:
    tree = call_tree(batches, libraries=True)
    if not tree.has_wall_time:
        raise Error(
            "There is no wall time to export, as no Python stacks were sampled. Record with "
            "stacks, or end the name with just .folded for GPU time."
        )
    _write(tree, "wall_ns", file)
