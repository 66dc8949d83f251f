"""Each way to profile a whole job from outside it. A job's files all go into its own folder."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pynvmlx
from harness import floors

#: What a job and its profiler printed, and the folder of the profile.
LOG, PROFILE = "log", "profile"


@dataclass(frozen=True)
class Wrapper:
    label: str
    words: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    #: How many kernels it saw in the job of that folder, if that can be known.
    count_kernels: Callable[[Path], int | None] = lambda folder: None
    #: Another maker's profiler, with processes of its own and files that we cannot read.
    is_peer: bool = False
    #: The size of a peer's profile of a job that does nothing.
    empty_bytes: int = 0


UNTRACED = Wrapper("untraced")


def profile_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in (folder / PROFILE).iterdir())


def _seen_by_floor(folder: Path) -> int:
    return sum(map(int, re.findall(r"The floor saw (\d+)", (folder / LOG).read_text())))


def floor(label: str = "floor") -> Wrapper:
    return Wrapper(label, variables=floors.injection(), count_kernels=_seen_by_floor)


def _recorded(folder: Path) -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pynvmlx.LossWarning)
        trace = pynvmlx.load(folder / PROFILE)
    is_long = (trace.processes["end_ns"] - trace.processes["start_ns"] > 2e9).any()
    # A job that is frozen between its turns misses ticks, and a query in progress times out.
    losses = trace.losses | {"samples_missed": 0, "sample_errors": 0, "stacks_torn": 0}
    if any(losses.values()) or (is_long and not len(trace.samples)):
        raise RuntimeError(f"the recording is incomplete: {trace}, {trace.losses}")
    return len(trace.kernels)


def record(*flags: str, is_quiet: bool = True) -> Wrapper:
    words = [sys.executable, "-m", "pynvmlx", "record", "-o", PROFILE, *flags]
    words += ["-q", "--"] if is_quiet else ["--"]
    return Wrapper(" ".join(["record", *flags]), words, count_kernels=_recorded)


def _find_nsys() -> str | None:
    """Nsight Compute brings one that can record, though not report."""
    if named := os.environ.get("NSYS") or shutil.which("nsys"):
        return os.path.abspath(shutil.which(named) or named)
    homes = sorted(Path("/opt/nvidia/nsight-compute").glob("*"), reverse=True)
    if ncu := shutil.which("ncu"):
        homes.insert(0, Path(ncu).resolve().parent)
    return next((str(path) for home in homes for path in home.glob("host/target-*/nsys")), None)


def peers() -> list[Wrapper]:
    """Set nsys to record what pynvmlx does. By default it would skip the nodes of graphs."""
    program = _find_nsys()
    if program is None:
        print("  nsys is left out, as it was not found. NSYS may name it.", flush=True)
        return []
    flags = ["-t", "cuda,nvtx", "--sample=none", "--cpuctxsw=none", "--cuda-graph-trace=node"]
    words = [program, "profile", *flags, "-o", f"{PROFILE}/nsys"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, PROFILE).mkdir()
        subprocess.run([*words, "true"], cwd=folder, capture_output=True, timeout=60)
        return [Wrapper("nsys", words, is_peer=True, empty_bytes=profile_bytes(Path(folder)))]
