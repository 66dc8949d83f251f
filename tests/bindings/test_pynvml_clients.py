"""Unmodified tools on pynvmlx.pynvml, beside the same tools on nvidia-ml-py."""

import json
import re
import subprocess
import sys

import pytest
from support import children

from pynvmlx.testing import simulated_gpus

HOLDER = """
from support.gpu import Gpu
Gpu().allocate(2**28)
print(flush=True)
time.sleep(300)
"""
# The time of day, and the host's load and the process's share of it.
OF_THE_HOST = [
    r"\w{3} \w{3} +\d+ \d\d:\d\d:\d\d \d{4}",
    r"(?m)^\[ (CPU|MEM).*",
    r" +[\d.]+ +[\d.]+ +\d+:\d\d(?=  )",
    r'"(query_time|cpu_percent|cpu_memory_usage)": [^,]*',
]
SENSORS = [r" +\d+(C|°C|W /| /(?= \d+ W))", r'"(temperature.gpu|power.draw)": \d+']


@pytest.fixture(scope="module")
def process(request):
    """One that holds memory on a GPU and does nothing."""
    child = children.start(HOLDER)
    assert child.stdout.readline(), child.stderr.read()
    if request.config.getoption("--gpu"):
        yield child.pid
    else:
        with simulated_gpus(2, utilization_gpu=87, memory_used=2**34, power_draw=412) as gpus:
            gpus[1].set(processes={child.pid: 2**28})
            share = {"pid": child.pid, "smUtil": 61, "memUtil": 23}
            gpus[1].answer("nvmlDeviceGetProcessUtilization", [share])
            yield child.pid
    child.kill()
    child.communicate()


def python(*words, status=0):
    command, variables = [sys.executable, *map(str, words)], children.environment()
    child = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=120)
    assert child.returncode == status, child
    return child


@pytest.mark.exclusive
@pytest.mark.parametrize("tool", ["nvitop -1", "gpustat -a", "gpustat --json"])
def test_tool_prints_the_same(process, tool, request):
    moving = OF_THE_HOST + SENSORS * request.config.getoption("--gpu")

    def printed(*launcher):
        child = python("-m", *launcher, *tool.split())
        text = child.stdout + child.stderr
        assert str(process) in text
        for pattern in moving:
            text = re.sub(pattern, "…", text)
        return text

    for _ in range(3):  # A real GPU's load may change between two runs.
        ours, theirs = printed("pynvmlx.pynvml"), printed()
        if ours == theirs:
            break
    print(ours)
    assert ours == theirs


@pytest.mark.simulated
def test_tools_show_the_scripted_values(process):
    screen = python("-m", "pynvmlx.pynvml", "nvitop", "-1").stdout
    assert re.search(rf"412W / 700W.*16384MiB.*87%.*{process} C.* 61 +23 ", screen, re.DOTALL)
    listed = json.loads(python("-m", "pynvmlx.pynvml", "gpustat", "--json").stdout)["gpus"]
    assert [[one["gpu_memory_usage"] for one in gpu["processes"]] for gpu in listed] == [[], [256]]


class TestRunner:
    SHOW = "import sys, pynvml; print(pynvml.__name__, __name__, sys.argv[1:]); sys.exit(7)"

    def test_script_gets_our_pynvml_its_arguments_and_its_status(self, tmp_path):
        (tmp_path / "beside.py").touch()
        (script := tmp_path / "tool.py").write_text(f"import beside; {self.SHOW}")
        child = python("-m", "pynvmlx.pynvml", script, "-h", "a b", status=7)
        assert child.stdout == "pynvmlx.pynvml __main__ ['-h', 'a b']\n"

    @pytest.mark.parametrize("tool", ["some_tool", "some-command"])
    def test_module_or_installed_command_does_too(self, tmp_path, monkeypatch, tool):
        (tmp_path / "some_tool.py").write_text(
            f"def main(): {self.SHOW}\nif __name__ == '__main__': main()"
        )
        (metadata := tmp_path / "some_tool-1.dist-info").mkdir()
        (metadata / "METADATA").write_text("Name: some-tool\nVersion: 1\n")
        (metadata / "entry_points.txt").write_text("[console_scripts]\nsome-command=some_tool:main")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
        words = python("-m", "pynvmlx.pynvml", tool, "-x", status=7).stdout.split()
        assert (words[0], words[2]) == ("pynvmlx.pynvml", "['-x']")

    @pytest.mark.parametrize("tool", ["no_such_tool", "no.such.tool", ".", "missing/tool.py", ""])
    def test_unknown_tool_gets_one_message(self, tool):
        message = python("-m", "pynvmlx.pynvml", tool, status=1).stderr
        assert message.startswith(f"pynvmlx: {tool!r} is not a module")
        assert message.count("\n") == 1

    def test_script_is_still_the_main_module_after_its_last_line(self, tmp_path):
        (script := tmp_path / "tool.py").write_text(
            "import atexit, pickle\nclass Model: pass\n"
            "atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Model())))))"
        )
        assert python("-m", "pynvmlx.pynvml", script).stdout == "<class '__main__.Model'>\n"

    def test_no_tool_gets_the_usage(self):
        assert python("-m", "pynvmlx.pynvml", status=2).stderr.startswith("usage:")
