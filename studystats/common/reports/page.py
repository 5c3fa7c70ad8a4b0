"""A report as an HTML page with links to its sections."""

import re
from typing import Any

from studystats.common.html.figures import embed_svg
from studystats.common.html.page import render_page
from studystats.common.reports.elements import ReportContent

# Templates escape every value, so only their own markup matches.
_SECTION_HEADING = re.compile(r"<h2>(.*?)</h2>", re.DOTALL)


def render_report(package: str, template: str, content: ReportContent, **values: Any) -> str:
    """Render a page, with a list of contents before its first `<h2>`.

    Args:
        package: The package that has the template.
        template: Its name. It imports the macros of "report_elements.html" with context.
        content: Gives the template `methods`, `tables` and `figures`.
        **values: The template's other variables.
    """
    page = render_page(package, template, **vars(content), embed_svg=embed_svg, **values)
    start, *parts = _SECTION_HEADING.split(page)
    sections = list(enumerate(zip(parts[::2], parts[1::2], strict=True), 1))
    links = " ·\n".join(f'<a href="#section-{number}">{title}</a>' for number, (title, _) in sections)
    return "".join([
        start,
        f'<nav class="contents" aria-label="Contents"><p><strong>Contents:</strong>\n{links}</p></nav>\n',
        # The heading stays bare, since a withdrawal recognises a study's report by one.
        *(f'<a id="section-{number}"></a><h2>{title}</h2>{body}' for number, (title, body) in sections),
    ])  # fmt: skip
