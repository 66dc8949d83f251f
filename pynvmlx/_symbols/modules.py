"""Symbolize the addresses of one executable or shared library."""

import os
import re
import stat
from collections.abc import Iterator

from pynvmlx._base.secrets import mask_source
from pynvmlx._model import frames
from pynvmlx._model.frames import Frame
from pynvmlx._symbols import names, symbolizers, user_code
from pynvmlx._symbols.elf import Elf
from pynvmlx._symbols.kernel_stubs import KernelStubs
from pynvmlx._symbols.symbolizers import Call, SymbolizeError

_MAX_SOURCE_BYTES = 2**24
_MAX_LINE_LENGTH = 400
_FORTRAN_FILE = re.compile(r"\.(f|for|ftn|f[0-9]{2}|cuf)$", re.IGNORECASE)
_WHERE_IT_RAN = "On the machine where the program ran, export the recording as one .pnx file"
_INLINED = "(inlined)"
_GFORTRAN_START = "_gfortran_set_options"


def _regular(path: str) -> os.stat_result:
    """Accept only regular files, since opening a pipe or device can block or have side effects."""
    if not os.path.isabs(path) or not stat.S_ISREG((status := os.stat(path)).st_mode):
        raise ValueError("not a regular file")
    return status


class Module:
    """Raises SymbolizeError if the file is not the one that ran, or no symbolizer can read it."""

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
                self._kernels = KernelStubs(elf)
                self._has_main_program = names.FORTRAN_MAIN in elf.symbols_with(names.FORTRAN_MAIN)
                self._is_fortran = self._has_main_program or bool(elf.symbols_with(_GFORTRAN_START))
        except (OSError, ValueError):
            raise SymbolizeError(f"it cannot be read here. {_WHERE_IT_RAN}") from None
        self._symbolized = symbolizers.symbolize(path, addresses, deadline)
        self._is_library = user_code.is_library(path)
        self._sources: dict[str, list[bytes]] = {}
        #: What the frames lack, and how to get it.
        self.notes: dict[str, None] = {}

    def _check_identity(self, build_id: str, unchanged_since_ns: int | None) -> None:
        if build_id != self._build_id.lower():
            raise SymbolizeError("the file here is another build. Restore it, or record again")
        if not build_id and self._status.st_ctime_ns > (unchanged_since_ns or -1):
            raise SymbolizeError(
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
                if is_as_built and status.st_size <= _MAX_SOURCE_BYTES:
                    with open(call.file, "rb") as file:
                        self._sources[call.file] = file.read(status.st_size).splitlines()
            except (OSError, ValueError):
                pass
        lines = self._sources[call.file]
        if not 0 < call.line <= len(lines):
            return None
        text = lines[call.line - 1].decode("utf-8-sig", "replace").strip()
        return mask_source(text)[:_MAX_LINE_LENGTH]

    def _calls(self, address: int) -> list[Call]:
        """Return the calls at an address, innermost first, without what cannot be trusted."""
        calls = self._symbolized.calls[address]
        has_debug_information = any(call.file for call in calls)
        # With no debug information and no symbol around the address, the symbolizer gives the
        # nearest symbol, which is wrong in a stripped file.
        if not (calls[-1].function and (has_debug_information or address in self._symbols)):
            return []
        calls = [self._readable(call) for call in calls]
        if self._symbolized.is_from_binutils:
            first = calls[0]
            # For an inlined function with no mangled name, addr2line repeats the outermost name.
            if calls[1:] and names.identifier(first.function) == names.identifier(calls[-1][0]):
                calls[0] = first = first._replace(function=_INLINED)
            if first.file.endswith(".cudafe1.cpp"):  # It confuses the first two files of a unit.
                calls[0] = Call(first.function, "", -1)
                self._note(
                    "have no line, because addr2line misread the file. Install elfutils or LLVM"
                )
        # Without debug information, an inlined main program looks like the compiler's `main`.
        is_only_main = len(calls) == 1 and calls[0].function == "main"
        if is_only_main and self._is_fortran and not self._has_main_program:
            return [calls[0]._replace(function=names.MAIN_PROGRAM)]
        return calls

    def _readable(self, call: Call) -> Call:
        is_fortran = bool(_FORTRAN_FILE.search(call.file)) if call.file else self._is_fortran
        function = names.readable(call.function, is_fortran=is_fortran) or _INLINED
        # Inlined lambdas can be told apart only by their lines.
        is_nameless = function == "operator()" and call.first_line < 0
        return Call(function, call.file, call.line, call.line if is_nameless else call.first_line)

    def _is_kernel_stub(self, address: int, calls: list[Call], at: int) -> bool:
        if at > 0:
            is_stub = user_code.is_generated(*calls[at - 1][:2])
            return is_stub and "__nv_hdl" not in calls[at - 1].function
        if len(calls) == 1:
            return self._kernels.has_symbol(self._symbols.get(address, ""))
        if calls[0].function == _INLINED:
            return "__global__" in (self._line(calls[0]) or "")
        return names.identifier(calls[0].function) in self._kernels.identifiers

    def _frames(self, address: int, keeps_source: bool) -> Iterator[Frame]:
        unknown = frames.at((self._path, self._build_id, address))
        calls = self._calls(address)
        if not calls:
            self._note("are shown as addresses, because it is stripped. Build it with -g")
            yield unknown
        for at, call in enumerate(calls):
            symbol = self._symbols.get(address, "") if at == len(calls) - 1 else ""
            is_user = (
                not self._is_library
                and user_code.is_user_function(call.function, call.file, symbol)
                and not self._is_kernel_stub(address, calls, at)
                and not (self._is_fortran and call.function == "main")
            )
            if is_user and not any(each.file for each in self._symbolized.calls[address]):
                self._note("have no file and line. Compile it with -g")
            source = self._line(call) if is_user and keeps_source else None
            yield unknown._replace(**call._asdict(), is_user=is_user, source=source)

    def frames(self, address: int, *, keeps_source: bool) -> list[Frame]:
        """Return the frames at an address, outermost first."""
        return list(self._frames(address, keeps_source))[::-1][: frames.MOST_INLINED]
