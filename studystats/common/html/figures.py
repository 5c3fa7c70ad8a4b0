"""Matplotlib figures in the pages' style, as SVG."""

import contextlib
import functools
import io
import re
import warnings
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import matplotlib
from cycler import cycler
from markupsafe import Markup
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.text import Text

from studystats.common.html.phone_layout import FONT_SIZE, PHONE_WIDTH, apply_phone_layout

BLUE, RED, GREY = "#1f62b0", "#c0362c", "#667085"
PALETTE = (BLUE, RED, "#2a7f62", "#a86300", "#7a4fa3", GREY)
# The variable of page.css that replaces each colour in a page. Other colours are the same in dark mode.
_COLOR_VARIABLES = {
    **dict(zip(PALETTE, ("blue", "red", "green", "orange", "purple", "grey"), strict=True)),
    "#ffffff": "background",
    "#000000": "text",
    # Matplotlib's "grey", then shap's labels, zero line and grid lines.
    "#808080": "grey",
    "#333333": "text",
    "#999999": "grey",
    "#cccccc": "border",
}
_STYLE: Any = {
    "font.size": FONT_SIZE,
    "font.sans-serif": ["DejaVu Sans", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=PALETTE),
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "cxrjax",
    # Labels come from users' files: a dollar sign in one is not mathematics.
    "text.parse_math": False,
}


class SvgDocument(str):
    """An SVG document. If it is too wide for a phone, `render_for_phone` returns one that is not."""

    render_for_phone: Callable[[], str] | None = None


@contextlib.contextmanager
def _use_style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # The SVG keeps its labels as text, which the viewer draws in its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


@contextlib.contextmanager
def create_figure(width: float, height: float) -> Iterator[Figure]:
    """Yield a figure of `width` by `height` inches. Draw it and call `to_svg` inside the block.

    Use the colours of `PALETTE`, black and white, which pages adapt to dark mode.
    """
    with _use_style():
        yield Figure(figsize=(width, height), layout="constrained")


def to_svg(figure: Figure, render_for_phone: Callable[[], str] | None = None) -> SvgDocument:
    """Return `figure` as an SVG document, with no text smaller than `FONT_SIZE`.

    Args:
        figure: A figure of `create_figure`. If it is wider than `PHONE_WIDTH`, `embed_svg` rearranges it.
        render_for_phone: Returns the document for phones, where `apply_phone_layout` would not suit `figure`.
    """

    def render_rearranged() -> str:
        with _use_style():
            apply_phone_layout(figure)
            return to_svg(figure)

    for text in figure.findobj(Text):
        text.set_fontsize(max(FONT_SIZE, text.get_fontproperties().get_size_in_points()))
    stream = io.StringIO()
    # `savefig` would draw the figure twice, once only for its layout.
    FigureCanvasSVG(figure).print_svg(stream, metadata={"Date": None, "Creator": None})
    document = SvgDocument(stream.getvalue())
    if figure.get_figwidth() > PHONE_WIDTH:
        document.render_for_phone = functools.cache(render_for_phone or render_rearranged)
    return document


def embed_svg(svg: str, description: str) -> Markup:
    """Return an element that shows `svg`, a result of `to_svg`, with `description` as its alternative text.

    page.css shows the layout for phones instead wherever the text of `svg` would be under 10 pixels.
    """
    elements, min_width = _convert_to_element(svg, ""), 0.0
    if isinstance(svg, SvgDocument) and svg.render_for_phone:
        # Without page.css, as in a notebook, the attribute hides this layout.
        elements += _convert_to_element(svg.render_for_phone(), 'display="none" ')
        min_width = float(re.findall(r'viewBox="0 0 ([\d.]+)', svg)[0])
    wrapper = Markup('<div class="plot" role="img" aria-label="{}" style="--min-width: {:.0f}px">{}</div>')
    return wrapper.format(description, min_width, Markup(elements))


def _convert_to_element(svg: str, attributes: str) -> str:
    """Return `svg` as an inline element with `attributes`, the page's colours and its own ids."""
    prefix = f"{zlib.crc32(svg.encode()):x}"

    def replace_color(match: re.Match[str]) -> str:
        name = _COLOR_VARIABLES.get(match[0])
        return f"var(--color-{name}, {match[0]})" if name else match[0]

    def convert_tag(match: re.Match[str]) -> str:
        tag = re.sub(r'^<g id="[^"]*"', "<g", match[0])
        tag = re.sub(r' id="|href="#|url\(#', rf"\g<0>{prefix}", tag)
        return re.sub(r"(?<=: )#[0-9a-f]{6}", replace_color, tag)

    # Matplotlib's style element would apply to the whole page. It escapes "<" and ">" in labels.
    body = re.sub(r"(?s)<(metadata|style)\b.*?</\1>", "", svg.partition("<svg ")[2])
    style = "fill: var(--color-text, #000); stroke-linejoin: round"
    return f'<svg {attributes}style="{style}" ' + re.sub(r"<[^>]*>", convert_tag, body)
