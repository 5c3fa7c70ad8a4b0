"""The schema of [panel]: recruiting through Prolific, or another site that passes an id in the link."""

import re
from collections.abc import Iterator
from typing import Annotated, Literal, override

from studystats.common.settings_schema import Constraint, Section

ReturnUrl = Annotated[
    str,
    Constraint(
        "must be the panel's https:// address, such as https://app.prolific.com/submissions/complete?cc=CODE",
        re.compile(r"https://[^\s/?#]+\S*").fullmatch,
    ),
]


class Panel(Section, frozen=True):
    """The link's `id_parameter`, and a code and a URL for completion, screening and a first session.

    Attributes:
        id_parameter: The URL parameter with the member's id. No other is stored.
        completion_code: Shown on the last page, except in previews. This or the URL is required.
        completion_url: A button on that page.
        screened_code: For those whom screening turns away.
        screened_url: Their button.
        session_code: For the end of a crossover's first session.
        session_url: Its button.
    """

    id_parameter: Annotated[
        str,
        Constraint(
            "must be the name of a URL parameter, such as PROLIFIC_PID", re.compile(r"[\w.-]+").fullmatch
        ),
    ] = "PROLIFIC_PID"
    completion_code: str = ""
    completion_url: ReturnUrl = ""
    screened_code: str = ""
    screened_url: ReturnUrl = ""
    session_code: str = ""
    session_url: ReturnUrl = ""

    @override
    def iter_errors(self) -> Iterator[tuple[str, str]]:
        if not (self.completion_code or self.completion_url):
            yield "completion_url", "or 'completion_code' is needed, so that participants can be paid"
        if set(self.get_exit("screened")) & set(self.get_exit("completion")) - {""}:
            yield "", "screening has the code or URL of completion, which pays in full: give it its own"

    def get_exit(self, reason: Literal["completion", "screened", "session"]) -> tuple[str, str]:
        """Return the code and the URL for a participant who returns to the panel for `reason`."""
        return getattr(self, f"{reason}_code"), getattr(self, f"{reason}_url")
