"""Have DeepSpeed's launcher pass variables on to other hosts.

It forwards only a few variables, and the NAME=VALUE lines of the file that DS_ENV_FILE names.
"""

import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from pynvmlx._cli.record.problems import remark

# These pass the whole environment on. Slurm's would also split a listed value at its commas.
_INHERITING = re.compile(r" --launcher[ =](slurm|mpich|impi|mvapich) ", re.IGNORECASE)
# It hands values to pdsh and to a shell without escaping them.
_UNSAFE = re.compile(r"[^\w@+=:,./-]")


def is_launcher(words: Sequence[str]) -> bool:
    is_script = os.path.basename(words[0]) in ("deepspeed", "deepspeed.pt", "ds")
    return is_script or "deepspeed.launcher.runner" in words[1:4]


def _own_lines(environment: Mapping[str, str]) -> list[bytes]:
    """Return the lines of the user's own environment files, in the order DeepSpeed reads them."""
    lines = []
    for folder in os.path.expanduser("~"), ".":
        with contextlib.suppress(OSError):
            path = Path(folder, environment.get("DS_ENV_FILE", ".deepspeed_env"))
            lines += path.read_bytes().splitlines()
    return lines


def forward(words: Sequence[str], environment: dict[str, str], added: Mapping[str, str]) -> None:
    import tempfile  # It is slow to import, and no other job needs it.

    if _INHERITING.search(" ".join(words)):
        return
    if unsafe := next(filter(_UNSAFE.search, added.values()), None):
        remark(
            f"DeepSpeed cannot pass the path {unsafe!r} on, so only this host's ranks may be "
            "recorded. Use paths with only letters, digits and the characters _ . / -"
        )
        return
    lines = _own_lines(environment) + [os.fsencode("=".join(pair)) for pair in added.items()]
    # The user's lines may hold secrets, so the file is unnamed and vanishes with this process.
    with tempfile.TemporaryFile() as file:
        file.write(b"\n".join(lines))
        environment["DS_ENV_FILE"] = f"/proc/{os.getpid()}/fd/{os.dup(file.fileno())}"
