"""When `pynvmlx diff --fail-above` passes or fails a build."""

import pytest
from support import made_up
from support.diffs import FAILED, MS, PASSED, US, job, kernels, steps, within, work


@pytest.mark.parametrize(
    ("gain", "status"),
    [(2 * MS, "same"), (2 * MS + 1, "slower"), (-2 * MS, "same"), (-2 * MS - 1, "faster")],
)
def test_two_percent_is_the_same(diff, gain, status):
    ran = diff(kernels(a=100 * MS), kernels(a=100 * MS + gain), "--json")
    assert ran.changes("kernels") == [("a", status, gain)]


@pytest.mark.parametrize(
    ("limit", "allowed_ns"), [("5", 5 * MS), ("5%", 5 * MS), ("2.3", 2300 * US), (".5", 500 * US)]
)
def test_exactly_the_limit_passes_and_a_nanosecond_more_fails(diff, limit, allowed_ns):
    statuses = [
        diff(kernels(a=100 * MS), kernels(a=100 * MS + gain), "--fail-above", limit).status
        for gain in (allowed_ns, allowed_ns + 1)
    ]
    assert statuses == [PASSED, FAILED]


def test_failure_shows_enough_digits_to_be_above_the_limit(diff):
    ran = diff(kernels(a=100 * MS), kernels(a=105_020 * US), "--fail-above", "5")
    assert ran.lines[-3:] == [
        "FAILED, for being more than 5% slower:",
        "- All GPU work went from 100 ms to 105 ms (+5.02%).",
        "- Kernel a went from 100 ms to 105 ms (+5.02%).",
    ]


@pytest.mark.parametrize(("gain", "status"), [(10 * US - 1, PASSED), (10 * US, FAILED)])
def test_limit_of_zero_still_allows_ten_microseconds(diff, gain, status):
    assert diff(kernels(a=MS), kernels(a=MS + gain), "--fail-above", "0").status == status


def test_row_must_gain_a_hundredth_of_all_time_to_fail(diff):
    before = kernels(big=99 * MS, small=MS)
    light = diff(before, kernels(big=99 * MS, small=2 * MS - 1), "--fail-above", "5")
    assert (light.status, light.lines[-1]) == (
        PASSED,
        "Passed: nothing is more than 5% slower, except 1 row with negligible time.",
    )
    heavy = diff(before, kernels(big=99 * MS, small=2 * MS), "--fail-above", "5")
    assert (heavy.status, heavy.lines[-1]) == (
        FAILED,
        "- Kernel small went from 1.00 ms to 2.00 ms (+100%).",
    )


def test_new_kernel_fails_only_through_the_total(diff):
    flags = "--fail-above", "5", "--json"
    before = kernels(a=90 * MS, old=10 * MS)
    assert diff(before, kernels(a=90 * MS, new=15 * MS), *flags).status == PASSED
    assert diff(before, kernels(a=90 * MS, new=16 * MS), *flags).json["reasons"] == [
        "All GPU work went from 100 ms to 106 ms (+6.0%)."
    ]


def test_host_time_of_a_range_fails_unless_only_kernels_are_judged(diff):
    before, after = (job(within("load", work("k", MS), host=ms * MS)) for ms in (10, 12))
    ran = diff(before, after, "--fail-above", "5")
    assert ran.status == FAILED
    assert ran.lines[-1] == "- The host time of range load went from 10.0 ms to 12.0 ms (+20.0%)."
    assert diff(before, after, "--fail-above", "5", "--by", "kernel").status == PASSED


def warming_up(first, later, calls=20, ranks=1):
    parts = ((first, 1), (later, calls - 1))
    return job(*(within("step", work("k", US), host=ns, calls=n) for ns, n in parts), ranks=ranks)


@pytest.mark.parametrize("ranks", [1, 4])
def test_slower_warming_up_alone_fails_nothing(diff, ranks):
    before, after = (warming_up(ms * MS, 10 * MS, ranks=ranks) for ms in (330, 480))
    ran = diff(before, after, "--fail-above", "5")
    assert (ran.status, ran.lines[-1]) == (
        PASSED,
        "Passed: a steady step is not more than 5% slower.",
    )
    assert "330 ms of start-up and warm-up; 1 warm-up step" in ran.lines[0]
    assert diff(before, after, "--json").changes("ranges_host") == [("step", "same", 0)]


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        (warming_up(330 * MS, 10 * MS), warming_up(480 * MS, 10_500 * US), PASSED),
        (warming_up(330 * MS, 10 * MS), warming_up(480 * MS, 10_501 * US), FAILED),
        (warming_up(10 * MS, 10 * MS), warming_up(10_501 * US, 10_501 * US), FAILED),
        (warming_up(330 * MS, 10 * MS, 9), warming_up(480 * MS, 10 * MS, 9), PASSED),
        (warming_up(330 * MS, 10 * MS, 2), warming_up(480 * MS, 10 * MS, 2), FAILED),
    ],
)
def test_range_fails_by_its_other_calls_or_if_it_has_few(diff, before, after, status):
    assert diff(before, after, "--fail-above", "5").status == status


def test_sampled_host_time_of_a_function_fails_nothing(diff):
    before, after = (
        job(work("k", MS, stack="f:11"), stack_samples=[made_up.sample(0, ms * MS, "f:11")])
        for ms in (10, 90)
    )
    ran = diff(before, after, "--fail-above", "5", "--json")
    assert (ran.status, ran.changes("functions_host")) == (PASSED, [("f", "slower", 80 * MS)])


def test_idle_worker_of_a_library_is_no_slower_function(diff):
    def waiting(ms):
        worker = made_up.sample(0, ms * MS, "/lib/pool.py:wait:5")
        samples = [made_up.sample(0, MS, "f:11"), worker]
        return job(work("k", MS, stack="f:11"), stack_samples=samples)

    assert diff(waiting(1), waiting(900), "--json").changes("functions_host") == [("f", "same", 0)]


def test_copies_that_are_all_new_fail_by_their_total(diff):
    after = job(work("a", 10 * MS), memcpys=[made_up.span(0, MS, device=0, bytes=8, direction=1)])
    ran = diff(kernels(a=10 * MS), after, "--by", "copy", "--fail-above", "5")
    assert ran.status == FAILED
    assert "added - 1.00 ms 0 -> 1 host to device" in ran.lines
    assert ran.lines[-1] == "- All copies and memsets went from 0 ns to 1.00 ms."


def test_longer_run_is_compared_step_by_step(diff):
    ran = diff(steps(50), steps(100), "--fail-above", "5")
    assert (ran.status, ran.lines[-1]) == (
        PASSED,
        "Passed: a steady step is not more than 5% slower.",
    )
    ran = diff(steps(50), steps(100, a=1500 * US), "--json")
    assert ran.json["work"] == {"ratio": 2, "source": "steps", "range": "step"}
    assert ran.changes("kernels") == [("a", "slower", 50 * MS), ("b", "same", 0)]


def test_shorter_run_does_not_hide_slower_steps(diff):
    ran = diff(steps(100), steps(50, a=1500 * US), "--fail-above", "5")
    assert ran.status == FAILED
    assert "+50.0% 100 ms 50.0 ms 75.0 ms 100 -> 50 +50.0% a" in ran.lines


def test_half_the_steps_with_twice_the_launches_in_each_fail(diff):
    ran = diff(steps(100), steps(50, calls=2), "--by", "kernel", "--fail-above", "5")
    assert ran.status == FAILED
    assert (
        "- All kernels went from 200 ms to 200 ms, where 100 ms was expected (+100%)." in ran.lines
    )


def test_range_that_launched_nothing_before_has_no_change_for_each_call(diff):
    before = job(work("a", MS, 4), within("r", host=1))
    after = job(work("a", MS, 2), within("r", work("a", MS), host=1, calls=2))
    assert (
        diff(before, after, "--by", "range", "--fail-above", "5")
        .lines[-1]
        .endswith("went from 0 ns to 2.00 ms. Its calls went from 1 to 2.")
    )


def test_more_calls_of_one_kernel_are_no_longer_run(diff):
    before, after = (job(work("a", MS, calls), work("b", MS, 10)) for calls in (10, 20))
    ran = diff(before, after, "--fail-above", "5")
    assert (ran.status, ran.lines[-1]) == (
        FAILED,
        "- Kernel a went from 10.0 ms to 20.0 ms (+100%). Its calls went from 10 to 20, and the "
        "time of one changed by 0.0%.",
    )


def test_more_ranks_are_more_work(diff):
    ran = diff(steps(50), steps(50, ranks=2), "--fail-above", "5", "--json")
    assert (ran.status, ran.json["total"]["expected_ns"]) == (PASSED, 200 * MS)
    assert ran.json["notes"] == [
        "1 process had work before, and 2 after. Times are sums over them."
    ]
    one = diff(steps(50), steps(50, ranks=2), "--ranks", "0", "--json")
    assert one.json["after"]["gpu_ns"] == 100 * MS
