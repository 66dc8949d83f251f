"""Replace the real NVML by the simulated one, for this process and its children."""

import contextlib
import ctypes
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from pynvmlx._base.errors import Error
from pynvmlx.testing._script import FOLDER, Script, render

_NAME = "libnvidia-ml.so.1"


class Driver:
    """Owns the script file. Every process rereads it as it grows."""

    def __init__(self, library: ctypes.CDLL, path: Path, script: Script) -> None:
        self.script = script
        self._library, self._path = library, path
        path.write_bytes(render(script))

    def append(self, changes: Script) -> None:
        self._check_open()
        with self._path.open("ab", buffering=0) as file:
            file.write(render(changes))

    def number(self, key: str) -> int:
        self._check_open()
        self._library.pynvmlx_simulated_number.restype = ctypes.c_int64
        return int(self._library.pynvmlx_simulated_number(key.encode()))

    def fields(self, function: str) -> list[str]:
        self._library.pynvmlx_simulated_fields.restype = ctypes.c_char_p
        names = self._library.pynvmlx_simulated_fields(function.encode()).decode()
        return list(dict.fromkeys(names.split()))

    def checked(self, function: str) -> str:
        if not isinstance(function, str):
            raise TypeError(f"function must be a C function's name, not {function!r}")
        if not (function.startswith("nvml") and function.isidentifier()) or not hasattr(
            self._library, function
        ):
            raise ValueError(f"NVML has no function {function!r}; give one as 'nvmlDeviceGetName'")
        return function

    def _check_open(self) -> None:
        if not self._path.exists():
            raise Error("This GPU's simulated_gpus block has ended.")


def _refuse_beside_another_nvml() -> None:
    for line in Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines():
        path = line.split(maxsplit=5)[-1]
        if "/libnvidia-ml.so" in path and Path(path) != (FOLDER / _NAME).resolve():
            raise Error(
                f"This process has already loaded {path}, and cannot change to the simulated NVML. "
                "Run the tests that simulate GPUs in a process of their own."
            )


def _set_variables(values: dict[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextlib.contextmanager
def simulated_driver(script: Script) -> Iterator[Driver]:
    _refuse_beside_another_nvml()
    # Once it is loaded, it is also what every other binding gets when it asks for NVML by name.
    library = ctypes.CDLL(str(FOLDER / _NAME))
    with tempfile.TemporaryDirectory(prefix="pynvmlx-simulated-") as temporary:
        folder = Path(temporary)
        (folder / _NAME).symlink_to((FOLDER / _NAME).resolve())
        driver = Driver(library, folder / "script", script)
        variables: dict[str, str | None] = {
            "PYNVMLX_SIMULATION": str(folder / "script"),
            "PYNVMLX_NVML_LIBRARY": str(FOLDER / _NAME),
            # A real CUDA driver would number other GPUs than these.
            "PYNVMLX_CUDA_LIBRARY": str(folder / "cuda-is-not-simulated"),
            "LD_LIBRARY_PATH": ":".join(filter(None, [temporary, os.getenv("LD_LIBRARY_PATH")])),
        }
        before = {name: os.environ.get(name) for name in variables}
        try:
            _set_variables(variables)
            library.pynvmlx_simulate(None)
            yield driver
        finally:
            _set_variables(before)
            library.pynvmlx_simulate(None)
