"""Run the command as if nothing stood between it and whoever started us."""

import contextlib
import ctypes
import errno
import os
import resource
import shutil
import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from pynvmlx._record.problems import NOT_EXECUTABLE, NOT_FOUND, StartError, remark

# The terminal stops a background job that uses it, and has to stop us with it.
_LEFT_ALONE = {signal.SIGKILL, signal.SIGSTOP, signal.SIGTTIN, signal.SIGTTOU}
_HELD = signal.valid_signals() - _LEFT_ALONE
_IGNORED_BY_PYTHON = signal.SIGPIPE, signal.SIGXFSZ
_SET_PARENT_DEATH_SIGNAL = 1
# A scheduler signals a job's processes one after another.
_GRACE_S = 0.05


def find(name: str) -> str:
    if found := shutil.which(name):
        return found
    if os.sep in name and os.path.exists(name):
        raise StartError(f"{name} is not an executable file.", NOT_EXECUTABLE)
    hint = f" If it is the one in this folder, write ./{name}." if os.path.isfile(name) else ""
    raise StartError(f"The command {name!r} was not found.{hint}", NOT_FOUND)


def own_environment() -> dict[str, str]:
    """Without the locale that Python sets for itself where it finds none."""
    environment = dict(os.environ)
    with contextlib.suppress(OSError):
        given = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
        environment.pop("LC_CTYPE", None)
        for name, _, value in (entry.partition("=") for entry in given):
            if name == "LC_CTYPE":
                environment[name] = value
    return environment


def hold_signals() -> set[int]:
    """Call it before any library starts a thread. It returns those that were blocked before."""
    return set(signal.pthread_sigmask(signal.SIG_BLOCK, _HELD))


def _fork() -> int:
    """Killing us is the one signal that we cannot pass on, so the kernel is asked to."""
    parent, prctl = os.getpid(), ctypes.CDLL(None).prctl
    if (child := os.fork()) == 0:
        prctl(_SET_PARENT_DEATH_SIGNAL, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() != parent:
            os._exit(1)
    return child


class _Witness:
    """A bystander in our process group, which tells whether a signal went to the whole job.

    Ctrl-C and a scheduler's signals reach the command by themselves. Passing them on as well would
    look like a second, impatient one, and abort the checkpoint that the first has started.
    """

    def __init__(self) -> None:
        self._pid = _fork()
        if self._pid == 0:
            try:  # Under our own name, `pkill pynvmlx` would pass for a signal to the whole job.
                os.closerange(0, 3)
                os.execvp("sleep", ["sleep", "2147483647"])
            finally:
                os._exit(1)

    def dismiss(self) -> set[int]:
        """The signals that it was sent. It blocks them all, so they are still pending."""
        pending = 0
        with contextlib.suppress(OSError):
            for line in Path(f"/proc/{self._pid}/status").read_text().splitlines():
                if line.startswith(("SigPnd:", "ShdPnd:")):
                    pending |= int(line.split()[1], 16)
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)
        return {number for number in _HELD if pending >> number - 1 & 1}


def _become(
    program: str, words: Sequence[str], environment: Mapping[str, str], blocked: set[int]
) -> NoReturn:
    status = NOT_EXECUTABLE
    try:
        for number in _IGNORED_BY_PYTHON:
            signal.signal(number, signal.SIG_DFL)
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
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


def _pending() -> list[int]:
    numbers = []
    while received := signal.sigtimedwait(_HELD - {signal.SIGCHLD}, 0):
        numbers.append(received.si_signo)
    return numbers


def _stop_as_asked() -> None:
    signal.raise_signal(signal.SIGTSTP)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTSTP})
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTSTP})


def run(
    program: str, words: Sequence[str], environment: Mapping[str, str], blocked: set[int]
) -> int:
    """Wait for the command, and pass signals on to it. A negative status is a signal's number."""
    ignores_children = signal.signal(signal.SIGCHLD, signal.SIG_DFL) == signal.SIG_IGN
    if (child := _fork()) == 0:
        if ignores_children:
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        _become(program, words, environment, blocked)
    witness = _Witness()
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        if (first := signal.sigwait(_HELD)) == signal.SIGCHLD:
            continue
        time.sleep(_GRACE_S)
        # `timeout` sends one signal twice, to us and to the group, so each counts once.
        numbers = dict.fromkeys([first, *_pending()])
        witness, seen = _Witness(), witness.dismiss()
        has_left_group = os.getpgid(child) != os.getpgrp()
        for number in numbers:
            if number not in seen or has_left_group:
                with contextlib.suppress(PermissionError):
                    os.kill(child, number)
        if signal.SIGTSTP in numbers:
            _stop_as_asked()
    witness.dismiss()
    _pending()  # They were meant for the command.
    return os.waitstatus_to_exitcode(ended[1])


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Once the command has ended, a request to end raises KeyboardInterrupt."""
    requests = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
    for number in requests:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, requests)
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_BLOCK, requests)


def end_like(status: int) -> int:
    """Die of the signal that the command died of, or else return its status."""
    if status >= 0:
        return status
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Ours would replace the command's core dump.
    if -status != signal.SIGKILL:
        signal.signal(-status, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {-status})
    signal.raise_signal(-status)
    return 128 - status
