"""The interface through which a framework refines the call tree. `plugins.py` lists the plugins."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from pynvmlx._model.arrays import Integers
from pynvmlx._model.frames import Frame
from pynvmlx._model.tables import Tables

COMPILING = Frame("(compiling)", kind="compiling")

#: The frames to graft below the line that launched some work, outermost first. It may be empty.
Origin = tuple[Frame, ...]


class Plugin:
    """A plugin overrides only what it needs. The tree makes one instance for each process."""

    #: The prefixes of the NVTX ranges in which the framework compiles or autotunes.
    compile_ranges: ClassVar[tuple[str, ...]] = ()

    def __init__(self, metadata: Tables) -> None:
        """Set up the state that `origins` keeps from one batch to the next."""

    @staticmethod
    def applies_to(metadata: Tables) -> bool:
        """Return whether the job used this framework."""
        raise NotImplementedError

    @staticmethod
    def rewrite_call(
        caller: Frame, callee: Frame, outward: Iterator[Frame], *, is_outermost: bool
    ) -> tuple[Frame, ...] | None:
        """Return the frames that replace `caller` and `callee`, or None to keep them.

        This is called only while library frames are hidden. `caller` is the nearest user frame,
        and `is_outermost` is true if no user frame is above it. `outward` yields the recorded
        frames above `callee`, innermost first.
        """
        return None

    def origins(
        self, batch: Tables, has_user_frame: NDArray[np.bool_]
    ) -> tuple[Integers, list[Origin]] | None:
        """Return a list of origins, and before it an index into that list for each launch.

        The launches are the kernels, copies and memsets of the batch, in that order.
        `has_user_frame` tells for each launch whether its stack has a frame of the user's code.
        """
        return None
