"""Study directories written from a table and pictures, and HTTP clients for their web app."""

import contextlib
import html
import http.client
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlencode, urlsplit

import numpy as np
import pytest
import tomli_w
from PIL import Image, PngImagePlugin
from werkzeug.test import Client

from studystats.common.tables import write_table

DIAGNOSES = ["normal", "CHF", "pneumonia"]
FINDINGS = ["Edema", "Lung opacity"]
QUESTIONS = [
    {"name": "trust:faith", "text": "I would use it.", "type": "agreement"},
    {"name": "about:role", "text": "Role?", "type": "choice", "choices": ["Midwife", "Obstetrician"]},
    {"name": "about:years", "text": "Years?", "type": "number", "range": [0, 70]},
    {"name": "about:inclination", "text": "Inclined?", "type": "scale", "ends": ["Not at all", "Very"]},
    {"name": "about:comment", "text": "Comments?", "type": "text"},
]


def _make_estimate_row(number):
    """Even cases are high risk, and the advice is wrong for every second pair. The age tells them apart."""
    high, correct = number % 2 == 0, number % 4 < 2
    return {
        "case": f"hidden-{number:02}",
        "advice": "high" if high else "low",
        "truth": "yes" if high == correct else "no",
        "risk": 37.25 if high else 7.75,
        "feature:Age": f"{20 + number} years",
        "feature:Weight": "80 kg",
        "contribution:Age": 0.4321 if high else -0.4321,
        "contribution:Weight": 0.1234,
        "example:Age": "61 years",
        "example:Weight": "82 kg",
        "similar": 30,
        "similar_with_outcome": 4,
    }


def _make_diagnosis_row(number, study_directory):
    """The advice is wrong for every second three. The weight tells the cases apart."""
    truth = DIAGNOSES[(number + number // 3 % 2) % 3]
    name = f"truth-{truth}-{number}.png"
    tags = PngImagePlugin.PngInfo()
    tags.add_text("PatientName", "TAGGED")
    Image.new("L", (24, 32), 100 + number).save(study_directory / name, pnginfo=tags)
    return {
        "case": f"hidden-{number:02}",
        "advice": DIAGNOSES[number % 3],
        "truth": truth,
        "image": name,
        "head": "head.json",
        "feature:Weight": f"{20 + number} kg",
        "finding:Edema": 0.123456789 + number / 100,
        "finding:Lung opacity": 0.005,
        "map:Edema": name,
    }


def _fit_head(rows):
    """Return two layers that give the advice of each of `rows`: one hidden unit becomes active at each."""
    findings = np.array([[row[f"finding:{name}"] for name in FINDINGS] for row in rows])
    kernel = np.array([[100] * len(rows), np.linspace(0.1, 0.2, len(rows))])
    bias = 1 - 100 * findings[:, 0]
    logits = [[float(row["advice"] == name) for name in DIAGNOSES] for row in rows]
    output_kernel = np.linalg.solve(np.maximum(findings @ kernel + bias, 0), logits)
    return [[kernel.tolist(), bias.tolist()], [output_kernel.tolist(), [0.1, 0, -0.1]]]


@pytest.fixture
def make_study_directory(tmp_path):
    """Write a study directory; keyword arguments replace keys of its study.toml."""

    def write_directory(task="estimate", *, count=8, name="study", **changes):
        study_directory = tmp_path / name
        study_directory.mkdir(exist_ok=True)
        model = {"accuracy": "It is right 3 times in 4."}
        if task == "estimate":
            rows = [_make_estimate_row(number) for number in range(count)]
            model |= {"outcome": "diabetes", "threshold": 20}
        else:
            rows = [_make_diagnosis_row(number, study_directory) for number in range(count)]
            model |= {"diagnoses": DIAGNOSES}
            layers = _fit_head(rows)
            head = {"format": 1, "findings": FINDINGS, "diagnoses": DIAGNOSES, "layers": layers}
            (study_directory / "head.json").write_text(json.dumps(head))
        write_table(study_directory / "cases.csv", list(rows[0]), [list(row.values()) for row in rows])
        settings = {
            "format": 1,
            "task": task,
            "title": "A test",
            "patient_data": "simulated",
            "consent": "May we?",
            "instructions": "Judge each case.",
            "cases_per_participant": 4,
            "conditions": {"explanation": ["contribution", "example"]} if task == "estimate" else {},
            "model": model,
            "questions": QUESTIONS,
        }
        (study_directory / "study.toml").write_text(tomli_w.dumps(settings | changes), encoding="utf-8")
        return study_directory

    return write_directory


class Visitor:
    """One browser tab. `send_request(path, form, headers)` returns (status, body, headers)."""

    def __init__(self, send_request, link):
        self.send_request, self.path = send_request, urlsplit(link).path
        self.open_page()

    def open_page(self, path=None):
        self.status, body, self.headers = self.send_request(path or self.path, None, {})
        self.page = body.decode()
        return self

    def fill_form(self, values):
        """Return the inputs that the page's form would submit, updated with `values`."""
        inputs = re.findall(r'<input type="(?:hidden|range)" name="([^"]+)"[^>]*? value="([^"]*)"', self.page)
        return {name: html.unescape(value) for name, value in inputs} | values

    def submit_form(self, values=None, headers=None):
        self.status, body, response_headers = self.send_request(
            self.path, self.fill_form(values or {}), headers or {}
        )
        self.page = body.decode()
        if self.status == 303:
            self.path = urlsplit(response_headers["Location"]).path
            self.open_page(response_headers["Location"])
        return self

    def start_study(self):
        return self.submit_form({"consent": "yes"}).submit_form()

    def get_case_number(self):
        return int(re.search(r"<td>(\d+) (?:years|kg)", self.page)[1]) - 20

    def finish_study(self):
        while "<form" in self.page:
            fields = re.findall(r'name="(judgement|question-\d+)"', self.page)
            assert self.submit_form(dict.fromkeys(fields, "1") | {"consent": "yes"}).status == 200
        return self


@pytest.fixture
def make_site():
    """Open a study's web app in this process, with a clock that the test sets."""
    from studystats.study.database import open_database
    from studystats.study.directory import read_study
    from studystats.study.session import StudySession
    from studystats.survey.app import create_app
    from studystats.survey.invitations import invite

    def open_site(study_directory, now=1_800_000_000.0):
        clock = SimpleNamespace(now=now)
        session = StudySession(
            read_study(study_directory),
            stack.enter_context(open_database(study_directory, create=True)),
            lambda: clock.now,
        )
        app = create_app(session, "key")

        def send_request(path, form, headers):
            method = "GET" if form is None else "POST"
            response = Client(app).open(path, method=method, data=form, headers=headers)
            return response.status_code, response.data, response.headers

        return SimpleNamespace(
            app=app,
            session=session,
            clock=clock,
            send_request=send_request,
            visit_link=lambda link: Visitor(send_request, link),
            visit_invitation=lambda: Visitor(send_request, invite(study_directory)[0]),
        )

    with contextlib.ExitStack() as stack:
        yield open_site


@pytest.fixture
def start_server():
    """Run `study-run serve` on a free port of 127.0.0.1. `stop_server()` returns all that it printed."""
    processes = []

    def start_process(study_directory, *, prefix=()):
        command = [
            *prefix,
            shutil.which("study-run", path=Path(sys.executable).parent),
            "serve",
            study_directory,
            "--port",
            "0",
        ]
        process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8"
        )
        processes.append(process)
        announced = ""
        while "Ctrl-C" not in announced:
            announced += (line := process.stdout.readline())
            assert line, announced
        url = re.search(r" at (\S+)", announced)[1]

        def send_request(path, form, headers):
            with contextlib.closing(
                http.client.HTTPConnection(urlsplit(url).netloc, timeout=120)
            ) as connection:
                kind = {"Content-Type": "application/x-www-form-urlencoded"}
                connection.request(
                    "GET" if form is None else "POST", path, urlencode(form or {}), kind | headers
                )
                response = connection.getresponse()
                return response.status, response.read(), response.headers

        def stop_server():
            process.kill()
            return process.stdout.read()

        links = dict(re.findall(r"(Preview|Open link): +(\S+)", announced))
        return SimpleNamespace(
            url=url,
            links=links,
            send_request=send_request,
            stop_server=stop_server,
            visit_link=lambda link: Visitor(send_request, link),
        )

    yield start_process
    for process in processes:
        process.kill()
        process.communicate()
