"""In real browsers, every stored answer is one that the participant chose to save."""

import pytest

from studystats import collect_responses, study_status

in_each_browser = pytest.mark.parametrize("tab", ["chromium", "firefox"], indirect=True)
with_each_cache = pytest.mark.parametrize("tab", ["chromium", "caching_chromium", "firefox"], indirect=True)
SAVE, SLIDER = "button.primary", '[data-finding="Edema"] input'
SAVE_IS_ENABLED = "!document.querySelector('button.primary').disabled"


@pytest.fixture
def open_study(tab, make_study_directory, serve_site):
    """Open, in `tab`, the page after the instructions and `skipped_count` further ones. Return the site."""

    def open_page(task, skipped_count=0, *, lost_requests="$^", **changes):
        settings = {"count": 2, "cases_per_participant": 2, "conditions": {}} | changes
        site = serve_site(make_study_directory(task, **settings), is_cacheable=tab.has_cache)
        visitor = site.visit_invitation().start_study()
        for _ in range(skipped_count):
            visitor.submit_form({"judgement": "1"})
        site.lost_requests = lost_requests
        tab.open_url(site.url + visitor.path)
        return site

    return open_page


def get_cells(site, *names):
    responses = collect_responses(site.session.study.folder)
    return [tuple(row[responses.columns.index(name)] for name in names) for row in responses.rows]


def save_page(tab, next_text):
    tab.wait_for(SAVE_IS_ENABLED)
    tab.click_element(SAVE)
    tab.wait_for_text(next_text)


@in_each_browser
def test_only_a_tap_or_a_horizontal_drag_moves_a_slider(tab, open_study):
    site = open_study("diagnosis", 1, questions=[])
    x, y = tab.get_centre(SLIDER)
    tab.send_swipe([(x, y)])
    tab.wait_for(f"Math.abs(document.querySelector('{SLIDER}').value - 50) <= 1")
    tab.send_swipe([(x + 20 + 30 * step, y + step) for step in range(6)])
    initial_scroll = tab.evaluate_script("scrollY")
    tab.send_swipe([(x + 6 * step, y + 20 * step) for step in range(6)])
    # Firefox does not scroll for synthesized touches.
    tab.wait_for(f"(scrollY < {initial_scroll} || navigator.userAgent.includes('Firefox'))")
    assert tab.query_element(SLIDER, "value") == "100"
    tab.click_element("[name=judgement]")
    save_page(tab, "Case 2")
    assert get_cells(site, "user:Edema", "user:Lung opacity") == [("1.0", "0.005")]


@pytest.mark.parametrize("tab", ["chromium"], indirect=True)
def test_a_mouse_moves_a_slider_unless_its_double_click_began_on_the_last_page(tab, open_study):
    open_study("diagnosis", 1)
    mouse, initial_value = tab.page.mouse, tab.query_element(SLIDER, "value")
    x, y = tab.get_centre(SLIDER)
    mouse.move(x, y)
    for click_count, expected in ((2, initial_value), (1, "50")):
        mouse.down(click_count=click_count)
        mouse.up(click_count=click_count)
        assert tab.query_element(SLIDER, "value") == expected
    mouse.move(x + 8, y)
    mouse.down()
    mouse.move(x + 12, y)
    mouse.up()
    assert tab.query_element(SLIDER, "value") == "52"


@in_each_browser
def test_enter_in_a_field_saves_nothing(tab, open_study):
    site = open_study("diagnosis", 1)
    tab.wait_for(SAVE_IS_ENABLED)
    tab.evaluate_script("addEventListener('submit', () => (window.isSubmitted = true))")
    tab.click_element("[name=judgement][value='3']")
    for selector in ("[name=judgement]:checked", SLIDER, "[name=other]"):
        tab.type_keys(selector, "\n")
        assert tab.evaluate_script("!window.isSubmitted && document.title.startsWith('Case 1')")
    tab.type_keys("[name=other]", "Sarcoid")
    tab.type_keys(SAVE, "\n")
    tab.wait_for_text("Case 2")
    assert get_cells(site, "final", "final_other") == [("other", "Sarcoid")]


@in_each_browser
def test_a_picture_that_fails_blocks_saving_until_a_retry_loads_it(tab, open_study):
    site = open_study("diagnosis", 1, conditions={"explanation": "maps"}, lost_requests="picture")
    for name in ("image", "map"):
        if name == "map":
            site.lost_requests = "picture"
            tab.type_keys("[data-map]", "E")
        tab.wait_for_text(f"The {name} did not load")
        assert tab.query_element(SAVE, "disabled")
        site.lost_requests = "$^"
        tab.click_element(".picture-failure button")
        tab.wait_for(SAVE_IS_ENABLED)
        assert tab.query_element(".picture-failure", "hidden") and tab.query_element(
            ".viewer img", "naturalWidth"
        )
    assert not tab.query_element("canvas", "hidden")


@with_each_cache
def test_back_shows_no_form(tab, open_study):
    site = open_study("estimate", 1)
    answered_url = tab.evaluate_script("location.href")
    tab.type_keys("[name=judgement]", "40\n")
    tab.wait_for_text("Case 2")
    tab.run_navigation("history.back()")
    assert tab.query_element("h1", "innerText") == "Answers cannot be changed" and not tab.query_element(
        "form", "method"
    )
    navigation_type = tab.evaluate_script("performance.getEntriesByType('navigation')[0].type")
    assert navigation_type == ("reload" if tab.has_cache else "back_forward")
    tab.click_element("[data-resume]")
    tab.wait_for_text("Case 2")
    # A bookmark of that page resumes the study.
    tab.open_url(answered_url)
    tab.wait_for_text("Case 2")
    assert get_cells(site, "final") == [("40",)]


@with_each_cache
def test_the_open_link_gives_a_browser_one_session(tab, make_study_directory, serve_site):
    study_directory = make_study_directory(open_link=True)
    site = serve_site(study_directory, is_cacheable=tab.has_cache)
    tab.open_url(f"{site.url}/join/{site.session.open_link_key}")
    tab.click_element("[name=consent]")
    save_page(tab, "What you will do")
    own_path = tab.evaluate_script("location.pathname")
    tab.run_navigation("history.back()")
    tab.run_navigation("location.reload()")
    assert (tab.evaluate_script("location.pathname"), study_status(study_directory).consented) == (
        own_path,
        1,
    )


@in_each_browser
def test_a_colleague_in_the_same_browser_gets_another_session(tab, make_study_directory, serve_site):
    study_directory = make_study_directory(open_link=True)
    site = serve_site(study_directory)
    open_url = f"{site.url}/join/{site.session.open_link_key}"
    tab.open_url(open_url)
    # The response to the consent sets its cookie, but the page is left before it can delete its draft.
    tab.evaluate_script(
        "void (window.fetch = ((send) => (...args) => send(...args).then(() => null))(fetch))"
    )
    tab.click_element("[name=consent]")
    save_page(tab, "Not saved yet")
    tab.open_url(open_url)
    save_page(tab, "Case 1")
    first_path = tab.evaluate_script("location.pathname")
    tab.open_url(open_url)
    assert tab.query_element("a.primary", "pathname") == first_path
    tab.click_element("[href*=replaces]")
    tab.wait_for_text("Your consent")
    tab.click_element("[name=consent]")
    save_page(tab, "What you will do")
    second_path = tab.evaluate_script("location.pathname")
    tab.run_navigation("history.back()")
    assert tab.evaluate_script("location.pathname") == second_path != first_path
    assert study_status(study_directory).consented == 2


@in_each_browser
def test_consent_with_a_lost_response_enrols_one_participant(tab, make_study_directory, serve_site):
    study_directory = make_study_directory(open_link=True)
    site = serve_site(study_directory)
    tab.open_url(f"{site.url}/join/{site.session.open_link_key}")
    site.lost_responses = "POST"
    tab.click_element("[name=consent]")
    save_page(tab, "Not saved yet")
    tab.run_navigation("location.reload()")
    site.lost_responses = "$^"
    tab.click_element("[name=consent]")
    save_page(tab, "What you will do")
    assert study_status(study_directory).consented == 1


@in_each_browser
def test_a_page_is_timed_from_the_first_display_of_its_image(tab, open_study):
    site = open_study("diagnosis", 1, lost_requests="picture")
    site.clock.now += 100
    site.lost_requests = "$^"
    for seconds in (8, 3):
        site.requests.clear()
        tab.run_navigation("location.reload()")
        tab.wait_for("document.querySelector('.viewer img').naturalWidth")
        site.wait_for_request("/shown")
        site.clock.now += seconds
    tab.click_element("[name=judgement]")
    save_page(tab, "Case 2")
    assert float(get_cells(site, "seconds_final")[0][0]) == pytest.approx(11, abs=0.5)


@with_each_cache
def test_entries_outlast_a_reload_and_a_lost_network(tab, open_study):
    site = open_study("diagnosis")
    save_page(tab, "Do you agree?")
    tab.click_element("[name=judgement][value='3']")
    tab.type_keys("[name=comment]", "Mine")
    x, y = tab.get_centre(SLIDER)
    tab.send_swipe([(x + 40 * step, y) for step in range(6)])
    tab.run_navigation("location.reload()")
    assert tab.query_element("[name=comment]", "value") == "Mine"
    site.lost_requests = "POST"
    save_page(tab, "Not saved yet")
    tab.run_navigation("history.back()")
    tab.run_navigation("history.forward()")
    assert tab.query_element('[data-finding="Edema"] [data-value]', "innerText") == "100%"
    save_page(tab, "Not saved yet")
    site.lost_requests = "$^"
    tab.evaluate_script("dispatchEvent(new Event('online'))")
    tab.wait_for_text("Case 2")
    assert get_cells(site, "final", "user:Edema", "comment") == [("other", "1.0", "Mine")]
    assert tab.evaluate_script("localStorage.length") == 0


@in_each_browser
def test_an_edit_cancels_the_retries(tab, open_study):
    site = open_study("estimate", lost_requests="POST")
    tab.type_keys("[name=judgement]", "4\n")
    tab.wait_for_text("Not saved yet")
    tab.type_keys("[name=judgement]", "5")
    site.lost_requests = "$^"
    tab.evaluate_script("dispatchEvent(new Event('online'))")
    save_page(tab, "Your first was 45%")


@in_each_browser
def test_the_preference_is_among_the_explanations_that_were_shown(tab, open_study):
    choices = ["Feature contribution", "Example", "Both", "None"]
    question = {"name": "about:preference", "text": "Which?", "type": "choice", "choices": choices}
    site = open_study("estimate", 4, conditions={"explanation": ["group", "none"]}, questions=[question])
    assert tab.query_element(".options", "innerText").split() == ["Similar", "patients", "None"]
    tab.click_element("[name=question-0]")
    save_page(tab, "Thank you")
    assert get_cells(site, "about:preference") == [("Similar patients",)] * 2


@in_each_browser
def test_errors_show_where_they_are_typed_and_back_resubmits_nothing(tab, open_study):
    years = {"name": "about:years", "text": "Years?", "type": "number", "range": [2, 70]}
    name = {"name": "about:unit", "text": "Unit?", "type": "text", "required": True}
    open_study("estimate", 4, questions=[years, name])
    for key, expected in zip("10+", ["", "", "Enter a number from 2 to 70."], strict=True):
        tab.type_keys("[name=question-0]", key)
        assert tab.query_element("#question-0-error", "innerText") == expected
    tab.query_element("[name=question-0]", "select()")
    tab.type_keys("[name=question-0]", "10")
    # Only the server refuses a blank text.
    tab.type_keys("[name=question-1]", " ")
    save_page(tab, "Please answer this question.")
    tab.type_keys("[name=question-1]", "ICU")
    save_page(tab, "Thank you")
    tab.run_navigation("history.back()")
    assert tab.query_element("h1", "innerText") == "Answers cannot be changed"


@in_each_browser
def test_withdrawing_twice_confirms_it_and_deletes_the_drafts(tab, open_study):
    site = open_study("estimate")
    tab.type_keys("[name=judgement]", "4")
    assert tab.evaluate_script("localStorage.length") == 1
    tab.click_element("footer a")
    tab.wait_for_text("Erase my answers")
    tab.evaluate_script("[0, 1].forEach(() => document.forms[0].requestSubmit())")
    tab.wait_for_text("You have withdrawn")
    assert (
        tab.evaluate_script("localStorage.length"),
        study_status(site.session.study.folder).withdrawn,
    ) == (0, 1)


@in_each_browser
def test_a_link_that_was_withdrawn_elsewhere_deletes_its_drafts(tab, open_study):
    site = open_study("estimate")
    tab.type_keys("[name=judgement]", "4")
    site.visit_link(f"{tab.evaluate_script('location.pathname')}/withdraw").submit_form()
    tab.run_navigation("location.reload()")
    assert tab.evaluate_script("localStorage.length") == 0
