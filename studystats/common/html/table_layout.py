"""The markup with which page.css shows a table's rows as labelled blocks where its columns do not fit."""

import html
import re

# In em: the mean width of a character in a wide font, and a cell's padding.
_CHARACTER_WIDTH, _CELL_PADDING = 0.6, 0.9
# Headings are bold.
_HEADING_FACTOR = 1.15
# A column is too narrow if a cell of it takes more lines, unless it is wide enough for prose.
_MAX_LINE_COUNT, _PROSE_LENGTH = 4, 30
# A shorter cell, such as "< 0.001", stays on one line.
_MAX_UNWRAPPED_LENGTH = 12
_TABLE = re.compile(r"(?s)<table\b(?![^>]*data-keep-columns)[^>]*>.*?</table>")
_CELL = re.compile(r"(?s)<(t[hd])\b([^>]*)>(.*?)</\1>")


def add_table_layouts(page: str) -> str:
    """Return the HTML `page` with each table's minimum width, and each cell's column heading, in attributes.

    A table is unchanged if it has the attribute data-keep-columns, no heading row, or merged cells.
    Templates escape all values, so every tag in `page` is a template's.
    """
    return _TABLE.sub(lambda match: _add_table_layout(match[0]), page)


def _extract_text(markup: str) -> str:
    return html.unescape(re.sub(r"<[^>]*>", "", markup.replace("<br>", " "))).strip()


def _add_table_layout(table: str) -> str:
    head, separator, body = table.partition("</thead>")
    if not separator or head.count("</tr>") != 1 or re.search(r"<t[hd]\b[^>]*span=", table):
        return table
    labels = [_extract_text(match[3]) for match in _CELL.finditer(head)]
    lengths = [_HEADING_FACTOR * max(map(len, label.split()), default=0) for label in labels]

    def label_row(row: str) -> str:
        indices = iter(range(len(labels)))

        def label_cell(match: re.Match[str]) -> str:
            index, text = next(indices), _extract_text(match[3])
            is_long = len(text) > _MAX_UNWRAPPED_LENGTH
            words = text.split() if is_long else [text]
            line_length = min(len(text) // _MAX_LINE_COUNT, _PROSE_LENGTH)
            lengths[index] = max(lengths[index], line_length, *map(len, words))
            attributes = f'data-label="{html.escape(labels[index])}"{" data-long" * is_long}{match[2]}'
            return f"<{match[1]} {attributes}>{match[3]}</{match[1]}>"

        return _CELL.sub(label_cell, row, count=len(labels))

    body = "</tr>".join(map(label_row, body.split("</tr>")))
    min_width = _CHARACTER_WIDTH * sum(lengths) + _CELL_PADDING * len(lengths)
    return f'<div class="table-frame" style="--min-width: {min_width:.0f}">{head}{separator}{body}</div>'
