"""Make this package the one that `import pynvml` gives."""

import os
import sys

from pynvmlx._base.errors import Error

_FOLDER = os.path.dirname(os.path.abspath(__file__))


def install() -> None:
    """From now on `import pynvml` gives `pynvmlx.pynvml`, here and in multiprocessing's children.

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
    # multiprocessing hands sys.path to a spawned child. The first entry is the script's folder.
    if (alias := os.path.join(_FOLDER, "_alias")) not in sys.path:
        sys.path.insert(1, alias)


def install_in_subprocesses() -> None:
    """Install it in child processes of this Python. Another Python may not have pynvmlx."""
    folders = os.path.join(_FOLDER, "_startup"), os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    os.environ["PYNVMLX_PYNVML_PYTHON"] = str(sys.hexversion) + sys.prefix
