"""`pynvmlx view`: serve a recording's page, for a browser here or at the other end of `ssh -L`."""

import argparse
import contextlib
import copy
import socket
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

from pynvmlx._base.errors import Error
from pynvmlx._cli import reading
from pynvmlx._formats.pnx.sources import recording_files
from pynvmlx._model.batches import Batches
from pynvmlx._model.losses import LossReporter
from pynvmlx._report.html import render, serving

#: The page of a running job is loaded again this often, or less often if that takes long.
_REFRESH_S, _REFRESH_OVER_RENDERING = 30, 10


class _Page:
    """While the job runs, the page is made anew for each request that finds more in its files."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self._arguments, self._lock = arguments, threading.Lock()
        self._folders = [path for path in map(Path, arguments.recording) if path.is_dir()]
        with reading.progress() as follow:
            self.remarks = self._render(follow)

    def _sizes(self) -> list[tuple[Path, int]]:
        return [
            (path, path.stat().st_size)
            for folder in self._folders
            for path in recording_files(folder)
        ]

    def _render(self, follow: Callable[[Batches], Batches]) -> list[str]:
        start, sizes, arguments = time.monotonic(), self._sizes(), copy.copy(self._arguments)
        reading.narrow_to_steps(arguments, follow)
        recording = reading.open_recording(arguments)
        page = render(follow(recording), **reading.page_options(arguments))
        job, seconds = recording.metadata.job, time.monotonic() - start
        self._html, self._rendered_sizes, self._refresh_s = page.html, sizes, None
        if self._folders and job and job.status is None:
            self._refresh_s = max(_REFRESH_S, round(_REFRESH_OVER_RENDERING * seconds))
        return page.remarks

    def current(self) -> tuple[bytes, int | None]:
        with self._lock:
            try:
                if self._refresh_s and self._sizes() != self._rendered_sizes:
                    self._render(lambda batches: batches)
            except (Error, OSError) as error:
                print(f"pynvmlx: The page is not up to date: {error}", file=sys.stderr)
            return self._html, self._refresh_s


def run(arguments: argparse.Namespace) -> int:
    page = _Page(arguments)
    LossReporter().report({}, page.remarks)
    with serving.listen(page.current, arguments.port) as server:
        tunnel = f"ssh -N -L {server.port}:127.0.0.1:{server.port} {socket.gethostname()}"
        print(
            f"Open this address; Ctrl-C stops. From another machine, first run: {tunnel}",
            file=sys.stderr,
        )
        with contextlib.suppress(KeyboardInterrupt):
            print(server.address, flush=True)
            server.serve_forever()
    return 0
