"""The response database: SQLite, in which an answer is on disk before its participant sees the next page.

Format 2 keys each answer by its page's id, such as `consent`, `case-1-first`, `case-1-final` or `questions`.
`serve` migrates format 1 in one transaction; the other commands read it unchanged.
"""

import contextlib
import hashlib
import json
import logging
import secrets
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from studystats.common.errors import InputError, check_format_version
from studystats.study.design.allocation import Assignment
from studystats.study.design.counterbalancing import Trial
from studystats.study.directory import DATABASE_FILE
from studystats.study.forms.fields import Answer
from studystats.study.storage import sqlite_file
from studystats.study.storage.outputs import purge_outputs

DATABASE_FORMAT = 2
# A checkpoint blocks every participant, so it waits only briefly for a reader.
CHECKPOINT_TIMEOUT_MILLISECONDS = 500
_ANSWERS_TABLE = """CREATE TABLE answers (
    participant TEXT NOT NULL REFERENCES participants ON DELETE CASCADE, page TEXT NOT NULL,
    answer TEXT NOT NULL, seconds REAL NOT NULL, PRIMARY KEY (participant, page))"""
# Apart from the answers: nothing that exports them reads it.
_PANEL_TABLE = """CREATE TABLE panel_ids (
    panel_id TEXT PRIMARY KEY, participant TEXT NOT NULL UNIQUE REFERENCES participants ON DELETE CASCADE)"""
_SCHEMA = (
    # The metadata, as JSON: secret, simulated, flushed, meaning (the fingerprint), rows (its row hashes),
    # labels_missing_values, withdrawn (a count), tombstones (their ids, hashed), erasing, and purged
    # (withdrawn, when purged).
    "CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    "CREATE TABLE consents (version TEXT PRIMARY KEY, text TEXT NOT NULL)",
    "CREATE TABLE invitations (link TEXT PRIMARY KEY) WITHOUT ROWID",
    """CREATE TABLE participants (
        id TEXT PRIMARY KEY, link TEXT NOT NULL UNIQUE, trials TEXT NOT NULL,
        consent_version TEXT NOT NULL, consented_at REAL NOT NULL,
        cell INTEGER NOT NULL, slot INTEGER NOT NULL, finished INTEGER NOT NULL, active_at REAL NOT NULL,
        next_page TEXT NOT NULL DEFAULT 'consent')""",
    _ANSWERS_TABLE,
    _PANEL_TABLE,
    f"PRAGMA user_version = {DATABASE_FORMAT}",
)
# Format 1 numbered the pages: consent, instructions, two for each trial, and the questions if there were any.
_FORMAT_1_PAGE_ID = """CASE
    WHEN {step} < 2 THEN iif({step} = 0, 'consent', 'instructions')
    WHEN {step} / 2 > json_array_length(trials) THEN 'questions'
    ELSE 'case-' || ({step} / 2) || iif({step} % 2, '-final', '-first') END"""
_FORMAT_1_MIGRATION = (
    "ALTER TABLE answers RENAME TO old",
    _ANSWERS_TABLE,
    f"""INSERT INTO answers SELECT participant, {_FORMAT_1_PAGE_ID.format(step="old.step")}, answer, seconds
        FROM old JOIN participants ON id = participant""",
    "DROP TABLE old",
    _PANEL_TABLE,
    "ALTER TABLE participants ADD COLUMN next_page TEXT NOT NULL DEFAULT 'consent'",
    f"UPDATE participants SET next_page = iif(finished, 'done', {_FORMAT_1_PAGE_ID.format(step='step')})",
    "ALTER TABLE participants DROP COLUMN step",
    "PRAGMA user_version = 2",
)
_ASSIGNMENT_COLUMNS = "cell, slot, finished, active_at"
_PARTICIPANT_COLUMNS = f"id, trials, next_page, consent_version, consented_at, {_ASSIGNMENT_COLUMNS}"


@dataclass(frozen=True)
class Participant:
    """Someone who has consented. `next_page` is the id of their first unanswered page."""

    id: str
    trials: Sequence[Trial]
    next_page: str
    consent_version: str
    consented_at: float
    assignment: Assignment


class TimedAnswer(NamedTuple):
    """An `answer`, and the `seconds` for which its page was open."""

    answer: Answer
    seconds: float


def _hash_token(token: str) -> str:
    # Only a digest is stored, so a copy of the database gives access to nobody's pages.
    return hashlib.sha256(token.encode()).hexdigest()


class ResponseDatabase:
    """One `connection` to the database of `directory`, shared by threads. Other processes may open it too.

    Get one from `open_database`. Call `migrate_format` before using participants or answers; the other
    tables are the same in all formats.
    """

    def __init__(self, connection: sqlite3.Connection, directory: Path, *, simulated: bool) -> None:
        self._connection, self._directory = connection, directory
        self._lock = threading.RLock()
        # Simulated answers need no durability.
        self._synchronous = "OFF" if simulated else "FULL"
        # The participants with answers that may not be on disk. None means all: a server may have crashed.
        self._unflushed_ids: set[str] | None = None
        self._is_checkpoint_blocked = False
        # Without fullfsync, macOS leaves a commit in the drive's cache.
        connection.executescript(
            f"PRAGMA synchronous = {self._synchronous}; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON; "
            "PRAGMA foreign_keys = ON"
        )

    def migrate_format(self) -> None:
        """Upgrade format 1 in one transaction."""
        if self._select_value("PRAGMA user_version") == DATABASE_FORMAT:
            return
        with self.begin_transaction():
            # Another process may have upgraded it meanwhile.
            if self._select_value("PRAGMA user_version") == 1:
                for statement in _FORMAT_1_MIGRATION:
                    self._run_sql(statement)

    def close(self) -> None:
        """Close the connection, once no other thread is using it."""
        with self._lock:
            self._connection.close()

    def _run_sql(self, statement: str, *parameters: object) -> list[Any]:
        with self._lock:
            return self._connection.execute(statement, parameters).fetchall()

    def _select_value(self, statement: str, *parameters: object) -> Any:
        """Return the first column of the first row of `statement`, or None if it has no row."""
        return next((row[0] for row in self._run_sql(statement, *parameters)), None)

    @contextlib.contextmanager
    def begin_transaction(self) -> Iterator[None]:
        """Run the block atomically, holding the write lock from its start."""
        with self._lock, self._connection:
            self._run_sql("BEGIN IMMEDIATE")
            yield

    @contextlib.contextmanager
    def begin_unsynced_transaction(self, participant_id: str) -> Iterator[None]:
        """Commit without an fsync: this survives a crash, and a power cut after `flush_answers`."""
        with self._lock:
            if self._unflushed_ids is not None:
                self._unflushed_ids.add(participant_id)
            self._run_sql("PRAGMA synchronous = NORMAL")
            try:
                with self.begin_transaction():
                    yield
            finally:
                self._run_sql(f"PRAGMA synchronous = {self._synchronous}")

    def checkpoint_log(self, *, truncate: bool = False) -> bool:
        """Move all commits from the log into the main file, so that a copy of that file alone is complete.

        With `truncate`, also empty the log. Return False if another connection prevents this.
        """
        with self._lock:
            timeout = 0 if self._is_checkpoint_blocked else CHECKPOINT_TIMEOUT_MILLISECONDS
            self._run_sql(f"PRAGMA busy_timeout = {timeout}")
            try:
                mode = "TRUNCATE" if truncate else "FULL"
                self._is_checkpoint_blocked = bool(self._select_value(f"PRAGMA wal_checkpoint({mode})"))
            finally:
                self._run_sql(f"PRAGMA busy_timeout = {1000 * sqlite_file.BUSY_TIMEOUT_SECONDS}")
            return not self._is_checkpoint_blocked

    def flush_answers(self, participant_id: str) -> None:
        """Wait until the answers of `participant_id` are on disk. One checkpoint covers all commits."""
        with self._lock:
            if self._unflushed_ids is None or participant_id in self._unflushed_ids:
                if not self.checkpoint_log():
                    # A commit syncs the whole log, but only if it changes something.
                    self.set_metadata(flushed=secrets.token_hex(8))
                self._unflushed_ids = set()

    def get_metadata(self, name: str) -> Any:
        """Return the metadata value `name`, or None if it is not set."""
        return json.loads(self._select_value("SELECT value FROM facts WHERE name = ?", name) or "null")

    def set_metadata(self, **values: object) -> None:
        """Store `values`, which must be JSON types, under their keywords."""
        for name, value in values.items():
            self._run_sql("REPLACE INTO facts VALUES (?, ?)", name, json.dumps(value))

    def add_invitation(self, token: str) -> None:
        """Let the holder of `token` consent."""
        self._run_sql("INSERT INTO invitations VALUES (?)", _hash_token(token))

    def is_invited(self, token: str) -> bool:
        """Return whether `token` is that of an unused invitation."""
        return bool(self._run_sql("SELECT 1 FROM invitations WHERE link = ?", _hash_token(token)))

    def count_invitations(self) -> int:
        """Return the number of unused invitations."""
        return self._select_value("SELECT count(*) FROM invitations")

    def get_consent_text(self, version: str) -> str | None:
        """Return the text that participants accepted as `version`, or None if nobody did."""
        return self._select_value(
            "SELECT text FROM consents WHERE version = ? "
            "AND version IN (SELECT consent_version FROM participants)",
            version,
        )

    def list_assignments(self, *, except_at: str | None = None) -> list[Assignment]:
        """Return the assignment of every participant, unless their next page is `except_at`."""
        clause, parameters = ("WHERE next_page != ?", [except_at]) if except_at else ("", [])
        rows = self._run_sql(f"SELECT {_ASSIGNMENT_COLUMNS} FROM participants {clause}", *parameters)
        return [Assignment(*row) for row in rows]

    def add_panel_id(self, panel_id: str, participant_id: str) -> None:
        """Record that `participant_id` came from a panel with `panel_id`."""
        self._run_sql("INSERT INTO panel_ids VALUES (?, ?)", panel_id, participant_id)

    def find_panel_member(self, panel_id: str) -> str | None:
        """Return the id of the participant who has `panel_id`, if there is one."""
        return self._select_value("SELECT participant FROM panel_ids WHERE panel_id = ?", panel_id)

    def get_panel_ids(self) -> dict[str, str]:
        """Return the panel id of each participant who has one, by participant id."""
        return dict(self._run_sql("SELECT participant, panel_id FROM panel_ids"))

    def _select_participants(self, clause: str, *parameters: object) -> list[Participant]:
        rows = self._run_sql(f"SELECT {_PARTICIPANT_COLUMNS} FROM participants {clause}", *parameters)
        return [
            Participant(
                name, [Trial(*trial) for trial in json.loads(trials)], page, version, time, Assignment(*rest)
            )
            for name, trials, page, version, time, *rest in rows
        ]

    def find_participant(self, token: str) -> Participant | None:
        """Return the participant whose link has `token`, if there is one."""
        return next(iter(self._select_participants("WHERE link = ?", _hash_token(token))), None)

    def list_participants(self) -> list[Participant]:
        """Return all participants, in order of consent."""
        return self._select_participants("ORDER BY consented_at, id")

    def add_participant(self, token: str, participant: Participant, consent_text: str) -> None:
        """In a transaction, replace the invitation `token` by `participant`, who accepted `consent_text`."""
        assignment = participant.assignment
        self._run_sql("DELETE FROM invitations WHERE link = ?", _hash_token(token))
        self._run_sql("REPLACE INTO consents VALUES (?, ?)", participant.consent_version, consent_text)
        self._run_sql(
            f"INSERT INTO participants (link, {_PARTICIPANT_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            _hash_token(token),
            participant.id,
            json.dumps(
                [(trial.case, trial.levels, trial.session, trial.is_practice) for trial in participant.trials]
            ),
            *(participant.next_page, participant.consent_version, participant.consented_at),
            *(assignment.cell, assignment.slot, assignment.finished, assignment.active_at),
        )

    def add_answer(
        self,
        participant_id: str,
        page_id: str,
        answer: TimedAnswer,
        *,
        next_page: str,
        finished: bool,
        now: float,
    ) -> bool:
        """In a transaction, store `answer` if `page_id` is the participant's next page; return whether it is.

        The participant `participant_id` then has `next_page` and `finished`, and was last active at `now`.
        """
        update = (
            "UPDATE participants SET next_page = ?, finished = ?, active_at = ? "
            "WHERE id = ? AND next_page = ?"
        )
        if not self._connection.execute(update, (next_page, finished, now, participant_id, page_id)).rowcount:
            return False
        # Unescaped, so that a search of the files shows whether an erased comment is really gone.
        text = json.dumps(answer.answer, ensure_ascii=False)
        self._run_sql(
            "INSERT INTO answers VALUES (?, ?, ?, ?)", participant_id, page_id, text, answer.seconds
        )
        return True

    def get_answers(self, participant_id: str) -> dict[str, TimedAnswer]:
        """Return the answers of `participant_id`, by page id."""
        rows = self._run_sql(
            "SELECT page, answer, seconds FROM answers WHERE participant = ?", participant_id
        )
        return {page_id: TimedAnswer(json.loads(answer), seconds) for page_id, answer, seconds in rows}

    def count_answers(self) -> dict[str, int]:
        """Return the number of answered pages, by participant id."""
        return dict(self._run_sql("SELECT participant, count(*) FROM answers GROUP BY participant"))

    def erase_participant(self, participant_id: str) -> None:
        """Delete `participant_id` from the database and the directory's outputs, and count one withdrawal."""
        with self.begin_transaction():
            if self._connection.execute("DELETE FROM participants WHERE id = ?", (participant_id,)).rowcount:
                self.set_metadata(
                    withdrawn=self.get_metadata("withdrawn") + 1,
                    tombstones=sorted(
                        [*(self.get_metadata("tombstones") or ()), _hash_token(participant_id)]
                    ),
                    erasing=True,
                )
        self.finish_erasure()

    def select_withdrawn(self, participant_ids: set[str]) -> set[str]:
        """Return those of one file's `participant_ids` who withdrew, and are not merely absent."""
        tombstones = self.get_metadata("tombstones") or ()
        withdrawn_ids = {name for name in participant_ids if _hash_token(name) in tombstones}
        present_ids = {name for (name,) in self._run_sql("SELECT id FROM participants")}
        absent_ids = participant_ids - withdrawn_ids - present_ids
        # Release 0.1.0 only counted withdrawals. More absent ids than that belong to another database.
        if len(absent_ids) <= self.get_metadata("withdrawn") - len(tombstones):
            return withdrawn_ids | absent_ids
        return withdrawn_ids

    @property
    def has_stale_outputs(self) -> bool:
        """Whether anyone has withdrawn since the directory's outputs were last purged."""
        return (self.get_metadata("purged") or 0) != self.get_metadata("withdrawn")

    def finish_erasure(self) -> None:
        """Purge withdrawn participants from all files. After a crash or an error, a later call does it."""
        for purge in (self._purge_outputs, self._purge_pages):
            try:
                with self._lock:
                    purge()
            except (sqlite3.Error, InputError) as error:
                logging.getLogger(__name__).error(
                    "Cannot update the files of %s yet: %s", self._directory, error
                )

    def _purge_outputs(self) -> None:
        if self.has_stale_outputs:
            purge_outputs(self._directory, self.select_withdrawn)
            self.set_metadata(purged=self.get_metadata("withdrawn"))

    def _purge_pages(self) -> None:
        if self.get_metadata("erasing"):
            # Deleting zeroes a row, but not its older copies in the log or in pages that were split.
            self._run_sql("VACUUM")
            self.set_metadata(erasing=not self.checkpoint_log(truncate=True))
        self.checkpoint_log()

    def copy_to(self, directory: Path) -> None:
        """Write a copy without deleted rows in `directory`, unless that has a database."""
        sqlite_file.write_database(self._connection, directory / DATABASE_FILE)


@contextlib.contextmanager
def open_database(directory: Path, *, create: bool, simulated: bool = False) -> Iterator[ResponseDatabase]:
    """Open a study's database for the duration of the block.

    Args:
        directory: The study directory.
        create: Whether to open the file for writing, and create it if it is missing. If false, the block
            gets a snapshot in memory, which is empty if the file is missing.
        simulated: Whether a new database is for simulated participants.

    Raises:
        InputError: The file is incomplete or has a newer format, or SQLite raised an error, here or in
            the block.
    """
    path = directory / DATABASE_FILE
    with sqlite_file.translate_errors(path), contextlib.ExitStack() as stack:
        connection = stack.enter_context(contextlib.closing(sqlite_file.open_connection()))
        if not sqlite_file.has_database(path):
            connection.executescript(";".join(_SCHEMA))
            ResponseDatabase(connection, directory, simulated=simulated).set_metadata(
                secret=secrets.token_hex(32), simulated=simulated, withdrawn=0, erasing=False
            )
            if create:
                sqlite_file.write_database(connection, path)
        elif not create:
            sqlite_file.load_snapshot(path, connection)
        if create:
            connection = stack.enter_context(contextlib.closing(sqlite_file.open_connection(path)))
        database = ResponseDatabase(connection, directory, simulated=simulated)
        stack.callback(database.close)
        sqlite_file.verify_database(connection)
        check_format_version(path, database._select_value("PRAGMA user_version"), DATABASE_FORMAT)
        if create:
            database._run_sql("PRAGMA journal_mode = WAL")
            # A read opens the log; a checkpoint before that would fail with SQLITE_LOCKED.
            database.get_metadata("secret")
        yield database
        if create:
            database.checkpoint_log()
