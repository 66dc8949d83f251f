"""Forward signals so that the command gets each exactly once, and exit as the command did."""

import contextlib
import ctypes
import os
import resource
import signal
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

# SIGTTIN and SIGTTOU stop a background job that uses the terminal, and must stop us with it.
_LEFT_ALONE = {signal.SIGKILL, signal.SIGSTOP, signal.SIGTTIN, signal.SIGTTOU}
_HELD = signal.valid_signals() - _LEFT_ALONE
_STOP_AND_GO = {signal.SIGTSTP, signal.SIGCONT}
_REQUESTS_TO_END = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
_SET_PARENT_DEATH_SIGNAL = 1
# A scheduler signals a job's processes one by one. Wait this long for it to signal the witness.
_GRACE_S = 0.05
_WITNESS_CHECK_NS = 500_000_000


def hold() -> set[int]:
    """Block signals, before any library starts a thread. Return the previous signal mask."""
    return set(signal.pthread_sigmask(signal.SIG_BLOCK, _HELD))


def fork() -> int:
    """Fork a child that the kernel kills when we die, since SIGKILL cannot be forwarded."""
    parent, prctl = os.getpid(), ctypes.CDLL(None).prctl
    if (child := os.fork()) == 0:
        prctl(_SET_PARENT_DEATH_SIGNAL, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() != parent:
            os._exit(1)
    return child


class _Witness:
    """An idle process in our process group, which shows whether a signal went to the whole group.

    Ctrl-C and a scheduler's signals reach the command directly. Forwarding them too would look like
    a second Ctrl-C, and abort the checkpoint that the first one started.
    """

    def __init__(self, command: str) -> None:
        self._pid = None
        with contextlib.suppress(OSError):  # At the process limit, run the job without one.
            self._pid = fork()
        if self._pid == 0:
            try:
                os.closerange(0, 3)
                # `pkill -f` must match it whenever it matches the command, but not when it matches
                # only us. A multi-call binary such as BusyBox needs the name to end in /sleep.
                os.execvp("sleep", [f"(beside {command}) /sleep", "2147483647"])
            finally:
                os._exit(1)

    def seen(self) -> set[int]:
        """Return the signals sent to it. It blocks them all, so they are still pending."""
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


def _wait_for_signal() -> int | None:
    """Return the next signal, or None when it is time to look at the witness.

    Python's sigtimedwait returns uninitialized memory if we were suspended past the timeout.
    """
    held = (ctypes.c_uint64 * 16)(sum(1 << number - 1 for number in _HELD))
    timeout = (ctypes.c_long * 2)(0, _WITNESS_CHECK_NS)
    number: int = ctypes.CDLL(None).sigtimedwait(held, None, timeout)
    return number if number > 0 else None


def _take_pending() -> list[int]:
    numbers = []
    while received := signal.sigtimedwait(_HELD - {signal.SIGCHLD}, 0):
        numbers.append(received.si_signo)
    return numbers


def _heeded_requests() -> set[int]:
    """Under nohup or in the background, we and the command start with some of them ignored."""
    return {number for number in _REQUESTS_TO_END if signal.getsignal(number) != signal.SIG_IGN}


class Ending(NamedTuple):
    #: The command's exit status, or minus the signal that killed it.
    status: int
    #: A signal asked it to end. If it caught that, its status does not tell.
    was_interrupted: bool


class Relay:
    def __init__(self, child: int, command: str) -> None:
        self._child, self._command = child, command[:4096]
        self._witness = _Witness(self._command)
        self._is_asked_to_stop = self._has_stopped = False
        self._received: set[int] = set()

    def wait(self) -> Ending:
        """Forward signals until the command ends."""
        while (status := self._status()) is None:
            if self._is_asked_to_stop and self._has_stopped:
                self._stop_too()
            number = _wait_for_signal()
            if number and number != signal.SIGCHLD:
                self._pass_on([number])
            elif self._witness.seen():  # One sent only to the witness must not hide a later one.
                self._pass_on([])
        self._witness.dismiss()
        self._received.update(_take_pending())  # They were meant for the command.
        return Ending(status, bool(self._received & _heeded_requests()))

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
        self._received.update(first + later)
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
    """After the command has ended, let SIGINT, SIGTERM and SIGHUP raise KeyboardInterrupt."""
    for number in _heeded_requests():
        signal.signal(number, signal.default_int_handler)
    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _REQUESTS_TO_END)
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_BLOCK, _REQUESTS_TO_END)


def exit_like(status: int) -> int:
    """Die of the signal that the command died of, or else return its status."""
    if status >= 0:
        return status
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Ours would replace the command's core dump.
    if -status != signal.SIGKILL:
        signal.signal(-status, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {-status})
    signal.raise_signal(-status)
    return 128 - status
