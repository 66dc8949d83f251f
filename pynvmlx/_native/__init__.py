"""The Cython face of the C++ core."""

import os
import sys

from pynvmlx._installed import is_built

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
if not is_built(_PACKAGE):
    raise ImportError(
        f"{_PACKAGE} is pynvmlx's source, which has not been compiled for this Python "
        f"({sys.executable}). Install it with `pip install .` in the folder above it."
    )
