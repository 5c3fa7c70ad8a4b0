"""The pages of the designs in headless Chromium, on a phone's touch screen."""

import pytest
from axe_playwright_python.sync_playwright import Axe

from studystats import collect_responses, invite

PHONE = {"width": 360, "height": 740}


@pytest.fixture
def open_phone(browser, serve_site):
    """Open a personal link, and return the page and its site. No script may fail."""
    errors = []

    def open_link(study_directory):
        site, page = serve_site(study_directory), context.new_page()
        page.on("pageerror", errors.append)
        page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
        page.goto(invite(study_directory, url=site.url)[0])
        return page, site

    with browser.new_context(viewport=PHONE, has_touch=True, is_mobile=True) as context:
        yield open_link
    assert errors == []


def tap_button(page, selector="button.primary"):
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    with page.expect_navigation():
        page.tap(selector)


def answer_page(page):
    """Tick each consent, give each required question an answer, and save."""
    for box in page.locator("[name^=consent]").all():
        box.tap()
    for group in page.locator("fieldset:has([required])").all():
        group.locator("label").first.tap()
    for number in page.locator(".number-input").all():
        number.fill(number.get_attribute("data-max"))
    tap_button(page)


def check_accessibility(page):
    results = Axe().run(page, options={"resultTypes": ["violations"], "preload": False})
    assert results.violations_count == 0, results.generate_report()


def read_column(study_directory, name):
    responses = collect_responses(study_directory)
    return [row[responses.columns.index(name)] for row in responses.rows]


def test_at_the_limit_only_what_was_saved_counts(make_design, open_phone):
    directory = make_design(
        "diagnosis", conditions={"time_limit": 600, "timing": "with"}, cases_per_participant=2
    )
    page, site = open_phone(directory)
    page.clock.install()
    for _ in range(3):
        answer_page(page)
    page.tap("fieldset label")
    page.wait_for_selector("button.primary:enabled")
    with page.expect_navigation():
        page.clock.fast_forward(601_000)
    assert "ran out" in page.inner_text("main")
    tap_button(page)
    page.tap("fieldset label")
    # This answer is saved in time, but reaches the server after the limit.
    site.lost_requests = r"POST /p/\w+$"
    page.tap("button.primary")
    page.wait_for_selector("[data-save-failure]")
    page.clock.fast_forward(700_000)
    page.wait_for_selector("form[inert]")
    site.clock.now += 700
    with page.expect_navigation():
        site.lost_requests = "$^"
        page.clock.fast_forward(3_000)
    assert read_column(directory, "measure:timed_out") == ["yes", "no"]
    assert read_column(directory, "agreed") == ["", "yes"]


def test_requests_drafts_and_consent_items(make_design, open_phone):
    question = {
        "name": "about:tools",
        "text": "Which?",
        "type": "multiple",
        "choices": ["A", "B"],
        "when": "start",
    }
    directory = make_design(
        conditions={"timing": "request", "time_limit": 600},
        consent_items=["I am an adult."],
        questions=[question],
        cases_per_participant=2,
    )
    page, _ = open_phone(directory)
    page.tap("[name=consent-0]")
    page.reload()
    assert not page.is_checked("[name=consent-0]")
    answer_page(page)
    tap_button(page)
    page.tap("[name=question-0-1]")
    page.reload()
    assert [box.is_checked() for box in page.locator("[type=checkbox]").all()] == [False, True]
    check_accessibility(page)
    tap_button(page)
    tap_button(page)
    check_accessibility(page)
    # Enter saves the estimate, and never requests the advice.
    with page.expect_navigation():
        page.get_by_role("textbox").press_sequentially("30\n")
    tap_button(page)
    tap_button(page, "[name=advice_opened]")
    assert page.is_visible(".advice")
    answer_page(page)
    assert read_column(directory, "measure:advice_opened") == ["no", "yes"]
    assert read_column(directory, "final") == ["30", "100"]
    assert read_column(directory, "about:tools/B") == ["yes", "yes"]
