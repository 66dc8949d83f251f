"""The signals that end a query.

They are blocked in every thread and taken by the main one, which does nothing else. So none
interrupts a row, and one is noticed even while the driver or the file system hangs.
"""

import signal
import threading

_WORK_IS_DONE = signal.SIGRTMIN


def hold() -> set[int]:
    """From now until the process ends, these signals wait to be taken by `wait`."""
    held: set[int] = {signal.SIGINT, signal.SIGTERM, _WORK_IS_DONE}
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Under nohup it stays ignored.
        held.add(signal.SIGHUP)
    signal.pthread_sigmask(signal.SIG_BLOCK, held)
    for number in held:
        # A shell script starts `command &` with SIGINT ignored, and an ignored signal may be lost.
        signal.signal(number, signal.SIG_DFL)
    return held


def wait(held: set[int]) -> bool:
    """Whether what ended the wait was a signal from outside, and not `wake`."""
    return signal.sigwait(held) != _WORK_IS_DONE


def wake() -> None:
    signal.pthread_kill(threading.main_thread().ident or 0, _WORK_IS_DONE)
