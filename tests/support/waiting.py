import time


def wait_until(condition, seconds=60, pause=0.002):
    """The limit is only there to end a test that has failed."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(pause)
