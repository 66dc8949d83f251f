"""Name the addresses of one executable or library."""

import os
import re
import stat
from collections.abc import Iterator

from pynvmlx._base.secrets import mask_source
from pynvmlx._model import frames as _frames
from pynvmlx._model.frames import Frame
from pynvmlx._symbols import names, ownership, tools
from pynvmlx._symbols.elf import Elf
from pynvmlx._symbols.kernels import Kernels
from pynvmlx._symbols.tools import Call, NoAnswerError

_MOST_SOURCE_BYTES = 2**24
_LONGEST_LINE = 400
_FORTRAN_FILE = re.compile(r"\.(f|for|ftn|f[0-9]{2}|cuf)$", re.IGNORECASE)
_WHERE_IT_RAN = "Read the recording where the program ran, and export it there as one .pnx"
_INLINED = "(inlined)"
_GFORTRAN_START = "_gfortran_set_options"


def _regular(path: str) -> os.stat_result:
    """Opening a pipe or a device could block, or have an effect."""
    if not os.path.isabs(path) or not stat.S_ISREG((status := os.stat(path)).st_mode):
        raise ValueError("not a regular file")
    return status


class Module:
    """Raises NoAnswerError unless the file is the one that ran, and a symboliser reads it."""

    def __init__(
        self,
        path: str,
        build_id: str,
        addresses: list[int],
        unchanged_since_ns: int | None,
        deadline: float,
    ) -> None:
        self._path, self._build_id = path, build_id
        try:
            self._status = _regular(path)
            with open(path, "rb") as file:
                elf = Elf(file)
                self._check_identity(elf.build_id(), unchanged_since_ns)
                self._symbols = elf.symbols_at(addresses)
                self._kernels = Kernels(elf)
                self._has_main_program = names.FORTRAN_MAIN in elf.symbols_with(names.FORTRAN_MAIN)
                self._is_fortran = self._has_main_program or bool(elf.symbols_with(_GFORTRAN_START))
        except (OSError, ValueError):
            raise NoAnswerError(f"it cannot be read here. {_WHERE_IT_RAN}") from None
        self._answer = tools.ask(path, addresses, deadline)
        self._is_library = ownership.is_library(path)
        self._sources: dict[str, list[bytes]] = {}
        #: What its frames lack, and the cure.
        self.notes: dict[str, None] = {}

    def _check_identity(self, build_id: str, unchanged_since_ns: int | None) -> None:
        if build_id != self._build_id.lower():
            raise NoAnswerError("the file here is another build. Restore it, or record again")
        if not build_id and self._status.st_ctime_ns > (unchanged_since_ns or -1):
            raise NoAnswerError(
                "it has no build id, and may have changed since. Link it with -Wl,--build-id"
            )

    def _note(self, lack: str) -> None:
        if not self._is_library:
            self.notes[f"Some frames in {self._path} {lack}."] = None

    def _line(self, call: Call) -> str | None:
        if call.file not in self._sources:
            self._sources[call.file] = []
            try:
                status = _regular(call.file)
                is_as_built = status.st_mtime_ns <= self._status.st_mtime_ns
                if is_as_built and status.st_size <= _MOST_SOURCE_BYTES:
                    with open(call.file, "rb") as file:
                        self._sources[call.file] = file.read(status.st_size).splitlines()
            except (OSError, ValueError):
                pass
        lines = self._sources[call.file]
        if not 0 < call.line <= len(lines):
            return None
        text = lines[call.line - 1].decode("utf-8-sig", "replace").strip()
        return mask_source(text)[:_LONGEST_LINE]

    def _calls(self, address: int) -> list[Call]:
        """Innermost first, and only as far as they can be trusted."""
        calls = self._answer.calls[address]
        has_debug_information = any(call.file for call in calls)
        # Else the name is that of the nearest symbol, which in a stripped file is another's.
        if not (calls[-1].function and (has_debug_information or address in self._symbols)):
            return []
        calls = [self._readable(call) for call in calls]
        if self._answer.is_from_binutils:
            first = calls[0]
            # For an inlined function with no mangled name, it gives that of the outermost.
            if calls[1:] and names.identifier(first.function) == names.identifier(calls[-1][0]):
                calls[0] = first = first._replace(function=_INLINED)
            if first.file.endswith(".cudafe1.cpp"):  # Its unit's first file, for the second.
                calls[0] = Call(first.function, "", -1)
                self._note("have no line, as addr2line misread it. Install elfutils or LLVM")
        if self._is_fortran and not self._has_main_program and calls[-1].function == "main":
            return self._with_main_program(calls)
        return calls

    @staticmethod
    def _with_main_program(calls: list[Call]) -> list[Call]:
        """It was inlined into the compiler's `main`, which only debug information tells."""
        return calls if calls[1:] else [calls[0]._replace(function=names.MAIN_PROGRAM)]

    def _readable(self, call: Call) -> Call:
        is_fortran = bool(_FORTRAN_FILE.search(call.file)) if call.file else self._is_fortran
        function = names.readable(call.function, is_fortran=is_fortran) or _INLINED
        # Nothing but their lines tells inlined lambdas apart.
        is_nameless = function == "operator()" and call.first_line < 0
        return Call(function, call.file, call.line, call.line if is_nameless else call.first_line)

    def _is_kernel_stub(self, address: int, calls: list[Call], at: int) -> bool:
        if at > 0:
            is_stub = ownership.is_generated(*calls[at - 1][:2])
            return is_stub and "__nv_hdl" not in calls[at - 1].function
        if len(calls) == 1:
            return self._kernels.has_symbol(self._symbols.get(address, ""))
        if calls[0].function == _INLINED:
            return "__global__" in (self._line(calls[0]) or "")
        return names.identifier(calls[0].function) in self._kernels.identifiers

    def _frames(self, address: int, keeps_source: bool) -> Iterator[Frame]:
        unknown = _frames.at((self._path, self._build_id, address))
        calls = self._calls(address)
        if not calls:
            self._note("are shown as addresses, as it is stripped. Keep its symbols, and use -g")
            yield unknown
        for at, call in enumerate(calls):
            symbol = self._symbols.get(address, "") if at == len(calls) - 1 else ""
            is_user = (
                not self._is_library
                and ownership.is_own(call.function, call.file, symbol)
                and not self._is_kernel_stub(address, calls, at)
                and not (self._is_fortran and call.function == "main")
            )
            if is_user and not any(said.file for said in self._answer.calls[address]):
                self._note("have no file and line. Compile it with -g")
            source = self._line(call) if is_user and keeps_source else None
            yield unknown._replace(**call._asdict(), is_user=is_user, source=source)

    def frames(self, address: int, *, keeps_source: bool) -> list[Frame]:
        """Outermost first."""
        return list(self._frames(address, keeps_source))[::-1][: _frames.MOST_INLINED]
