"""`pynvmlx view`: serve a recording's page, for a browser here or at the other end of `ssh -L`."""

import argparse
import contextlib
import socket
import sys

from pynvmlx._cli import pages
from pynvmlx._report.html import serving


def run(arguments: argparse.Namespace) -> int:
    with serving.listen(pages.render(arguments), arguments.port) as server:
        tunnel = f"ssh -N -L {server.port}:127.0.0.1:{server.port} {socket.gethostname()}"
        print(
            f"Open this address; Ctrl-C stops. From another machine, first run: {tunnel}",
            file=sys.stderr,
        )
        with contextlib.suppress(KeyboardInterrupt):
            print(server.address, flush=True)
            server.serve_forever()
    return 0
