"""The protocol: a participant's list of pages, each with a stable id and its fields."""

import functools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from studystats.common.html.texts import use_translation
from studystats.study.design.counterbalancing import Trial
from studystats.study.directory import Study
from studystats.study.forms.fields import Answer, CheckboxField, Field, Form, parse_form
from studystats.study.forms.questions import Question, adapt_question
from studystats.study.forms.texts import format_text
from studystats.study.sections.factors import Levels, get_time_limit, get_timing, is_aided
from studystats.study.sections.levels import AFTER_ANSWER, ON_REQUEST, WITH_CASE
from studystats.study.settings import DIAGNOSIS, ESTIMATE, EXPLANATIONS, QUANTITY
from studystats.study.tasks.base import Task
from studystats.study.tasks.diagnosis import DiagnosisTask
from studystats.study.tasks.estimate import EstimateTask
from studystats.study.tasks.quantity import QuantityTask

TASKS: dict[str, type[Task]] = {DIAGNOSIS: DiagnosisTask, ESTIMATE: EstimateTask, QUANTITY: QuantityTask}
# The kinds of page. Databases store the page ids that are made from them.
CONSENT, SCREENING, INELIGIBLE, INSTRUCTIONS, START = (
    "consent",
    "screening",
    "ineligible",
    "instructions",
    "start",
)
READY, FIRST, FINAL, FEEDBACK, INTERLUDE = "ready", "first", "final", "feedback", "interlude"
BLOCK, WASHOUT, QUESTIONS, DONE = "block", "washout", "questions", "done"
# The pages whose questions are asked once of a participant, and those that end a session.
QUESTION_KINDS, TERMINAL_KINDS = (SCREENING, START, INTERLUDE, QUESTIONS), (INELIGIBLE, DONE)
# Stored in place of an answer. The first two are also the inputs that request them.
TIMED_OUT, ADVICE_OPENED, SKIPPED = "timed_out", "advice_opened", "skipped"


@dataclass(frozen=True)
class Page:
    """One page of `kind`, with its `fields`.

    The pages that belong to a case, or follow it, have its `trial` and its `order` from 1. Practice cases
    are counted separately.
    """

    kind: str
    fields: Sequence[Field] = ()
    trial: Trial | None = None
    order: int = 0

    @property
    def id(self) -> str:
        """The key of the page's answer, which does not depend on what other pages there are."""
        if not self.trial:
            return self.kind
        return f"{'practice' if self.trial.is_practice else 'case'}-{self.order}-{self.kind}"

    @property
    def case_levels(self) -> Levels | None:
        """The levels of `trial`, if this page shows its case."""
        return self.trial.levels if self.trial and self.kind in (FIRST, FINAL) else None

    @property
    def time_limit(self) -> int | None:
        """The seconds that this page shares with the other page of its case."""
        return get_time_limit(self.case_levels or {})

    @property
    def offers_advice(self) -> bool:
        return self.kind == FIRST and get_timing(self.case_levels or {}) == ON_REQUEST

    @property
    def takes_sole_judgement(self) -> bool:
        """Whether this page has no advice, and a judgement on it is the case's final one."""
        return self.kind == FIRST and get_timing(self.case_levels or {}) != AFTER_ANSWER

    def parse_answer(self, form: Form) -> Answer:
        """Return the answer in `form`, or raise `FormError`. A timeout or a request discards the entries."""
        if self.time_limit and form.get(TIMED_OUT):
            return {TIMED_OUT: True}
        if self.offers_advice and form.get(ADVICE_OPENED):
            return {ADVICE_OPENED: True}
        return parse_form(self.fields, form)


class StudyProtocol:
    """Builds the pages of `study` from its settings and its task, to which the keywords are passed."""

    def __init__(self, study: Study, *, legacy: bool = False, labels_missing_values: bool = True) -> None:
        self.study, self.task = study, TASKS[study.settings.task](study, legacy, labels_missing_values)
        # Every request lists its participant's pages.
        translate = use_translation(study.texts)
        self.get_case_fields = functools.cache(translate(self._build_case_fields))
        self._get_pages = functools.lru_cache(1_024)(translate(self._build_pages))
        with use_translation(study.texts):
            self.consent_page = Page(CONSENT, self._build_consent_fields())
            # With every choice that some participant is offered.
            self.questions = self._adapt_questions(study.settings.conditions["explanation"])

    def _build_consent_fields(self) -> list[Field]:
        items = {f"consent-{index}": item for index, item in enumerate(self.study.settings.consent_items)}
        return [
            CheckboxField(name=name, label=label, missing_error=format_text("consent.missing"))
            for name, label in (items | {"consent": format_text("consent.label")}).items()
        ]

    def _adapt_questions(self, shown: Collection[str]) -> dict[str, Question]:
        """Return the questions for a participant who saw the explanations `shown`, by input name."""
        settings = self.study.settings
        known = [*EXPLANATIONS[settings.task], *settings.conditions["explanation"]]
        return {
            f"question-{index}": adapted
            for index, question in enumerate(settings.questions)
            if (adapted := question if self.task.legacy else adapt_question(question, shown, known))
        }

    def _build_case_fields(self, trial: Trial) -> dict[str, list[Field]]:
        """Return the fields of both pages of `trial`, whether or not it has them."""
        case, levels = self.study.cases[trial.case], trial.levels
        asked = {} if get_timing(levels) == AFTER_ANSWER else {"first_diagnosis": "asked"}
        task_fields = {
            FIRST: self.task.list_first_fields(case, {**levels, **asked}),
            FINAL: self.task.list_final_fields(case, levels),
        }
        pages = {}
        for kind, fields in task_fields.items():
            ratings = [
                question.build_field(name, "initial" if kind == FIRST else "final")
                for name, question in self.questions.items()
                if fields and question.when == "answer" and question.is_asked([levels])
            ]
            pages[kind] = sorted([*fields, *ratings], key=lambda field: field.key == "comment")
        return pages

    def list_pages(self, trials: Sequence[Trial]) -> list[Page]:
        """Return the pages of a participant with `trials`, in order. An answer may skip the next one."""
        return self._get_pages(tuple(trials))

    def _build_pages(self, trials: Sequence[Trial]) -> list[Page]:
        settings, all_levels = self.study.settings, [trial.levels for trial in trials]
        questions = self._adapt_questions(
            {levels["explanation"] for levels in all_levels if is_aided(levels)}
        )

        def build_questions(kind: str, when: str, trial: Trial | None = None, order: int = 0) -> list[Page]:
            fields = [
                question.build_field(name)
                for name, question in questions.items()
                if (question.moment, question.after_case) == (when, order if kind == INTERLUDE else None)
                and question.is_asked([trial.levels] if trial and kind == BLOCK else all_levels)
            ]
            return [Page(kind, fields, trial, order)] if fields else []

        screening = build_questions(SCREENING, "screening")
        pages = [self.consent_page, *screening, *[Page(INELIGIBLE)] * len(screening), Page(INSTRUCTIONS)]
        pages += build_questions(START, "start")
        for order, trial in enumerate((trial for trial in trials if trial.is_practice), 1):
            pages += [*self._iter_case_pages(trial, order), Page(FEEDBACK, (), trial, order)]
        block_size = settings.block_size
        for order, trial in enumerate((trial for trial in trials if not trial.is_practice), 1):
            if order == settings.cases_per_participant + 1:
                pages.append(Page(WASHOUT))
            pages += [*self._iter_case_pages(trial, order), *build_questions(INTERLUDE, "end", trial, order)]
            if order % block_size == 0:
                pages += build_questions(BLOCK, "block", trial, order)
        return [*pages, *build_questions(QUESTIONS, "end"), Page(DONE)]

    def _iter_case_pages(self, trial: Trial, order: int) -> Iterator[Page]:
        fields, timing = self.get_case_fields(trial), get_timing(trial.levels)
        # The clock starts at the participant's request, so a break between cases costs none of them.
        if get_time_limit(trial.levels):
            yield Page(READY, (), trial, order)
        if timing != WITH_CASE:
            yield Page(FIRST, fields[FIRST], trial, order)
        if timing:
            yield Page(FINAL, fields[FINAL], trial, order)

    def count_failures(self, prefix: str, answer: Answer) -> int:
        """Count the questions named `prefix`:NAME that have a value in `answer` which they do not accept."""
        return sum(
            question.prefix == prefix
            and question.name in answer
            and not question.is_accepted(answer[question.name])
            for question in self.questions.values()
        )

    def find_next_index(self, pages: Sequence[Page], index: int, answer: Answer) -> int:
        """Return the index in `pages` of the page that follows `answer` to the page at `index`."""
        page = pages[index]
        if page.kind == SCREENING:
            skips_page = not self.count_failures(SCREENING, answer)
        else:
            ends_case = TIMED_OUT in answer or (page.offers_advice and ADVICE_OPENED not in answer)
            skips_page = page.kind == FIRST and is_aided(page.case_levels or {}) and ends_case
        return index + 1 + skips_page
