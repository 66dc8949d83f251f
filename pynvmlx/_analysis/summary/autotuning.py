"""Find the kernels that ran while a framework compiled or autotuned, as the call tree does."""

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.calltree.compiling import is_compiler
from pynvmlx._analysis.calltree.plugins import plugins_for
from pynvmlx._analysis.calltree.tree import TreeBuilder
from pynvmlx._analysis.summary.scan import Batch
from pynvmlx._model.tables import Tables


def may_compile(metadata: Tables) -> bool:
    """A quick test, which spares most jobs the building of a tree."""
    frames = metadata.host_frames[["function", "file"]].tolist()
    if any(is_compiler(function or "", file or "") for function, file in frames):
        return True
    prefixes = tuple(each for plugin in plugins_for(metadata) for each in plugin.compile_ranges)
    return bool(prefixes) and any(name.startswith(prefixes) for name in metadata.names.tolist())


def compiling_kernels(builder: TreeBuilder, batch: Batch) -> NDArray[np.bool_]:
    """Add the batch to the builder, and return whether each kernel is under `(compiling)`."""
    nodes, _ = builder.add(batch.process, batch.tables)
    return builder.is_compiling(nodes[batch.work.kernels])
