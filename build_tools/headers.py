"""Find a set of NVIDIA's headers that is new enough and compiles."""

import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from build_tools.flags import folders_in

#: The oldest CUDA version whose headers will do. The libraries at run time may be older.
OLDEST = (13, 5)
WHEELS = "nvidia-nvml-dev nvidia-cuda-cupti nvidia-cuda-runtime nvidia-cuda-crt nvidia-nvtx"
REQUIREMENTS = ["{}=={}.{}.*".format(wheel, *OLDEST) for wheel in WHEELS.split()]

_HEADERS = ("nvml.h", "cuda.h", "cupti.h", "nvtx3/nvToolsExt.h")
_USUAL_TOOLKITS = ("usr/local/cuda", "usr/local/cuda-*", "opt/cuda")
# nvml.h gives only its major version, so a function of the minor version is checked for.
_TRIAL = "".join(f"#include <{header}>\n" for header in _HEADERS) + (
    "using Newest = decltype(nvmlDeviceGetBBXTimeData_v1);\nCUpti_ActivityKernel13 record;\n"
)


@dataclass(frozen=True)
class HeaderSet:
    source: str
    folders: tuple[Path, ...]

    def find(self, header: str) -> Path | None:
        return next((f / header for f in self.folders if (f / header).is_file()), None)

    def __str__(self) -> str:
        return f"{', '.join(map(str, self.folders))} ({self.source})"


class HeadersNotFoundError(Exception):
    pass


def _toolkit(source: str, home: Path) -> HeaderSet:
    folders = [home / "include", home / "extras/CUPTI/include", *home.glob("targets/*/include")]
    return HeaderSet(source, tuple(f for f in folders if f.is_dir()) or (home / "include",))


def candidates(
    environment: Mapping[str, str], import_path: Sequence[str], root: Path = Path("/")
) -> Iterator[HeaderSet]:
    """Yield each set of folders that may hold the headers, in order of preference."""
    flagged = [
        Path(folder)
        for variable in ("CFLAGS", "CPPFLAGS", "CXXFLAGS")
        for folder in folders_in(environment, variable, "-I", "-isystem")
    ]
    if flagged:
        yield HeaderSet("-I in the compiler flags", tuple(flagged))
    # pip may spread the wheels over several folders of an isolated build.
    wheels = [Path(folder, "nvidia/cu13/include") for folder in import_path if folder]
    if installed := tuple(folder for folder in dict.fromkeys(wheels) if folder.is_dir()):
        yield HeaderSet("NVIDIA's wheels", installed)
    for variable in ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"):
        if environment.get(variable):
            yield _toolkit(variable, Path(environment[variable]))
    if nvcc := shutil.which("nvcc", path=environment.get("PATH", "")):
        yield _toolkit("nvcc", Path(nvcc).resolve().parent.parent)
    for pattern in _USUAL_TOOLKITS:
        for home in sorted(root.glob(pattern), reverse=True):
            yield _toolkit("a usual toolkit folder", home)


def _problem(headers: HeaderSet, compiler: str) -> str | None:
    if missing := [header for header in _HEADERS if not headers.find(header)]:
        return f"lacks {', '.join(missing)}"
    text = Path(str(headers.find("cuda.h"))).read_text(errors="replace")
    number = re.search(r"#\s*define\s+CUDA_VERSION\s+(\d+)", text)
    version = divmod(int(number[1]) // 10, 100) if number else (0, 0)
    if version < OLDEST:
        return "is of CUDA {}.{}, older than {}.{}".format(*version, *OLDEST)
    command = [*shlex.split(compiler), "-std=c++17", "-fsyntax-only", "-w", "-xc++", "-"]
    command += [f"-I{folder}" for folder in headers.folders]
    try:
        trial = subprocess.run(command, input=_TRIAL, capture_output=True, text=True, check=False)
    except FileNotFoundError:
        raise HeadersNotFoundError(
            f"The C++ compiler {compiler!r} was not found. Install g++, or set CXX."
        ) from None
    if trial.returncode == 0:
        return None
    errors = [line for line in trial.stderr.splitlines() if "error" in line]
    return f"does not compile: {errors[0] if errors else trial.stderr.strip()}"


def choose(
    environment: Mapping[str, str], import_path: Sequence[str], root: Path = Path("/")
) -> HeaderSet:
    """Return the first usable set, and print why each earlier one was skipped."""
    for headers in candidates(environment, import_path, root):
        problem = _problem(headers, environment.get("CXX") or "c++")
        if problem is None:
            print(f"pynvmlx: using the headers in {headers}")
            return headers
        print(f"pynvmlx: skipping {headers}: it {problem}")
    pinned = shlex.join(REQUIREMENTS)
    raise HeadersNotFoundError(
        "No usable NVIDIA headers were found. Build with pip's isolation, which fetches them, "
        f"or run: pip install {pinned}"
    )
