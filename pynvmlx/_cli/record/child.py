"""Run the command with the signals, descriptors and environment that `record` was given."""

import contextlib
import errno
import os
import shutil
import signal
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn

from pynvmlx._cli.record import signals
from pynvmlx._cli.record.problems import NOT_EXECUTABLE, NOT_FOUND, StartError, remark

_IGNORED_BY_PYTHON = signal.SIGPIPE, signal.SIGXFSZ


class InheritedState(NamedTuple):
    """The process state that `record` started with, which the command must inherit."""

    blocked_signals: set[int]
    descriptors: set[int]


def _inheritable() -> set[int]:
    found = set()
    for number in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):  # The descriptor of the listing is already closed.
            found |= {number} if os.get_inheritable(number) else set()
    return found


def take_over() -> InheritedState:
    """Call it before any library starts a thread or opens a file."""
    return InheritedState(signals.hold(), _inheritable())


def find(name: str) -> str:
    if found := shutil.which(name):
        return found
    if found := name if os.sep in name and os.path.exists(name) else shutil.which(name, os.F_OK):
        raise StartError(f"{found} is not an executable file.", NOT_EXECUTABLE)
    hint = f" If it is the one in this folder, write ./{name}." if os.path.isfile(name) else ""
    raise StartError(f"The command {name!r} was not found.{hint}", NOT_FOUND)


def own_environment() -> dict[str, str]:
    """Return the environment without the LC_CTYPE that Python adds in the C locale."""
    environment = dict(os.environ)
    with contextlib.suppress(OSError):
        given = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
        environment.pop("LC_CTYPE", None)
        for name, _, value in (entry.partition("=") for entry in given):
            if name == "LC_CTYPE":
                environment[name] = value
    return environment


def _exec(
    program: str, words: Sequence[str], environment: Mapping[str, str], given: InheritedState
) -> NoReturn:
    status = NOT_EXECUTABLE
    try:
        for number in _inheritable() - given.descriptors:
            os.close(number)
        for number in _IGNORED_BY_PYTHON:
            signal.signal(number, signal.SIG_DFL)
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, given.blocked_signals)
        try:
            os.execve(program, list(words), environment)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            os.execve("/bin/sh", ["sh", program, *words[1:]], environment)  # As a shell does.
    except OSError as error:
        remark(f"{program} cannot be run: {error.strerror}.")
        status = NOT_FOUND if error.errno == errno.ENOENT else NOT_EXECUTABLE
    finally:
        os._exit(status)


def run(
    program: str, words: Sequence[str], environment: Mapping[str, str], given: InheritedState
) -> signals.Ending:
    ignores_children = signal.signal(signal.SIGCHLD, signal.SIG_DFL) == signal.SIG_IGN
    if (child := signals.fork()) == 0:
        if ignores_children:
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        _exec(program, words, environment, given)
    # Close our copies, so that the other end of a pipe sees it when the command closes its copy.
    with open(os.devnull, "r+b") as nothing:
        for number in given.descriptors - {2}:
            os.dup2(nothing.fileno(), number, inheritable=False)
    return signals.Relay(child, " ".join(words)).wait()
