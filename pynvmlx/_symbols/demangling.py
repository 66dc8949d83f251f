"""Demangle C++ names with the system's C++ runtime, as the core does.

The names come from a file that we did not write, and a crafted name can crash or hang a demangler.
So it runs in a child process. This file is also the program of that child.
"""

import re
import subprocess
import sys
from collections.abc import Iterable

_MANGLED = re.compile(r"_Z[\w.$]+", re.ASCII)
_RUNTIME = "/usr/lib/libc++abi.dylib" if sys.platform == "darwin" else "libstdc++.so.6"
_TIMEOUT_S = 10
_MAX_LENGTH = 2**18


def demangle(names: Iterable[str]) -> tuple[dict[str, str], list[str]]:
    """Return the readable form of each mangled name, and a note if some of them stay mangled."""
    mangled = [name for name in dict.fromkeys(names) if _MANGLED.fullmatch(name)]
    if not mangled:
        return {}, []
    readable, reason = {}, f"{_RUNTIME} does not understand them"
    try:
        lines = subprocess.run(
            [sys.executable, "-I", "-S", __file__, _RUNTIME],
            input="\n".join(mangled).encode(),
            capture_output=True,
            timeout=_TIMEOUT_S,
            check=True,
        ).stdout.decode(errors="replace")
    except subprocess.TimeoutExpired:
        reason = f"demangling took more than {_TIMEOUT_S} s"
    except (OSError, subprocess.CalledProcessError):
        reason = (
            f"the C++ runtime {_RUNTIME} is missing or has crashed. Read the file on a Linux or "
            "macOS machine that has it"
        )
    else:
        readable = {old: new for old, new in zip(mangled, lines.split("\n"), strict=False) if new}
    left = len(mangled) - len(readable)
    note = f"{left:,} of {len(mangled):,} C++ names stay mangled, because {reason}."
    return readable, [note] if left else []


def _run_child(runtime: str) -> None:
    """Write one line for each name on stdin. It is empty if the name cannot be demangled."""
    import ctypes

    cxa_demangle = ctypes.CDLL(runtime)["__cxa_demangle"]
    cxa_demangle.restype = ctypes.c_char_p
    for name in sys.stdin.buffer.read().split():
        readable = cxa_demangle(name, None, None, None) or b""
        sys.stdout.buffer.write((readable if len(readable) <= _MAX_LENGTH else b"") + b"\n")


if __name__ == "__main__":
    _run_child(sys.argv[1])
