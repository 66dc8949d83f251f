import inspect
import pickle
import re
import shutil
from pathlib import Path

import pytest
from support import children

import pynvmlx
from pynvmlx import cupti
from pynvmlx._analysis.views.cuda_line import STALL_REASONS
from pynvmlx._base import errors, launchers
from pynvmlx._model import losses, samples, tables

PACKAGE = Path(pynvmlx.__file__).parent
DOCS = children.TESTS.parent / "docs"


def test_import_loads_no_nvidia_library_no_numpy_and_starts_no_thread():
    children.run(
        """
        import pynvmlx.nvml
        with pynvmlx.annotate("nothing is being traced"):
            pass
        assert "numpy" not in sys.modules
        assert len(os.listdir("/proc/self/task")) == 1
        maps = open("/proc/self/maps").read()
        assert not any(name in maps for name in ("libnvidia", "libcuda", "libcupti"))
        """
    )


def test_every_public_name_is_there_and_is_no_module():
    assert not any(inspect.ismodule(getattr(pynvmlx, name)) for name in pynvmlx.__all__)
    assert set(pynvmlx.__all__) < set(dir(pynvmlx))
    with pytest.raises(AttributeError, match="no attribute 'sampel'"):
        _ = pynvmlx.sampel


@pytest.mark.parametrize(
    "error",
    [
        pynvmlx.LibraryNotFoundError("message"),
        errors.NotCompiledError("message"),
        pynvmlx.ProfilerBusyError("message"),
        pynvmlx.FormatError("message"),
        pynvmlx.NVMLError("message", 3, "nvmlInit"),
        pynvmlx.CUPTIError("message", 39, "cuptiSubscribe"),
    ],
    ids=lambda error: type(error).__name__,
)
def test_errors_pickle(error):
    copy = pickle.loads(pickle.dumps(error))
    assert isinstance(copy, pynvmlx.Error)
    assert (type(copy), str(copy), vars(copy)) == (type(error), "message", vars(error))


@pytest.fixture
def clone(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "pynvmlx", ignore=shutil.ignore_patterns("*.so*"))
    (tmp_path / "pynvmlx/_native/discovery.pyx").touch()  # A wheel has no sources.
    return tmp_path


def test_in_an_uncompiled_clone_the_installed_package_is_used(clone):
    children.run(
        f"""
        assert pynvmlx.__file__ == {pynvmlx.__file__!r}
        try:
            pynvmlx.Sampler().read()
        except pynvmlx.Error as error:
            assert "not been started" in str(error)
        """,
        cwd=clone,
    )


def test_uncompiled_clone_with_nothing_installed_says_what_to_do(clone):
    (clone / "pynvmlx/_base/installed.py").write_text(
        (PACKAGE / "_base/installed.py").read_text().replace("in sys.path:", "in ['']:")
    )
    said = children.command("record", "true", status=125, cwd=clone).stderr
    assert f"{clone / 'pynvmlx'} has not been compiled for this Python" in said
    assert "Install it with `pip install .`" in said


def test_docs_publish_every_column_with_its_type():
    published = {}
    for section in re.split(r"\n#+ ", (DOCS / "tables.md").read_text())[1:]:
        heading, _, body = section.partition("\n")
        rows = re.findall(r"^\| (`.+?`) \| (int32|int64|object|bool) \|", body, re.MULTILINE)
        for table in re.findall(r"`(\w+)`", heading):
            for names, kind in rows:
                published.setdefault(table, {}).update(
                    dict.fromkeys(re.findall(r"\w+", names), kind)
                )
    for table, dtype in tables.DTYPES.items():
        assert published[table] == {name: dtype[name].name for name in dtype.names}, table


def test_docs_name_every_metric_loss_and_cupti_binding():
    functions = [name for name in vars(cupti) if re.match("[a-z]", name)]
    for page, names in [
        ("sampling.md", [metric.name for metric in pynvmlx.metrics()]),
        ("counters.md", samples.COUNTER_UNITS),
        ("pc-sampling.md", STALL_REASONS),
        ("tables.md", losses.KINDS),
        ("cupti.md", functions),
        ("sharing.md", launchers.KEPT),
    ]:
        text = (DOCS / page).read_text()
        assert [name for name in names if not re.search(rf"`{name}\b", text)] == []
