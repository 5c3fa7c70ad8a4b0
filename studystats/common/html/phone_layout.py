"""The rearrangement of a wide Matplotlib figure for a phone."""

import textwrap
from itertools import pairwise

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.text import Text
from matplotlib.ticker import FixedLocator

# A screen of 390 pixels leaves 350 for a figure, where 10 points of 4.8 inches are 10.1 pixels.
FONT_SIZE, PHONE_WIDTH = 10, 4.8
_LINE_HEIGHT = 1.25 * FONT_SIZE / 72
# In characters: a line across the figure, and a label beside a panel.
_LINE_LENGTH, _ROW_LABEL_LENGTH = 46, 28
_MAX_UPRIGHT_LABELS = 4


def apply_phone_layout(figure: Figure) -> None:
    """Resize `figure`, which has been drawn, to `PHONE_WIDTH`: stack its panels and wrap its labels."""
    specs = {axes: spec for axes in figure.axes if (spec := axes.get_subplotspec())}
    heights = {axes: axes.get_position().height * figure.get_figheight() for axes in specs}
    row_heights = {spec.rowspan.start: heights[axes] for axes, spec in specs.items()}
    margin = (figure.get_figheight() - sum(row_heights.values())) * len(specs) / len(row_heights)
    for axes in specs:
        heights[axes] = max(heights[axes], _wrap_row_labels(axes))
        margin += _wrap_column_labels(axes)
        # A legend that is anchored to a point is beside its panel.
        if (legend := axes.get_legend()) and not legend.get_bbox_to_anchor().width:
            handles, labels = _wrap_legend_entries(legend)
            axes.legend(handles, labels, loc="lower center", bbox_to_anchor=(0.5, 1))
            margin += _measure_lines(labels)
    for legend in list(figure.legends):
        handles, labels = _wrap_legend_entries(legend)
        legend.remove()
        figure.legend(handles, labels, loc="outside lower center")
        margin += _measure_lines(labels)
    grid = figure.add_gridspec(len(specs), height_ratios=list(heights.values()))
    for index, axes in enumerate(specs):
        axes.set_subplotspec(grid[index])
    figure.set_size_inches(PHONE_WIDTH, sum(heights.values()) + margin)


def _wrap_text(text: Text, line_length: int) -> str:
    return textwrap.fill(text.get_text(), line_length, max_lines=7, placeholder=" ...")


def _measure_lines(labels: list[str]) -> float:
    """Return the height of `labels` in inches, with a gap after each."""
    return _LINE_HEIGHT * sum(label.count("\n") + 1.4 for label in labels)


def _wrap_legend_entries(legend: Legend) -> tuple[list[Artist], list[str]]:
    """Return the handles of `legend`, and its wrapped labels."""
    labels = [_wrap_text(text, _LINE_LENGTH - 6) for text in legend.get_texts()]
    return [handle for handle in legend.legend_handles if handle], labels


def _wrap_row_labels(axes: Axes) -> float:
    """Wrap the categories on the y axis of `axes`, and return the height in inches that they need."""
    if not isinstance(axes.yaxis.get_major_locator(), FixedLocator):
        return 0
    labels = [_wrap_text(text, _ROW_LABEL_LENGTH) for text in axes.get_yticklabels()]
    axes.set_yticks(axes.get_yticks(), labels)
    pitch = max((_measure_lines(list(pair)) / 2 for pair in pairwise(labels + labels[-1:])), default=0)
    return pitch * (len(labels) + 0.4)


def _wrap_column_labels(axes: Axes) -> float:
    """Wrap the title and the labels of the x axis of `axes`, and return the height in inches to add."""
    has_row_labels = isinstance(axes.yaxis.get_major_locator(), FixedLocator)
    height = 0.0
    for text in (axes.xaxis.label, axes.title):
        text.set_text(_wrap_text(text, _ROW_LABEL_LENGTH if has_row_labels else _LINE_LENGTH))
        height += _LINE_HEIGHT * text.get_text().count("\n")
    if isinstance(axes.xaxis.get_major_locator(), FixedLocator) and (texts := axes.get_xticklabels()):
        is_rotated = len(texts) > _MAX_UPRIGHT_LABELS
        labels = [_wrap_text(text, 20 if is_rotated else _LINE_LENGTH // len(texts)) for text in texts]
        axes.set_xticks(axes.get_xticks(), labels, rotation=90 * is_rotated)
        height += 1 if is_rotated else _LINE_HEIGHT * max(label.count("\n") for label in labels)
    return height
