"""Flow diagrams: from the rows of a table to those that were analysed."""

import textwrap
from typing import NamedTuple

_LINE_HEIGHT, _LINE_LENGTH, _GAP = 0.19, 44, 1.4
# In fractions of the figure's width.
_BOX_WIDTH, _STEM_X = 0.84, 0.06
_MAX_LINES = 30


class FlowStep(NamedTuple):
    """A box of the diagram: its `title` and `lines`. An exclusion branches off to the side."""

    title: str
    lines: list[str]
    is_exclusion: bool = False


def draw_flow_diagram(steps: list[FlowStep]) -> str:
    """Return `steps` as an SVG document."""
    from matplotlib.patches import Rectangle

    from studystats.common.html.figures import BLUE, GREY, create_figure, to_svg
    from studystats.common.html.phone_layout import PHONE_WIDTH

    texts = [
        [part for line in step.lines[:_MAX_LINES] for part in textwrap.wrap(line, _LINE_LENGTH, max_lines=5)]
        + ["..."] * (len(step.lines) > _MAX_LINES)
        for step in steps
    ]
    height = sum(len(lines) + 2 + _GAP for lines in texts) - _GAP
    with create_figure(PHONE_WIDTH, _LINE_HEIGHT * height + 0.1) as figure:
        axes = figure.subplots()
        axes.set(xlim=(-0.01, 1.01), ylim=(height + 0.1, -0.1))
        axes.set_axis_off()
        arrow = {"arrowstyle": "-|>", "color": GREY, "shrinkA": 0, "shrinkB": 0}
        top = stem_top = 0.0
        for step, lines in zip(steps, texts, strict=True):
            left, box_height = (1 - _BOX_WIDTH) * step.is_exclusion, len(lines) + 2
            colour = GREY if step.is_exclusion else BLUE
            axes.add_patch(
                Rectangle((left, top), _BOX_WIDTH, box_height, facecolor=(colour, 0.06), edgecolor=colour)
            )
            for index, line in enumerate([step.title, *lines]):
                weight = "normal" if index else "bold"
                axes.text(
                    left + _BOX_WIDTH / 2, top + index + 1, line, ha="center", va="center", weight=weight
                )
            if step.is_exclusion:
                axes.annotate(
                    "", (left, top + box_height / 2), (_STEM_X, top + box_height / 2), arrowprops=arrow
                )
            else:
                if top:
                    axes.annotate("", (_STEM_X, top), (_STEM_X, stem_top), arrowprops=arrow)
                stem_top = top + box_height
            top += box_height + _GAP
        return to_svg(figure)
