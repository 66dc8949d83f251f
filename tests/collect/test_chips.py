"""The counters' names on each kind of chip, put to the real CUPTI's host interface.

That needs no GPU up to CUPTI 13.0. PYNVMLX_HOST_CUPTIS lists such libraries.
"""

import json
import os

import pytest
from support import children

from pynvmlx._model.samples import COUNTER_UNITS

pytestmark = pytest.mark.simulated

LIBRARIES = [path for path in os.environ.get("PYNVMLX_HOST_CUPTIS", "").split(":") if path]
NVLINK = ["nvlink_rx", "nvlink_tx"]
LACKING = {"GA100": [], "GA102": [], "AD102": NVLINK, "GH100": [], "GB100": [], "GB202": NVLINK}


@pytest.fixture(params=LIBRARIES or [None], ids=lambda path: os.path.basename(path or "none"))
def ask(request):
    if request.param is None:
        pytest.skip("needs PYNVMLX_HOST_CUPTIS")

    def run(expression, status=0):
        code = f"import json; from pynvmlx import cupti; print(json.dumps({expression}))"
        return children.run(code, status=status, PYNVMLX_CUPTI_LIBRARY=request.param)

    return run


def test_all_counters_fit_one_pass_on_ampere_ada_hopper_and_blackwell(ask):
    chips = list(LACKING)
    found = ask(f"[cupti.profilerHostConfigAddMetrics(chip, 'counters') for chip in {chips}]")
    for chip, spelled in zip(chips, json.loads(found.stdout), strict=True):
        assert list(spelled) == list(COUNTER_UNITS)
        assert [name for name in spelled if not spelled[name]] == LACKING[chip], chip


def test_set_of_two_passes_fits_once_what_it_names_is_dropped(ask):
    pipes = "alu", "fma", "fmaheavy", "fmalite", "lsu", "xu", "tex", "uniform", "cbu"
    names = ["sm_active", *(f"sm__inst_executed_pipe_{pipe}.sum" for pipe in pipes)]
    errors = ask(f"cupti.profilerHostConfigAddMetrics('GH100', {names})", status=1).stderr
    dropped = errors.partition("Drop ")[2].partition(", and the rest fit")[0].split(", ")
    rest = [name for name in names if name not in dropped]
    assert 1 < len(rest) < len(names)
    spelled = json.loads(ask(f"cupti.profilerHostConfigAddMetrics('GH100', {rest})").stdout)
    assert all(spelled.values())


def test_unknown_metric_is_told_from_one_that_is_known(ask):
    assert "dram__bytes_read" in json.loads(ask("cupti.profilerHostGetBaseMetrics('GH100')").stdout)
    for name in "dram__bytes_read", "dram__bytes_red.sum":
        errors = ask(f"cupti.profilerHostConfigAddMetrics('GH100', {name!r})", status=1).stderr
        assert f"ValueError: Unknown metric {name!r} on the chip GH100" in errors
