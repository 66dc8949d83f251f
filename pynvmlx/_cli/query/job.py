"""Carry a request out, from starting NVML to the last row."""

import threading

from pynvmlx import nvml
from pynvmlx._base.errors import NVMLError
from pynvmlx._cli.query import gpus, rows, signals
from pynvmlx._cli.query.options import Request
from pynvmlx._cli.query.output import Output
from pynvmlx._cli.query.problems import OTHER_FAILURE, QueryError, remark
from pynvmlx._cli.query.ticks import Ticker

_PATIENCE_S = 5.0  # After a signal, how long to wait while nothing gets written.


class Job:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._ticker = Ticker(request.period_ns)
        self._output: Output | None = None
        self._waits_for = "the driver"
        self._status = 0
        self._error: BaseException | None = None

    def run(self, held: set[int]) -> int:
        """Work until done, or until one of the held signals comes. Returns the exit status."""
        thread = threading.Thread(target=self._work, daemon=True)
        thread.start()
        is_signalled = signals.wait(held)
        self._ticker.stop()
        try:
            self._join(thread)
        finally:
            self._tell_losses()
        if self._error:
            raise self._error
        return 0 if is_signalled else self._status

    def _work(self) -> None:
        try:
            self._log(self._readers())
        except BaseException as error:
            self._error = error
        signals.wake()

    def _readers(self) -> list[rows.RowReader]:
        """A GPU that cannot be reached is left out, unless all are."""
        nvml.init()
        request, readers, errors = self._request, [], {}
        for index in gpus.choose(request.gpus):
            try:
                readers.append(rows.RowReader(index, request.fields, request.has_units))
            except NVMLError as error:
                errors[index] = error
        if not readers:
            raise next(iter(errors.values()))
        for index, failure in errors.items():
            remark(f"GPU {index} is left out. {failure}")
            # Other jobs' GPUs may be closed to this one, which is no fault.
            if failure.status != nvml.ERROR_NO_PERMISSION or request.gpus:
                self._status = min(failure.status, OTHER_FAILURE)
        return readers

    def _log(self, readers: list[rows.RowReader]) -> None:
        # Only now, so that a request that cannot be met leaves an existing file as it was.
        self._waits_for = "the file system"
        self._output = output = Output(self._request.filename, self._ticker.stop)
        self._waits_for = "the driver"
        try:
            if self._request.has_header:
                output.add(rows.header(self._request.fields))
            for _ in self._ticker:
                for reader in readers:
                    output.add(reader.read())
        finally:
            output.close()
        if any(nvml.ERROR_GPU_IS_LOST in reader.faults for reader in readers):
            self._status = nvml.ERROR_GPU_IS_LOST

    def _lines_written(self) -> int:
        return self._output.lines_written if self._output else 0

    def _join(self, thread: threading.Thread) -> None:
        while thread.is_alive():
            before = self._lines_written()
            thread.join(_PATIENCE_S)
            if thread.is_alive() and self._lines_written() == before:
                problem = f"Gave up waiting for {self._waits_for}."
                if self._output and (left := self._output.lines_taken - before):
                    problem = (
                        f"Gave up waiting for {self._output.name}: {left} lines are unwritten."
                    )
                raise QueryError(problem, OTHER_FAILURE)

    def _tell_losses(self) -> None:
        if isinstance(self._error, BrokenPipeError):
            return
        if missed := self._ticker.missed:
            remark(
                f"{missed} of {missed + self._ticker.kept} ticks were missed and have no row. "
                "A longer period or fewer fields would help."
            )
        if self._output and self._output.lines_dropped:
            dropped, name = self._output.lines_dropped, self._output.name
            remark(f"{dropped} rows were dropped, because {name} did not keep up.")
