"""Run a test's code in a process of its own: a library is loaded once, and faults are for good."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pynvmlx

TESTS = Path(__file__).parent.parent
PACKAGE = Path(pynvmlx.__file__).parent
_PRELUDE = "import os, sys, time, warnings\nimport pynvmlx\n"


def environment(**changes):
    """This process's, with the package and `support` importable. None removes a variable."""
    path = [str(Path(pynvmlx.__file__).parent.parent), str(TESTS), os.environ.get("PYTHONPATH")]
    merged = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, path))}
    merged |= {"NVTX_INJECTION64_PATH": None, "PYTHONUNBUFFERED": None} | changes
    return {name: str(value) for name, value in merged.items() if value is not None}


def start(code, *, cwd=None, **changes):
    return subprocess.Popen(
        [sys.executable, "-X", "faulthandler", "-c", _PRELUDE + textwrap.dedent(code)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        cwd=cwd or TESTS,
        env=environment(**changes),
    )


def finish(child, *, status=0, timeout=120):
    try:
        output, errors = child.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        child.terminate()
        child.kill()
        raise AssertionError(f"the child hung:\n{child.communicate()}") from None
    assert child.returncode == status, f"status {child.returncode}\n{output}\n{errors}"
    return subprocess.CompletedProcess(child.args, status, output, errors)


def run(code, *, status=0, timeout=120, **options):
    """The code may assert; it fails the test unless it ends with `status`."""
    return finish(start(code, **options), status=status, timeout=timeout)


def command(*arguments, status=0, **options):
    code = f"from pynvmlx._cli import main; sys.exit(main({arguments!r}))"
    return run(code, status=status, **options)


def compile_c(source, output, *flags):
    command = [os.environ.get("CC", "cc"), "-shared", "-fPIC", "-o", output, "-xc", "-", *flags]
    subprocess.run(list(map(str, command)), input=source, text=True, check=True)
    return output


def compile_with_nvidia_headers(source, output):
    from build_tools import headers  # Not importable where the GPU checks run.

    folders = headers.choose(os.environ, sys.path).folders
    return compile_c(source, output, *(f"-I{folder}" for folder in folders))


def stripped(folder):
    compiled = shutil.ignore_patterns("*.so", "*.so.*", "*.pyx", "*.px[di]", "*.h")
    shutil.copytree(PACKAGE, folder / "pynvmlx", ignore=compiled)
    return folder
