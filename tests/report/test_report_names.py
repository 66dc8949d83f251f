"""Names and figures in little room."""

import random
import re

import pytest
from rich.cells import cell_len

from pynvmlx._base import formatting, shortening

TORCH = (
    "void at::native::elementwise_kernel<128, 2, at::native::gpu_kernel_impl<at::native::"
    "(anonymous namespace)::{0}(at::TensorIteratorBase&)::{{lambda()#1}}::operator()() const::"
    "{{lambda({1})#1}}> >(int, {1}*)"
)


@pytest.mark.parametrize(
    ("name", "room", "expected"),
    [
        ("void ns::f<int>(int)", 20, "void ns::f<int>(int)"),
        ("void ns::f<int>(int)", 19, "ns::f<int>(int)"),
        ("void ns::f<int>(void (*)(int))", 14, "ns::f<int>"),
        (TORCH.format("add", "float"), 50, "elementwise_kernel<128, 2, gpu_kernel_impl<add>>"),
        (TORCH.format("add", "float"), 46, "elementwise_kernel<128, 2, gpu_kernel_impl<>>"),
        (TORCH.format("add", "float"), 21, "elementwise_kernel..."),
        ("node7 pid 1234567", 16, "node7 pid..."),
        ("f<unbalanced>>>>>>>>(((x)", 15, "f<unbalanced..."),
    ],
)
def test_cpp_name_loses_its_least_telling_parts_first(name, room, expected):
    assert shortening.shorten([name], room, shortening.cpp_forms) == [expected]


def test_names_that_would_look_alike_keep_the_words_that_differ():
    kinds = [(operation, kind) for operation in ("add", "mul") for kind in ("float", "double")]
    short = shortening.shorten([TORCH.format(*each) for each in kinds], 40, shortening.cpp_forms)
    for name, (operation, kind) in zip(short, kinds, strict=True):
        assert re.fullmatch(rf"elementwise_kernel.*{operation}.*{kind}", name)


@pytest.mark.parametrize("seed", range(30))
def test_shortened_names_fit_and_stay_different(seed):
    chance = random.Random(seed)
    parts = ["<", ">", "(", ")", "a::", "b", "_", ", ", "\u6838", "...", " #1"]
    start = chance.choice(["", "void ", "void " + "long" * 9])
    whole = list(
        {start + "".join(chance.choices(parts, k=chance.randrange(9))): 0 for _ in range(60)}
    )
    room = chance.randrange(14, 50)
    short = shortening.shorten(whole, room, shortening.cpp_forms, cell_len)
    assert max(map(cell_len, short)) <= room
    assert len(set(short)) == len(whole)


@pytest.mark.parametrize(
    ("nanoseconds", "text"),
    [(0, "0 ns"), (999, "999 ns"), (9996, "10.0 us"), (999_600, "1.00 ms"), (5e12, "5,000 s")],
)
def test_durations_round_into_the_next_unit(nanoseconds, text):
    assert formatting.duration(nanoseconds) == text
