"""No argument of any type crashes the interpreter. Each function gets every wrong value in every
position, and then seeded mixtures of them, in a child, so that a crash is one test's failure."""

import pytest
from support import children

pytestmark = pytest.mark.simulated


@pytest.mark.parametrize("binding", ["nvml", "pynvml"])
def test_wrong_arguments_raise_and_never_crash(binding):
    child = children.run(
        f"from support import wrong_arguments; wrong_arguments.try_all({binding!r})", timeout=280
    )
    calls, refused = map(int, child.stdout.split())
    assert calls > 20_000
    assert calls > refused > calls * 0.7
