"""The signals that end a query.

They are blocked in every thread, and the main thread only waits for them. So they never interrupt a
row, and are noticed even while the driver or the file system hangs.
"""

import signal
import threading

_WORK_IS_DONE = signal.SIGRTMIN


def hold() -> set[int]:
    """Block the signals for the rest of the process, and return them for `wait`."""
    held: set[int] = {signal.SIGINT, signal.SIGTERM, _WORK_IS_DONE}
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Under nohup it stays ignored.
        held.add(signal.SIGHUP)
    signal.pthread_sigmask(signal.SIG_BLOCK, held)
    for number in held:
        # A shell script starts `command &` with SIGINT ignored, and an ignored signal may be lost.
        signal.signal(number, signal.SIG_DFL)
    return held


def wait(held: set[int]) -> bool:
    """Wait for a signal. Return True if it came from outside, and False if from `wake`."""
    return signal.sigwait(held) != _WORK_IS_DONE


def wake() -> None:
    signal.pthread_kill(threading.main_thread().ident or 0, _WORK_IS_DONE)
