"""The columns of `frames` that the page shows."""

from typing import Any

import numpy as np

from pynvmlx._model.tables import Table

_SHOWN = "function", "file", "line", "first_line", "kind", "source", "is_user"


def frame_columns(frames: Table) -> dict[str, Any]:
    types = np.where(frames["kind"] == "module", frames["module"], "")
    return {name: frames[name].tolist() for name in _SHOWN} | {"type": types.tolist()}
