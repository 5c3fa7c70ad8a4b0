"""The real server, over HTTP on 127.0.0.1."""

import contextlib
import http.client
import io
import json
import random
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image

import studystats
from studystats import export_study, invite

DIAGNOSES = 3


def test_commands_work_while_serving_and_nothing_personal_is_kept(
    make_study_directory, start_server, run_command, tmp_path
):
    study_directory = make_study_directory(open_link=True)
    server = start_server(study_directory)
    assert urlsplit(server.url).hostname == "127.0.0.1"
    links = run_command(
        "study-run", "invite", study_directory, "--count", 2, "--url", server.url
    ).stdout.split()
    assert len(set(links)) == 2 and links[0].startswith(f"{server.url}/p/")
    visitor = server.visit_link(links[0])
    visitor.submit_form(
        {"consent": "yes"}, {"X-Forwarded-For": "203.0.113.7", "User-Agent": "Telltale"}
    ).finish_study()
    assert "Set-Cookie" not in visitor.headers and visitor.headers["Cache-Control"] == "no-store"
    server.visit_link(server.links["Open link"]).start_study()
    assert server.visit_link(server.links["Preview"]).status == 200
    assert server.send_request(visitor.path, {}, {"Content-Length": str(10**9)})[0] == 413

    run_command("study-run", "backup", study_directory, "--out", tmp_path / "copy")
    status = json.loads(run_command("study-run", "status", tmp_path / "copy", "--json").stdout)
    assert (status["completed"], status["in_progress"], status["unused_invitations"]) == (1, 1, 1)
    assert "being served" in run_command("study-run", "serve", study_directory, "--port", 0, status=2).stderr
    taken = run_command(
        "study-run", "serve", tmp_path / "copy", "--port", urlsplit(server.url).port, status=2
    )
    assert "Change --port" in taken.stderr

    assert server.stop_server().strip() == ""
    stored = b"".join(path.read_bytes() for path in study_directory.glob("responses.sqlite*"))
    for private in ("127.0.0.1", "203.0.113.7", "Telltale", *(link.rpartition("/")[2] for link in links)):
        assert private.encode() not in stored


def test_a_title_that_the_console_cannot_write(make_study_directory, run_command):
    printed = run_command(
        "study-run", "status", make_study_directory(title="Test ✅"), env={"PYTHONIOENCODING": "cp437:strict"}
    )
    assert printed.stdout.startswith("Test ?")


def test_behind_a_proxy_under_a_path(make_study_directory, start_server):
    study_directory = make_study_directory("diagnosis", url="https://study.example/xray/")
    server, [link] = start_server(study_directory), invite(study_directory)
    assert link.startswith("https://study.example/xray/p/")
    visitor = server.visit_link(link).submit_form({"consent": "yes"}, {"Origin": "https://study.example"})
    assert link in visitor.page and 'href="/xray/static/page.css?' in visitor.page
    assert f'src="{urlsplit(link).path}/picture/2/image"' in visitor.submit_form().page


def test_a_visitor_who_does_not_read_blocks_nobody(make_study_directory, start_server):
    study_directory = make_study_directory("diagnosis", count=1, cases_per_participant=1)
    noise = np.random.default_rng(0).integers(256, size=(1100, 1100), dtype=np.uint8)
    Image.fromarray(noise).save(study_directory / "truth-normal-0.png")
    server = start_server(study_directory)
    path = server.visit_link(invite(study_directory)[0]).start_study().path + "/picture/2/image"
    with socket.create_connection(("127.0.0.1", urlsplit(server.url).port)) as stalled:
        stalled.sendall(f"GET {path} HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n".encode() * 30)
        # The worker takes turns, so by the last of these it has met all the stalled requests.
        for _ in range(30):
            assert server.send_request("/", None, {})[0] == 200
        assert np.array_equal(Image.open(io.BytesIO(server.send_request(path, None, {})[1])), noise)


@pytest.mark.skipif(sys.platform == "win32", reason="needs an open-file limit")
def test_idle_connections_at_the_open_file_limit_cause_no_error(make_study_directory, start_server):
    study_directory = make_study_directory("diagnosis")
    server = start_server(study_directory, prefix=["sh", "-c", 'ulimit -n 256 && exec "$@"', "sh"])
    address, [link] = ("127.0.0.1", urlsplit(server.url).port), invite(study_directory)
    with contextlib.ExitStack() as stack:
        # This connection is accepted first, and needs a descriptor for each template that it renders.
        connection = stack.enter_context(contextlib.closing(http.client.HTTPConnection(*address, timeout=60)))
        for path, idle_count in (("/static/page.css", 300), (urlsplit(link).path, 0)):
            connection.request("GET", path)
            response = connection.getresponse()
            assert response.read() and response.status == 200
            for _ in range(idle_count):
                stack.enter_context(socket.create_connection(address)).sendall(b"GET")
        assert "Thank you" in server.visit_link(link).finish_study().page
    assert server.stop_server().strip() == ""


def test_no_acknowledged_answer_is_lost_or_doubled_by_a_kill():
    options = ["--participants", "8", "--think", "0", "--kills", "2", "--side", "32", "--cases", "6"]
    printed = subprocess.check_output(
        [sys.executable, "-m", "benchmarks.survey", *options], cwd=Path(__file__).parents[3]
    )
    report = json.loads(printed)
    assert (
        report["interrupted_requests"] > 0 and report["steps_stored"] == report["steps_acknowledged"] >= 120
    )
    assert (report["errors"], report["cases_lost"], report["cases_doubled"], report["integrity"]) == (
        0,
        0,
        0,
        "ok",
    )


def test_the_report_recovers_a_known_weight_of_advice(make_study_directory, start_server):
    study_directory = make_study_directory(count=24, cases_per_participant=8, open_link=True, questions=[])
    server, rng, weight = start_server(study_directory), random.Random(0), 0.35
    for _ in range(24):
        visitor, own = server.visit_link(server.links["Open link"]).start_study(), rng.gauss(weight, 0.08)
        for _ in range(8):
            initial = rng.randint(25, 75)
            advice = 100 * ("High risk" in visitor.submit_form({"judgement": initial}).page)
            final = initial + rng.gauss(own, 0.08) * (advice - initial)
            visitor.submit_form({"judgement": round(final)})
    results = studystats.analyse(export_study(study_directory).responses)
    low, high = results.comparisons[0].ci
    assert low < weight < high and high - low < 0.15
    assert results.weight_of_advice.mean_signed == pytest.approx(weight, abs=0.05)


def test_the_report_recovers_a_known_over_reliance(make_study_directory, start_server):
    conditions = {"first_diagnosis": "asked"}
    study_directory = make_study_directory(
        "diagnosis", count=24, cases_per_participant=12, open_link=True, conditions=conditions
    )
    server, rng, chance = start_server(study_directory), random.Random(0), 0.3
    for _ in range(24):
        visitor = server.visit_link(server.links["Open link"]).start_study()
        for _ in range(12):
            number = visitor.get_case_number()
            advice, truth = number % DIAGNOSES, (number + number // 3 % 2) % DIAGNOSES
            visitor.submit_form({"judgement": truth})
            visitor.submit_form({"judgement": advice if rng.random() < chance else truth})
    low, high = studystats.analyse(export_study(study_directory).responses).reliance.over_reliance.ci
    assert low < chance < high and high - low < 0.3
