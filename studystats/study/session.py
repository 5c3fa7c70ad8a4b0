"""A study together with its open database: enrolling participants, and storing their answers."""

import contextlib
import hmac
import itertools
import secrets
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from studystats.common.errors import InputError
from studystats.common.files import StrPath
from studystats.study.cases import check_heads
from studystats.study.database import Participant, ResponseDatabase, TimedAnswer, open_database
from studystats.study.design.allocation import allocate_slot
from studystats.study.design.counterbalancing import list_cells, plan_trials
from studystats.study.design.fingerprint import (
    PRESENTATION_KEY,
    compute_design_fingerprint,
    compute_row_hashes,
    diff_fingerprints,
)
from studystats.study.directory import DATABASE_FILE, Study, read_study, require_study_directory
from studystats.study.forms.fields import Form
from studystats.study.protocol import (
    CONSENT,
    DONE,
    FINAL,
    FIRST,
    INELIGIBLE,
    SKIPPED,
    TIMED_OUT,
    WASHOUT,
    Page,
    StudyProtocol,
)
from studystats.study.storage.sqlite_file import DAMAGE_HINT

SIMULATED_PREFIX = "simulated-"
# For the transfer of an answer that was saved just within its time limit.
GRACE_SECONDS = 2
SECONDS_PER_DAY = 86_400


class SignUpLimitError(Exception):
    """The open link has had `signups_per_hour` sign-ups within the last hour."""


class PanelIdUsedError(Exception):
    """Another participant has this panel id."""


def generate_token() -> str:
    """Return the secret part of a link: 128 random bits."""
    return secrets.token_hex(16)


class StudySession:
    """`study` with its `database`. `clock` returns the current time in seconds.

    Raises:
        InputError: The study has responses, and its design or consent text was edited since; or it has
            none, and a diagnosis head contradicts its case's advice.
    """

    def __init__(
        self, study: Study, database: ResponseDatabase, clock: Callable[[], float] = time.time
    ) -> None:
        self.study, self.settings, self.database, self.clock = study, study.settings, database, clock
        stored = database.get_metadata("meaning") if database.list_assignments() else None
        legacy = stored is not None and PRESENTATION_KEY not in stored
        if stored is None:
            check_heads(study.cases.values(), self.settings.model.diagnoses, study.folder)
        # A study that began without these labels keeps its pages.
        has_labels = stored is None or bool(database.get_metadata("labels_missing_values"))
        self.protocol = StudyProtocol(study, legacy=legacy, labels_missing_values=has_labels)
        self.cells = list_cells(study.settings)
        self.simulated: bool = database.get_metadata("simulated")
        self.secret: str = database.get_metadata("secret")
        self.open_link_key, self.monitor_key = (
            hmac.new(self.secret.encode(), purpose, "sha256").hexdigest()[:32]
            for purpose in (b"open link", b"monitor")
        )
        self._fingerprint = compute_design_fingerprint(study, legacy=legacy)
        self._sign_up_times: list[float] = []
        if stored:
            # A case with a missing file is compared by its row, whose hash release 0.1.0 did not store.
            row_hashes = database.get_metadata("rows") or self._fingerprint
            keys = (f"case {case.name}" for case in study.cases.values() if case.missing_files)
            stored |= {key: row_hashes[key] for key in keys if key in stored}
        edits = list(diff_fingerprints(stored or self._fingerprint, self._fingerprint))
        if database.get_consent_text(self.settings.consent_version) not in (
            None,
            self.settings.consent_record,
        ):
            edits.append("consent was changed: give the new text a new consent_version")
        if edits:
            raise InputError(
                f"{study.folder} has responses, and these edits would change their meaning. "
                "Undo them, or make a new study:",
                edits,
            )

    def reject_simulated(self) -> None:
        """Raise `InputError` if the database is one of simulated participants."""
        if self.simulated:
            raise InputError(
                f"{self.study.folder} holds simulated participants, so no person can join it. "
                "Use the study that it was copied from."
            )

    def locate_participant(self, participant: Participant) -> tuple[list[Page], int]:
        """Return the pages of `participant`, and the index of the first unanswered one."""
        pages = self.protocol.list_pages(participant.trials)
        return pages, [page.id for page in pages].index(participant.next_page)

    def verify_answers(self) -> None:
        """Raise `InputError` unless each participant has one answer for each page that they have passed.

        A copy that was taken during a write can combine tables of different moments.
        """
        counts = self.database.count_answers()
        for participant in self.database.list_participants():
            actual, expected = counts.get(participant.id, 0), self.locate_participant(participant)[1]
            if actual != expected:
                raise InputError(
                    f"{self.study.folder / DATABASE_FILE} has {actual} answers of {participant.id}, who has "
                    f"passed {expected} pages. {DAMAGE_HINT}"
                )

    def enrol_participant(self, token: str, form: Form, *, shown_at: float, panel_id: str = "") -> None:
        """Store the consent `form`, shown at time `shown_at`, and allocate a slot, once for each `token`.

        Raises:
            FormError: `form` does not give consent.
            SignUpLimitError: `token` is not an invitation's, and the open link is at its limit.
            PanelIdUsedError: `panel_id` is given, and has enrolled under another token.
        """
        settings = self.settings
        consent = self.protocol.consent_page.parse_answer(form)
        name = f"P-{secrets.token_hex(5)}"
        with self.database.begin_unsynced_transaction(name):
            now = self.clock()
            if self.database.find_participant(token):
                return
            if self.database.find_panel_member(panel_id):
                raise PanelIdUsedError
            if not self.database.is_invited(token):
                self._record_sign_up(now)
            # Someone who was screened out holds no slot.
            assignments = self.database.list_assignments(except_at=INELIGIBLE)
            if not assignments:
                self.database.set_metadata(
                    meaning=self._fingerprint,
                    rows=compute_row_hashes(self.study),
                    labels_missing_values=self.protocol.task.labels_missing_values,
                )
            if self.simulated:
                name = f"{SIMULATED_PREFIX}{len(assignments) + 1:04}"
            expiry = 60 * settings.idle_minutes
            assignment = allocate_slot(self.cells, assignments, now=now, expiry=expiry, seed=settings.seed)
            trials = plan_trials(self.study, self.cells[assignment.cell], assignment.slot)
            participant = Participant(name, trials, CONSENT, settings.consent_version, now, assignment)
            self.database.add_participant(token, participant, settings.consent_record)
            if panel_id:
                self.database.add_panel_id(panel_id, name)
            answer = TimedAnswer(consent, max(now - shown_at, 0))
            next_page = self.protocol.list_pages(trials)[1]
            self.database.add_answer(name, CONSENT, answer, next_page=next_page.id, finished=False, now=now)

    def _record_sign_up(self, now: float) -> None:
        # One limit for everyone, since a limit for each visitor would need their network address.
        self._sign_up_times = [earlier for earlier in self._sign_up_times if earlier >= now - 3600]
        if len(self._sign_up_times) >= self.settings.signups_per_hour:
            raise SignUpLimitError
        self._sign_up_times.append(now)

    def get_time_allowance(self, participant: Participant, page: Page) -> float | None:
        """Return the seconds of its case's time limit that `participant` had left on reaching `page`."""
        if page.time_limit is None or page.kind != FINAL:
            return page.time_limit
        first = self.database.get_answers(participant.id).get(replace(page, kind=FIRST).id)
        return max(page.time_limit - (first.seconds if first else 0), 0)

    def submit_form(
        self, participant: Participant, index: int, form: Form, *, shown_at: float
    ) -> tuple[int, str]:
        """Store `form` as the answer of `participant` to their page at `index`, shown at `shown_at`.

        An answer that exceeds the time limit is replaced by a timeout.

        Returns:
            The index of the next page, and a notice: `TIMED_OUT`; "answered" if the page already had a
            different answer, which is kept; or "".

        Raises:
            FormError: `form` is invalid.
        """
        pages, now = self.protocol.list_pages(participant.trials), self.clock()
        page, seconds = pages[index], max(now - shown_at, 0)
        allowance = self.get_time_allowance(participant, page) if page.id == participant.next_page else None
        is_late = allowance is not None and seconds > allowance + GRACE_SECONDS
        answer = page.parse_answer({TIMED_OUT: "yes"} if is_late else form)
        next_index, notice = (
            self.protocol.find_next_index(pages, index, answer),
            TIMED_OUT * (TIMED_OUT in answer),
        )
        if allowance is not None:
            seconds = allowance if notice else min(seconds, allowance)
        # A skipped page has a row too, so that `verify_answers` can count them.
        answers = [TimedAnswer(answer, seconds), TimedAnswer({SKIPPED: True}, 0)]
        steps = itertools.pairwise(pages[index : next_index + 1])
        if pages[next_index].kind == WASHOUT:
            now += SECONDS_PER_DAY * (self.settings.washout_days or 0)
        with self.database.begin_unsynced_transaction(participant.id):
            if all(
                self.database.add_answer(
                    participant.id,
                    step.id,
                    value,
                    next_page=following.id,
                    finished=following.kind == DONE,
                    now=now,
                )
                for (step, following), value in zip(steps, answers, strict=False)
            ):
                return next_index, notice
        earlier = self.database.get_answers(participant.id).get(page.id)
        return (next_index, notice) if earlier and earlier.answer == answer else (index + 1, "answered")


@contextlib.contextmanager
def open_session(directory: StrPath, *, write: bool = False) -> Iterator[StudySession]:
    """Read the study `directory` and open its database.

    With `write`, a missing database is created. Without it, the session has a snapshot in the current
    format, no file is created or migrated, and existing answers are read even if pictures are missing.
    """
    if write:
        study = read_study(directory)
        with open_database(study.folder, create=True) as database:
            yield StudySession(study, database)
        return
    with open_database(require_study_directory(directory), create=False) as database:
        database.migrate_format()
        session = StudySession(read_study(directory, require_files=not database.list_assignments()), database)
        session.verify_answers()
        yield session
