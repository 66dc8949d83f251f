"""pynvmlx.nvml is complete, and its docstrings, stubs and page of the manual are true."""

import fnmatch
import os
import pickle
import re
import sys
import types
import typing

import numpy as np
import pynvml as reference
import pytest
from support import children, nvml_calls, nvml_stubs
from support.nvml_calls import FUNCTIONS, own_name
from support.simulation import driver_without

from pynvmlx import nvml, pynvml
from pynvmlx.nvml._base import Result

pytestmark = pytest.mark.simulated

OWN = {name: one for name, one in vars(nvml).items() if re.match("[a-z]", name)}
PAGE = (children.TESTS.parent / "docs/nvml.md").read_text()


def test_every_function_of_nvidia_ml_py_is_covered_and_the_parity_tests_reach_all_of_ours():
    assert len(nvml_calls.ALL) == 436
    assert set(map(own_name, FUNCTIONS)) | {"init", "initWithFlags", "shutdown"} == set(OWN)


def test_docs_list_exactly_what_is_not_bound():
    from build_tools import headers  # Not importable where the GPU checks run.

    folders = headers.choose(os.environ, sys.path).folders
    header = next(path for folder in folders if (path := folder / "nvml.h").exists())
    in_c = re.findall(r"DECLDIR\s+(nvml\w+)\s*\(", header.read_text("latin-1"))
    unbound = {
        name
        for name in {*in_c, *nvml_calls.ALL}
        if not hasattr(pynvml, name) and own_name(name) not in OWN
    }
    section = PAGE.partition("## What is not bound")[2].partition("\n## ")[0]
    patterns = re.findall(r"`(nvml[\w*]+)`", section)
    names = {*in_c, *nvml_calls.ALL}
    assert {name for pattern in patterns for name in fnmatch.filter(names, pattern)} == unbound
    assert f"{len(OWN)} functions" in PAGE


@pytest.mark.parametrize("name", FUNCTIONS)
def test_docstring_names_the_c_function_and_the_stub_the_result(distinct, name):
    own, keywords = own_name(name), nvml_calls.own_arguments(name)
    (documented,) = re.findall(r"\((nvml\w+)\)", OWN[own].__doc__)
    calls = distinct.calls(f"0.{documented}") + distinct.calls(f"1.{documented}")
    result = OWN[own](**keywords)
    assert has_type(result, declared(nvml_stubs.returns(own))), result
    if not re.search("GetCount|HandleBy[UPS]|FromMig|ErrorString", name):  # These count for no GPU.
        assert distinct.calls(f"0.{documented}") + distinct.calls(f"1.{documented}") > calls
    else:
        assert documented == f"nvml{own[0].upper()}{own[1:]}"


def declared(annotation):
    return eval(annotation, vars(nvml) | {"Table": np.ndarray, "Any": object})


def has_type(value, kind):
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is types.UnionType:
        return any(has_type(value, part) for part in parts)
    if origin is tuple:
        return (
            type(value) is tuple and len(value) == len(parts) and all(map(has_type, value, parts))
        )
    if origin in (list, dict):
        return type(value) is origin and all(has_type(one, parts[0]) for one in value)
    if isinstance(value, Result):
        fields, values = nvml_stubs.fields(kind.__name__), value._asdict()
        if not any(isinstance(one, nvml.Device) for one in values.values()):
            assert pickle.loads(pickle.dumps(value)) == value
        return set(fields) == set(values) and all(
            has_type(values[name], declared(fields[name])) for name in fields
        )
    return type(value) is (kind or type(None))


def test_constants_have_the_headers_values():
    theirs = {name[5:]: one for name, one in vars(reference).items() if name.startswith("NVML_")}
    shared = {name: one for name, one in vars(nvml).items() if name in theirs}
    assert len(shared) > 1300
    different = {name for name, one in shared.items() if one != theirs[name]}
    assert different == {"FI_MAX", "P2P_CAPS_INDEX_READ"}
    assert (nvml.THERMAL_TARGET_UNKNOWN, nvml.RUSD_POLL_ALL) == (-1, 2**64 - 1)
    assert (nvml.EVENT_TYPE_XID_CRITICAL_ERROR, nvml.EVENT_TYPE_PSTATE) == (8, 4)
    reasons = (
        "GPU_IDLE APPLICATIONS_CLOCKS_SETTING SW_POWER_CAP HW_SLOWDOWN SYNC_BOOST "
        "SW_THERMAL_SLOWDOWN HW_THERMAL_SLOWDOWN HW_POWER_BRAKE_SLOWDOWN DISPLAY_CLOCK_SETTING "
        "BOARD_LIMIT RELIABILITY"
    )
    masks = [getattr(nvml, f"CLOCKS_EVENT_REASON_{name}") for name in reasons.split()]
    assert masks == [1 << bit for bit in range(11)]


def test_setters_and_made_up_arguments_are_refused_on_any_other_nvml(tmp_path):
    children.run(
        """
        import pytest
        from pynvmlx import nvml
        from support import nvml_calls
        nvml.init()
        with pytest.raises(RuntimeError, match="Refusing"):
            nvml_calls.require_simulated_driver()
        """,
        **driver_without(tmp_path),
    )
