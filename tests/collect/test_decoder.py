"""The decoder on records that real CUPTIs wrote on an H100; support/capture.py made the files."""

import ctypes
import json
import warnings

import pytest
from support import children
from support.capture import NAME_OFFSET
from support.gpu import MILLISECOND, SPIN, durations
from support.simulation import DATA

import pynvmlx
from pynvmlx import cupti

pytestmark = pytest.mark.simulated


def decode(sim, records):
    """The simulated CUPTI only steps from record to record, by the captured sizes."""
    names = []
    cupti.activityEnable(cupti.ACTIVITY_KIND_CONCURRENT_KERNEL)
    for record in records:
        data = bytearray.fromhex(record["bytes"])
        if "name" in record:
            names.append(ctypes.create_string_buffer(record["name"].encode()))
            data[NAME_OFFSET : NAME_OFFSET + 8] = ctypes.addressof(names[-1]).to_bytes(8, "little")
        sim.set({f"record_size.{data[0]}": len(data)})
        sim.libraries["CUPTI"].pynvmlx_simulated_record(bytes(data), ctypes.c_size_t(len(data)))
    cupti.finalize()
    return cupti.activityDrain()


@pytest.mark.parametrize("version", ["12.8", "13.0"])
def test_captured_buffer_gives_the_workload_that_was_launched(gpu, sim, version):
    captured = json.loads((DATA / f"cupti-{version}.json").read_text())
    records = decode(sim, captured["records"])
    kernels, copies, names = records["kernels"], records["memcpys"], records["names"]

    whole_graph = f"CUDA graph {kernels['graph'][-1]}"
    assert list(names[kernels["name_id"]]) == [SPIN, "f", SPIN, SPIN, whole_graph]
    assert list(durations(kernels) / MILLISECOND) == pytest.approx([2, 1, 1, 1, 3], abs=0.03)
    shape = ["grid_x", "grid_y", "grid_z", "block_x", "block_y", "block_z", "dynamic_shared"]
    assert kernels[0][shape].tolist() == (2, 3, 4, 8, 4, 2, 256)
    assert list(kernels["graph"] >= 0) == [False, False, True, True, True]
    assert (
        captured["start_ns"] < kernels["start_ns"][0] < kernels["end_ns"][-1] < captured["end_ns"]
    )
    assert set(kernels["device"]) == {0}
    assert kernels["stream"][0] == kernels["stream"][1] != kernels["stream"][2]

    assert copies[["bytes", "direction", "src_kind", "dst_kind"]].tolist() == [
        (1 << 20, 1, 1, 3),
        (12345, 2, 3, 1),
    ]
    assert list(records["memsets"]["bytes"]) == [4096]
    allocated, freed = records["allocations"]
    assert (allocated["bytes"], allocated["freed"], freed["freed"]) == (1 << 20, 0, 1)
    assert allocated["address"] == freed["address"]

    calls = dict(zip(records["api"]["correlation"], names[records["api"]["name_id"]], strict=True))
    launches = [calls[correlation] for correlation in kernels["correlation"]]
    assert launches == ["cuLaunchKernel"] * 2 + ["cuGraphLaunch"] * 3
    assert [calls[c] for c in copies["correlation"]] == ["cuMemcpyHtoD", "cuMemcpyDtoH"]
    assert not any(records["losses"].values())


PEER_COPY = """
#include <cupti.h>
const CUpti_ActivityMemcpyPtoP5 record = {
    .kind = CUPTI_ACTIVITY_KIND_MEMCPY2, .copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_PTOP, .bytes = 99,
    .start = 1000, .end = 1500, .deviceId = 2, .streamId = 7, .srcDeviceId = 2, .srcContextId = 8,
    .dstDeviceId = 3, .dstContextId = 9, .correlationId = 40, .graphId = 5};
const int size = sizeof record;
"""


def compiled_record(source, folder):
    library = ctypes.CDLL(children.compile_with_nvidia_headers(source, folder / "record.so"))
    size = ctypes.c_int.in_dll(library, "size").value
    return {"bytes": bytes((ctypes.c_char * size).in_dll(library, "record")).hex()}


def test_peer_copy_is_read_by_its_own_layout(gpu, sim, tmp_path):
    (copy,) = decode(sim, [compiled_record(PEER_COPY, tmp_path)])["memcpys"]
    columns = ["bytes", "direction", "device", "stream", "src_device", "dst_device", "graph"]
    assert copy[columns].tolist() == (99, cupti.ACTIVITY_MEMCPY_KIND_PTOP, 2, 7, 2, 3, 5)
    assert (durations(copy), copy["src_kind"]) == (500, -1)


KERNEL_FROM_A_KERNEL = """
#include <cupti.h>
const CUpti_ActivityCdpKernel record = {
    .kind = CUPTI_ACTIVITY_KIND_CDP_KERNEL, .start = 1000, .end = 1700, .deviceId = 1, .gridX = 5,
    .name = "child"};
const int size = sizeof record;
"""


def test_kernel_that_another_launched_is_read_by_its_own_layout(gpu, sim, tmp_path):
    records = decode(sim, [compiled_record(KERNEL_FROM_A_KERNEL, tmp_path)])
    (kernel,) = records["kernels"]
    assert (records["names"][kernel["name_id"]], durations(kernel)) == ("child", 700)
    assert kernel[["device", "grid_x", "graph"]].tolist() == (1, 5, -1)


@pytest.mark.parametrize(
    ("symbol", "is_told"),
    [("cudaGraphLaunch", True), ("__cuda_syscall_cnpv2LaunchDeviceV2", True), ("vprintf", False)],
)
def test_module_that_can_launch_work_unseen_is_told_of(symbol, is_told, gpu, sim, tmp_path):
    """A cubin is an ELF file too."""
    source = (
        f'void {symbol}(void); const char text[] = "\\0cudaGraphLaunch"; void f() {{ {symbol}(); }}'
    )
    image = children.compile_c(source, tmp_path / "module.so", "-fno-builtin").read_bytes()
    sim.set({"cubin_bytes": len(image)})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with pynvmlx.trace():
            gpu.load(image)
    assert ["CUPTI does not report that work" in str(w.message) for w in caught] == [True] * is_told
