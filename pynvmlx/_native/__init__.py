"""The Cython face of the C++ core."""

import os

from pynvmlx._base.installed import is_built

if not is_built(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))):
    from pynvmlx._base.uncompiled import refusal

    raise refusal("Talking to a GPU")
