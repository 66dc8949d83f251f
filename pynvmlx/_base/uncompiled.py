"""Error messages and placeholder objects for an install with no compiled code.

Public names still exist, so that a program that measures only where it can imports on a laptop.
"""

import os
import sys

from pynvmlx._base import installed
from pynvmlx._base.errors import NotCompiledError

WHAT_WORKS = "pynvmlx.load and the commands report, view, export and diff work without it."

_SYSTEMS = {"darwin": "macOS", "win32": "Windows"}


def cause_and_cure() -> str:
    package = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    if sys.platform != "linux":
        wsl = " (WSL will do)" if sys.platform == "win32" else ""
        return (
            f"On {_SYSTEMS.get(sys.platform, sys.platform)} pynvmlx has no compiled code. Measure "
            f"on Linux{wsl}, and read the recording here."
        )
    if installed.is_pure(package):
        return (
            f"{package} was installed with no compiled code. Install it again with `pip install .` "
            "in a clone, with PYNVMLX_PURE unset."
        )
    return (
        f"{package} has not been compiled for this Python ({sys.executable}). Install it with "
        "`pip install .` in its clone."
    )


def refusal(what: str) -> NotCompiledError:
    return NotCompiledError(
        f"{what} needs Linux and the compiled install. {cause_and_cure()} {WHAT_WORKS}"
    )


def stand_in(name: str) -> object:
    """Return a placeholder that raises when called. A class stays a class, for isinstance."""

    def refuse(*arguments: object, **options: object) -> None:
        raise refusal(f"pynvmlx.{name}")

    refuse.__name__ = refuse.__qualname__ = name
    made = type(name, (), {"__init__": refuse}) if name[0].isupper() else refuse
    made.__module__, made.__doc__ = "pynvmlx", "Needs Linux and the compiled install."
    return made
