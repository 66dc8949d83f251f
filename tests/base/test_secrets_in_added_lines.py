"""Secrets are masked in the source lines that Python adds, too."""

import linecache

import pytest
from support import children, programs

import pynvmlx
from pynvmlx._symbols import Symbols


def test_line_of_a_notebook_cell(gpu, monkeypatch):
    file, source = "/tmp/ipykernel_1/3.py", 'gpu.spin(); token = "hunter2"\n'
    monkeypatch.setitem(linecache.cache, file, (len(source), None, [source], file))
    with pynvmlx.trace(stacks=True) as t:
        exec(compile(source, file, "exec"), {"gpu": gpu})
    assert t.frames["source"][t.frames["file"] == file].tolist() == ['gpu.spin(); token = "***"']


def test_line_of_a_native_frame(tmp_path):
    text = 'void probe_(void);\nint main() {\n  char* token = "hunter2"; probe_();\n}\n'
    frame = programs.frames(programs.build("cc", tmp_path / "a.c", text, "-g"))[-1]
    place = frame["module"], frame["build_id"], frame["address"]
    (named,) = Symbols().look_up([place])[place]
    assert named.source == 'char* token = "***"; probe_();'


@pytest.mark.simulated
def test_trace_has_no_secret_of_its_own_command_line():
    code = """
        sys.orig_argv += ["--api-key=hunter2hunter2"]
        with pynvmlx.trace() as t:
            pass
        assert t.processes["command"][0].endswith(" --api-key=***")
        """
    children.run(code)
