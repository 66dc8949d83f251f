"""An install with no compiled code. Each test has a copy that is stripped as its wheel is."""

import json
import os
import re
import signal
import subprocess
import sys

import pytest
from support import children
from support.children import PACKAGE, stripped

import pynvmlx
from pynvmlx._base import installed
from pynvmlx._cli import windows
from pynvmlx._model import tables
from pynvmlx._report import prose

pytestmark = pytest.mark.simulated

JOB = children.TESTS / "data/format-1/job-h100"
NEEDS = "needs Linux and the compiled install"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return stripped(tmp_path_factory.mktemp("site"))


@pytest.fixture
def pure(site, tmp_path):
    """The options for a child. The package under test, compiled or not, is later on its path."""
    return {"cwd": tmp_path, "PYTHONPATH": os.pathsep.join([str(site), str(PACKAGE.parent)])}


def python(*words, cwd, **changes):
    command = [sys.executable, *map(str, words)]
    environment = children.environment(**changes)
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


def test_it_is_not_replaced_by_another_install(pure, site):
    children.run(f"assert pynvmlx.__path__ == [{str(site / 'pynvmlx')!r}]", **pure)


def test_clone_hands_over_to_it(pure, site, tmp_path):
    (stripped(tmp_path) / "pynvmlx/_native/discovery.pyx").touch()
    children.run(
        f"""
        assert sys.path[0] == "" and pynvmlx.__path__ == [{str(site / "pynvmlx")!r}]
        try:
            pynvmlx.sample()
        except pynvmlx.Error:
            pass
        else:
            assert False
        """,
        **pure,
    )


def test_install_for_another_python_is_not_taken_for_a_pure_one(tmp_path):
    package = stripped(tmp_path) / "pynvmlx"
    assert installed.is_pure(package)
    (package / "_native/discovery.cpython-39-x86_64-linux-gnu.so").touch()
    assert not installed.is_pure(package)


def test_star_import_dir_and_help_work(pure):
    child = children.run(
        """
        import inspect, pydoc
        from pynvmlx import *
        def train(sampler: Sampler | None = None): pass
        assert not isinstance(1, Tracer)
        assert set(pynvmlx.__all__) < set(dict(inspect.getmembers(pynvmlx)))
        print(pydoc.render_doc(pynvmlx, renderer=pydoc.plaintext))
        """,
        PYTHONIOENCODING="ascii:replace",
        **pure,
    )
    assert "class Sampler" in child.stdout
    assert "Needs Linux and the compiled install." in child.stdout


def test_whatever_measures_raises_what_a_machine_with_no_driver_does(pure):
    calls = "devices", "metrics", "sample", "Sampler", "trace", "Tracer"
    modules = pynvmlx._SUBMODULES
    statements = [f"pynvmlx.{name}()" for name in calls] + [f"pynvmlx.{name}" for name in modules]
    statements += [f"from pynvmlx import {name}" for name in modules]
    child = children.run(
        f"""
        for statement in {statements!r}:
            try:
                exec(statement)
            except pynvmlx.LibraryNotFoundError as error:
                assert isinstance(error, ImportError)
                print(error)
        """,
        **pure,
    )
    said = child.stdout.splitlines()
    assert len(said) == len(statements)
    assert all(NEEDS in line for line in said)
    assert [line.split()[0] for line in said[: len(calls)]] == [f"pynvmlx.{n}" for n in calls]


@pytest.mark.parametrize(
    ("platform", "cause"),
    [("linux", "with PYNVMLX_PURE unset"), ("darwin", "On macOS"), ("win32", "Linux (WSL")],
)
def test_cure_suits_the_system(pure, platform, cause):
    code = f"import pynvmlx._base.uncompiled; sys.platform = {platform!r}; import pynvmlx.nvml"
    assert cause in children.run(code, status=1, **pure).stderr


def test_annotated_program_runs_as_it_would_without_annotations(pure):
    child = children.run(
        """
        import asyncio
        assert pynvmlx.enable_nvtx() is False and "NVTX_INJECTION64_PATH" not in os.environ
        @pynvmlx.annotate("function")
        def double(x): return 2 * x
        @pynvmlx.annotate("generator")
        def batches(): yield from (1, 2)
        @pynvmlx.annotate("coroutine")
        async def fetch(): return 5
        with pynvmlx.annotate("block"):
            print(list(map(double, batches())), asyncio.run(fetch()))
        assert "numpy" not in sys.modules
        """,
        **pure,
    )
    assert (child.stdout, child.stderr) == ("[2, 4] 5\n", "")


def test_annotating_under_another_install_s_record_warns_that_the_ranges_are_lost(pure):
    child = children.run("pynvmlx.annotate('step')", PYNVMLX_RECORD_FOLDER="run", **pure)
    assert "LossWarning: pynvmlx: annotate's ranges are not recorded" in child.stderr


@pytest.mark.parametrize(
    ("words", "status"),
    [
        (["pynvmlx", "record", "--", "python", "train.py"], 125),
        (["pynvmlx", "query", "--query-gpu=name"], 12),
        (["pynvmlx.pynvml", "nvitop"], 1),
    ],
    ids=["record", "query", "pynvml"],
)
def test_command_that_measures_says_so_in_one_line(pure, tmp_path, words, status):
    child = python("-m", *words, **pure)
    (line,) = child.stderr.splitlines()
    assert (child.returncode, child.stdout) == (status, "")
    assert line.startswith("pynvmlx: ")
    assert NEEDS in line
    assert list(tmp_path.iterdir()) == []


def test_another_module_that_python_runs_can_catch_the_import_of_pynvml(pure, tmp_path):
    (tmp_path / "tool").mkdir()
    (tmp_path / "tool/__init__.py").write_text("try: import pynvmlx.pynvml\nexcept ImportError: 0")
    (tmp_path / "tool/__main__.py").write_text("print('ran')")
    assert python("-m", "tool", "pynvmlx.pynvml", **pure).stdout == "ran\n"


def test_doctor_explains_and_does_not_claim_that_there_is_no_gpu(pure):
    text = " ".join(children.command("doctor", status=1, **pure).stdout.split())
    assert "reading works" in text
    assert f"measuring DOES NOT WORK: It {NEEDS}" in text
    assert "No GPU" not in text


def test_doctor_s_json_has_its_usual_keys(pure, scripted):
    usual = json.loads(children.command("doctor", "--json", **scripted()).stdout)
    findings = json.loads(children.command("doctor", "--json", status=1, **pure).stdout)
    assert (list(findings), list(findings["checks"])) == (list(usual), list(usual["checks"]))
    assert all(not c["works"] and NEEDS in c["detail"] for c in findings["checks"].values())


def test_demo_shows_its_stored_recording(pure):
    child = children.command("demo", **pure)
    assert "blocks.*.attention" in child.stdout
    assert NEEDS in child.stderr


@pytest.mark.parametrize(
    "words", [["report", JOB, "--tree"], ["diff", JOB, JOB]], ids=["report", "diff"]
)
def test_reading_prints_what_any_install_prints(pure, words):
    here, there = python("-m", "pynvmlx", *words, **pure), python("-m", "pynvmlx", *words, cwd=JOB)
    assert (here.returncode, here.stdout) == (0, there.stdout)
    assert here.stdout


def test_every_module_that_reads_imports_without_what_only_unix_has(pure, site):
    folders = "_analysis", "_formats", "_report", "_symbols", "_cli"
    files = [file for folder in folders for file in (site / "pynvmlx" / folder).rglob("*.py")]
    modules = {".".join(file.relative_to(site).with_suffix("").parts) for file in files}
    need_the_core = r"_cli.(record|query|doctor_checks|demo.(driver|simulate|train))|readers.core"
    modules = {module for module in modules if not re.search(need_the_core, module)}
    children.run(
        f"""
        import importlib
        sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios"]))
        for module in {sorted(modules)!r}:
            try:
                importlib.import_module(module.removesuffix(".__init__"))
            except ImportError as error:
                assert any(extra in str(error) for extra in ("matplotlib", "pyarrow")), module
        """,
        **pure,
    )


def test_text_that_a_code_page_lacks_is_escaped(pure):
    code = """
        from pynvmlx._cli import doctor
        from pynvmlx._cli import main
        doctor.run = lambda arguments: print("\\u6838") or 0
        sys.exit(main(["doctor"]))
        """
    assert children.run(code, PYTHONIOENCODING="cp1252", **pure).stdout == "\\u6838\n"


def ending(number):
    return prose._ending(tables.Job(None, -number, -1, False, -1))


def test_signals_have_linux_s_names_wherever_the_recording_is_read():
    assert ending(7) == "It was ended by signal 7 (SIGBUS)."  # macOS calls it SIGEMT.
    assert ending(9) == "It was ended by signal 9 (SIGKILL)."  # Windows has none.
    assert ending(40) == "It was ended by signal 40."
    if sys.platform == "linux":
        for known in signal.Signals:
            assert known >= signal.SIGRTMIN or f"({known.name})" in ending(known.value)


def test_wildcards_that_a_windows_shell_passes_on_are_expanded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "rank1.json", "rank0.json", "run[1].pnx", "run1.pnx":
        (tmp_path / name).touch()
    given = ["rank?.json", "run[1].pnx", "*.sqlite"]
    assert windows.expanded(given) == ["rank0.json", "rank1.json", "run[1].pnx", "*.sqlite"]
