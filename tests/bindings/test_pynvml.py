"""What clients of nvidia-ml-py rely on besides its functions' results."""

import ctypes
import inspect
import pickle
import re
from pathlib import Path

import pynvml as reference
import pytest
from support import children, nvml_calls
from support.simulation import DATA, GPU_IS_LOST, NOT_SUPPORTED, driver_without

import pynvmlx
from pynvmlx import pynvml

pytestmark = pytest.mark.simulated

STRUCTS = [
    name
    for name, kind in vars(reference).items()
    if isinstance(kind, type)
    and issubclass(kind, ctypes.Structure | ctypes.Union)
    and hasattr(kind, "_fields_")
    and not re.search("Vgpu|Grid|Unit|Led|PSU", name)
]
OPEN = """
import pytest
from pynvmlx import pynvml
pynvml.nvmlInit()
h = pynvml.nvmlDeviceGetHandleByIndex(0)
"""


@pytest.fixture
def handle(sim):
    pynvml.nvmlInit()
    nvml_calls.require_simulated_driver()
    yield pynvml.nvmlDeviceGetHandleByIndex(1)
    pynvml.nvmlShutdown()


def test_every_name_that_real_clients_use_is_there():
    names = (DATA / "pynvml-names-in-use.txt").read_text().split()
    assert len(names) > 150
    assert [name for name in names if not hasattr(pynvml, name)] == []


def test_every_constant_is_there_with_its_value_or_else_the_headers():
    constants = {
        name: getattr(value, "value", value)
        for name, value in vars(reference).items()
        if isinstance(value, int | str | tuple | ctypes._SimpleCData) and name[0] != "_"
    }
    assert len(constants) > 1600
    assert set(constants) <= set(pynvml.__all__)
    ours = {name: getattr(pynvml, name) for name in constants}
    different = {
        name
        for name, one in ours.items()
        if constants[name] not in (getattr(one, "value", one), (one,))
    }
    assert different == {"NVML_FI_MAX", "nvmlC2cModeInfo_v1", "nvmlClocksEventReasonAll"}
    assert pynvml.nvmlPerfMetricsSamples_v1 & 0xFFFFFF == ctypes.sizeof(
        pynvml.c_nvmlPerfMetricsSamples_v1_t
    )


def test_star_import_gives_the_interface_and_ctypes_but_nothing_of_our_own():
    scope = {}
    exec("from pynvmlx.pynvml import *", scope)
    assert {*nvml_calls.FUNCTIONS, *STRUCTS, "NVMLError_NotFound", "byref", "c_uint"} < set(scope)
    strangers = {name for name in scope if not hasattr(reference, name) and name[0] != "_"}
    assert strangers <= {*vars(pynvml._header), *vars(ctypes)}


@pytest.mark.parametrize(
    "first_use",
    ["pynvml.nvmlEventSetCreate", "dir(pynvml)", "from pynvmlx.pynvml import *"],
)
def test_topics_that_load_later_are_there_at_their_first_use_and_keep_a_patch(first_use):
    children.run(
        f"""
        from pynvmlx import pynvml
        assert not hasattr(pynvml, "__wrapped__") and "pynvmlx.pynvml._mig" not in sys.modules
        pynvml.nvmlDeviceGetMigMode = patch = object()
        {first_use}
        assert pynvml.nvmlDeviceGetMigMode is patch
        assert {{"nvmlDeviceGetEccMode", "c_nvmlGpuFabricInfoV_t"}} < vars(pynvml).keys()
        assert not hasattr(pynvml, "nvmlUnitGetCount")
        """
    )


def test_functions_have_the_same_parameters():
    def parameters(function):
        found = inspect.signature(function).parameters.values()
        return [(one.name, one.default is one.empty) for one in found]

    for name in nvml_calls.ALL:
        if not nvml_calls.UNBOUND.search(name):
            assert parameters(getattr(pynvml, name)) == parameters(getattr(reference, name)), name


def test_structs_have_the_same_layout_and_start_with_the_same_bytes():
    def layout(kind):
        fields = [(name, getattr(kind, name).offset) for name, *_ in kind._fields_]
        return kind.__name__, ctypes.sizeof(kind), fields

    assert len(STRUCTS) > 120
    for name in STRUCTS:
        ours, theirs = getattr(pynvml, name), getattr(reference, name)
        assert layout(ours) == layout(theirs)
        if not re.search("PRMCounter(Value|List)?_v1", name):  # Those need arguments there.
            assert bytes(ours()) == bytes(theirs()), name


class TestErrors:
    def test_classes_and_tables_are_the_same(self):
        def classes(api):
            return {code: one.__name__ for code, one in api.NVMLError._valClassMapping.items()}

        assert classes(pynvml) == classes(reference)
        assert len(pynvml.NVMLError._errcode_to_string) == 20
        assert pynvml.NVMLError._errcode_to_string.items() <= (
            reference.NVMLError._errcode_to_string.items()
        )

    def test_status_makes_its_subclass_which_can_be_raised_bare(self):
        error = pynvml.NVMLError(NOT_SUPPORTED)
        assert type(error) is pynvml.NVMLError_NotSupported is pynvml.nvmlExceptionClass(3)
        with pytest.raises(pynvmlx.Error, match=r"^Not Supported$") as raised:
            raise pynvml.NVMLError_NotSupported
        assert {raised.value, error} == {error}
        assert error not in (pynvml.NVMLError(GPU_IS_LOST), NOT_SUPPORTED, None)
        with pytest.raises(ValueError, match="777"):
            pynvml.nvmlExceptionClass(777)

    @pytest.mark.parametrize(
        "error", [pynvml.NVMLError(777), pynvml.NVMLError_GpuIsLost()], ids=repr
    )
    def test_they_pickle(self, error):
        copy = pickle.loads(pickle.dumps(error))
        assert (type(copy), copy.value) == (type(error), error.value)

    def test_no_driver_is_library_not_found_with_our_cure_as_its_cause(self, tmp_path):
        children.run(
            """
            import pytest
            from pynvmlx import pynvml
            with pytest.raises(pynvml.NVMLError_LibraryNotFound) as raised:
                pynvml.nvmlInit()
            assert isinstance(raised.value.__cause__, pynvmlx.LibraryNotFoundError)
            for call in pynvml.nvmlDeviceGetCount, lambda: pynvml._nvmlGetFunctionPointer("x"):
                pytest.raises(pynvml.NVMLError_Uninitialized, call)
            """,
            PYNVMLX_NVML_LIBRARY=tmp_path,
        )

    def test_function_that_the_driver_lacks_is_that_calls_error(self, tmp_path):
        missing = "PowerUsage", "Capabilities", "ComputeRunningProcesses_v3"
        children.run(
            OPEN
            + """
lacks = pynvml.NVMLError_FunctionNotFound
pytest.raises(lacks, pynvml.nvmlDeviceGetPowerUsage, h)
pytest.raises(lacks, pynvml.nvmlDeviceGetCapabilities, h, pynvml.c_nvmlDeviceCapabilities_v1_t())
pytest.raises(lacks, pynvml._nvmlGetFunctionPointer, "nvmlDeviceGetPowerUsage")
pytest.raises(pynvml.NVMLLibraryMismatchError, pynvml.nvmlDeviceGetComputeRunningProcesses, h)
assert pynvml.nvmlDeviceGetComputeRunningProcesses_v2(h) == []

pynvml.install()
import gpustat.nvml  # It patches the look-up to fall back on the older version.
assert pynvml.nvmlDeviceGetComputeRunningProcesses(h) == []
""",
            **driver_without(tmp_path, *(f"DeviceGet{name}" for name in missing)),
        )


class TestCtypes:
    def test_function_pointer_takes_our_handles_and_a_clients_own_struct(self, handle):
        class Pci(pynvml._PrintableStructure):
            _fields_ = (("legacy", ctypes.c_char * 16), ("numbers", ctypes.c_uint * 13))
            _fmt_ = {"numbers": "%.1s"}  # noqa: RUF012

        pci = Pci(legacy="text")
        query = pynvml._nvmlGetFunctionPointer("nvmlDeviceGetPciInfo_v3")
        assert query(handle, ctypes.byref(pci)) == pynvml.NVML_SUCCESS
        assert str(pci) == "Pci(legacy: 0000:02:00.0, numbers: <)"
        assert pynvml.nvmlStructToFriendlyObject(pci).legacy == "0000:02:00.0"

    def test_handle_from_a_function_pointer_is_one_of_ours(self, handle):
        found = pynvml.c_nvmlDevice_t()
        pynvml._nvmlGetFunctionPointer("nvmlDeviceGetHandleByIndex_v2")(1, ctypes.byref(found))
        assert pynvml.nvmlDeviceGetIndex(found) == 1

    def test_outputs_by_reference_are_filled_and_the_status_returned(self, handle):
        enabled, default = ctypes.c_uint(), ctypes.c_uint()
        references = ctypes.byref(enabled), ctypes.pointer(default)
        assert pynvml.nvmlDeviceGetGspFirmwareMode(handle, *references) == pynvml.NVML_SUCCESS
        assert (enabled.value, default.value) == (1, 1)
        text = ctypes.create_string_buffer(64)
        assert pynvml.nvmlDeviceGetGspFirmwareVersion(handle, text) == pynvml.NVML_SUCCESS
        assert text.value == b"580.178.04"

    def test_older_and_shorter_version_of_a_struct_is_taken(self, handle, sim):
        sim.set({"*.nvmlDeviceGetGpuFabricInfo.cliqueId": 5})
        info = pynvml.c_nvmlGpuFabricInfoV_t()
        pynvml.nvmlDeviceGetGpuFabricInfoV(handle, ctypes.byref(info))
        assert info.cliqueId == 5
        with pytest.raises(TypeError, match="needs 40 bytes"):
            pynvml.nvmlDeviceGetGpuFabricInfoV(handle, ctypes.byref(pynvml.c_nvmlMemory_t()))
        with pytest.raises(TypeError, match="bytes"):  # This one never looks at a version.
            pynvml.nvmlDeviceGetGpuFabricInfo_v4(handle, ctypes.byref(info))

    def test_integer_that_is_too_large_is_never_cut_to_size(self, distinct):
        calls = {name: nvml_calls.arguments(pynvml, name) for name in nvml_calls.FUNCTIONS}
        del calls["nvmlErrorString"]
        for name, arguments in calls.items():
            for n, value in ((n, one) for n, one in enumerate(arguments) if type(one) is int):
                with pytest.raises((pynvml.NVMLError, ValueError)):
                    getattr(pynvml, name)(*arguments[:n], 2**64 + value, *arguments[n + 1 :])

    def test_array_that_is_too_short_for_migs_list_is_left_alone(self, handle, sim):
        sim.set({"*.nvmlDeviceGetGpuInstancePossiblePlacements.length": 7})
        count, places = ctypes.c_uint(), (pynvml.c_nvmlGpuInstancePlacement_t * 6)()
        pynvml.nvmlDeviceGetGpuInstancePossiblePlacements(handle, 0, None, ctypes.byref(count))
        assert count.value == 7
        with pytest.raises(pynvml.NVMLError_InsufficientSize):
            pynvml.nvmlDeviceGetGpuInstancePossiblePlacements(handle, 0, places, count)

    @pytest.mark.parametrize("index", [-1, 2**32, 2**32 + 1])
    def test_index_out_of_range_is_no_other_gpus(self, handle, index):
        with pytest.raises(pynvml.NVMLError_InvalidArgument):
            pynvml.nvmlDeviceGetHandleByIndex(index)


class TestPatching:
    @staticmethod
    def power(handle, milliwatts):
        milliwatts._obj.value = 1234
        return pynvml.NVML_SUCCESS

    def test_look_up_that_a_client_replaced_is_used_even_with_its_own_handles(
        self, handle, monkeypatch
    ):
        original = pynvml._nvmlGetFunctionPointer
        monkeypatch.setattr(
            pynvml,
            "_nvmlGetFunctionPointer",
            lambda name: self.power if name == "nvmlDeviceGetPowerUsage" else original(name),
        )
        assert pynvml.nvmlDeviceGetPowerUsage("a mock") == 1234
        assert pynvml.nvmlDeviceGetUtilizationRates(handle).gpu == 0
        with pytest.raises(TypeError):
            pynvml.nvmlDeviceGetUtilizationRates("a mock")

    def test_function_that_a_client_put_in_the_cache_is_used(self, handle, monkeypatch):
        monkeypatch.setitem(
            pynvml._nvmlGetFunctionPointer_cache, "nvmlDeviceGetPowerUsage", self.power
        )
        assert pynvml.nvmlDeviceGetPowerUsage(handle) == 1234

    def test_look_up_that_mocks_everything_needs_no_driver(self, tmp_path):
        children.run(
            """
            import pytest
            from pynvmlx import pynvml
            pynvml._nvmlGetFunctionPointer = lambda name: lambda flags: flags.value
            pynvml.nvmlInit()
            pytest.raises(pynvml.NVMLError_DriverNotLoaded, pynvml.nvmlInitWithFlags, 9)
            """,
            PYNVMLX_NVML_LIBRARY=tmp_path,
        )

    def test_library_that_a_client_loaded_itself_is_used(self, tmp_path):
        children.run(
            f"""
            import ctypes
            from pynvmlx import pynvml
            pynvml.nvmlLib = ctypes.CDLL({driver_without(tmp_path)["PYNVMLX_NVML_LIBRARY"]!r})
            pynvml.nvmlInit()
            uuid = pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetHandleByIndex(1))
            h = pynvml.nvmlDeviceGetHandleByUUID(uuid)
            assert pynvml.nvmlDeviceGetMemoryInfo(h).total == 85520809984
            assert pynvml.nvmlDeviceGetSupportedMemoryClocks(h) == [2619, 1593]
            """,
            PYNVMLX_NVML_LIBRARY=tmp_path / "nothing",
        )


class TestMissingValues:
    def test_memory_that_the_driver_withholds_is_none(self, handle, sim):
        sim.set(
            {
                "*.nvmlDeviceGetComputeRunningProcesses.length": 1,
                "*.nvmlDeviceGetComputeRunningProcesses.0.usedGpuMemory": -1,
                "*.nvmlDeviceGetAccountingStats.maxMemoryUsage": -1,
                "*.nvmlDeviceGetRunningProcessDetailList.procArray.length": 1,
                "*.nvmlDeviceGetRunningProcessDetailList.procArray.0.usedGpuMemory": -1,
            }
        )
        assert pynvml.nvmlDeviceGetComputeRunningProcesses(handle)[0].usedGpuMemory is None
        assert "maxMemoryUsage: None" in str(pynvml.nvmlDeviceGetAccountingStats(handle, 1))
        version = pynvml.nvmlProcessDetailList_v1
        (detail,) = pynvml.nvmlDeviceGetRunningProcessDetailList(handle, version, 0)
        assert (detail.usedGpuMemory, detail.usedGpuCcProtectedMemory) == (None, 0)

    def test_name_that_is_not_utf8_is_decoded_with_replacement(self, handle, sim):
        sim.set({"1.nvmlDeviceGetName": "H\udcff", "1.nvmlDeviceGetPciInfo.busId": "B\udcff"})
        assert pynvml.nvmlDeviceGetName(handle) == "H�"
        assert pynvml.nvmlDeviceGetPciInfo(handle).busId == "B�"


class TestProcesses:
    KEY = "*.nvmlDeviceGetComputeRunningProcesses"

    def test_list_that_grows_between_calls_is_read_again_but_not_for_ever(self, handle, sim):
        sim.set({f"{self.KEY}.grows_by": 50})
        assert len(pynvml.nvmlDeviceGetComputeRunningProcesses(handle)) == 150
        sim.set({f"{self.KEY}.outgrows": 1})
        with pytest.raises(pynvml.NVMLError_InsufficientSize):
            pynvml.nvmlDeviceGetComputeRunningProcesses(handle)

    def test_wide_records_of_early_535_give_the_right_values(self, tmp_path, scripted):
        children.run(
            OPEN + "found = pynvml.nvmlDeviceGetComputeRunningProcesses(h)\n"
            "assert [(p.pid, p.usedGpuMemory >> 20) for p in found] == [(100, 1), (101, 2)]",
            **driver_without(tmp_path, "DeviceGetRunningProcessDetailList"),
            **scripted({f"{self.KEY}.length": 2, "process_record_size": 32}),
        )


class TestInstall:
    def test_other_packages_then_import_us(self):
        children.run(
            """
            import importlib.util
            pynvmlx.pynvml.install()
            pynvmlx.pynvml.install()
            import pynvml
            from pynvml import NVMLError_DriverNotLoaded
            assert pynvml is pynvmlx.pynvml and importlib.util.find_spec("pynvml")
            assert not {"numpy", "pynvmlx.nvml"} & set(sys.modules)
            """
        )

    def test_it_refuses_once_the_other_one_is_imported(self):
        with pytest.raises(pynvmlx.Error, match=re.escape(reference.__file__)):
            pynvml.install()

    def test_no_top_level_pynvml_is_shipped(self):
        assert "nvidia_ml_py" in " ".join(map(str, Path(reference.__file__).parent.iterdir()))
        assert not (Path(pynvmlx.__file__).parent.parent / "pynvml").exists()
