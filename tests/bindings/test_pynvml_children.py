"""pynvmlx.pynvml is also the `pynvml` of a program's children."""

import os
import sys
import venv

import pytest
from support import jobs

RUNNER = [sys.executable, "-m", "pynvmlx.pynvml"]

_MULTIPROCESSING = """
import multiprocessing, sys
def child(depth):
    import pynvml
    print(pynvml.__name__, flush=True)
    if depth:
        start(depth - 1)
def start(depth):
    process = multiprocessing.get_context(sys.argv[1]).Process(target=child, args=(depth,))
    process.start()
    process.join()
if __name__ == "__main__":
    {before}
    start(1)
"""


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
@pytest.mark.parametrize("how", ["script", "module", "install"])
def test_multiprocessing_children_and_theirs_get_it(how, method, tmp_path):
    before = "from pynvmlx import pynvml; pynvml.install()" if how == "install" else "pass"
    (tmp_path / "tool.py").write_text(_MULTIPROCESSING.format(before=before))
    launcher = [sys.executable] if how == "install" else RUNNER
    job = jobs.run([*launcher, "tool" if how == "module" else "tool.py", method], tmp_path)
    assert (job.stdout.split(), job.stderr) == (["pynvmlx.pynvml"] * 2, "")


def under_runner(python, code, folder):
    """What a subprocess of the tool prints, with the folder `own` in the user's PYTHONPATH."""
    words = [str(python), "-c", code]
    (folder / "tool.py").write_text(f"import subprocess; subprocess.run({words}, check=True)")
    path = os.pathsep.join([str(folder / "own"), jobs.environment()["PYTHONPATH"]])
    job = jobs.run([*RUNNER, "tool.py"], folder, PYTHONPATH=path)
    assert job.stderr == ""
    return job.stdout


def test_subprocess_gets_it_at_its_first_import_and_keeps_its_sitecustomize(tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/sitecustomize.py").write_text("OWNER = 'user'")
    code = (
        "import sys; print(sys.modules['sitecustomize'].OWNER, 'pynvmlx' in sys.modules); "
        "from pynvml import nvmlInit; import pynvml; print(pynvml.__name__)"
    )
    assert under_runner(sys.executable, code, tmp_path) == "user False\npynvmlx.pynvml\n"


def test_another_python_is_as_it_would_be(tmp_path):
    venv.create(tmp_path / "other", symlinks=True)
    code = (
        "import importlib.util, sys; print('_alias' in str(importlib.util.find_spec('pynvml')), "
        "[entry for entry in sys.path if entry.endswith(('_alias', '_startup'))])"
    )
    assert under_runner(tmp_path / "other/bin/python", code, tmp_path) == "False []\n"
