import contextlib
import io
import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image
from werkzeug.test import Client

from studystats import collect_responses, invite, study_status
from studystats.common.errors import InputError


def collect_rows(study_directory):
    responses = collect_responses(study_directory)
    return [dict(zip(responses.columns, row, strict=True)) for row in responses.rows]


def read_database_bytes(study_directory):
    return b"".join(path.read_bytes() for path in study_directory.glob("responses.sqlite*"))


def dump_database(study_directory):
    with contextlib.closing(sqlite3.connect(study_directory / "responses.sqlite")) as database:
        return list(database.iterdump())


def test_consent_comes_first_and_is_recorded(make_study_directory, make_site):
    study_directory = make_study_directory(consent_version="2b")
    visitor = make_site(study_directory).visit_invitation()
    assert "May we?" in visitor.page
    assert visitor.submit_form().status == 422
    assert study_status(study_directory).consented == 0
    visitor.start_study().submit_form({"judgement": "30"})
    [row] = collect_rows(study_directory)
    assert (row["consent_version"], row["consented_at"]) == ("2b", "2027-01-15T08:00:00+00:00")


def test_consent_to_an_outdated_text_is_asked_again(make_study_directory, make_site):
    study_directory = make_study_directory()
    old = make_site(study_directory).visit_invitation()
    old.send_request = make_site(make_study_directory(consent="New words.", consent_version="2")).send_request
    assert "New words." in old.submit_form({"consent": "yes"}).page
    assert study_status(study_directory).consented == 0


def test_advice_comes_only_after_a_valid_first_estimate(make_study_directory, make_site):
    visitor = make_site(make_study_directory()).visit_invitation().start_study()
    assert 'value=""' in re.search(r'<input class="number-input".*>', visitor.page)[0]
    for bad in ("", "101", "-1", "nan", "thirty"):
        assert visitor.submit_form({"judgement": bad}).status == 422
        assert not re.search("(High|Low) risk|Explanation", visitor.page)
    assert re.search("(High|Low) risk", visitor.submit_form({"judgement": "4,5 %"}).page)
    assert "Your first was 4.5%" in visitor.page


def test_going_back_or_a_second_tab_cannot_change_an_answer(make_study_directory, make_site):
    study_directory = make_study_directory()
    site = make_site(study_directory)
    first = site.visit_invitation().start_study()
    second, third = site.visit_link(first.path), site.visit_link(first.path)
    first.submit_form({"judgement": "30"})
    assert "already answered" not in second.submit_form({"judgement": "30"}).page
    assert "already answered" in third.submit_form({"judgement": "90"}).page
    assert [(row["initial"], row["final"]) for row in collect_rows(study_directory)] == [("30", "")]


def test_consenting_twice_is_not_reported_as_a_changed_answer(make_study_directory, make_site):
    site = make_site(make_study_directory())
    visitor = site.visit_invitation()
    form = visitor.fill_form({"consent": "yes"})
    for _ in range(2):
        assert site.send_request(visitor.path, form, {})[2]["Location"] == f"{visitor.path}?page=1"


def test_simultaneous_submissions_store_one_answer(make_study_directory, make_site):
    study_directory = make_study_directory(open_link=True)
    site = make_site(study_directory)
    visitor = site.visit_link(f"/join/{site.session.open_link_key}")
    with ThreadPoolExecutor(8) as pool:
        joins = list(
            pool.map(
                lambda _: site.send_request(visitor.path, visitor.fill_form({"consent": "yes"}), {}), range(8)
            )
        )
        [link] = {headers["Location"] for _, _, headers in joins}
        visitor = site.visit_link(link).submit_form()
        link = visitor.path
        sent = list(
            pool.map(lambda n: site.send_request(link, visitor.fill_form({"judgement": n}), {}), range(8))
        )
    [accepted] = [n for n, (_, _, headers) in enumerate(sent) if "answered" not in headers["Location"]]
    assert [row["initial"] for row in collect_rows(study_directory)] == [str(accepted)]


def test_answers_share_one_checkpoint_before_their_next_pages(make_study_directory, make_site):
    site = make_site(make_study_directory())
    visitors = [site.visit_invitation().start_study() for _ in range(3)]
    statements = []
    site.session.database._connection.set_trace_callback(statements.append)
    for visitor in visitors:
        assert site.send_request(visitor.path, visitor.fill_form({"judgement": "30"}), {})[0] == 303
    assert [text for text in statements if "synchronous" in text][-1].endswith("FULL")
    counts = []
    for visitor in visitors:
        statements.clear()
        assert "Your first was 30%" in visitor.open_page().page
        counts.append(sum("wal_checkpoint" in text for text in statements))
    assert counts == [1, 0, 0]
    restarted = make_site(site.session.study.folder)
    restarted.session.database._connection.set_trace_callback(statements.append)
    restarted.visit_link(visitors[0].path)
    assert sum("wal_checkpoint" in text for text in statements) == 1


def test_a_page_has_only_its_own_visitors_values(make_study_directory, make_site):
    site = make_site(
        make_study_directory(
            "diagnosis", count=1, cases_per_participant=1, conditions={"first_diagnosis": "asked"}
        )
    )
    one, two = site.visit_invitation().start_study(), site.visit_invitation().start_study()
    assert "was: CHF<" in one.submit_form({"judgement": "1"}).page
    assert "mine" in one.submit_form({"comment": "mine"}).page
    assert "was: another diagnosis<" in two.submit_form({"judgement": "3"}).page
    assert one.path not in two.page and "mine" not in two.page
    assert f'src="{two.path}/picture/3/image"' in two.page and 'max="2" value="1"></progress>' in two.page
    assert two.submit_form({"judgement": "0"}).status == 200
    preview = make_site(make_study_directory(name="other")).send_request(
        "/preview/key/0/3?first=<i>", None, {}
    )[1]
    assert b"Your first was &lt;i&gt;%" in preview


def test_every_response_has_the_security_headers(make_study_directory, make_site):
    site = make_site(make_study_directory("diagnosis"))
    path = site.visit_invitation().start_study().path
    for url in (path, f"{path}/picture/2/image", "/missing", "/static/missing", "/static/page.css"):
        headers = site.send_request(url, None, {})[2]
        assert (
            headers["Content-Security-Policy"].startswith("default-src 'none'")
            and "Set-Cookie" not in headers
        )
        assert (headers["Referrer-Policy"], headers["X-Content-Type-Options"]) == ("same-origin", "nosniff")
        assert headers["Cache-Control"] == ("max-age=3600" if url.endswith(".css") else "no-store")


def test_other_methods_get_no_page(make_study_directory, make_site):
    client = Client(make_site(make_study_directory()).app)
    head = client.head("/")
    assert (head.status_code, head.data, head.content_length) == (200, b"", len(client.get("/").data))
    assert client.post("/").status_code == client.put("/p/x").status_code == 405


def test_resuming_after_a_restart_and_time_per_step(make_study_directory, make_site):
    study_directory = make_study_directory()
    site = make_site(study_directory)
    visitor = site.visit_invitation().start_study()
    site.clock.now += 12.5
    visitor.submit_form({"judgement": "30"})
    later = make_site(study_directory, now=site.clock.now + 1)
    later.clock.now += 600
    elsewhere = later.visit_link(visitor.path)
    later.clock.now += 4
    assert "Case 2 of 4" in elsewhere.submit_form({"judgement": "45"}).page
    [row] = collect_rows(study_directory)
    assert (row["seconds_first"], row["seconds_final"], row["seconds"]) == ("12.5", "605.0", "617.5")


def test_time_excludes_loading_the_image_and_retrying(make_study_directory, make_site):
    study_directory = make_study_directory("diagnosis", conditions={"first_diagnosis": "asked"})
    site = make_site(study_directory)
    visitor = site.visit_invitation().start_study()
    first_form = visitor.fill_form({"delay": "2"})
    site.clock.now += 30
    assert site.send_request(f"{visitor.path}/shown", first_form, {})[0] == 204
    site.clock.now += 70
    visitor.submit_form({"judgement": "1", "delay": "60"})
    # A report for an earlier page is ignored, so this page counts from the answer before it.
    site.clock.now += 5
    site.send_request(f"{visitor.path}/shown", first_form, {})
    site.clock.now += 4
    visitor.open_page().submit_form({"judgement": "1", "delay": "nan"})
    [row] = collect_rows(study_directory)
    assert (row["seconds_first"], row["seconds_final"]) == ("12.0", "9.0")


def test_the_open_link_keeps_a_cookie_from_consent_to_withdrawal(make_study_directory, make_site):
    study_directory = make_study_directory(open_link=True, url="https://study.example.org")
    site = make_site(study_directory)
    client, path = Client(site.app), f"/join/{site.session.open_link_key}"
    assert "Set-Cookie" not in client.get(path).headers
    forms = [site.visit_link(path).fill_form({"consent": "yes"}) for _ in range(2)]
    first, second = [client.post(path, data=form) for form in forms]
    assert {"Secure", "HttpOnly", "SameSite=Lax"} <= set(first.headers["Set-Cookie"].split("; "))
    assert second.location == f"{first.location}&notice=joined"
    assert "already joined" in client.get(second.location).text
    withdrawal = site.visit_link(first.location.replace("?", "/withdraw?"))
    responses = [client.post(withdrawal.path, data=withdrawal.fill_form({})) for _ in range(2)]
    assert [response.location for response in responses] == ["/withdrawn"] * 2
    assert "Max-Age=0" in responses[0].headers["Set-Cookie"] and "May we?" in client.get(path).text


PAPER_CHOICES = ["Feature contribution", "Example", "Both", "None"]


@pytest.mark.parametrize(
    ("conditions", "choices", "expected"),
    [
        ({"explanation": ["contribution", "example"]}, PAPER_CHOICES, [PAPER_CHOICES] * 2),
        ({"explanation": ["both", "none"]}, PAPER_CHOICES, [PAPER_CHOICES] * 2),
        ({"explanation": ["group", "example"]}, PAPER_CHOICES, [["Example", "Similar patients", "None"]] * 2),
        ({"explanation": ["example", "none"], "within": []}, PAPER_CHOICES, [[], ["Example", "None"]]),
        ({"explanation": "group"}, ["example", "The circles", "No idea"], [["The circles", "No idea"]] * 2),
    ],
)
def test_a_preference_offers_what_its_participant_saw(
    make_study_directory, make_site, conditions, choices, expected
):
    question = {"name": "about:preference", "text": "Which?", "type": "choice", "choices": choices}
    site = make_site(make_study_directory(conditions=conditions, questions=[question]))
    actual = []
    for visitor in [site.visit_invitation().start_study() for _ in range(2)]:
        while "Case " in visitor.page:
            visitor.submit_form({"judgement": "1"})
        actual.append(re.findall(r'type="radio".*<span>(.*)</span>', visitor.page))
        assert "Thank you" in visitor.finish_study().page
    assert sorted(actual) == expected
    assert (
        collect_responses(site.session.study.folder).spec["analysis"]["levels"]["preference"] == expected[1]
    )


@pytest.mark.parametrize("task", ["estimate", "diagnosis"])
def test_pages_are_the_same_whatever_the_truth(make_study_directory, make_site, task):
    def collect_pages(study_directory):
        visitor, seen = make_site(study_directory).visit_invitation().start_study(), []
        while "Case" in visitor.page:
            seen.append(re.sub(r'name="ticket" value="[^"]+"', "", visitor.page.replace(visitor.path, "")))
            visitor.submit_form({"judgement": "1"})
        return seen

    # With one case, the truth cannot change which cases are drawn.
    settings = {"count": 1, "cases_per_participant": 1, "conditions": {}}
    correct, incorrect = (
        make_study_directory(task, **settings),
        make_study_directory(task, name="wrong", **settings),
    )
    table = (incorrect / "cases.csv").read_text()
    (incorrect / "cases.csv").write_text(
        table.replace(",yes,", ",no,").replace("normal,normal", "normal,CHF")
    )
    assert (incorrect / "cases.csv").read_text() != table
    seen = collect_pages(correct)
    assert len(seen) == 2 and seen == collect_pages(incorrect)
    assert not re.search("hidden-|truth", "".join(seen))


def test_pictures_lose_their_tags_and_come_only_with_their_step(make_study_directory, make_site):
    site = make_site(make_study_directory("diagnosis", conditions={"explanation": ["maps"]}))
    visitor = site.visit_invitation().start_study()
    status, body, headers = site.send_request(f"{visitor.path}/picture/2/image", None, {})
    assert status == 200 and b"TAGGED" not in body and "truth" not in str(headers)
    assert Image.open(io.BytesIO(body)).getpixel((0, 0)) == 100 + visitor.get_case_number()
    assert not re.search("data-heads|data-finding|diagnosis <strong>", visitor.page)
    for early in ("2/map-0", "3/map-0", "4/image"):
        assert site.send_request(f"{visitor.path}/picture/{early}", None, {})[0] == 404
    assert "picture/3/map-0" in visitor.submit_form().page
    assert site.send_request(f"{visitor.path}/picture/3/map-0", None, {})[0] == 200


@pytest.mark.parametrize(
    ("conditions", "shown"),
    [
        ({"explanation": "contribution"}, {"feature contribution"}),
        ({"explanation": "example"}, {"61 years"}),
        ({"explanation": "both"}, {"feature contribution", "61 years"}),
        ({"explanation": "group"}, {"4 developed diabetes"}),
        ({"explanation": "none"}, set()),
        ({"explanation": "none", "advice": "risk"}, {"diabetes: 37.25%", "37.25"}),
        ({"explanation": "none", "accuracy": "told"}, {"3 times in 4"}),
    ],
)
def test_each_condition_shows_its_own_and_no_more(make_study_directory, make_site, conditions, shown):
    study_directory = make_study_directory(count=1, cases_per_participant=1, conditions=conditions)
    page = make_site(study_directory).visit_invitation().start_study().submit_form({"judgement": "30"}).page
    marker_texts = [
        "feature contribution",
        "61 years",
        "4 developed diabetes",
        "diabetes: 37.25%",
        "3 times in 4",
    ]
    assert {text for text in [*marker_texts, "37.25", "0.4321"] if text in page} == shown
    assert collect_rows(study_directory)[0]["advice"] == ("37.25" if "advice" in conditions else "100")


def test_a_ready_made_picture_is_an_explanation(make_study_directory, make_site):
    study_directory = make_study_directory("diagnosis", conditions={"explanation": ["saliency"]})
    table = study_directory / "cases.csv"
    table.write_text(table.read_text().replace("map:Edema", "picture:Saliency"))
    site = make_site(study_directory)
    visitor = site.visit_invitation().start_study().submit_form()
    assert "picture/3/explanation" in visitor.page and "data-finding" not in visitor.page
    assert site.send_request(f"{visitor.path}/picture/3/explanation", None, {})[0] == 200


def test_first_diagnosis_and_sliders(make_study_directory, make_site):
    study_directory = make_study_directory("diagnosis", conditions={"first_diagnosis": "asked"})
    visitor = make_site(study_directory).visit_invitation().start_study()
    assert visitor.submit_form().status == 422
    visitor.submit_form({"judgement": "3", "other": "Sarcoid"})
    assert visitor.submit_form({"finding-1": "80", "comment": "kept"}).status == 422
    assert "kept</textarea>" in visitor.page
    edema = 0.123456789 + visitor.get_case_number() / 100
    visitor.submit_form({"judgement": "1", "other": "Typed before choosing CHF"})
    [row] = collect_rows(study_directory)
    assert (row["initial_other"], row["final_other"]) == ("Sarcoid", "")
    assert (row["initial"], row["final"], row["user:Lung opacity"]) == ("other", "CHF", "0.8")
    assert row["user:Edema"] == row["model:Edema"] == str(edema)
    assert row["agreed"] == ("yes" if row["advice"] == "CHF" else "no")


def test_withdrawal_leaves_only_a_count(make_study_directory, make_site):
    study_directory = make_study_directory("diagnosis")
    site = make_site(study_directory)
    stays, leaves = site.visit_invitation().start_study(), site.visit_invitation().start_study()
    for _ in range(3):
        stays.submit_form().submit_form({"judgement": "0", "comment": "staying " * 200})
        leaves.submit_form().submit_form({"judgement": "0", "comment": "leaving " * 200})
    name = site.session.database.find_participant(leaves.path.removeprefix("/p/")).id
    assert b"leaving" in read_database_bytes(study_directory)
    assert "You have withdrawn" in site.visit_link(f"{leaves.path}/withdraw").submit_form().page
    left = read_database_bytes(study_directory)
    assert b"staying" in left and b"leaving" not in left and name.encode() not in left
    status = study_status(study_directory)
    assert (status.consented, status.withdrawn, len(collect_rows(study_directory))) == (2, 1, 3)
    assert leaves.submit_form().status == 404


def test_withdrawal_is_completed_once_a_reader_closes(make_study_directory, make_site):
    study_directory = make_study_directory("diagnosis")
    site = make_site(study_directory)
    visitor = (
        site.visit_invitation()
        .start_study()
        .submit_form()
        .submit_form({"judgement": "0", "comment": "leaving"})
    )
    with contextlib.closing(sqlite3.connect(study_directory / "responses.sqlite")) as reader:
        reader.execute("BEGIN").execute("SELECT * FROM answers").fetchall()
        site.visit_link(f"{visitor.path}/withdraw").submit_form()
        assert site.session.database.get_metadata("erasing")
    site.session.database.finish_erasure()
    assert b"leaving" not in read_database_bytes(study_directory)


def test_real_patients_are_only_previewed_until_approved(make_study_directory, make_site):
    study_directory = make_study_directory(
        "diagnosis", patient_data="real", sharing_approved=True, open_link=True
    )
    link, started = invite(study_directory)[0], make_site(study_directory).visit_invitation().start_study()
    site = make_site(make_study_directory("diagnosis", patient_data="real", open_link=True))
    for closed in (link, started.path, f"/join/{site.session.open_link_key}"):
        assert site.visit_link(closed).status == 503
    assert site.send_request(f"{started.path}/picture/2/image", None, {})[0] == 404
    assert site.visit_link(f"{started.path}/withdraw").status == 200
    assert site.send_request("/preview/key/0/2/picture/2/image", None, {})[0] == 200
    with pytest.raises(InputError, match="sharing_approved"):
        invite(study_directory)


@pytest.mark.parametrize("task", ["estimate", "diagnosis"])
def test_a_preview_stores_nothing(make_study_directory, make_site, task):
    study_directory = make_study_directory(task)
    site = make_site(study_directory)
    before = dump_database(study_directory)
    assert "Thank you" in site.visit_link("/preview/key/0/0").finish_study().page
    assert "/preview/key/0/0" in site.visit_link("/preview/key").page
    assert dump_database(study_directory) == before


def test_the_open_link_is_a_choice_and_is_rate_limited(make_study_directory, make_site):
    site = make_site(make_study_directory())
    assert site.visit_link(f"/join/{site.session.open_link_key}").status == 503
    site = make_site(make_study_directory(open_link=True, signups_per_hour=2))

    def join_study():
        return site.visit_link(f"/join/{site.session.open_link_key}").submit_form({"consent": "yes"}).status

    assert [join_study(), join_study(), join_study()] == [200, 200, 429]
    assert site.visit_invitation().submit_form({"consent": "yes"}).status == 200
    site.clock.now += 3601
    assert join_study() == 200


def test_no_address_leads_to_a_file_or_to_another_participant(make_study_directory, make_site):
    site = make_site(make_study_directory("diagnosis", open_link=True))
    own = site.visit_invitation().start_study().path
    for path in (
        "/responses.sqlite",
        "/static/study.toml",
        "/static/../responses.sqlite",
        "/static/..%2fcases.csv",
        f"{own}/picture/2/..%2fcases.csv",
        f"{own}/picture/2/truth-normal-0.png",
        f"{own[:-1]}x",
        "/join/wrong",
        "/preview/wröng",
        "/preview/wrong/0/2/picture/2/image",
        "/preview/key/0/99",
    ):
        assert site.send_request(path, None, {})[0] == 404, path


def test_posts_from_elsewhere_store_nothing(make_study_directory, make_site):
    study_directory = make_study_directory()
    site = make_site(study_directory)
    visitor, other = site.visit_invitation().start_study(), site.visit_invitation().start_study()
    before, form = dump_database(study_directory), visitor.fill_form({"judgement": "30"})
    for path in (visitor.path, f"{visitor.path}/withdraw"):
        for sent, headers in [
            (form, {"Sec-Fetch-Site": "cross-site"}),
            (form, {"Sec-Fetch-Site": "same-site"}),
            (form, {"Origin": "https://elsewhere.example"}),
            (form, {"Origin": "null"}),
            ({"judgement": "30"}, {}),
            (form | {"ticket": "x" + form["ticket"]}, {}),
            (other.fill_form({"judgement": "30"}), {}),
        ]:
            assert site.send_request(path, sent, headers)[0] == 403
    assert site.send_request(visitor.path, form | {"comment": "x" * 300_000}, {})[0] == 413
    assert dump_database(study_directory) == before
    assert visitor.submit_form({"judgement": "30"}, {"Origin": "http://localhost"}).status == 200


def test_text_stays_text_in_pages(make_study_directory, make_site):
    visitor = make_site(
        make_study_directory("diagnosis", title="<b>T</b>", consent="<script>c</script>")
    ).visit_invitation()
    assert "<b>" not in visitor.page and "&lt;script&gt;c" in visitor.page
    visitor.start_study().submit_form().submit_form({"comment": "</textarea><img src=x>"})
    assert "&lt;/textarea&gt;&lt;img src=x&gt;" in visitor.page
    assert visitor.submit_form({"judgement": "0", "comment": "x" * 2001}).status == 422


def test_a_failure_is_logged_without_the_link(make_study_directory, make_site, caplog, monkeypatch):
    site = make_site(make_study_directory())
    visitor = site.visit_invitation().start_study()

    def raise_disk_full(*_, **__):
        raise sqlite3.OperationalError("database or disk is full")

    monkeypatch.setattr(site.session.database, "add_answer", raise_disk_full)
    assert visitor.submit_form({"judgement": "30"}).status == 500
    assert "disk is full" in caplog.text and visitor.path.removeprefix("/p/") not in caplog.text
