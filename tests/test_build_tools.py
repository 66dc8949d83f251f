import os
import re
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.simulated

ROOT = Path(__file__).parent.parent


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


@pytest.mark.parametrize("file", ["pyproject.toml", "requirements-dev.txt"])
def test_header_wheels_are_pinned_alike_everywhere(headers, file):
    pinned = re.findall(r"(nvidia-[a-z-]+)==(\d+)\.(\d+)\.\*", (ROOT / file).read_text())
    assert pinned == [(wheel, *map(str, headers.OLDEST)) for wheel in headers.WHEELS.split()]
