import csv
import json
import os
import re

import pytest
from click.testing import CliRunner

import gdm
from gdm.cli.explain import main
from gdm.reports.results import iter_json


def test_user_input_is_escaped_in_html_and_csv(training, case, tmp_path):
    model, raw_case = training.model, case | {"clinic": "<b>North</b>", "id": "=1+<script>"}
    for document in (raw_case, [raw_case, raw_case | {"weight": 390}]):
        result = gdm.explain_cases(model, gdm.parse_cases(document, model))
        gdm.write_page(result, tmp_path / "page.html", show_names=True)
        page = (tmp_path / "page.html").read_text(encoding="utf-8")
        assert "&lt;b&gt;North" in page and "Women &lt;i&gt;of" in page
        assert "<script" not in page
    gdm.write_results(result, tmp_path / "risks.csv")
    first, second = csv.DictReader((tmp_path / "risks.csv").read_text(encoding="utf-8").splitlines())
    assert (first["id"], float(first["risk"])) == ("'=1+<script>", result.risk[0])
    assert (second["risk"], second["population"]) == ("", model.population)
    assert [item["risk"] for item in json.loads("".join(iter_json(result)))["cases"]] == [
        result.risk[0],
        None,
    ]


def test_the_report_has_its_plots_and_the_baseline(training, tmp_path):
    gdm.write_report(training, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.count('class="plot"') == 6
    assert f"{training.performance['logistic'].auroc:.3f} (" in page
    assert "Women &lt;i&gt;of" in page and "secret" not in page
    assert os.name == "nt" or (tmp_path / "report.html").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("is_table", [False, True])
def test_a_page_shows_identifiers_only_on_request(case, tmp_path, is_table):
    raw_case, source = case | {"id": "Doe-0042"}, tmp_path / "Doe.json"
    source.write_text(json.dumps([raw_case, raw_case | {"age": "Jane Doe"}] if is_table else raw_case))
    for options in ([], ["--show-names"]):
        arguments = [source, "--html", tmp_path / "page.html", "--csv", tmp_path / "risks.csv", "--force"]
        assert CliRunner().invoke(main, [*map(str, arguments), *options]).exit_code == 3 * is_table
        page = (tmp_path / "page.html").read_text(encoding="utf-8")
        assert not re.search(r"Doe\b", page) if not options else "Doe-0042" in page
        assert ("no valid value for age" in page) == (is_table and not options)
    for name in ("page.html", "risks.csv"):
        assert os.name == "nt" or (tmp_path / name).stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("paper", ["A4", "Letter"])
def test_a_case_prints_on_one_page_with_red_and_blue_bars(browser, built_in_model, case, tmp_path, paper):
    gdm.write_page(
        gdm.explain_cases(built_in_model, gdm.parse_cases(case | {"age": 22}, built_in_model)),
        tmp_path / "case.html",
    )
    page = browser.new_page()
    page.goto((tmp_path / "case.html").as_uri())
    assert page.pdf(format=paper).count(b"/Type /Page\n") == 1
    colour = "bar => getComputedStyle(bar).backgroundColor"
    for value, expected in (("Yes", "rgb(192, 54, 44)"), ("22 years", "rgb(31, 98, 176)")):
        assert page.locator("tr", has_text=value).locator(".bar-cell span").evaluate(colour) == expected
