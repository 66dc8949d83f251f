"""The Ranks tab, and the way from a collective to its peers."""

import pytest
from support import collectives
from support.loops import MIB, MS, S

#: The runs of rows of pixels that have a colour of the theme, at a share of the chart's width.
_RUNS = """([name, share]) => {
    const canvas = document.querySelector(".heatmap canvas");
    const wanted = getComputedStyle(canvas).getPropertyValue(`--${name}`);
    const x = Math.round(share * canvas.width);
    const { data } = canvas.getContext("2d").getImageData(x, 0, 1, canvas.height);
    const has = (y) => wanted === "#" + [...data.subarray(4 * y, 4 * y + 3)]
        .map((byte) => byte.toString(16).padStart(2, "0")).join("");
    return [...Array(canvas.height).keys()].filter((y) => has(y) && !has(y - 1));
}"""
_IN_STEPS, _IN_END = 0.7, 0.97


def _straggling(size, who):
    def extra(rank, step):
        rank.pause(4 * MS * (rank.process == who and step >= 2))

    return collectives.job(collectives.training(size, 8, extra), status=0)


def _hanging(size, who):
    ranks = collectives.training(size, 8)
    for rank in ranks:
        rank.kernel(MS)
        if rank.process == who:
            rank.pause(30 * S, seen_in="main:12")
        else:
            rank.kernel(9 * MS, line=15, name_id=1)
            rank.waits(30 * S)
    return collectives.job(ranks)


def _listed(page, name):
    return [text.split("\n") for text in page.locator(f".{name} li").all_inner_texts()]


def _click(page, share, y):
    canvas = page.locator(".heatmap canvas")
    canvas.click(position={"x": share * canvas.bounding_box()["width"], "y": y + 1})


def test_one_rank_has_no_tab(opener):
    page = opener(collectives.job(collectives.training(1)), address="#ranks").page
    assert page.locator("nav a[href='#ranks']").count() == 0
    assert page.locator("#summary-view").is_visible()


@pytest.mark.parametrize(("size", "who"), [(2, 1), (200, 137)])
def test_a_straggler_is_the_only_coloured_row_and_leads_to_the_timeline(opener, size, who):
    opened = opener(_straggling(size, who), address="#ranks")
    page = opened.page
    assert _listed(page, "stragglers") == [[f"Rank {who}", "By 24.0 ms, 21.4% of its steps' time"]]
    assert _listed(page, "stops") == []
    (y,) = page.evaluate(_RUNS, ["accent", _IN_STEPS])
    page.get_by_role("button", name="Dark").click()
    assert page.evaluate(_RUNS, ["accent", _IN_STEPS]) == [y]
    _click(page, _IN_STEPS, y)
    assert f"cell={who},5" in opened.address()
    assert ("open=process+137" in opened.address()) == (size == 200)
    opened.reload()
    # Step 6 is from 68 to 83 ms, and has its length as a margin.
    assert opened.shown() == pytest.approx((53 * MS, 98 * MS), abs=1)


@pytest.mark.parametrize(("size", "who"), [(2, 1), (200, 137)])
def test_a_hang_marks_the_rank_that_the_others_wait_for(opener, size, who):
    opened = opener(_hanging(size, who), address="#ranks")
    page = opened.page
    assert _listed(page, "stops") == [
        [f"Rank {who}", "No unfinished kernel, after 9 steps"],
        [
            "Rank 0" + " and 198 more" * (size > 2),
            "Waits in AllReduce number 9, 1.00 MiB, after 9 steps",
        ],
    ]
    assert _listed(page, "stragglers") == []
    assert len(page.evaluate(_RUNS, ["failure", _IN_END])) == 1
    _click(page, _IN_END, page.evaluate(_RUNS, ["waiting", _IN_END])[0])
    assert opened.details()["Call"] == "AllReduce number 9, 1.00 MiB"
    assert opened.details()["Where"].startswith("Rank 0, Unfinished")
    assert page.locator(".peers button").count() == size - 2


def test_a_rank_whose_steps_end_early_is_red_from_there(opener):
    ranks = collectives.training(3, 8)
    for _ in range(8):
        for rank in ranks[:2]:
            rank.kernel(MS)
            rank.kernel(9 * MS, line=15, name_id=1)
        collectives.meet(ranks[:2])
    page = opener(collectives.job(ranks), address="#ranks").page
    assert [len(page.evaluate(_RUNS, ["failure", x])) for x in (0.3, _IN_STEPS)] == [0, 1]
    assert _listed(page, "stops")[0] == ["Rank 2", "No unfinished kernel, after 8 steps"]


@pytest.mark.every_browser
def test_the_keyboard_chooses_a_cell_and_the_address_keeps_it(opener):
    opened = opener(_straggling(2, 1), address="#ranks?cell=-7,1e9&part=constructor")
    page, status = opened.page, opened.page.locator("#ranks-view [role=status]")
    assert status.inner_text() == "Rank 0, after 8 steps. No unfinished kernel."
    page.get_by_role("button", name="Computing").press("Enter")
    assert _listed(page, "stragglers") == []
    page.get_by_role("button", name="Idle").press("Enter")
    for key in "Tab", "ArrowDown", "ArrowDown", "Home", "ArrowRight", "ArrowRight":
        page.keyboard.press(key)
    opened.reload()
    said = (
        "Rank 1, step 3: 15.0 ms. Computing 10.0 ms, communication 1.00 ms, idle 4.00 ms. "
        "Idle: 4.00 ms more than the median rank."
    )
    assert status.inner_text() == said
    page.locator(".heatmap canvas").press("Enter")
    assert page.locator("#timeline-view canvas").evaluate("(c) => c === document.activeElement")
    page.go_back()
    status.wait_for()
    assert status.inner_text() == said


def test_a_collective_leads_to_the_last_rank_and_to_the_others(opener):
    opened = opener(_straggling(3, 2), address="#timeline?event=1,0,4")
    page, peers = opened.page, opened.page.locator(".peers > *")
    facts = opened.details()
    assert [facts[term] for term in ("Call", "Communicator", "Wait", "Transfer")] == [
        *("AllReduce number 5, 1.00 MiB", "3 ranks", "4.00 ms", "1.00 ms")
    ]
    assert peers.all_inner_texts() == ["Rank 2 arrived last", "Rank 1 waited 4.00 ms"]
    peers.first.press("Enter")
    last = opened.details()
    assert (last["Call"], last["Wait"], last["Where"][:6]) == (facts["Call"], "0 ns", "Rank 2")
    assert peers.first.inner_text() == "This rank arrived last"
    page.go_back()
    page.get_by_role("button", name="Rank 2 arrived last").wait_for()
    assert opened.details() == facts


def test_ranks_that_disagree_show_both_calls_and_names_stay_text(opener):
    ranks = [collectives.Rank(number, 3) for number in range(3)]
    ranks[0].waits(30 * S)
    ranks[1].waits(30 * S, "AllReduce", 2 * MIB)
    ranks[2].stuck_in_kernel(30 * S, 10)
    names = ["<img src=x>", *collectives.NAMES[1:]]
    page = opener(collectives.job(ranks, names=names), address="#ranks").page
    assert _listed(page, "stops")[0] == ["Rank 2", "Did not finish <img src=x>, after 0 steps"]
    page.get_by_role("button", name="Rank 0").click()
    assert page.locator(".peers button").all_inner_texts() == [
        "Rank 1 did not finish AllReduce number 1, 2.00 MiB"
    ]
