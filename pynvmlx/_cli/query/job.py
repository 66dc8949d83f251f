"""Run a query, from initializing NVML to writing the last row."""

import threading

from pynvmlx import nvml
from pynvmlx._base.errors import NVMLError
from pynvmlx._cli.query import gpus, rows, signals
from pynvmlx._cli.query.options import QueryOptions
from pynvmlx._cli.query.output import Output
from pynvmlx._cli.query.problems import OTHER_FAILURE, QueryError, remark
from pynvmlx._cli.query.ticks import Ticker

_TIMEOUT_S = 5.0  # After a signal, give up when nothing was written for this long.


class QueryJob:
    def __init__(self, request: QueryOptions) -> None:
        self._request = request
        self._ticker = Ticker(request.period_ns)
        self._output: Output | None = None
        self._waits_for = "the driver"
        self._status = 0
        self._error: BaseException | None = None

    def run(self, held: set[int]) -> int:
        """Run until done, or until a signal in `held` arrives. Return the exit status."""
        thread = threading.Thread(target=self._work, daemon=True)
        thread.start()
        is_signalled = signals.wait(held)
        self._ticker.stop()
        try:
            self._join(thread)
        finally:
            self._report_losses()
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
        """Skip GPUs that cannot be opened, and raise only if none can."""
        nvml.init()
        request, readers, errors = self._request, [], {}
        for index in gpus.choose(request.gpus):
            try:
                readers.append(request.reader(index, request.fields, request.has_units))
            except NVMLError as error:
                errors[index] = error
        if not readers:
            raise next(iter(errors.values()))
        for index, failure in errors.items():
            remark(f"GPU {index} is left out. {failure}")
            # A scheduler may deny access to other jobs' GPUs, which is not an error.
            if failure.status != nvml.ERROR_NO_PERMISSION or request.gpus:
                self._status = min(failure.status, OTHER_FAILURE)
        return readers

    def _log(self, readers: list[rows.RowReader]) -> None:
        # Open the file only now, so that an invalid request leaves an existing file unchanged.
        self._waits_for = "the file system"
        self._output = output = Output(self._request.filename, self._ticker.stop)
        self._waits_for = "the driver"
        try:
            if self._request.has_header:
                output.add(rows.header(self._request.fields))
            for _ in self._ticker:
                for reader in readers:
                    for line in reader.read().splitlines(keepends=True):
                        output.add(line)
        finally:
            output.close()
        if any(nvml.ERROR_GPU_IS_LOST in reader.faults for reader in readers):
            self._status = nvml.ERROR_GPU_IS_LOST

    def _lines_written(self) -> int:
        return self._output.lines_written if self._output else 0

    def _join(self, thread: threading.Thread) -> None:
        while thread.is_alive():
            before = self._lines_written()
            thread.join(_TIMEOUT_S)
            if thread.is_alive() and self._lines_written() == before:
                problem = f"Gave up waiting for {self._waits_for}."
                if self._output and (left := self._output.lines_taken - before):
                    problem = (
                        f"Gave up waiting for {self._output.name}: {left} lines are unwritten."
                    )
                raise QueryError(problem, OTHER_FAILURE)

    def _report_losses(self) -> None:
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
