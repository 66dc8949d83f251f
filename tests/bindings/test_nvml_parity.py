"""Both bindings against nvidia-ml-py, over one simulated NVML in which no two fields are alike."""

import re

import pynvml as reference
import pytest
from support import nvml_calls, nvml_results
from support.nvml_calls import FUNCTIONS, OLDER
from support.simulation import GPU_IS_LOST, NO_PERMISSION, NOT_SUPPORTED

from pynvmlx import nvml, pynvml

pytestmark = pytest.mark.simulated


def without(inputs, *names):
    return re.sub(rf" ({'|'.join(names)})=\S+", "", inputs)


def sent(sim, call):
    """What a call returns, and what its last call of the driver took in."""
    sim.log()
    return call(), sim.log()[-1:]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_pynvml_gives_and_sends_the_same(distinct, name):
    def run(api):
        arguments = nvml_calls.arguments(api, name)
        result, log = sent(distinct, lambda: nvml_results.outcome(api, name, arguments))
        # nvidia-ml-py passes this function no flags, so the driver reads whatever is there.
        is_short = name == "nvmlDeviceSetDriverModel"
        return result, [(call, without(text, "flags") if is_short else text) for call, text in log]

    theirs = run(reference)
    assert theirs[0][0] == "returns"
    assert run(pynvml) == theirs


@pytest.mark.parametrize("name", FUNCTIONS)
def test_nvml_gives_and_sends_the_same(distinct, name):
    arguments, keywords = nvml_calls.arguments(reference, name), nvml_calls.own_arguments(name)
    theirs, their_log = sent(distinct, lambda: nvml_results.expected(name, arguments))
    ours, our_log = sent(distinct, lambda: nvml_results.actual(name, keywords))
    if name == "nvmlDeviceGetUnrepairableMemoryFlag_v1":
        # nvidia-ml-py reads past the header's struct, and so always gives 0.
        assert (ours, theirs) == (True, 0)
        return
    assert not isinstance(theirs, tuple)
    assert nvml_results.agrees(ours, theirs, may_add=name in OLDER), (ours, theirs)
    unsent = ["version"] * (name in OLDER) + ["flags"] * (name == "nvmlDeviceSetDriverModel")
    unsent += ["gpuState"] * (name == "nvmlDeviceRemoveGpu")
    assert [without(text, *unsent) for _, text in our_log] == [
        without(text, *unsent) for _, text in their_log
    ]


@pytest.mark.parametrize("status", [NOT_SUPPORTED, NO_PERMISSION, GPU_IS_LOST, 19, 999, 777])
def test_every_function_fails_the_same_way(distinct, status):
    c_functions = {nvml_calls.own_name(name) for name in FUNCTIONS}
    c_functions = [f"nvml{name[0].upper()}{name[1:]}" for name in c_functions]
    cases = {
        name: [nvml_calls.arguments(api, name) for api in (reference, reference, pynvml)]
        for name in FUNCTIONS
        if name != "nvmlErrorString"
    }
    keywords = {name: nvml_calls.own_arguments(name) for name in cases}
    distinct.set({f"*.{name}.status": status for name in c_functions})
    for name, (first, second, third) in cases.items():
        assert nvml_results.expected(name, first) == ("raises", status), name
        assert nvml_results.actual(name, keywords[name]) == ("raises", status), name
        theirs = nvml_results.outcome(reference, name, second)
        assert nvml_results.outcome(pynvml, name, third) == theirs, name


def test_comparison_notices_a_swapped_missing_or_extra_field():
    right = {"gpu": 1, "memory": 2}
    assert nvml_results.agrees(right, right | {"version": 7})
    for wrong in {"gpu": 2, "memory": 1}, {"gpu": 1}, right | {"more": 3}, [1, 2], 1:
        assert not nvml_results.agrees(wrong, right)


def test_no_two_fields_of_the_simulated_driver_are_alike(distinct):
    gpu = nvml.deviceGetHandleByIndex(0)
    values = [*nvml.deviceGetSramEccErrorStatus(gpu)._asdict().values()]
    values += nvml.deviceGetRemappedRows(gpu)
    values += nvml.deviceGetRemappedRows(nvml.deviceGetHandleByIndex(1))
    assert len(set(values)) == len(values) == 20
