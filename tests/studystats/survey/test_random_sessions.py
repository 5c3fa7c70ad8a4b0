"""Seeded mixes of participants' and the researcher's actions on a real server, compared with a model."""

import contextlib
import csv
import http.client
import random
import shutil
import time
from dataclasses import dataclass, field
from urllib.parse import urlencode, urlsplit

import pytest

from studystats import backup_study, collect_responses, export_study, invite, study_status
from studystats.common.errors import InputError
from studystats.study.database import open_database

CASE_COUNT, STEP_COUNT, STEPS_PER_KILL = 3, 240, 80
# Consent, instructions, and two pages for each case.
DONE_INDEX = 2 + 2 * CASE_COUNT
CATEGORIES = ["normal", "CHF", "pneumonia", "other"]
COLUMNS = ("participant", "order", "initial", "final", "user:Edema", "comment")


@dataclass
class Person:
    """A participant, with the forms that they `saved` by page index.

    `history` has each page that a tab has shown, as its index, its URL and its hidden inputs.
    """

    path: str
    marker: str
    code: str = ""
    saved: list = field(default_factory=list)
    history: list = field(default_factory=list)


class Scenario:
    """The study in `directory`, its server, and the model of what its participants saved."""

    def __init__(self, directory, start_server, seed):
        self.directory, self.start_server, self.rng = directory, start_server, random.Random(seed)
        self.server, self.people, self.withdrawn = start_server(directory), [], []
        self.delayed_requests, self.copy_count = [], 0

    def add_person(self):
        path = urlsplit(invite(self.directory)[0]).path
        self.people.append(Person(path, f"marker{self.rng.getrandbits(64):x}"))
        self.open_tab(self.people[-1])

    def open_tab(self, person, url=None):
        """Open the link of `person` or `url`, as a second tab or a reload does."""
        tab, index = self.server.visit_link(person.path), len(person.saved)
        assert (tab.open_page(url) if url else tab).status == 200
        assert ("<form" in tab.page) == (index < DONE_INDEX)
        if 2 <= index < DONE_INDEX:
            assert f"Case {index // 2} of" in tab.page and ('name="comment"' in tab.page) == index % 2
        if index < DONE_INDEX:
            person.history.append((index, url, tab.fill_form({})))

    def draw_request(self, person, entry=None):
        """Return a form with new values for the history `entry`, by default the latest."""
        index, _, inputs = entry or person.history[-1]
        return person, index, inputs | {
            "consent": "yes",
            "judgement": str(self.rng.randrange(len(CATEGORIES))),
            "finding-0": str(self.rng.randrange(31, 100)),
            "comment": f'{person.marker}, "é"\n{self.rng.random()} ' + "x" * self.rng.randint(1, 1500),
        }  # fmt: skip

    def deliver_request(self, person, index, form):
        """Post `form`, which counts only as the first answer to page `index`. Return the next URL."""
        status, _, headers = self.server.send_request(person.path, form, {})
        assert status == (404 if person in self.withdrawn else 303)
        if status == 303 and index == len(person.saved):
            person.saved.append(form)
        if status == 303 and not person.code:
            with open_database(self.directory, create=False) as database:
                person.code = database.find_participant(person.path.removeprefix("/p/")).id
        return headers.get("Location")

    def answer_page(self, person):
        self.open_tab(person, self.deliver_request(*self.draw_request(person)))

    def submit_old_page(self, person):
        """Save a form that the back/forward cache or another tab still shows."""
        request = self.draw_request(person, self.rng.choice(person.history))
        self.open_tab(person, self.deliver_request(*request))

    def go_back(self, person):
        index, url, _ = self.rng.choice(person.history)
        if url and index < len(person.saved):
            status, body, _ = self.server.send_request(url, None, {})
            assert status == 200 and b"<form" not in body

    def lose_response(self, person):
        """Save without seeing the next page. The browser's retry may arrive at any later time."""
        self.delayed_requests.append(self.draw_request(person))
        self.deliver_request(*self.delayed_requests[-1])

    def lose_request(self, person):
        self.delayed_requests.append(self.draw_request(person))

    def deliver_delayed_request(self, _):
        if self.delayed_requests:
            self.deliver_request(*self.delayed_requests.pop(self.rng.randrange(len(self.delayed_requests))))

    def withdraw_person(self, person, *, interrupt=False):
        if not person.saved:
            return
        tab = self.server.visit_link(f"{person.path}/withdraw")
        if interrupt:
            self.kill_during_request(tab.path, tab.fill_form({}))
        assert self.server.send_request(tab.path, tab.fill_form({}), {})[0] == 303
        self.people.remove(person)
        self.withdrawn.append(person)
        self.verify_directory(self.directory)
        self.add_person()

    def kill_during_request(self, path, form):
        with contextlib.closing(http.client.HTTPConnection(urlsplit(self.server.url).netloc)) as connection:
            connection.request(
                "POST", path, urlencode(form), {"Content-Type": "application/x-www-form-urlencoded"}
            )
            time.sleep(self.rng.uniform(0, 0.03))
            assert self.server.stop_server().strip() == ""
        self.server = self.start_server(self.directory)

    def kill_server(self, *, during_withdrawal):
        person = max(self.people, key=lambda person: len(person.saved) % DONE_INDEX)
        if during_withdrawal:
            self.export_responses(person)
            self.withdraw_person(person, interrupt=True)
        else:
            self.open_tab(person)
            request = self.draw_request(person)
            self.kill_during_request(person.path, request[2])
            self.deliver_request(*request)
        self.verify_directory(self.directory)

    def list_expected_rows(self):
        rows = []
        for person in self.people:
            for order, index in enumerate(range(2, len(person.saved), 2), 1):
                first, *final = person.saved[index : index + 2]
                cells = ["", "", ""]
                for form in final:
                    slider = str(int(form["finding-0"]) / 100)
                    cells = [CATEGORIES[int(form["judgement"])], slider, form["comment"]]
                rows.append((person.code, str(order), CATEGORIES[int(first["judgement"])], *cells))
        return sorted(rows)

    def export_responses(self, _):
        path = self.directory / self.rng.choice(["responses.csv", "exports/a.csv", "exports/b.csv"])
        if not (expected := self.list_expected_rows()):
            with pytest.raises(InputError, match="no answers"):
                export_study(self.directory, path, force=True)
            return
        with export_study(self.directory, path, force=True).responses.open(
            encoding="utf-8", newline=""
        ) as stream:
            assert sorted(tuple(row[name] for name in COLUMNS) for row in csv.DictReader(stream)) == expected

    def make_copy_path(self):
        self.copy_count += 1
        return self.directory.with_name(f"copy-{self.copy_count}")

    def back_up_study(self, _):
        self.verify_directory(backup_study(self.directory, self.make_copy_path()))

    def copy_main_file(self, _):
        """Copy the directory without the log, once every answer has been acknowledged by its next page."""
        for person in self.people:
            self.open_tab(person)
        ignore = shutil.ignore_patterns("*-wal", "*-shm")
        self.verify_directory(shutil.copytree(self.directory, self.make_copy_path(), ignore=ignore))

    def verify_directory(self, directory):
        content = b"".join(path.read_bytes() for path in directory.rglob("*") if path.is_file())
        for person in self.withdrawn:
            assert person.code.encode() not in content and person.marker.encode() not in content
        status = study_status(directory)
        assert status.withdrawn == len(self.withdrawn)
        assert status.consented - status.withdrawn == sum(bool(person.saved) for person in self.people)
        if expected := self.list_expected_rows():
            responses = collect_responses(directory)
            indices = [responses.columns.index(name) for name in COLUMNS]
            assert sorted(tuple(row[index] for index in indices) for row in responses.rows) == expected


@pytest.mark.parametrize("seed", [0, 1])
def test_the_export_has_what_was_saved_and_nobody_who_withdrew(make_study_directory, start_server, seed):
    directory = make_study_directory(
        "diagnosis",
        count=4,
        cases_per_participant=CASE_COUNT,
        conditions={"first_diagnosis": "asked"},
        questions=[],
    )
    scenario = Scenario(directory, start_server, seed)
    weights = {
        scenario.answer_page: 14,
        scenario.open_tab: 3,
        scenario.submit_old_page: 4,
        scenario.go_back: 3,
        scenario.lose_response: 3,
        scenario.lose_request: 2,
        scenario.deliver_delayed_request: 4,
        scenario.withdraw_person: 1.5,
        scenario.export_responses: 2,
        scenario.back_up_study: 0.7,
        scenario.copy_main_file: 0.5,
    }
    for step in range(1, STEP_COUNT):
        while sum(len(person.saved) < DONE_INDEX for person in scenario.people) < 3:
            scenario.add_person()
        [action] = scenario.rng.choices(list(weights), list(weights.values()))
        action(scenario.rng.choice(scenario.people))
        if step % STEPS_PER_KILL == 0:
            scenario.kill_server(during_withdrawal=step // STEPS_PER_KILL % 2 == 0)
    scenario.export_responses(None)
    scenario.back_up_study(None)
    scenario.verify_directory(directory)
    assert scenario.withdrawn and len(scenario.list_expected_rows()) >= 5
    assert scenario.server.stop_server().strip() == ""
