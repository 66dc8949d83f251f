"""Write rows on a separate thread, so that a slow file or pipe does not delay sampling."""

import contextlib
import os
import queue
import select
import sys
import threading
from collections.abc import Callable

from pynvmlx._cli.query.problems import OTHER_FAILURE, QueryError

_MAX_QUEUED_BYTES = 64 * 2**20
_PAUSE_S = 0.05  # Between writes. A row that comes after a longer silence is written at once.


def _open(filename: str | None) -> int:
    if filename is None:
        if sys.stdout is None:
            raise QueryError("Standard output is closed. Name a file with -f.", OTHER_FAILURE)
        return sys.stdout.fileno()
    try:
        return os.open(filename, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
    except OSError as error:
        raise QueryError(f"Cannot create {filename!r}: {error.strerror}.", OTHER_FAILURE) from None


class Output:
    def __init__(self, filename: str | None, on_failure: Callable[[], None]) -> None:
        self.name = "standard output" if filename is None else repr(filename)
        self.lines_taken = self.lines_written = self.lines_dropped = 0
        self._bytes_taken = self._bytes_written = 0
        self._descriptor, self._is_ours = _open(filename), filename is not None
        self._waiting: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._is_closing = threading.Event()
        self._failure: OSError | None = None
        self._on_failure = on_failure
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def add(self, line: str) -> None:
        """Queue a line without blocking. If the queue is full, count the line and drop it."""
        if self._bytes_taken - self._bytes_written > _MAX_QUEUED_BYTES:
            self.lines_dropped += 1
            return
        data = line.encode()
        self._bytes_taken += len(data)
        self.lines_taken += 1
        self._waiting.put(data)

    def close(self) -> None:
        """Wait until every line is written, and raise any write error."""
        self._waiting.put(b"")
        self._is_closing.set()
        self._thread.join()
        if isinstance(self._failure, BrokenPipeError):
            raise self._failure
        if self._failure:
            raise QueryError(
                f"Cannot write to {self.name}: {self._failure.strerror}. "
                f"It holds the first {self.lines_written} lines.",
                OTHER_FAILURE,
            )

    def _run(self) -> None:
        try:
            while self._write_waiting():
                self._is_closing.wait(_PAUSE_S)
            if self._is_ours:
                os.close(self._descriptor)  # A network file system may fail only now.
        except OSError as error:
            self._failure = error
            self._on_failure()

    def _write_waiting(self) -> bool:
        """Return False after the last line. Writes of up to PIPE_BUF bytes to a pipe are atomic."""
        lines = [self._waiting.get()]
        size = len(lines[0])
        for _ in range(self._waiting.qsize()):
            line = self._waiting.get()
            if size + len(line) > select.PIPE_BUF:
                self._write(lines)
                lines, size = [], 0
            lines.append(line)
            size += len(line)
        self._write(lines)
        return lines[-1] != b""

    def _write(self, lines: list[bytes]) -> None:
        data, done = b"".join(lines), 0
        try:
            while done < len(data):
                try:
                    done += os.write(self._descriptor, data[done:])
                except BlockingIOError:  # Whoever shares the descriptor made it non-blocking.
                    select.select([], [self._descriptor], [])
        finally:
            whole = data.rfind(b"\n", 0, done) + 1
            self._bytes_written += whole
            self.lines_written += data.count(b"\n", 0, whole)
            if whole < done and self._is_ours:
                with contextlib.suppress(OSError):  # Half a number would read as another number.
                    os.ftruncate(self._descriptor, self._bytes_written)
