"""`pynvmlx query`: print what `nvidia-smi --query-gpu` prints, given the same flags."""

import argparse

from pynvmlx._base.errors import LibraryNotFoundError, NVMLError
from pynvmlx._cli.query import signals


def run(arguments: argparse.Namespace) -> int:
    held = signals.hold()  # Before the slow imports, as a script may stop us right away.
    from pynvmlx._cli.query import job, options, problems

    try:
        request = options.parse(arguments.words)
        if isinstance(request, str):
            print(request, end="")
            return 0
        return job.QueryJob(request).run(held)
    except (problems.QueryError, NVMLError) as error:
        problems.remark(str(error))
        return min(error.status, problems.OTHER_FAILURE)
    except LibraryNotFoundError as error:
        problems.remark(str(error))
        return problems.NO_LIBRARY
