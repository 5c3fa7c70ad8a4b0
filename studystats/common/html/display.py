"""How every result shows itself in a Python session and in a notebook."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from studystats.common.errors import replace_control_characters

if TYPE_CHECKING:
    import pandas

# The alias is evaluated lazily, so a signature can be inspected without pandas.
type Frame = pandas.DataFrame

MAX_REPR_LENGTH = 300
MAX_DISPLAYED_ROWS = 40
MAX_DISPLAYED_COLUMNS = 20


class DisplayableResult:
    """A result with a one-line `repr`, which a notebook shows as a table.

    A dataclass that inherits it needs `repr=False`.
    """

    def to_frame(self) -> Frame:
        """Return the result as a DataFrame."""
        raise NotImplementedError

    def _format_headline(self) -> str:
        """Return one line that summarises the result."""
        raise NotImplementedError

    def _list_notices(self) -> Sequence[str]:
        """Return the sentences that must accompany the table, such as that the data are simulated."""
        return ()

    def _build_display_frame(self) -> Frame:
        """Return the table that a notebook shows."""
        return self.to_frame()

    def __repr__(self) -> str:
        headline = " ".join(replace_control_characters(self._format_headline()).split())
        ellipsis = "..." * (len(headline) > MAX_REPR_LENGTH)
        return f"<{type(self).__name__}: {headline[:MAX_REPR_LENGTH]}{ellipsis}>"

    def _repr_html_(self) -> str:
        from html import escape

        table = self._build_display_frame().to_html(
            max_rows=MAX_DISPLAYED_ROWS,
            max_cols=MAX_DISPLAYED_COLUMNS,
            na_rep="",
            float_format=_format_float,
            border=0,
        )
        notices = "".join(f"<p>{escape(notice)}</p>" for notice in self._list_notices())
        # The classes stop Jupyter from typesetting the text between two dollar signs.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<p><strong>{escape(self._format_headline())}</strong></p>{table}{notices}</div>"
        )


class ResultDict(DisplayableResult, dict[str, Any]):
    """A result that is the dictionary `content`. It shows `headline`, and the table of `rows` by label."""

    def __init__(
        self, content: Mapping[str, Any], headline: str, rows: Mapping[str, Mapping[str, Any]]
    ) -> None:
        super().__init__(content)
        self._headline, self._rows = headline, rows

    def to_frame(self) -> Frame:
        """Return the main scores as a DataFrame."""
        return build_frame(list(self._rows.values()), list(self._rows))

    def _format_headline(self) -> str:
        return self._headline


def add_display[Result: Mapping[str, Any]](
    result: Result, headline: str, rows: Mapping[str, Mapping[str, Any]]
) -> Result:
    """Return the typed dictionary `result` as a `ResultDict` with `headline` and `rows`."""
    return cast(Result, ResultDict(result, headline, rows))


def build_frame(data: Any, index: Any = None, columns: Any = None) -> Frame:
    """Return `pandas.DataFrame(data, index, columns)`. Only this imports pandas, which is slow to import."""
    import pandas

    return pandas.DataFrame(data, index, columns)


def _format_float(value: float) -> str:
    return f"{value:z.0f}" if abs(value) >= 1000 else f"{value:z.4g}"
