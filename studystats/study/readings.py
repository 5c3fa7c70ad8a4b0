"""A participant's stored pages, regrouped as one reading for each trial."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from studystats.study.cases import Case
from studystats.study.database import Participant, TimedAnswer
from studystats.study.design.counterbalancing import Trial
from studystats.study.forms.fields import Answer
from studystats.study.protocol import (
    ADVICE_OPENED,
    BLOCK,
    FINAL,
    FIRST,
    QUESTION_KINDS,
    SKIPPED,
    TIMED_OUT,
)
from studystats.study.sections.factors import is_aided
from studystats.study.session import StudySession


@dataclass(frozen=True)
class Reading:
    """What one `participant` did in one `trial`, which shows `case`.

    Attributes:
        order: The trial's position from 1. Practice cases are counted separately.
        block: The position of its block from 1, or None for a practice case.
        pages: By kind, the answered pages of the trial, of its block and of the participant. The page with
            the trial's final judgement is `FINAL`, even if it had no advice.
        traits: The answers to all questions that the participant was asked once.
        has_advice: False if the trial had no advice, or ended before the advice was due.
    """

    participant: Participant
    trial: Trial
    case: Case
    order: int
    block: int | None
    pages: Mapping[str, TimedAnswer]
    traits: Answer
    has_advice: bool

    def has_flag(self, flag: str) -> bool:
        """Return whether a page of the case has `flag` in place of an answer."""
        return any(flag in self.pages[kind].answer for kind in (FIRST, FINAL) if kind in self.pages)

    def get_answer(self, kind: str) -> Answer:
        """Return the entries on the page of `kind`; none if it is unanswered or has a flag."""
        answer = self.pages[kind].answer if kind in self.pages else {}
        return {} if TIMED_OUT in answer or ADVICE_OPENED in answer else answer

    def get_seconds(self, kind: str) -> float | None:
        """Return the time on the page of `kind`, or None if it is unanswered."""
        return round(self.pages[kind].seconds, 2) if kind in self.pages else None

    @property
    def seconds(self) -> float | None:
        """The time on the case's pages, or None if the trial is unfinished."""
        seconds = sum(self.pages[kind].seconds for kind in (FIRST, FINAL) if kind in self.pages)
        return round(seconds, 2) if FINAL in self.pages or self.has_flag(TIMED_OUT) else None

    @property
    def has_response(self) -> bool:
        return FINAL in self.pages or (FIRST in self.pages and bool(self.pages[FIRST].answer))


def iter_readings(session: StudySession, participant: Participant) -> Iterator[Reading]:
    """Yield a reading for each trial of `participant` in `session`, answered or not."""
    stored, settings = session.database.get_answers(participant.id), session.settings
    block_size = settings.block_size
    # The keys are None for the participant's own pages, and otherwise (is_practice, order).
    groups: dict[tuple[bool, int] | None, dict[str, TimedAnswer]] = defaultdict(dict)
    traits, unadvised = dict[str, object](), set()
    for page in session.protocol.list_pages(participant.trials):
        key, kind = (page.trial.is_practice, page.order) if page.trial else None, page.kind
        if not (timed_answer := stored.get(page.id)):
            continue
        if SKIPPED in timed_answer.answer:
            unadvised.add(key)
            continue
        if kind in QUESTION_KINDS:
            traits |= timed_answer.answer
        elif page.takes_sole_judgement and ADVICE_OPENED not in timed_answer.answer:
            kind = FINAL
        groups[key][kind] = timed_answer
    practice_count = sum(trial.is_practice for trial in participant.trials)
    for position, trial in enumerate(participant.trials, 1):
        order = position if trial.is_practice else position - practice_count
        key, block = (trial.is_practice, order), None if trial.is_practice else (order - 1) // block_size + 1
        block_end = groups[False, block * block_size] if block else {}
        pages = groups[None] | groups[key] | {kind: page for kind, page in block_end.items() if kind == BLOCK}
        has_advice = is_aided(trial.levels) and key not in unadvised
        yield Reading(
            participant, trial, session.study.cases[trial.case], order, block, pages, traits, has_advice
        )
