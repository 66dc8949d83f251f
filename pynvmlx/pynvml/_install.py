"""Make this package the one that `import pynvml` gives."""

import sys

from pynvmlx._errors import Error


def install() -> None:
    """From now on `import pynvml` in this process gives `pynvmlx.pynvml`.

    Raises `pynvmlx.Error` if another pynvml has been imported, since its users would keep it.
    """
    ours = sys.modules["pynvmlx.pynvml"]
    present = sys.modules.get("pynvml")
    if present is not None and present is not ours:
        raise Error(
            f"Another pynvml is imported already ({getattr(present, '__file__', present)}). Call "
            "pynvmlx.pynvml.install() before whatever imports it, which PyTorch does."
        )
    sys.modules["pynvml"] = ours
