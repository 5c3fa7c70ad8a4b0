"""A mock panel, consent in Markdown, translation, and the researcher's page."""

import html
import re
import string
from urllib.parse import urlsplit

import pytest
import tomli_w
from werkzeug.test import Client

from studystats import backup_study, export_study, list_panel_members, read_study, study_status, write_texts
from studystats.common.documents import read_toml
from studystats.common.errors import InputError

# The placeholders and the return address are those of Prolific's "The study object".
PANEL_QUERY = "?PROLIFIC_PID={{%PROLIFIC_PID%}}&STUDY_ID={{%STUDY_ID%}}&SESSION_ID={{%SESSION_ID%}}"
RETURN_URL = "https://app.prolific.com/submissions/complete?cc="
PANEL = {
    "completion_code": "PAID42",
    "completion_url": f"{RETURN_URL}PAID42",
    "screened_url": f"{RETURN_URL}OUT7",
}
FIRST_ID, SECOND_ID = "5f1a2b3c4d5e6f7a8b9c0d1e", "60aa11bb22cc33dd44ee55ff"
SCREENING = {"name": "screening:age", "text": "Age?", "type": "number", "accept": [18, 100]}


def send_member(site, panel_id, browser=None):
    """Act as the panel: send `panel_id` to the study in `browser`. Consent if asked; return the response."""
    browser = browser or Client(site.app)
    link = re.sub(
        r"{{%\w+%}}", "0" * 24, site.join_link + PANEL_QUERY.replace("{{%PROLIFIC_PID%}}", panel_id)
    )
    response = browser.get(link)
    if ticket := re.search(r'name="ticket" value="([^"]+)"', response.text):
        response = browser.post(link, data={"ticket": ticket[1], "consent": "yes"})
    return response


def test_a_panel_id_enrols_once_and_gets_its_code_at_the_end(open_design):
    site = open_design(panel=PANEL, open_link=False, questions=[SCREENING])
    for query in ("", PANEL_QUERY):
        assert "no participant id" in site.send_request(site.join_link + query, None, {})[1].decode()
    browser = Client(site.app)
    link = send_member(site, FIRST_ID, browser).location
    assert urlsplit(send_member(site, FIRST_ID, browser).location).path == urlsplit(link).path
    assert send_member(site, FIRST_ID).status_code == 409
    visitor = site.visit_link(link).submit_form({"question-0": "30"})
    while "<form" in visitor.page:
        assert "PAID42" not in visitor.page
        visitor.submit_form({"judgement": "1"})
    assert f'href="{RETURN_URL}PAID42"' in visitor.page and ">PAID42<" in visitor.page
    # Another member on the same computer gets a session of their own.
    screened = site.visit_link(send_member(site, SECOND_ID, browser).location).submit_form(
        {"question-0": "17"}
    )
    assert f"{RETURN_URL}OUT7" in screened.page and "PAID42" not in screened.page
    assert "PAID42" not in site.visit_link("/preview/key/0/3").finish_study().page
    states = {member.panel_id: member.state for member in list_panel_members(site.directory)}
    assert states == {FIRST_ID: "completed", SECOND_ID: "screened_out"}


def test_a_panel_id_is_in_no_export_and_is_erased_on_withdrawal(open_design, run_command):
    site = open_design(panel=PANEL)
    first, _ = (
        site.visit_link(send_member(site, name).location).finish_study() for name in (FIRST_ID, SECOND_ID)
    )
    export_study(site.directory)

    def find_files(panel_id):
        return {path.name[:16] for path in site.directory.iterdir() if panel_id.encode() in path.read_bytes()}

    assert find_files(FIRST_ID) == {"responses.sqlite"}
    first.path += "/withdraw"
    first.open_page().submit_form()
    assert not find_files(FIRST_ID)
    listing = run_command("study-run", "panel", site.directory).stdout
    assert listing.split() == ["panel_id,state,failed_checks", f"{SECOND_ID},completed,0"]


def test_a_crossover_has_a_code_for_each_session(open_design):
    conditions = {"assistance": ["unaided", "aided"]}
    site = open_design(panel=PANEL | {"session_code": "HALF"}, conditions=conditions, washout_days=1)
    browser = Client(site.app)
    page = site.visit_link(send_member(site, FIRST_ID, browser).location).finish_study().page
    assert ">HALF<" in page and "PAID42" not in page
    site.clock.now += 86_400
    assert ">PAID42<" in site.visit_link(send_member(site, FIRST_ID, browser).location).finish_study().page


def test_markdown_has_no_html_or_script(open_design, make_design, make_site):
    consent = "# Risks\n\n- **None** <script>a</script>\n"
    consent += "- [Policy](https://example.org) [b](javascript:b) ![c](d.png)"
    page = open_design(consent=consent, markdown=True).visit_invitation().page
    assert "<h2>Risks</h2>" in page and "<li><strong>None</strong> &lt;script&gt;" in page
    assert '<a href="https://example.org" target="_blank" rel="noreferrer">' in page
    assert 'href="javascript' not in page and "<img" not in page
    assert "- **None** &lt;" in make_site(make_design(consent=consent, name="plain")).visit_invitation().page


def test_indented_markdown_is_not_code(open_design):
    consent = "Welcome.\n\n    # Risks\n    There are **none**."
    page = open_design(consent=consent, markdown=True).visit_invitation().page
    assert "<h2>Risks</h2>" in page and "<strong>none</strong>" in page


def test_every_consent_item_must_be_ticked_and_is_on_record(open_design, make_design):
    site = open_design(consent_items=["I am an adult.", "My answers may be shared."])
    visitor = site.visit_invitation()
    assert visitor.submit_form({"consent": "yes", "consent-0": "yes"}).status == 422
    assert study_status(site.directory).consented == 0
    visitor.submit_form(dict.fromkeys(["consent", "consent-0", "consent-1"], "yes")).finish_study()
    assert "My answers may be shared." in export_study(site.directory).codebook.read_text()
    make_design(consent_items=["I am an adult."])
    with pytest.raises(InputError, match="new consent_version"):
        study_status(site.directory)


def scramble_text(text):
    """Replace each ASCII letter of `text`, outside placeholders and tags, by a Greek one."""
    table = str.maketrans(dict.fromkeys(string.ascii_letters, "λ"))
    return re.sub(
        r"{.*?}|</?strong>|(\w+)", lambda match: match[0].translate(table) if match[1] else match[0], text
    )


@pytest.mark.parametrize(
    ("task", "explanation"), [("estimate", ["both", "group"]), ("diagnosis", ["maps", "none"])]
)
def test_every_word_is_translated_in_one_file(make_design, make_site, tmp_path, task, explanation):
    conditions = {"explanation": explanation, "assistance": ["unaided", "aided"], "time_limit": 9}
    questions = [
        {
            "name": "about:a",
            "text": "λ",
            "type": "multiple",
            "choices": ["λ", "λλ"],
            "required": False,
            "when": "start",
        },
        {"name": "trust", "text": "λ", "type": "agreement", "when": "block"},
    ]
    directory = make_design(
        task,
        conditions=conditions | {"model_confidence": "shown"},
        questions=questions,
        washout_days=0,
        practice_cases=["hidden-00"],
        cases_per_participant=2,
        **dict.fromkeys(["title", "consent", "instructions"], "λ"),
    )
    path = write_texts(directory)
    path.write_text(
        tomli_w.dumps({key: scramble_text(text) for key, text in read_toml(path).items()}), "utf-8"
    )
    with pytest.raises(InputError, match="may hold a translation"):
        write_texts(directory)
    visitor = make_site(directory).visit_invitation()
    pages = [visitor.submit_form().page]
    while "<form" in visitor.page:
        pages.append(visitor.submit_form({"consent": "yes", "judgement": "1", "question-1": "1"}).page)
    pages += [visitor.open_page(path).page for path in (f"{visitor.path}/withdraw", "/", "/p/unused")]
    markup = re.sub(r"<script.*?</script>|http://\S+?(?=<)", "", "".join(pages))
    attributes = re.findall(
        r'(?:alt|title|aria-label|placeholder|data-(?:text|failed|error|loading)[\w-]*)="([^"]*)"', markup
    )
    words = set(
        re.findall("[A-Za-z]+", html.unescape(" ".join([re.sub("<[^>]*>", " ", markup), *attributes])))
    )
    case_words = {
        "Age",
        "Weight",
        "years",
        "kg",
        "diabetes",
        "normal",
        "CHF",
        "pneumonia",
        "Edema",
        "Lung",
        "opacity",
    }
    assert words <= case_words and 'lang="λλ"' in markup
    assert read_study(backup_study(directory, tmp_path / "copy")).texts == read_study(directory).texts


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('"case.headin" = "Fall"', "Did you mean 'case.heading'"),
        ('case.heading = "Fall {order}"', "placeholders and no other braces: {count}, {order}"),
        ('case.heading = "{order.real} {count}"', "placeholders"),
        ('done.heading = "{"', "no other braces: none"),
        ("done.heading = 1", "must be text"),
    ],
)
def test_a_bad_translation_is_refused(make_design, line, message):
    (directory := make_design()).joinpath("texts.toml").write_text(line)
    with pytest.raises(InputError, match=re.escape(message)):
        read_study(directory)


def test_a_translation_stays_text_and_stays_in_its_study(make_design, make_site):
    directory = make_design(conditions={"explanation": "example", "timing": "with"})
    texts = dict.fromkeys(["example.high", "example.low"], "<strong>{outcome}</strong><i>")
    (directory / "texts.toml").write_text(tomli_w.dumps(texts | {"consent.heading": "<b>Ja"}))
    visitor = make_site(directory).visit_invitation()
    assert (
        "&lt;b&gt;Ja" in visitor.page and "<strong>diabetes</strong>&lt;i&gt;" in visitor.start_study().page
    )
    assert "Your consent" in make_site(make_design(name="english")).visit_invitation().page


def test_the_researchers_page_has_progress_and_does_not_depend_on_answers(open_design):
    pages = []
    for judgement in ("5", "95"):
        site = open_design(
            name=judgement, conditions={"explanation": ["none", "example"]}, cases_per_participant=2
        )
        for page_count in (4, 4, 1, 1, 2):
            visitor = site.join_study().submit_form()
            for _ in range(page_count):
                site.clock.now += 6
                visitor.submit_form({"judgement": judgement})
        site.clock.now += 3_600
        pages.append(site.visit_link(f"/monitor/{site.session.monitor_key}").page)
    text = " ".join(re.sub("<[^>]*>", " ", pages[0]).split())
    assert "Consented 5 – completed 2 – in progress 0 – idle 3" in text and "Median 12.0 s" in text
    assert "case-1-final 2 case-2-first 1" in text and "none then example, pairing 1" in text
    assert pages[0] == pages[1]
    assert {site.visit_link(f"/monitor/{key}").status for key in ("key", site.session.open_link_key)} == {404}
