import dataclasses
import types

import numpy as np
import pytest
from support import children
from support.simulation import NO_PERMISSION, uuid

import pynvmlx
from pynvmlx._collect import device_selection, visible_devices

UUIDS = [uuid(gpu) for gpu in range(4)]


@pytest.mark.parametrize(
    ("variable", "visible"),
    [
        (None, [0, 1, 2, 3]),
        ("", []),
        ("2,3", [2, 3]),
        ("3, 1 ,0,", [3, 1, 0]),
        ("+1,02,-0", [1, 2, 0]),
        ("1gpu,0x2", [1, 0]),
        ("0,2,-1,1", [0, 2]),
        ("0,7,1", [0]),
        ("0,,1", [0]),
        ("0,1,0", []),
        ("NoDevFiles", []),
        (f"{UUIDS[2]},{UUIDS[0][:7]}", [2, 0]),
        (UUIDS[1].upper() + " ", [1]),
        ("GPU-" + UUIDS[1][4:].replace("-", ""), [1]),
        (f"{UUIDS[1]},0", [1]),
        (f"0,{UUIDS[1]}", [0]),
        (f"{UUIDS[1]},{UUIDS[1][:6]}", []),
        (UUIDS[1].lower(), []),
        ("GPU-", []),
    ],
)
def test_cuda_visible_devices_is_read_as_cuda_reads_it(variable, visible):
    assert visible_devices.select(variable, UUIDS) == visible


def test_uuid_prefix_that_fits_two_gpus_names_neither():
    assert visible_devices.select("GPU-ab", ["GPU-abc0", "GPU-abd0"]) == []


def framework_object(module, **attributes):
    return type("Device", (types.SimpleNamespace,), {"__module__": module})(**attributes)


@pytest.mark.simulated
class TestSelection:
    def test_devices_lists_both_numbers_and_the_identity(self):
        assert dataclasses.astuple(pynvmlx.devices()[1]) == (
            1,
            1,
            uuid(1),
            "NVIDIA H100 80GB HBM3",
            "00000000:02:00.0",
        )

    @pytest.mark.parametrize(
        ("device", "indices"),
        [
            (1, [1]),
            (np.int32(1), [1]),
            ("1", [1]),
            ("cuda:1", [1]),
            ("cuda", [0]),
            ("@cupy:1", [1]),
            (uuid(1), [1]),
            (uuid(1)[:8], [1]),
            (uuid(1)[4:], [1]),
            ("00000000:02:00.0", [1]),
            ("0000:02:00.0", [1]),
            ("2:0.0", [1]),
            ("all", [0, 1]),
            ([1, "cuda:0", uuid(1)], [1, 0]),
            (range(2), [0, 1]),
            (np.array([1]), [1]),
            (framework_object("cupy.cuda.device", id=1), [1]),
            (framework_object("chainer.backends.cuda", name="@cupy:1"), [1]),
            (framework_object("chainerx._core", name="cuda:1"), [1]),
            (framework_object("jaxlib._jax", platform="gpu", local_hardware_id=1, id=9), [1]),
        ],
    )
    def test_every_way_to_name_a_gpu(self, device, indices):
        assert [gpu.index for gpu in device_selection.resolve(device)] == indices

    def test_a_listed_device_names_itself(self):
        assert device_selection.resolve(pynvmlx.devices()[::-1]) == pynvmlx.devices()[::-1]

    @pytest.mark.parametrize(
        ("device", "error", "message"),
        [
            (-1, ValueError, "means the CPU"),
            ("cpu", ValueError, "not a GPU"),
            (framework_object("chainer.backends._cpu", name="@numpy"), ValueError, "not a GPU"),
            (framework_object("jax", platform="cpu", local_hardware_id=0), ValueError, "not an NV"),
            (2, ValueError, f"(?s)no GPU 2.*0: NVIDIA H100.*1: NVIDIA H100.*{uuid(1)}"),
            ("GPU-ffff", ValueError, "no GPU 'GPU-ffff'"),
            ([], ValueError, "empty"),
            (None, TypeError, "device must be"),
            (True, TypeError, "device must be"),
            (0.0, TypeError, "device must be"),
        ],
    )
    def test_what_names_no_gpu_is_refused(self, device, error, message):
        with pytest.raises(error, match=message):
            device_selection.resolve(device)


@pytest.mark.simulated
class TestNumbering:
    def test_device_0_follows_cuda_visible_devices_without_initialising_cuda(self, scripted):
        children.run(
            """
            import pytest
            assert [(gpu.index, gpu.nvml_index) for gpu in pynvmlx.devices()] == [(0, 2), (1, 3)]
            row = pynvmlx.sample(device=0, duration=0.01)[0]
            assert (row["device"], row["power_draw"]) == (0, 222)
            assert "libcuda" not in open("/proc/self/maps").read()
            with pytest.raises(ValueError, match="CUDA_VISIBLE_DEVICES='2,3'"):
                pynvmlx.sample(device=2)
            """,
            CUDA_VISIBLE_DEVICES="2,3",
            **scripted({"2.nvmlDeviceGetPowerUsage": 222_000}, gpus=4),
        )

    def test_mixed_models_are_matched_by_uuid_and_the_caller_can_still_fork(self, scripted):
        fastest_first = {"0.nvmlDeviceGetName": "T400", "cuda.devices": f"{uuid(1)},{uuid(0)}"}
        children.run(
            """
            from support.gpu import Gpu
            assert [gpu.nvml_index for gpu in pynvmlx.devices()] == [1, 0]
            if os.fork() == 0:
                Gpu()
                os._exit(0)
            assert os.wait()[1] == 0
            os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
            assert [gpu.nvml_index for gpu in pynvmlx.devices()] == [0, 1]
            """,
            **scripted(fastest_first),
        )

    def test_when_cuda_cannot_tell_its_order_the_guess_is_announced(self, scripted):
        child = children.run(
            "assert [gpu.nvml_index for gpu in pynvmlx.devices()] == [0, 1]",
            **scripted({"0.nvmlDeviceGetName": "T400", "cuInit.status": 999}),
        )
        assert "numbered in bus order" in child.stderr

    def test_once_cuda_runs_its_own_order_wins_over_the_environment(self, scripted):
        children.run(
            """
            from support.gpu import Gpu
            Gpu()
            os.environ["CUDA_VISIBLE_DEVICES"] = "0"
            assert [gpu.nvml_index for gpu in pynvmlx.devices()] == [1]
            """,
            **scripted({"cuda.devices": uuid(1)}),
        )

    def test_gpu_that_the_job_may_not_open_is_left_out(self, scripted):
        children.run(
            "assert [(gpu.index, gpu.nvml_index) for gpu in pynvmlx.devices()] == [(0, 1)]",
            **scripted({"0.status": NO_PERMISSION, "cuda.devices": uuid(1)}),
        )

    @pytest.mark.parametrize("form", ["MIG-{instance}", "MIG-{parent}/2/0", None])
    def test_mig_instance_reports_its_own_memory_and_nan_for_the_rest(self, scripted, form):
        instance = uuid(5)[4:]
        mig = {
            "0.instances": 2,
            "0.nvmlDeviceGetMaxMigDeviceCount": 7,
            "0.nvmlDeviceGetMemoryInfo_v2.status": NO_PERMISSION,
            "0/0.nvmlDeviceGetUUID": "MIG-" + uuid(4)[4:],
            "0/1.nvmlDeviceGetUUID": f"MIG-{instance}",
            "0/1.nvmlDeviceGetMemoryInfo_v2.used": 12345,
            "cuda.devices": f"MIG-{instance}",
        }
        children.run(
            f"""
            import numpy as np
            assert [(g.uuid, g.nvml_index) for g in pynvmlx.devices()] == [("MIG-{instance}", 0)]
            with pynvmlx.Sampler() as sampler:
                row = sampler.latest()[0]
            assert row["memory_used"] == 12345 and np.isnan(row["utilization_gpu"])
            assert np.isnan(row["power_draw"]) and sampler.stats.errors == 0
            """,
            CUDA_VISIBLE_DEVICES=form and form.format(instance=instance, parent=uuid(0)),
            **scripted(mig, gpus=1),
        )
