"""`pynvmlx view`: serve a recording's page, for a browser here or at the other end of `ssh -L`."""

import argparse
import contextlib
import socket
import sys

from pynvmlx._cli import reading
from pynvmlx._model.losses import LossReporter
from pynvmlx._report.html import render, serving


def run(arguments: argparse.Namespace) -> int:
    with reading.progress() as follow:
        reading.narrow_to_steps(arguments, follow)
        recording = reading.open_recording(arguments)
        page = render(follow(recording), **reading.page_options(arguments))
    LossReporter().report({}, page.remarks)
    with serving.listen(page.html, arguments.port) as server:
        tunnel = f"ssh -N -L {server.port}:127.0.0.1:{server.port} {socket.gethostname()}"
        print(
            f"Open this address; Ctrl-C stops. From another machine, first run: {tunnel}",
            file=sys.stderr,
        )
        with contextlib.suppress(KeyboardInterrupt):
            print(server.address, flush=True)
            server.serve_forever()
    return 0
