"""The example studies, in headless Chromium on a phone's touch screen."""

import pytest

from studystats import StudyOptions, collect_responses, invite, make_example_study

PHONE = {"width": 360, "height": 740}
DAY_SECONDS = 86_400


def complete_study(page, site):
    """Answer every page by touch, and return the number of washouts."""
    washout_count = 0
    while "Thank you" not in page.inner_text("h1"):
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
        if not page.locator("button.primary").count():
            washout_count += 1
            assert washout_count == 1
            site.clock.now += 14 * DAY_SECONDS
            page.reload()
            continue
        for label in page.locator("[name^=consent], fieldset:has([required]) label:first-of-type").all():
            label.tap()
        for number in page.locator(".number-input").all():
            number.fill("30")
        with page.expect_navigation():
            page.tap("button.primary")
    return washout_count


@pytest.mark.parametrize(
    ("name", "participant_count", "column", "expected"),
    [
        ("sepsis", 2, "condition:assistance", ["aided", "aided", "unaided", "unaided"]),
        ("skin", 1, "session", ["1", "1", "2", "2"]),
        ("tumour", 1, "condition:time_limit", ["20 s", "unlimited"]),
    ],
)
def test_a_phone_completes_the_example(
    browser, serve_site, tmp_path, name, participant_count, column, expected
):
    directory = make_example_study(name, tmp_path / name, StudyOptions(count=2)).folder
    site, errors = serve_site(directory), []
    with browser.new_context(viewport=PHONE, has_touch=True, is_mobile=True) as context:
        page = context.new_page()
        page.on("pageerror", errors.append)
        for link in invite(directory, participant_count, url=site.url):
            page.goto(link)
            assert complete_study(page, site) == (name == "skin")
    responses = collect_responses(directory)
    cells = dict(zip(responses.columns, zip(*responses.rows, strict=True), strict=True))
    assert not errors and sorted(cells[column]) == expected
    assert set(cells["finished"]) == {"yes"} and all(cells["final"])
