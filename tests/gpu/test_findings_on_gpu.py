"""Each finding, in a recording of a program with that fault and in none of its mended twin."""

import sys
from pathlib import Path

import pytest
from support import jobs, planted, trainers
from support.keeping import keep

from pynvmlx._analysis.findings.checks.underfill import sm_count_of

pytestmark = [pytest.mark.gpu, pytest.mark.exclusive]

PROGRAMS = Path(__file__).with_name("faulty_programs.py")


@pytest.mark.parametrize(("kind", "variant"), planted.CASES)
def test_fault_is_found_at_its_line_and_not_once_it_is_mended(kind, variant, tmp_path):
    trainers.need("cupy")
    flags = "-q", "--hz", "0", "--no-command-line", *planted.FLAGS[kind]
    jobs.run(jobs.record([sys.executable, PROGRAMS, kind, variant], *flags), tmp_path)
    t = jobs.load(tmp_path / "run")
    t.save(path := tmp_path / planted.file_name(kind, variant))
    keep(path)
    print(t.findings())
    name, uuid = t.devices[["name", "uuid"]][0].tolist()
    if kind == "underfill" and sm_count_of(name, uuid) is None:
        pytest.skip(f"the size of {name} is not known")
    assert jobs.losses(t) == {}
    planted.check(kind, variant, t)
