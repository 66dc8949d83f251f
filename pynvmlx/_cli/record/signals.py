"""Pass signals on to the command, so that it gets each just once, and end as it did."""

import contextlib
import ctypes
import os
import resource
import signal
import time
from collections.abc import Iterator
from pathlib import Path

# The terminal stops a background job that uses it, and has to stop us with it.
_LEFT_ALONE = {signal.SIGKILL, signal.SIGSTOP, signal.SIGTTIN, signal.SIGTTOU}
_HELD = signal.valid_signals() - _LEFT_ALONE
_STOP_AND_GO = {signal.SIGTSTP, signal.SIGCONT}
_SET_PARENT_DEATH_SIGNAL = 1
# A scheduler signals a job's processes one after another.
_GRACE_S = 0.05
_WITNESS_CHECK_S = 0.5


def hold() -> set[int]:
    """Call it before any library starts a thread. It returns those that were blocked before."""
    return set(signal.pthread_sigmask(signal.SIG_BLOCK, _HELD))


def fork() -> int:
    """Killing us is the one signal that we cannot pass on, so the kernel is asked to."""
    parent, prctl = os.getpid(), ctypes.CDLL(None).prctl
    if (child := os.fork()) == 0:
        prctl(_SET_PARENT_DEATH_SIGNAL, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() != parent:
            os._exit(1)
    return child


class _Witness:
    """A bystander in our process group, which tells whether a signal went to the command too.

    Ctrl-C and a scheduler's signals reach the command by themselves. Passing them on as well would
    look like a second, impatient one, and abort the checkpoint that the first has started.
    """

    def __init__(self, command: str) -> None:
        self._pid = None
        with contextlib.suppress(OSError):  # At the limit on processes, the job goes on without.
            self._pid = fork()
        if self._pid == 0:
            try:
                os.closerange(0, 3)
                # `pkill -f` is to match it whenever it matches the command, and not when it only
                # matches us. Some sleeps go by the end of this name.
                os.execvp("sleep", [f"(beside {command}) /sleep", "2147483647"])
            finally:
                os._exit(1)

    def seen(self) -> set[int]:
        """It blocks all signals, so those that it was sent are still pending."""
        pending = 0
        with contextlib.suppress(OSError):
            for line in Path(f"/proc/{self._pid}/status").read_text().splitlines():
                if line.startswith(("SigPnd:", "ShdPnd:")):
                    pending |= int(line.split()[1], 16)
        return {number for number in _HELD if pending >> number - 1 & 1}

    def dismiss(self) -> None:
        if self._pid:
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)


def _take_pending() -> list[int]:
    numbers = []
    while received := signal.sigtimedwait(_HELD - {signal.SIGCHLD}, 0):
        numbers.append(received.si_signo)
    return numbers


class Relay:
    def __init__(self, child: int, command: str) -> None:
        self._child, self._command = child, command[:4096]
        self._witness = _Witness(self._command)
        self._is_asked_to_stop = self._has_stopped = False

    def wait(self) -> int:
        """Until the command ends. A negative status is a signal's number."""
        while (status := self._status()) is None:
            if self._is_asked_to_stop and self._has_stopped:
                self._stop_too()
            received = signal.sigtimedwait(_HELD, _WITNESS_CHECK_S)
            if received and received.si_signo != signal.SIGCHLD:
                self._pass_on([received.si_signo])
            elif self._witness.seen():  # If that was for it alone, it must not hide a later one.
                self._pass_on([])
        self._witness.dismiss()
        _take_pending()  # They were meant for the command.
        return status

    def _status(self) -> int | None:
        changed, state = os.waitpid(self._child, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
        if changed and (os.WIFEXITED(state) or os.WIFSIGNALED(state)):
            return os.waitstatus_to_exitcode(state)
        if changed:
            self._has_stopped = os.WIFSTOPPED(state)
        return None

    def _pass_on(self, first: list[int]) -> None:
        time.sleep(_GRACE_S)
        old, self._witness = self._witness, _Witness(self._command)
        later = _take_pending()
        seen = old.seen() if os.getpgid(self._child) == os.getpgrp() else set()
        old.dismiss()
        # Stopping and continuing cancel each other, as they did in the witness.
        if _STOP_AND_GO.intersection(first) and _STOP_AND_GO.intersection(later):
            first = []
        # `timeout` sends one signal twice, to us and to the group, so each counts once.
        for number in dict.fromkeys(first + later):
            if number in _STOP_AND_GO:
                self._is_asked_to_stop = number == signal.SIGTSTP
            if number not in seen:
                with contextlib.suppress(PermissionError):
                    os.kill(self._child, number)

    def _stop_too(self) -> None:
        """A shell takes the terminal back only when we have stopped."""
        self._is_asked_to_stop = False
        if signal.SIGCONT not in signal.sigpending():
            signal.raise_signal(signal.SIGTSTP)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTSTP})
            signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTSTP})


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
