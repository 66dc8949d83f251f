"""`%%pynvmlx` in IPython itself. tests/report/browser/ opens the frame that it shows."""

import textwrap

import pytest
from support import children, trainers

pytestmark = pytest.mark.simulated

SHELL = r"""
import html, re
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from support import adapted, pages

shell = InteractiveShell.instance()
shell.run_cell("%load_ext pynvmlx\nfrom support.gpu import Gpu\ngpu = Gpu()").raise_error()

def run(*lines):
    with capture_output() as output:
        result = shell.run_cell("\n".join(lines), store_history=True)
    assert not adapted.is_tracing()
    return result, output
"""


def run(code, folder):
    trainers.need("IPython")
    children.run(SHELL + textwrap.dedent(code), IPYTHONDIR=folder)


def test_cell_runs_as_usual_and_shows_its_findings_and_its_page(tmp_path):
    code = """
        loop = "for step in range(60):", "    gpu.spin(1000)", "    time.sleep(0.005)"
        result, output = run("%%pynvmlx", "", "import time", *loop, "step + 1")
        assert (result.error_in_exec, shell.user_ns["step"]) == (None, 59)
        assert result.result == 60
        (shown,) = (each.data for each in output.outputs)
        trace = shell.user_ns["pynvmlx_trace"]
        (finding, *_) = trace.findings()
        assert (finding.kind, finding.line) == ("idle", 6)
        for text in shown.values():
            assert "steady steps" in text and "time.sleep(0.005)" in text
        page = html.unescape(re.search('srcdoc="([^"]*)"', shown["text/html"])[1])
        assert pages.data_of(page.encode())["title"] == "Cell"

        shell.user_ns["wanted"] = False
        run("%%pynvmlx stacks=wanted, hz=None  # quick", "gpu.spin()")
        trace = shell.user_ns["pynvmlx_trace"]
        assert (len(trace.kernels), len(trace.stacks), len(trace.samples)) == (1, 0, 0)

        result, output = run("%%pynvmlx", "x = 1")
        assert (output.stdout, output.outputs) == ("pynvmlx: The cell launched no GPU work.\\n", [])
        """
    run(code, tmp_path)


def test_exception_fails_the_cell_and_the_work_before_it_is_shown(tmp_path):
    code = """
        result, output = run("%%pynvmlx", "gpu.spin()", "1 / 0")
        assert isinstance(result.error_in_exec, ZeroDivisionError)
        assert "<iframe" in output.outputs[0].data["text/html"]

        result, _ = run("%%pynvmlx stack=True", "has_run = True")
        assert "'stack'" in str(result.error_in_exec) and "has_run" not in shell.user_ns
        """
    run(code, tmp_path)
