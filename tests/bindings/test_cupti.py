import time

import pytest
from support.gpu import SPIN
from support.stalls import LONG_NS

import pynvmlx
from pynvmlx import cupti

KERNELS = cupti.ACTIVITY_KIND_CONCURRENT_KERNEL


@pytest.fixture(autouse=True)
def _leave_cupti_clean(gpu):
    yield
    cupti.finalize()
    cupti.activityDrain()


def kernel_names(records, table="kernels"):
    return list(records["names"][records[table]["name_id"]])


def test_version_and_timestamp():
    assert cupti.getVersion() in range(18, 29) or cupti.getVersion() // 10000 == 13
    assert time.time_ns() - 10**9 < cupti.getTimestamp() < time.time_ns() + 10**9


def test_only_the_enabled_kinds_are_drained_and_each_record_once(gpu):
    address = gpu.allocate(64)
    cupti.activityEnable(KERNELS)
    gpu.spin()
    gpu.clear(address, 64)
    gpu.synchronize()
    cupti.activityDisable(KERNELS)
    gpu.spin(name="f")
    cupti.activityFlushAll()
    records = cupti.activityDrain()
    assert (kernel_names(records), len(records["memsets"])) == ([SPIN], 0)
    assert len(cupti.activityDrain()["kernels"]) == 0


def test_plain_flush_holds_running_work_back_and_a_forced_one_gives_it_up(gpu):
    cupti.activityEnable(KERNELS)
    gpu.spin(LONG_NS)
    cupti.activityFlushAll(0)
    assert not any(cupti.activityDrain()["losses"].values())
    cupti.activityFlushAll(cupti.ACTIVITY_FLAG_FLUSH_FORCED)
    records = cupti.activityDrain()
    assert (kernel_names(records), kernel_names(records, "unfinished")) == ([], [SPIN])


def test_records_survive_finalize_with_their_names(gpu):
    for name in "f", "spin":
        cupti.activityEnable(KERNELS)
        gpu.spin(name=name)
        gpu.synchronize()
        cupti.finalize()
    assert kernel_names(cupti.activityDrain()) == ["f", SPIN]


def test_attribute_keeps_what_was_set():
    attribute = cupti.ACTIVITY_ATTR_DEVICE_BUFFER_POOL_LIMIT
    before = cupti.activityGetAttribute(attribute)
    cupti.activitySetAttribute(attribute, before + 7)
    assert cupti.activityGetAttribute(attribute) == before + 7
    cupti.activitySetAttribute(attribute, before)


@pytest.mark.parametrize(
    "change",
    [
        lambda: cupti.activityEnable(cupti.ACTIVITY_KIND_DRIVER),
        lambda: cupti.activityDisable(KERNELS),
        lambda: cupti.activityFlushAll(cupti.ACTIVITY_FLAG_FLUSH_FORCED),
        lambda: cupti.activitySetAttribute(cupti.ACTIVITY_ATTR_DEVICE_BUFFER_SIZE, 1),
        cupti.finalize,
    ],
)
def test_changes_during_a_trace_are_refused_and_leave_it_whole(gpu, change):
    with pynvmlx.trace() as t:
        with pytest.raises(pynvmlx.ProfilerBusyError, match="Stop the trace"):
            change()
        assert cupti.getTimestamp() > 0
        gpu.spin()
    assert len(t.kernels) == 1


def test_trace_is_refused_until_finalize():
    cupti.activityEnable(KERNELS)
    with pytest.raises(pynvmlx.ProfilerBusyError, match=r"cupti\.finalize\(\)"):
        pynvmlx.Tracer().start()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cupti.activityEnable(17), "does not decode"),
        (lambda: cupti.activityEnable(cupti.ACTIVITY_KIND_GRAPH_TRACE), "before CUDA"),
        (lambda: cupti.activitySetAttribute(22, 1), "does not offer"),
        (lambda: cupti.activityFlushAll(2), "flag must be"),
    ],
)
def test_what_could_crash_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
