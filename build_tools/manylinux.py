"""Build manylinux wheels with no container: `python -m build_tools.manylinux WORK OUTPUT 3.12 ...`.

conda-forge gives the Pythons, and a compiler that links against an old glibc and libstdc++.
"""

import argparse
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from build_tools import variant, wheel_check

GLIBC = "2.28"
# The core is injected into any program, and uses the libstdc++ that the program has loaded. It must
# ask no more of it than manylinux promises, so the library that is linked against is old as well.
_GCC = "8.5"
_ROOT = Path(__file__).parent.parent
# They would put this machine's folders or its processor into a wheel that is meant for others.
_UNWANTED_VARIABLES = (
    *("CFLAGS", "CPPFLAGS", "CXXFLAGS", "LDFLAGS", "CPATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH"),
    *("LD_RUN_PATH", "CMAKE_ARGS", "PYTHONPATH", "PYNVMLX_WERROR", variant.SWITCH),
)


def _run(*words: str | Path, environment: dict[str, str] | None = None) -> None:
    command = list(map(str, words))
    if status := subprocess.run(command, env=environment, check=False).returncode:
        sys.exit(f"pynvmlx: `{shlex.join(command)}` ended with status {status}.")


def _conda_prefix(prefix: Path, *packages: str) -> Path:
    """Create a conda environment, unless a complete one with these packages exists."""
    stamp, wanted = prefix / ".packages", " ".join(packages)
    if stamp.exists() and stamp.read_text() == wanted:
        return prefix
    manager = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if manager is None:
        sys.exit(
            "pynvmlx: The compiler comes from conda-forge. Install micromamba, mamba or conda."
        )
    shutil.rmtree(prefix, ignore_errors=True)
    channel = "--override-channels", "--channel", "conda-forge"
    _run(manager, "create", "--quiet", "--yes", "--prefix", prefix, *channel, *packages)
    stamp.write_text(wanted)
    return prefix


def _compiling_environment(work: Path) -> dict[str, str]:
    machine = platform.machine()
    subdir = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}.get(machine)
    if sys.platform != "linux" or subdir is None:
        sys.exit("pynvmlx: manylinux wheels are built on Linux, on x86-64 or aarch64.")
    packages = [f"{name}={_GCC}" for name in (f"gxx_impl_{subdir}", "libstdcxx-ng", "libgcc-ng")]
    prefix = _conda_prefix(work / "compiler", *packages, f"sysroot_{subdir}={GLIBC}")
    compiler = prefix / f"bin/{machine}-conda-linux-gnu-g++"
    # This compiler makes whatever it links search the compiler's own folder at run time.
    specs = subprocess.check_output([compiler, "-dumpspecs"], text=True)
    (work / "specs").write_text(re.sub(r"%\{!static:-rpath [^}]*\}", "", specs))
    kept = {name: value for name, value in os.environ.items() if name not in _UNWANTED_VARIABLES}
    return kept | {"CXX": str(compiler), "LDFLAGS": shlex.quote(f"-specs={work / 'specs'}")}


def _wheel(python: Path, sdist: Path, environment: dict[str, str], output: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        plain, tagged = Path(scratch, "plain"), Path(scratch, "tagged")
        flags = "--quiet", "--no-deps", "--wheel-dir"
        _run(python, "-m", "pip", "wheel", *flags, plain, sdist, environment=environment)
        (built,) = plain.iterdir()
        tag = f"manylinux_{GLIBC.replace('.', '_')}_{platform.machine()}"
        flags = "--only-plat", "--plat", tag
        _run(sys.executable, "-m", "auditwheel", "repair", *flags, "--wheel-dir", tagged, built)
        (repaired,) = tagged.iterdir()
        if problems := wheel_check.problems(built, repaired):
            sys.exit("\n".join([f"pynvmlx: {repaired.name} is not fit to publish:", *problems]))
        print(f"pynvmlx: wrote {shutil.copy(repaired, output)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="keeps the compiler and the Pythons")
    parser.add_argument("output", type=Path, help="gets the sdist and the wheels")
    parser.add_argument("pythons", nargs="+", metavar="VERSION")
    arguments = parser.parse_args()
    work, output = arguments.work.resolve(), arguments.output.resolve()
    environment = _compiling_environment(work)
    with tempfile.TemporaryDirectory() as scratch:
        # Each wheel is built from the sdist, so nothing else that lies in the clone gets in.
        _run(sys.executable, "-m", "build", "--quiet", "--sdist", "--outdir", scratch, _ROOT)
        (sdist,) = Path(scratch).iterdir()
        flags = "--quiet", "--no-deps", "--wheel-dir", output
        pure = os.environ | {variant.SWITCH: "1"}
        _run(sys.executable, "-m", "pip", "wheel", *flags, sdist, environment=pure)
        shutil.copy(sdist, output)
        for version in arguments.pythons:
            abi = f"python_abi={version}=*_cp{version.replace('.', '')}"  # Not the free-threaded.
            prefix = _conda_prefix(work / f"python-{version}", f"python={version}", abi, "pip")
            _wheel(prefix / "bin/python", sdist, environment, output)


if __name__ == "__main__":
    main()
