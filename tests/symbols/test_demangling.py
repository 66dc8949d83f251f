"""C++ names are demangled in one way, and a note says why any stay mangled."""

import pytest

from pynvmlx._symbols import demangling


def test_only_mangled_names_are_changed():
    names = ["_Z4gemmPfi", "f", "_Z1fv\n_Z1gv", "_Z4gemmPfi"]
    assert demangling.demangle(names) == ({"_Z4gemmPfi": "gemm(float*, int)"}, [])


def test_invalid_name_is_counted_and_does_not_shift_the_others():
    readable, (note,) = demangling.demangle(["_Znonsense", "_Z1fv"])
    assert readable == {"_Z1fv": "f()"}
    assert note.startswith("1 of 2 C++ names stay mangled")


@pytest.mark.parametrize(
    ("setting", "value", "reason"),
    [("_RUNTIME", "libabsent.so", "libabsent.so is missing"), ("_TIMEOUT_S", 0, "took more than")],
)
def test_failure_is_reported(setting, value, reason, monkeypatch):
    monkeypatch.setattr(demangling, setting, value)
    readable, (note,) = demangling.demangle(["_Z1fv"])
    assert readable == {}
    assert reason in note
