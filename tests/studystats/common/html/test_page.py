"""All pages share one stylesheet and one figure module."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[4]
HTML_DIRECTORY = ROOT / "studystats" / "common" / "html"
STYLESHEET = HTML_DIRECTORY / "static" / "page.css"


def list_files(pattern):
    return [path for package in ("cxrjax", "gdm", "studystats") for path in (ROOT / package).rglob(pattern)]


def search_files(pattern, regex):
    return [path for path in list_files(pattern) if re.search(regex, path.read_text(encoding="utf-8"))]


def test_only_the_base_template_loads_a_stylesheet():
    assert list_files("*.css") == [STYLESHEET]
    assert search_files("*.html", r"(?i)<style|<link") == [HTML_DIRECTORY / "templates" / "page.html"]


def test_inline_styles_only_set_computed_widths():
    assert search_files("*.html", r'\sstyle=(?!"width: \{\{[^";]*")') == []


def test_page_variants_match_between_templates_and_stylesheet():
    templates = "".join(path.read_text(encoding="utf-8") for path in list_files("*.html"))
    expected = {"page-default", *re.findall(r"\.(page-[\w-]+)", STYLESHEET.read_text(encoding="utf-8"))}
    assert set(" ".join(re.findall(r"block page_class %}([\w -]+)", templates)).split()) == expected


def test_only_the_figure_module_creates_and_saves_figures():
    assert search_files("*.py", r"\bFigure\(|\bpyplot\b|\.savefig\(") == [HTML_DIRECTORY / "figures.py"]
