import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.simulated

ROOT = Path(__file__).parents[2]


@pytest.fixture
def headers():
    from build_tools import headers

    return headers


def toolkit(home, cuda_version=13050, nvml="int nvmlDeviceGetBBXTimeData_v1();"):
    include = home / "include"
    (include / "nvtx3").mkdir(parents=True)
    (include / "nvtx3/nvToolsExt.h").touch()
    (include / "nvml.h").write_text(nvml)
    (include / "cuda.h").write_text(f"#define CUDA_VERSION {cuda_version}\n")
    (include / "cupti.h").write_text("struct CUpti_ActivityKernel13 {};")
    return include


def test_places_are_tried_in_the_designed_order(headers, tmp_path):
    toolkit(tmp_path / "site/nvidia/cu13")
    toolkit(tmp_path / "usr/local/cuda")
    nvcc = tmp_path / "nvcc-home/bin/nvcc"
    nvcc.parent.mkdir(parents=True)
    nvcc.touch(0o755)
    environment = dict.fromkeys(["CONDA_PREFIX", "CUDA_PATH", "CUDA_HOME"], "/somewhere")
    environment |= {
        "CFLAGS": "-O2 -I /a -I'/b c'",
        "CPPFLAGS": "-isystem /d",
        "PATH": str(nvcc.parent),
    }
    found = list(headers.candidates(environment, [str(tmp_path / "site")], tmp_path))
    assert [candidate.source for candidate in found] == [
        "-I in the compiler flags",
        "NVIDIA's wheels",
        "CUDA_HOME",
        "CUDA_PATH",
        "CONDA_PREFIX",
        "nvcc",
        "a usual toolkit folder",
    ]
    assert list(map(str, found[0].folders)) == ["/a", "/b c", "/d"]


def test_first_set_that_is_new_enough_and_compiles_is_chosen_aloud(headers, tmp_path, capsys):
    toolkit(tmp_path / "old", cuda_version=12040)
    toolkit(tmp_path / "broken", nvml="#error no good")
    good = toolkit(tmp_path / "good")
    homes = {"CUDA_HOME": "old", "CUDA_PATH": "broken", "CONDA_PREFIX": "good"}
    environment = {variable: str(tmp_path / home) for variable, home in homes.items()}
    assert headers.choose(environment | {"CFLAGS": "-I/none"}, [], tmp_path).folders == (good,)
    verdicts = capsys.readouterr().out.splitlines()
    expected = [
        "lacks nvml.h",
        "CUDA 12.4, older than 13.5",
        "no good",
        f"using the headers in {good}",
    ]
    assert all(text in line for text, line in zip(expected, verdicts, strict=True))


def test_no_headers_and_no_compiler_each_name_their_cure(headers, tmp_path):
    with pytest.raises(headers.HeadersNotFoundError, match=r"pip install 'nvidia-nvml-dev==13\.5"):
        headers.choose({}, [], tmp_path)
    with pytest.raises(headers.HeadersNotFoundError, match=r"Install g\+\+"):
        headers.choose(os.environ | {"CXX": "no-such-compiler"}, sys.path, tmp_path)


def test_library_folders_in_ldflags_become_hints(monkeypatch):
    from build_tools import cmake

    monkeypatch.setenv("LDFLAGS", "-L/opt/a -Wl,-O1 -L /opt/b")
    assert "-DPYNVMLX_LIBRARY_HINTS=/opt/a:/opt/b" in cmake.arguments()


@pytest.fixture
def backend(monkeypatch):
    pytest.importorskip("scikit_build_core")
    from build_tools import backend

    monkeypatch.delenv("PYNVMLX_PURE", raising=False)
    # The real one runs setup.py, which writes into the checkout.
    for hook in "get_requires_for_build_wheel", "get_requires_for_build_editable":
        monkeypatch.setattr(backend.build_meta, hook, lambda settings: ["cmake>=3.18"])
    return backend


def requirements(backend):
    assert backend.get_requires_for_build_editable() == backend.get_requires_for_build_wheel()
    return backend.get_requires_for_build_wheel()


def test_isolated_build_asks_for_what_developers_install(backend):
    listed = (ROOT / "requirements-dev.txt").read_text().splitlines()
    assert requirements(backend) == listed[1 : listed.index("ninja")]


@pytest.mark.parametrize(("platform", "switch"), [("darwin", ""), ("win32", "0"), ("linux", "1")])
def test_pure_build_asks_for_no_tools_or_headers(backend, monkeypatch, platform, switch):
    monkeypatch.setenv("PYNVMLX_PURE", switch)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        assert requirements(backend) == []


def test_switch_with_another_value_is_refused_and_not_guessed_at(backend, monkeypatch):
    monkeypatch.setenv("PYNVMLX_PURE", "no")
    with pytest.raises(SystemExit, match="PYNVMLX_PURE is 'no'"):
        requirements(backend)


def test_wheel_with_a_grafted_renamed_or_misdirected_library_is_unfit(tmp_path):
    pytest.importorskip("elftools")
    from build_tools.wheel_check import problems

    def library(search_path):
        output = tmp_path / "library.so"
        flags = ["-shared", f"-Wl,-rpath,{search_path}", "-xc", "-", "-o", output]
        subprocess.run([os.environ.get("CC", "cc"), *flags], input=b"int x;", check=True)
        return output.read_bytes()

    def wheel(name, files):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            for path, data in (files | {"p-1.dist-info/WHEEL": name}).items():
                archive.writestr(path, data)
        return tmp_path / name

    good, bad = library("$ORIGIN/.."), library("$ORIGIN:/home/builder/lib")
    built = wheel("built", {"p/core.so": good, "p/libcuda.so.1": good})
    assert problems(built, wheel("tagged", {"p/core.so": good, "p/libcuda.so.1": good})) == []
    assert problems(built, wheel("grafted", {"p/core.so": bad, "p.libs/libcuda-1a.so": good})) == [
        "auditwheel added p.libs/libcuda-1a.so",
        "auditwheel changed p/core.so",
        "auditwheel changed p/libcuda.so.1",
        "p/core.so looks for libraries in /home/builder/lib",
    ]
