"""The recording that ships with the demo says nothing about the machine that made it."""

import os

import pytest
from support import children, jobs

from pynvmlx._cli.demo import recording


def assert_is_anonymous(trace):
    assert len(trace.kernels) > 0
    assert trace.processes[["host", "pid", "command"]].tolist() == [("", -1, "pynvmlx demo")]
    assert set(trace.devices[["host", "uuid"]].tolist()) == {("", "")}
    assert len(trace.frames) == 0


def test_shipped_recording_is_anonymous():
    assert_is_anonymous(recording.load())


@pytest.mark.simulated
def test_new_recording_is_anonymous(tmp_path):
    code = """
        from pynvmlx._cli.demo import driver, recording, workload
        recording.anonymized(workload.record(driver.Driver(), 0.05)).save("demo.pnx")
        """
    children.run(code, cwd=tmp_path)
    assert_is_anonymous(jobs.load(tmp_path / "demo.pnx"))
    assert f'"{os.uname().nodename}"'.encode() not in jobs.bodies(tmp_path)
