"""Self-contained HTML pages in one frame."""

import functools
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from studystats.common.html.table_layout import add_table_layouts
from studystats.common.html.texts import READER_TEXTS, format_entry


@functools.cache
def get_environment(package: str) -> jinja2.Environment:
    """Return the environment for `package`/templates and the shared frame. Every value is escaped."""
    loaders = [jinja2.PackageLoader(package), jinja2.PackageLoader("studystats.common.html")]
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["read_asset"] = read_asset
    environment.globals["format_label"] = functools.partial(format_entry, READER_TEXTS)
    environment.filters["number"] = format_number
    return environment


def render_page(package: str, template: str, **values: Any) -> str:
    """Render `template` of `package` with `values`. It may extend "page.html"."""
    page = get_environment(package).get_template(template).render(**values)
    return add_table_layouts(page) if template.endswith(".html") else page


def read_asset(name: str) -> Markup:
    """Return the shared stylesheet or script `name`, for inlining in a page."""
    return Markup((resources.files("studystats.common.html") / "static" / name).read_text(encoding="utf-8"))


def format_number(value: float | None, spec: str = ".3f") -> str:
    """Format `value` by `spec`; return a dash for None or NaN."""
    return "–" if value is None or value != value else format(value, spec)
