import io
import json

import pytest
from rich.console import Console
from support import children, pages

import pynvmlx
from pynvmlx._cli.demo import recording
from pynvmlx._model.batches import InMemory
from pynvmlx._report.text.terminal import print_report


@pytest.mark.usefixtures("gpu")
def test_doctor_finds_that_everything_works():
    findings = json.loads(children.command("doctor", "--json").stdout)
    assert all(check["works"] for check in findings["checks"].values())
    assert findings["gpus"][0]["uuid"] == pynvmlx.devices()[0].uuid
    for library in findings["libraries"].values():
        assert library["tried"][-1]["path"] == library["path"]


@pytest.mark.simulated
def test_doctor_shows_versions_both_numberings_and_the_cure(scripted):
    faults = {"cuptiSubscribe.status": 39, "*.nvmlDeviceGetPcieThroughput.status": 3}
    output = children.command(
        "doctor", status=1, CUDA_VISIBLE_DEVICES="1", **scripted(faults)
    ).stdout
    for expected in (
        "NVML 580.178.04: ",
        "CUDA driver 13.0: ",
        "CUPTI 13.0: ",
        "     0     1  NVIDIA H100",
        "hidden     0  NVIDIA H100",
        "sampling     works: all metrics but pcie_rx, pcie_tx",
        "tracing      DOES NOT WORK: Another profiler holds CUPTI",
    ):
        assert expected in output


@pytest.mark.simulated
def test_demo_records_its_simulation_where_there_is_no_pytorch(tmp_path):
    (tmp_path / "torch.py").touch()
    child = children.command("demo", cwd=tmp_path)
    assert pages.data_of((tmp_path / "pynvmlx-demo.html").read_bytes())["notes"] == []
    assert "not measured now" not in child.stderr
    for expected in "steady steps", "react(long long", "simulate.py:":
        assert expected in child.stdout


@pytest.mark.simulated
def test_demo_with_a_driver_but_no_gpu_shows_the_recording(scripted, tmp_path):
    child = children.command("demo", "--html", str(tmp_path / "a.html"), **scripted(gpus=0))
    assert "not measured now" in pages.data_of((tmp_path / "a.html").read_bytes())["notes"][0]
    assert "no usable GPU here: cuInit failed with CUDA_ERROR_NO_DEVICE" in child.stderr
    assert "Kernels" in child.stdout


@pytest.mark.simulated
def test_demo_fails_for_want_of_its_page_only_if_that_was_asked_for(scripted, tmp_path):
    (tmp_path / "pynvmlx-demo.html").mkdir()
    options = scripted(gpus=0) | {"cwd": tmp_path}
    assert "The page was not written" in children.command("demo", **options).stderr
    children.command("demo", "--html", "pynvmlx-demo.html", status=1, **options)


@pytest.mark.simulated
def test_error_is_one_message_without_a_traceback():
    child = children.command("demo", status=1, PYNVMLX_CUPTI_LIBRARY="/no/such.so")
    assert "pynvmlx: No usable CUPTI" in child.stderr
    assert "Traceback" not in child.stderr
    assert child.stdout == ""


@pytest.mark.simulated
@pytest.mark.parametrize("unbuffered", [None, 1])
@pytest.mark.parametrize("words", [["doctor"], ["demo"], ["query", "--help"]], ids=" ".join)
def test_full_disk_is_one_message_without_a_traceback(words, unbuffered):
    code = f"""
        from pynvmlx._cli import main
        os.dup2(os.open("/dev/full", os.O_WRONLY), 1)
        sys.exit(main({words!r}))
        """
    errors = children.run(code, status=1, PYTHONUNBUFFERED=unbuffered).stderr
    assert errors.endswith("pynvmlx: [Errno 28] No space left on device\n")
    assert "Traceback" not in errors


def test_unknown_command_lists_the_known_ones():
    assert "doctor" in children.command("docter", status=2).stderr


def test_names_stay_text_and_fit_the_terminal():
    t = recording.load()
    t.names[t.names == t.summary("kernel")["name"][0]] = "[bold]\x1b[2J\n:smile:" + "x" * 500
    output = io.StringIO()
    print_report(InMemory(t._data), Console(file=output, width=90))
    assert "[bold]\\x1b[2J\\n:smile:xxx" in output.getvalue()
    assert max(map(len, output.getvalue().splitlines())) <= 90


@pytest.mark.parametrize("words", [["report", "--html"], ["export", "-o"]])
def test_page_target_is_checked_before_the_recording_is_read(words, tmp_path):
    command, flag = words
    job = children.command(command, "missing.pnx", flag, "no/such.html", cwd=tmp_path, status=1)
    assert job.stderr == "pynvmlx: no/such.html: No such file or directory\n"


@pytest.mark.parametrize("words", [["report", "--html"], ["export", "-o"]])
def test_terminated_page_leaves_only_the_older_one(words, tmp_path):
    (tmp_path / "run.html").write_text("older")
    code = f"""
        import signal
        from pynvmlx import _cli
        from pynvmlx._api import loading
        loading.open_recording = lambda *_, **__: signal.raise_signal(signal.SIGTERM)
        _cli.main([*{words}, "run.html", "run"])
        """
    children.run(code, cwd=tmp_path, status=143)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"run.html": "older"}
