"""When each participant's current page was first shown, from which its response time is measured.

Across a restart of the server, a page is timed from the answer before it.
"""

from studystats.study.database import Participant


class PageTimer:
    """The first display of each current page, for a server that was `started_at`.

    It is kept in memory, so showing a page writes nothing to disk. Without a record, a page counts from the
    answer before it, whose response leads to it.
    """

    def __init__(self, started_at: float) -> None:
        self._started_at = started_at
        self._displays: dict[str, tuple[str, float]] = {}

    def record_display(self, participant: Participant, shown_at: float) -> None:
        """Record that the current page of `participant` was `shown_at`, unless it may have been earlier."""
        answered_at = participant.assignment.active_at
        if answered_at >= self._started_at and self._find_display(participant) is None:
            self._displays[participant.id] = participant.next_page, max(shown_at, answered_at)

    def get_shown_at(self, participant: Participant) -> float:
        """Return the time at which the current page of `participant` was first shown."""
        return self._find_display(participant) or participant.assignment.active_at

    def get_elapsed(self, participant: Participant, now: float) -> float | None:
        """Return the seconds until `now` for which the current page of `participant` counts as shown.

        Return None if its first display is still to be recorded.
        """
        if participant.assignment.active_at >= self._started_at and self._find_display(participant) is None:
            return None
        return now - self.get_shown_at(participant)

    def _find_display(self, participant: Participant) -> float | None:
        page_id, shown_at = self._displays.get(participant.id, ("", None))
        return shown_at if page_id == participant.next_page else None
