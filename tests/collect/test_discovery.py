"""Finding the libraries at run time, each case in a child that sees a made-up machine."""

import json
import shutil

import pytest
from support import children
from support.simulation import FOLDER, LIBRARIES

pytestmark = pytest.mark.simulated

NVML, CUDA, CUPTI = LIBRARIES.values()
STUB = """
#include <stdio.h>
__attribute__((constructor)) static void banner(void) { puts("This is a stub library."); }
int nvmlInitWithFlags(unsigned flags) { return 9; }
const char* nvmlErrorString(int status) { return ""; }
"""
MISMATCHED = """
int nvmlInitWithFlags(unsigned flags) { return 18; }
const char* nvmlErrorString(int status) { return ""; }
"""


class Machine:
    def __init__(self, root):
        self.root = root

    def path(self, name):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def install(self, library, name):
        return str(shutil.copy(FOLDER / library, self.path(name)))

    def run(self, code, *, packages=(), **variables):
        unset = [f"PYNVMLX_{name}_LIBRARY" for name in LIBRARIES]
        unset += ["LD_LIBRARY_PATH", "CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"]
        return children.run(
            "import json, msgspec, numpy, rich.console, rich.table\n"
            "from pynvmlx._native import discovery\n"
            f"discovery.set_system_root({str(self.root)!r})\n"
            "sys.path[:] = [p for p in sys.path if not os.path.isdir(p + '/nvidia')]\n"
            f"sys.path += {list(map(str, packages))!r}\n" + code,
            **dict.fromkeys(unset) | variables,
        )

    def find(self, library, before="", **options):
        """The chosen path or None, why each file was turned down, and the error if any."""
        child = self.run(
            f"{before}\n"
            "error = None\n"
            f"try: discovery.load_{library}()\n"
            "except pynvmlx.Error as e: error = f'{type(e).__name__}: {e}'\n"
            f"print(json.dumps([*discovery.report({library!r}), error]))",
            **options,
        )
        assert child.stderr == ""
        chosen, attempts, error = json.loads(child.stdout)
        return chosen, {path: reason for path, _, reason in attempts}, error


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path / "root")


@pytest.fixture
def with_driver(machine):
    machine.install(NVML, f"usr/lib64/{NVML}")
    machine.install(CUDA, f"usr/lib64/{CUDA}")
    return machine


@pytest.mark.parametrize(
    "name",
    [
        f"usr/lib64/{NVML}",
        f"usr/lib/wsl/lib/{NVML}",
        f"usr/local/nvidia/lib64/{NVML}",
        f"usr/lib64/nvidia/{NVML}",
        f"usr/lib/nvidia-550/{NVML}",
        f".singularity.d/libs/{NVML}",
        "usr/lib64/libnvidia-ml.so.580.178.04",
        "usr/lib64/libnvidia-ml.so",
    ],
)
def test_driver_is_found_in_any_of_its_homes_and_under_any_of_its_names(machine, name):
    path = machine.install(NVML, name)
    assert machine.find("nvml")[0] == path


def test_folders_in_the_loaders_cache_are_searched(machine):
    path = machine.install(NVML, f"opt/site/{NVML}")
    cache = b"glibc-ld.so.cache1.1\x01\x02\0/lib/libc.so.6\0/opt/site/libnvidia-ml.so.1\0"
    machine.path("etc/ld.so.cache").write_bytes(cache)
    assert machine.find("nvml")[0] == path


def test_stubs_and_broken_files_are_passed_over_in_silence(machine):
    stub = children.compile_c(STUB, machine.path("toolkit/libnvidia-ml.so"))
    broken = machine.path(f"broken/{NVML}")
    broken.write_text("not a library")
    other = children.compile_c("int nothing;", machine.path(f"other/{NVML}"))
    real = machine.install(NVML, f"driver/{NVML}")
    folders = ":".join(
        str(machine.root / name) for name in ("toolkit", "broken", "other", "driver")
    )
    chosen, reasons, _ = machine.find("nvml", LD_LIBRARY_PATH=folders)
    assert chosen == real
    assert "stub" in reasons[str(stub)]
    assert "does not load" in reasons[str(broken)]
    assert "not NVML" in reasons[str(other)]


def test_version_mismatch_gives_both_versions_and_the_cure(machine):
    children.compile_c(MISMATCHED, machine.path("usr/lib64/libnvidia-ml.so.535.54.03"))
    machine.path(f"usr/lib64/{NVML}").symlink_to("libnvidia-ml.so.535.54.03")
    machine.path("proc/driver/nvidia/version").write_text(
        "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.178.04  Release Build\n"
        "GCC version:  gcc version 12.2.0\n"
    )
    error = machine.find("nvml")[2]
    assert error.startswith("NVMLError")
    assert "the library is 535.54.03 but the kernel module is 580.178.04" in error
    assert "Restart the machine" in error
    matching = machine.install(NVML, f"usr/local/nvidia/lib64/{NVML}")
    assert machine.find("nvml")[0] == matching


def test_variable_is_final(with_driver):
    chosen, reasons, error = with_driver.find("nvml", PYNVMLX_NVML_LIBRARY="/no/such.so")
    assert (chosen, list(reasons)) == (None, ["/no/such.so"])
    assert "(PYNVMLX_NVML_LIBRARY)" in error
    path = with_driver.install(NVML, f"mine/{NVML}")
    assert with_driver.find("nvml", PYNVMLX_NVML_LIBRARY=with_driver.root / "mine")[0] == path


def test_working_directory_is_never_searched(machine):
    machine.install(NVML, f"here/{NVML}")
    machine.install(NVML, f"here/lib/{NVML}")
    options = {"cwd": machine.root / "here", "LD_LIBRARY_PATH": ":.:lib:", "CUDA_HOME": "."}
    assert machine.find("nvml", **options)[0] is None
    machine.install(CUDA, f"usr/lib64/{CUDA}")
    machine.install(CUPTI, f"here/nvidia/cu13/lib/{CUPTI}")
    assert machine.find("cupti", packages=["", machine.root / "here"], **options)[0] is None


@pytest.mark.parametrize(
    ("use", "library"),
    [("sample", NVML), ("nvml.init", NVML), ("Tracer().start", CUDA), ("cupti.getVersion", CUDA)],
)
def test_with_no_driver_the_first_use_says_where_it_looked(machine, use, library):
    child = machine.run(
        f"try: pynvmlx.{use}()\nexcept pynvmlx.LibraryNotFoundError as error: print(error)",
        PYNVMLX_CUPTI_LIBRARY=FOLDER / CUPTI,
    )
    assert library in child.stdout
    assert "/usr/lib/wsl/lib (a home of the driver): not here" in child.stdout


class TestCupti:
    @pytest.fixture
    def wheels(self, with_driver):
        return {
            13: with_driver.install(CUPTI, f"site/nvidia/cu13/lib/{CUPTI}"),
            12: with_driver.install(CUPTI, "site/nvidia/cuda_cupti/lib/libcupti.so.12"),
        }

    def test_wheel_comes_before_the_toolkit(self, with_driver, wheels):
        toolkit = with_driver.install(CUPTI, f"usr/local/cuda-13.0/extras/CUPTI/lib64/{CUPTI}")
        assert with_driver.find("cupti", packages=[with_driver.root / "site"])[0] == wheels[13]
        assert with_driver.find("cupti")[0] == toolkit

    def test_copy_that_is_already_loaded_comes_first(self, with_driver, wheels):
        load = f"import ctypes; ctypes.CDLL({wheels[12]!r})"
        assert (
            with_driver.find("cupti", load, packages=[with_driver.root / "site"])[0] == wheels[12]
        )

    @pytest.mark.parametrize(
        ("change", "reason"),
        [
            ({"*.nvmlSystemGetCudaDriverVersion_v2": 12040}, "this one is for 12.4"),
            ({"*.nvmlDeviceGetCudaComputeCapability.0": 7}, "this GPU has 7.0"),
        ],
    )
    def test_old_driver_or_gpu_gets_12(self, with_driver, wheels, scripted, change, reason):
        options = scripted(change | {"cuptiGetVersion": 26})
        chosen, reasons, _ = with_driver.find(
            "cupti", packages=[with_driver.root / "site"], **options
        )
        assert chosen == wheels[12]
        assert reason in reasons[wheels[13]]
        assert "pip install nvidia-cuda-cupti-cu12" in with_driver.find("cupti", **options)[2]

    def test_cupti_11_is_turned_down(self, with_driver, scripted):
        path = with_driver.install(CUPTI, "usr/lib64/libcupti.so")
        reasons = with_driver.find("cupti", **scripted({"cuptiGetVersion": 17}))[1]
        assert "12 and 13 only" in reasons[path]

    def test_tracing_needs_no_nvml(self, machine):
        machine.install(CUDA, f"usr/lib64/{CUDA}")
        machine.install(CUPTI, f"usr/lib64/{CUPTI}")
        machine.run(
            "from support.gpu import Gpu\n"
            "with pynvmlx.trace() as t: Gpu()\n"
            "assert len(t.kernels) == 3 and list(t.devices['nvml_index']) == [-1, -1]"
        )


def test_doctor_without_a_driver_explains_and_fails(machine):
    output = machine.run("from pynvmlx._cli import main; assert main(['doctor']) == 1").stdout
    assert "NVML: not usable" in output
    assert "/usr/lib/wsl/lib" in output
    assert "sampling     DOES NOT WORK: NVML (libnvidia-ml.so.1) was not found" in output


def test_demo_without_a_driver_says_so_and_shows_the_recording(machine, tmp_path):
    words = ["demo", "--html", str(tmp_path / "demo.html")]
    child = machine.run(f"from pynvmlx._cli import main; assert main({words!r}) == 0")
    assert "no usable GPU" in child.stderr
    assert "recording" in child.stderr
    assert "H100" in child.stderr
    assert "blocks.*.attention" in child.stdout
