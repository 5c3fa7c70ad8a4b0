"""A report's table as LaTeX that fits the page."""

import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence

from studystats.common.errors import replace_control_characters
from studystats.common.reports.elements import ReportTable

# In characters. A longer text wraps.
_COLUMN_WIDTH = 32
# A float cannot break, so a table with more lines than this continues in another.
_FLOAT_LINES = 36
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi "
    "pi rho sigma tau upsilon phi chi psi omega Delta"
)
_MATHEMATICS = {"≥": r"\geq", "≤": r"\leq", "≠": r"\neq", "≈": r"\approx", "−": "-"} | {
    letter: f"\\{name}" for letter, name in zip("αβγδεζηθικλμνξπρστυφχψωΔ", _GREEK.split(), strict=True)
}
_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # Without braces, these would be parsed as arguments of the \\ that ends the previous row.
    | {character: f"{{{character}}}" for character in "[*"}
    | {character: f"${command}$" for character, command in _MATHEMATICS.items()}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "`": r"\textasciigrave{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
    }
)


def to_latex(table: ReportTable) -> str:
    """Return `table` as one float, or several if it is long, scaled down to at most the line width."""
    is_numeric = table.is_numeric
    rows = [
        [_normalize_cell(cell, is_number) for cell, is_number in zip(row, is_numeric, strict=True)]
        for row in table.format_rows()
    ]
    wrapped = rf">{{\raggedright\arraybackslash}}p{{{_COLUMN_WIDTH / 2:g}em}}"
    alignment = "".join(
        "r" if is_number else wrapped if max(map(len, cells)) > _COLUMN_WIDTH else "l"
        for is_number, cells in zip(is_numeric, zip(*rows, strict=True), strict=True)
    )
    caption = rf"\caption{{{_escape_text(f'{table.title}. {table.note}'.strip())}}}"
    lines = [r"% Needs \usepackage{array,booktabs,graphicx}"]
    for index, part in enumerate(_paginate_rows(rows)):
        # LaTeX can queue only a few dozen floats.
        lines += [r"\clearpage"] * (index > 0)
        lines += [
            r"\begin{table}[htbp]\centering",
            rf"{_escape_text(table.title)} (continued)\par" if index else caption,
            r"\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            _format_row(table.short_columns or table.columns),
            r"\midrule",
            *map(_format_row, part),
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"


def _normalize_cell(cell: str, is_number: bool) -> str:
    text = " ".join(replace_control_characters(unicodedata.normalize("NFC", cell)).split())
    return text.replace("-", "−") if is_number else text


def _paginate_rows(rows: list[list[str]]) -> Iterator[list[list[str]]]:
    start = line_count = 0
    for index, row in enumerate(rows):
        height = max(len(textwrap.wrap(cell, _COLUMN_WIDTH)) for cell in row)
        if line_count and line_count + height > _FLOAT_LINES:
            yield rows[start:index]
            start, line_count = index, 0
        line_count += height
    yield rows[start:]


def _format_row(cells: Sequence[str]) -> str:
    return " & ".join(map(_escape_text, cells)) + r" \\"


def _escape_text(text: str) -> str:
    """Escape the special characters and ligatures in `text`, and allow line breaks in long words."""
    pieces = re.split(rf"(\S{{{_COLUMN_WIDTH * 3 // 4}}})(?=\S)", text)
    escaped = (
        piece.translate(_ESCAPES) + r"\allowbreak{}" * (index % 2) for index, piece in enumerate(pieces)
    )
    return re.sub(r"([-,'])(?=\1)", r"\1{}", "".join(escaped))
