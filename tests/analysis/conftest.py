import pytest
from support.diffs import Ran

from pynvmlx import Trace
from pynvmlx._cli import main


@pytest.fixture
def diff(tmp_path, capsys, monkeypatch):
    """Runs the command on two recordings, each of which is a path or tables."""
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    monkeypatch.chdir(tmp_path)

    def path_of(recording, name):
        if not hasattr(recording, "rows"):
            return str(recording)
        Trace(recording).save(name)
        return name

    def run(before, after, *flags):
        status = main(["diff", path_of(before, "a.pnx"), path_of(after, "b.pnx"), *flags])
        return Ran(status, *capsys.readouterr())

    return run
