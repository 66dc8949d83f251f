"""Text can be read in both themes."""

import numpy as np
import pytest
from support import children
from support.pages import VIEWS

JOB = children.TESTS / "data/format-1/job-h100"
#: For each text, its luminance over its background's, with what shines through either.
_CONTRASTS = """() => {
  const channels = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map(Number);
  const light = (colour) => colour
    .map((c) => (c / 255 <= 0.04045 ? c / 255 / 12.92 : ((c / 255 + 0.055) / 1.055) ** 2.4))
    .reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0.05);
  const seen = (element, colour) => {
    if (!element) return colour;
    const { backgroundColor: own, opacity } = getComputedStyle(element);
    const top = colour ?? (own === "rgba(0, 0, 0, 0)" ? null : channels(own));
    if (!top || opacity % 1 === 0) return seen(element.parentElement, top);
    const below = seen(element.parentElement, null);
    return seen(element.parentElement, top.map((c, i) => c * opacity + below[i] * (1 - opacity)));
  };
  return [...document.querySelectorAll("body *")]
    .filter((each) => each.offsetParent && each.firstChild instanceof Text)
    .map((each) => [seen(each, channels(getComputedStyle(each).color)), seen(each, null)])
    .map(([text, background]) => light(text) / light(background));
}"""


@pytest.mark.every_browser
def test_text_is_readable_in_both_themes_also_where_the_flame_graph_is_dimmed(opener):
    opened = opener(JOB, address="#flame?highlight=main")
    assert 0 < opened.page.locator(".dimmed").count() < opened.page.locator(".flame button").count()
    for is_dark in False, True:
        ratios = []
        for view in VIEWS:
            opened.view(view)
            ratios += opened.page.evaluate(_CONTRASTS)
        assert min(max(ratio, 1 / ratio) for ratio in ratios) >= 4.5
        assert (np.median(ratios) > 1) == is_dark
        opened.page.get_by_role("button", name="Light" if is_dark else "Dark").click()


def test_theme_follows_the_system_until_one_is_chosen(opener):
    page = opener(JOB, color_scheme="dark").page
    assert page.locator("html.dark").count() == 1
    page.emulate_media(color_scheme="light")
    page.get_by_role("button", name="Dark").click()
    assert page.evaluate("localStorage.getItem('pynvmlx-theme')") == "dark"
