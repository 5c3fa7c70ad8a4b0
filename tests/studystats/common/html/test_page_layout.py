"""Every kind of page in Chromium: in print, on a phone, and in light and dark mode."""

import dataclasses
import re
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest

import cxrjax
import gdm
import studystats
from studystats.common.html.figures import create_figure, embed_svg, to_svg
from studystats.common.html.page import get_environment
from studystats.common.html.table_layout import add_table_layouts
from studystats.common.tables import read_table, write_table
from studystats.study.tasks.contact_sheet import CONTACT_SHEET, write_contact_sheet

PHONE, DESKTOP = {"width": 390, "height": 844}, {"width": 1280, "height": 800}
# An A4 sheet inside margins of 12 mm.
SHEET = {"width": 703, "height": 1032}
MIN_FONT_SIZE = 10
ORIGIN = "http://127.0.0.1"


@pytest.fixture(scope="module")
def page(browser):
    with browser.new_context() as context:
        context.add_init_script(path=Path(__file__).with_name("page_checks.js"))
        yield context.new_page()


def find_errors(page, *, is_stimulus=False):
    """Return the layout and contrast errors of the open `page`, by the medium in which they occur."""
    page.evaluate("document.querySelectorAll('details').forEach((element) => (element.open = true))")
    layout = "...checks.findScrollErrors(), ...checks.findCellErrors(), ...checks.findFigureErrors({})"
    errors = {}
    for name, viewport, media, scheme, expression in (
        ("print", SHEET, "print", "dark", layout.format(7)),
        (
            "phone",
            PHONE,
            "screen",
            "light",
            layout.format(MIN_FONT_SIZE) + ", ...checks.findContrastErrors()",
        ),
        (
            "dark",
            DESKTOP,
            "screen",
            "dark",
            layout.format(MIN_FONT_SIZE) + ", ...checks.findContrastErrors()",
        ),
    ):
        page.emulate_media(media=media, color_scheme=scheme)
        page.set_viewport_size(viewport)
        is_dark, *messages = page.evaluate(f"[checks.isDark(), {expression}]")
        messages += [f"is_dark is {is_dark}"] * (is_dark != (name == "dark" and not is_stimulus))
        errors[name] = list(dict.fromkeys(messages))
    return {name: messages for name, messages in errors.items() if messages}


def open_file(page, path):
    page.goto(path.as_uri())
    return page


@pytest.fixture(scope="module")
def gdm_pages(tmp_path_factory):
    """A directory with the pages of a model of seven features, one of them a category."""
    directory, rng = tmp_path_factory.mktemp("gdm-pages"), np.random.default_rng(0)
    cohort = gdm.simulate_cohort(400, seed=1)
    levels = ("White", "Black Caribbean or African", "South Asian", "Other")
    features = (
        *cohort.features,
        gdm.Feature("ethnicity", "Ethnic group", "category", levels=levels),
        gdm.Feature("pressure", "Systolic blood pressure at booking", unit="mmHg"),
    )
    values = np.column_stack([cohort.values, rng.integers(4, size=400), rng.normal(115, 9, 400).round()])
    cohort = dataclasses.replace(cohort, features=features, values=values)
    training = gdm.train(cohort, algorithm="logistic", folds=2)
    model = training.model
    cases = [
        {feature.name: feature.to_jsonable(value) for feature, value in zip(features, row, strict=True)}
        | {"pressure": round(row[-1]) + 0.5}
        for row in values[:30].tolist()
    ]
    gdm.write_report(training, directory / "training.html")
    labelled = [case | {"outcome": index % 3 == 0} for index, case in enumerate(cases)]
    validation = gdm.validate(model, gdm.parse_cases(labelled, model, outcome="outcome"))
    gdm.write_report(validation, directory / "validation.html")
    refused = cases[0] | {"weight": 390}
    for name, document in (("case", cases[0]), ("batch", [*cases[:5], refused]), ("refused", refused)):
        result = gdm.explain_cases(model, gdm.parse_cases(document, model))
        gdm.write_page(result, directory / f"{name}.html")
    return directory


@pytest.mark.parametrize("name", ["case", "batch", "refused", "training", "validation"])
def test_gdm_pages(page, gdm_pages, name):
    assert find_errors(open_file(page, gdm_pages / f"{name}.html")) == {}


@pytest.mark.parametrize("paper", ["A4", "Letter"])
def test_a_case_with_seven_features_prints_on_one_sheet(page, gdm_pages, paper):
    open_file(page, gdm_pages / "case.html").emulate_media(media="print")
    assert page.pdf(format=paper).count(b"/Type /Page\n") == 1


def test_the_summary_plot_spreads_its_dots(page, gdm_pages):
    figure = open_file(page, gdm_pages / "training.html").locator("figure", has_text="Shapley values")
    assert (
        figure.locator("use").evaluate_all("dots => new Set(dots.map(dot => dot.y.baseVal.value)).size") > 100
    )


def test_a_phone_shows_several_women_with_their_risks(page, gdm_pages):
    open_file(page, gdm_pages / "batch.html").emulate_media(media="screen")
    page.set_viewport_size(PHONE)
    assert max(row.bounding_box()["height"] for row in page.locator("tbody tr").all()) < PHONE["height"] / 3


def test_one_refused_case_has_its_reason_and_no_table(page, gdm_pages):
    notices = open_file(page, gdm_pages / "refused.html").locator(".notice").all_inner_texts()
    assert "weight 390 kg is outside" in notices[-1]
    assert not page.locator("table, .metric").count()


@pytest.fixture(scope="module")
def xray_pages(phantom_run, tmp_path_factory):
    directory, run = tmp_path_factory.mktemp("xray-pages"), cxrjax.load_run(phantom_run)
    labels = cxrjax.write_phantoms(directory / "images", count=6)
    (damaged := directory / "damaged.png").write_bytes(b"damaged")
    cases = cxrjax.explain_images(run, [labels.parent / "phantom-0000.png", damaged])
    cxrjax.write_explanation_page(run, cases[:1], directory / "case.html")
    cxrjax.write_explanation_page(run, [*cases, cases[0]], directory / "batch.html", show_names=True)
    cxrjax.write_score_page(cxrjax.score_run(run, labels), directory / "validation.html")
    (directory / "training.html").write_bytes((phantom_run / "report.html").read_bytes())
    return directory


@pytest.mark.parametrize("name", ["case", "batch", "training", "validation"])
def test_xray_pages(page, xray_pages, name):
    assert find_errors(open_file(page, xray_pages / f"{name}.html")) == {}


def test_a_closed_section_is_printed(page, xray_pages):
    table = open_file(page, xray_pages / "training.html").locator("details table")
    page.emulate_media(media="screen")
    assert not table.evaluate("table => table.checkVisibility()")
    page.emulate_media(media="print")
    assert table.evaluate("table => table.checkVisibility()")


def test_a_printed_map_has_a_caption(page, xray_pages):
    open_file(page, xray_pages / "case.html").emulate_media(media="print")
    caption = page.locator(".viewer-map")
    assert not caption.is_visible()
    page.select_option("[data-map]", label="Edema", force=True)
    assert caption.is_visible() and caption.inner_text().startswith("Where the model looked for")


@pytest.fixture(scope="module")
def statistics_pages(tmp_path_factory):
    directory = tmp_path_factory.mktemp("statistics-pages")
    for design, name in (("gdm", "advice"), ("readers", "readers")):
        path = directory / f"{name}.csv"
        studystats.write_example(design, path, participants=8, cases=12)
        path.with_suffix(".html").write_text(studystats.report_page(studystats.analyse(path)), "utf-8")
    table = read_table(directory / "advice.csv")
    columns = {name: table.get_cells(name) for name in ("participant", "case", "final", "truth")}
    columns["condition:explanation"] = table.get_cells("condition:explanation")
    columns["condition:pace"] = [
        ("under a limit of twenty seconds", "self-paced")[int(name[1:]) > 4]
        for name in columns["participant"]
    ]
    write_table(path := directory / "factorial.csv", list(columns), zip(*columns.values(), strict=True))
    path.with_suffix(".html").write_text(studystats.report_page(studystats.analyse(path)), "utf-8")
    plan, assumptions = studystats.Plan(4, 12, "crossover"), studystats.ReaderAssumptions(0.1)
    analysis = studystats.analyse_power(plan, assumptions, curve=True)
    # Up to 20 participants, Matplotlib's own ticks are 2.5 apart.
    analysis = dataclasses.replace(analysis, curve=[p for p in analysis.curve if p.participants <= 20])
    (directory / "power.html").write_text(studystats.render_power_page(analysis), "utf-8")
    return directory


@pytest.mark.parametrize(
    ("name", "caption"),
    [
        ("advice", "Weight of advice by condition"),
        ("factorial", "Estimated marginal means"),
        ("readers", "empirical ROC curve"),
        ("power", "The cases that each number"),
    ],
)
def test_statistics_pages(page, statistics_pages, name, caption):
    assert open_file(page, statistics_pages / f"{name}.html").locator("figure", has_text=caption).count()
    assert find_errors(page) == {}


def test_counts_have_integer_axes(page, statistics_pages):
    labels = open_file(page, statistics_pages / "power.html").locator(".plot text").all_text_contents()
    assert "participants" in labels and not [label for label in labels if re.fullmatch(r"\d+\.\d+", label)]


@pytest.mark.parametrize("task", ["estimate", "diagnosis"])
def test_participants_pages_and_the_contact_sheet(page, make_study_directory, make_site, task):
    directory = make_study_directory(task, count=4, cases_per_participant=2)
    site = make_site(directory)

    def handle_route(route):
        form = {} if route.request.method == "POST" else None
        status, body, headers = site.send_request(urlsplit(route.request.url).path, form, {})
        route.fulfill(status=status, body=body, headers=dict(headers))

    visitor = site.visit_invitation()
    with page.route(f"{ORIGIN}/**", handle_route):
        while True:
            page.goto(ORIGIN + visitor.path)
            assert find_errors(page, is_stimulus=True) == {}, page.title()
            if "<form" not in visitor.page:
                break
            fields = re.findall(r'name="(judgement|question-\d+)"', visitor.page)
            assert visitor.submit_form(dict.fromkeys(fields, "1") | {"consent": "yes"}).status == 200
        page.goto(f"{ORIGIN}/monitor/{site.session.monitor_key}")
        assert find_errors(page) == {}
    write_contact_sheet(site.session.protocol.task)
    assert find_errors(open_file(page, directory / CONTACT_SHEET), is_stimulus=True) == {}

    page.emulate_media(color_scheme="light")
    expected = page.screenshot()
    page.emulate_media(color_scheme="dark")
    session = page.context.new_cdp_session(page)
    session.send("Emulation.setAutoDarkModeOverride", {"enabled": True})
    is_unchanged = page.screenshot() == expected
    session.send("Emulation.setAutoDarkModeOverride")
    assert is_unchanged, "the browser's own darkening changes the stimuli"


def test_labels_stay_text_in_figures_and_table_headings(page):
    label = '<b id="x">fill: #ffffff</b>"'
    with create_figure(8, 2) as figure:
        figure.subplots().set_xlabel(label)
        plot = embed_svg(to_svg(figure), label)
    table = "<table><thead><tr><th>{{ label }}</th></tr></thead><tr><td>1</td></tr></table>"
    page.set_content(plot)
    assert page.locator("text").all_text_contents().count(label) == 2
    assert page.get_attribute(".plot", "aria-label") == label
    page.set_content(add_table_layouts(get_environment("cxrjax").from_string(table).render(label=label)))
    assert page.get_attribute("td", "data-label") == label
