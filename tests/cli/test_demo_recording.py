"""The stored recording shows the product, and says nothing about the machine that made it."""

import os

import pytest
from support import children, jobs

from pynvmlx._cli.demo import recording


def assert_is_anonymous(trace, program):
    assert len(trace.kernels) > 0
    assert trace.processes[["host", "pid", "command"]].tolist() == [("", -1, f"python {program}")]
    assert set(trace.devices[["host", "uuid"]].tolist()) == {("", "")}
    assert program in trace.frames["file"]
    assert [path for path in trace.frames["file"] if path and path.startswith("/")] == []


def test_stored_recording_has_steps_lines_modules_and_a_finding():
    t = recording.load()
    assert_is_anonymous(t, "train.py")
    assert t.summary("step")["is_steady"].sum() > 10
    assert "blocks.*.attention" in t.summary("module")["name"]
    (finding,) = t.findings()
    assert (finding.kind, finding.file) == ("precision", "train.py")


@pytest.mark.simulated
def test_new_recording_is_anonymous(tmp_path):
    code = """
        from pynvmlx._cli.demo import recording
        recording.record("simulate.py").save("demo.pnx")
        """
    children.run(code, cwd=tmp_path)
    assert_is_anonymous(jobs.load(tmp_path / "demo.pnx"), "simulate.py")
    for private in f'"{os.uname().nodename}"', str(children.TESTS.parent), "/tmp/":
        assert private.encode() not in jobs.bodies(tmp_path)
