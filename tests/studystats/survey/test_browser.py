"""Both studies in headless Chromium, from the link to the report."""

import io
import json

import numpy as np
import pytest
from axe_playwright_python.sync_playwright import Axe
from PIL import Image
from scipy.special import softmax

from studystats import invite, read_study
from studystats.common.tables import read_table, write_table

DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 740}


@pytest.fixture
def open_page(browser, serve_site):
    """Open a personal link. Every request must go to the study's own server, and no script may fail."""
    errors = []

    def open_link(study_directory, viewport_size):
        server = serve_site(study_directory)
        page = context.new_page()
        page.set_viewport_size(viewport_size)
        page.on("pageerror", errors.append)
        page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
        page.on(
            "request",
            lambda request: request.url.startswith((server.url, "data:")) or errors.append(request.url),
        )
        page.goto(invite(study_directory, url=server.url)[0])
        return page

    with browser.new_context() as context:
        yield open_link
    assert errors == []


def check_accessibility(page):
    # The Content-Security-Policy blocks axe's preload of the stylesheet.
    results = Axe().run(page, options={"resultTypes": ["violations"], "preload": False})
    assert results.violations_count == 0, results.generate_report()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def press_keys(page, *keys):
    """Press `keys`, the last of which leads to the next page."""
    with page.expect_navigation():
        for key in keys:
            page.keyboard.press(key)


def click_continue(page):
    with page.expect_navigation():
        page.click("button.primary")


def start_study(page):
    page.check("[name=consent]")
    click_continue(page)
    click_continue(page)


def export_and_analyse(study_directory, run_command):
    run_command("study-run", "export", study_directory)
    report = json.loads(run_command("study-stats", study_directory / "responses.csv", "--json").stdout)
    return read_table(study_directory / "responses.csv"), report


def test_the_estimate_study_by_keyboard_on_a_phone(make_study_directory, open_page, run_command):
    study_directory = make_study_directory(conditions={"explanation": ["both", "group"]})
    page = open_page(study_directory, PHONE)
    check_accessibility(page)
    press_keys(page, "Tab", "Space", "Tab", "Enter")
    check_accessibility(page)
    press_keys(page, "Tab", "Enter")
    page.get_by_role("textbox").press_sequentially("101\n")
    check_accessibility(page)
    page.get_by_role("textbox").clear()
    page.goto(page.url)
    for order, initial in enumerate((20, 40, 60, 80)):
        press_keys(page, "Tab", *str(initial), "Enter")
        if order == 0:
            page.go_back()
            check_accessibility(page)
            press_keys(page, "Tab", "Enter")
            assert "Your first was 20%" in page.inner_text("main")
        if order % 2:
            check_accessibility(page)
        advice = 100 * ("High risk" in page.inner_text(".advice"))
        press_keys(page, "Tab", *str(initial + (advice - initial) // 4), "Enter")
    check_accessibility(page)
    assert len({label.bounding_box()["y"] for label in page.locator(".scale label").all()}) == 1
    keys = ["Tab", *["ArrowDown"] * 3, "Tab", "ArrowDown", "Tab", *"12", "Tab", *["ArrowRight"] * 7]
    press_keys(page, *keys, "Tab", *"Fine", "Tab", "Enter")
    assert page.inner_text("h1") == "Thank you"
    check_accessibility(page)
    page.get_by_role("link", name="Withdraw").click()
    page.wait_for_url("**/withdraw")
    check_accessibility(page)

    table, report = export_and_analyse(study_directory, run_command)
    assert list(table.parse_numbers("initial")) == [20, 40, 60, 80]
    question_columns = ["trust:faith", "about:role", "about:years", "about:inclination", "about:comment"]
    assert [table.get_cells(name)[0] for name in question_columns] == ["4", "Obstetrician", "12", "7", "Fine"]
    assert (report["weight_of_advice"]["n"], report["weight_of_advice"]["mean_signed"]) == (4, 0.25)


def test_the_diagnosis_study(make_study_directory, open_page, run_command):
    study_directory = make_study_directory(
        "diagnosis", conditions={"explanation": "maps", "first_diagnosis": "asked"}
    )
    head = read_study(study_directory).cases["hidden-00"].material.head
    page = open_page(study_directory, DESKTOP)
    start_study(page)
    check_accessibility(page)
    for order in range(4):
        page.get_by_label("normal").check()
        click_continue(page)
        page.get_by_label("Yes:" if order else "No: another diagnosis").check()
        page.fill('[data-finding="Edema"] input', "3")
        page.get_by_role("button", name="Reset Edema" if order else "Reset to the model's values").click()
        page.fill('[data-finding="Lung opacity"] input', str(60 + order))

        values = np.array(
            [float(page.get_attribute('[data-finding="Edema"]', "data-model")), (60 + order) / 100]
        )
        for kernel, bias in head:
            values = np.maximum(logits := values @ np.array(kernel) + bias, 0)
        actual = [
            float(row.get_attribute("data-probability")) for row in page.locator("[data-diagnosis]").all()
        ]
        assert actual == pytest.approx(softmax(logits), abs=1e-12)
        page.fill("[name=comment]", f"<b>Case</b> {order}")
        if order == 0:
            check_accessibility(page)
            page.set_viewport_size(PHONE)
            check_accessibility(page)
        click_continue(page)
    for label in ("Disagree", "Midwife", "10"):
        page.get_by_label(label, exact=True).check()
    page.get_by_label("Years?").fill("2,5")
    click_continue(page)

    table, report = export_and_analyse(study_directory, run_command)
    assert list(table.get_cells("user:Edema")) == list(table.get_cells("model:Edema"))
    assert list(table.parse_numbers("user:Lung opacity")) == [0.6, 0.61, 0.62, 0.63]
    assert (table.get_cells("final")[0], table.get_cells("comment")[3]) == ("other", "<b>Case</b> 3")
    assert (set(table.get_cells("initial")), table.get_cells("about:years")[0]) == ({"normal"}, "2.5")
    assert (report["agreement"]["rate"], report["trust"]["overall"]) == (0.75, 2)


def test_the_viewer_windows_zooms_and_overlays(make_study_directory, open_page):
    study_directory = make_study_directory(
        "diagnosis", count=1, cases_per_participant=1, conditions={"explanation": "maps"}
    )
    Image.fromarray(np.tile(np.arange(256, dtype=np.uint8), (256, 1))).save(
        study_directory / "truth-normal-0.png"
    )
    page = open_page(study_directory, DESKTOP)
    start_study(page)
    click_continue(page)

    def sample_colours():
        """Return the colours at 21 points along the horizontal centre line of the unzoomed image."""
        pixels = np.asarray(Image.open(io.BytesIO(page.screenshot(clip=image_box))).convert("RGB"))
        return pixels[len(pixels) // 2, (points * pixels.shape[1]).astype(int)] / 255

    points, image_box = np.linspace(0.02, 0.98, 21), page.locator(".viewer-layers").bounding_box()
    for level, width in ((20, 100), (70, 40)):
        page.fill("[data-level]", str(level))
        page.fill("[data-window]", str(width))
        assert sample_colours()[:, 0] == pytest.approx(
            np.clip((100 * points - level) / width + 0.5, 0, 1), abs=0.03
        )
    assert page.locator("[data-readout]").all_inner_texts() == ["1.0×", "70%", "40%"]
    page.get_by_text("Reset view").click()
    page.fill("[data-zoom]", "2")
    page.get_by_text("Invert").click()
    assert sample_colours()[:, 0] == pytest.approx(0.75 - points / 2, abs=0.03)
    page.get_by_text("Reset view").click()
    page.select_option("[data-map]", label="Edema")
    page.wait_for_selector("canvas")
    tint = sample_colours() @ [1, 0, -1]
    assert tint == pytest.approx(0.6 * points, abs=0.03)


def test_zoom_follows_the_pointer_and_lasts_for_one_case(make_study_directory, serve_site, chromium_tab):
    def get_image_point():
        """Return the point of the image at (x, y), from 0 to 1 on each axis, and the image's width."""
        box = page.locator(".viewer-layers").bounding_box()
        return (x - box["x"]) / box["width"], (y - box["y"]) / box["height"], box["width"]

    site, page = serve_site(make_study_directory("diagnosis")), chromium_tab.page
    page.goto(site.url + site.visit_invitation().start_study().path)
    x, y = 160, 200
    *expected_point, initial_width = get_image_point()
    chromium_tab.send_swipe(*([(x + side * offset, y) for offset in range(30, 61, 5)] for side in (-1, 1)))
    assert get_image_point() == pytest.approx((*expected_point, 2 * initial_width), rel=0.02)
    page.mouse.move(x, y)
    page.mouse.wheel(0, -200)
    chromium_tab.wait_for("document.querySelector('[data-zoom]').value > 2.5")
    assert get_image_point()[:2] == pytest.approx(expected_point, rel=0.02)
    expected = get_image_point()
    click_continue(page)
    assert get_image_point() == pytest.approx(expected)
    page.get_by_label("Yes:").check()
    click_continue(page)
    assert get_image_point()[2] == initial_width


def test_the_image_and_the_diagnosis_stay_in_view_at_every_size(make_study_directory, open_page):
    study_directory = make_study_directory("diagnosis", count=1, cases_per_participant=1)
    table = read_table(study_directory / "cases.csv")
    names = [name for name in table.columns if name != "head"]
    findings = [f"finding:Number {index}" for index in range(12)]
    row = [table.get_cells(name)[0] for name in names] + [0.5] * 12
    write_table(study_directory / "cases.csv", names + findings, [row])
    page = open_page(study_directory, DESKTOP)
    start_study(page)
    click_continue(page)
    for width, height, min_image_height in (
        (360, 740, 320),
        (740, 360, 360),
        (820, 1180, 560),
        (1920, 1080, 980),
    ):
        page.set_viewport_size({"width": width, "height": height})
        page.locator("[name=finding-12]").evaluate("input => input.scrollIntoView()")
        for selector in (".viewer-viewport", ".diagnoses", "[data-finding='Number 10'] .slider"):
            box = page.locator(selector).bounding_box()
            points = [[box["x"] + box["width"] / 2, box["y"] + offset] for offset in (2, box["height"] - 2)]
            script = "(node, points) => points.every((at) => node.contains(document.elementFromPoint(...at)))"
            assert page.locator(selector).evaluate(script, points), (selector, width)
        assert page.locator(".viewer-layers").bounding_box()["height"] >= min_image_height - 1
