"""The routes. The token in a personal link identifies a participant; the open link keeps it in a cookie."""

import hmac
import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import itsdangerous
from flask import Blueprint, abort, make_response, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from studystats.common.normalization import parse_number
from studystats.study.database import Participant
from studystats.study.design.counterbalancing import describe_cell, plan_trials
from studystats.study.forms.fields import FormError
from studystats.study.protocol import FEEDBACK, FINAL, FIRST, TERMINAL_KINDS, TIMED_OUT, WASHOUT, Page
from studystats.study.session import PanelIdUsedError, SignUpLimitError, generate_token
from studystats.study.tasks.base import JUDGEMENT
from studystats.survey.rendering import list_pictures, render_page, send_picture, site
from studystats.survey.status import compute_status, count_flow

views = Blueprint("views", __name__)
COOKIE_LIFETIME = timedelta(days=90)
_FORM_METHODS = ("GET", "POST")
_NOTICES = {
    "answered": "frame.already_answered",
    "joined": "frame.already_joined",
    TIMED_OUT: "frame.timed_out",
}
# An unreplaced placeholder, such as {{%PROLIFIC_PID%}}, does not match.
_PANEL_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}")
_PREVIEW_RULE = "/preview/<key>/<int(max=99999):run>/<int:index>"


class Ticket(NamedTuple):
    """The signed content of a form: whose it is, for which page, and when it was sent."""

    token: str
    page_index: int
    shown_at: float
    consent_version: str


def _create_ticket(token: str, page_index: int = 0) -> str:
    session = site.session
    return site.tickets.dumps(Ticket(token, page_index, session.clock(), session.settings.consent_version))


def _read_ticket(token: str | None = None) -> Ticket:
    """Return the submitted ticket; abort with 403 if it is forged, or `token` is given and is not its own."""
    try:
        ticket = Ticket(*site.tickets.loads(request.form.get("ticket", "")))
    except itsdangerous.BadData:
        abort(403)
    return ticket if token in (None, ticket.token) else abort(403)


def _read_delay() -> float:
    """Return the seconds for which survey.js has been retrying this request."""
    return max(parse_number(request.form.get("delay", "")) or 0, 0)


def _get_cookie_name() -> str:
    # Several studies may share a host, and cookies do not distinguish ports.
    return f"study-{site.session.open_link_key[:8]}"


def _redirect_to_page(token: str, index: int, notice: str = "") -> ResponseReturnValue:
    """Redirect to page `index` of `token`. Each page has its own URL, so Back never shows another form."""
    return redirect(url_for(".handle_page", token=token, page=index, notice=notice or None), 303)


def _require_key(key: str, expected_key: str) -> None:
    if not hmac.compare_digest(key.encode(), expected_key.encode()):
        abort(404)


@views.get("/", defaults={"key": "home"})
@views.get("/withdrawn", defaults={"key": "withdrawn"})
def show_message(key: str) -> ResponseReturnValue:
    """Show the fixed message `key`."""
    return render_template("message.html", key=key)


@views.route("/join/<key>", methods=_FORM_METHODS)
def join_study(key: str) -> ResponseReturnValue:
    """Show or accept the consent form of the open link, whose secret is `key`."""
    _require_key(key, site.session.open_link_key)
    session, token = site.session, request.cookies.get(_get_cookie_name(), "")
    # `replaces` names one session, so Back to this URL finds the session that has replaced it.
    participant = session.database.find_participant(token)
    panel = session.settings.panel
    panel_id = request.args.get(panel.id_parameter, "").strip() if panel else ""
    # A panel's link says who this is, whereas the cookie may be that of the browser's last user.
    if panel_id and participant and session.database.find_panel_member(panel_id) != participant.id:
        participant = None
    if participant and (panel or request.args.get("replaces") != token[-8:]):
        index = session.locate_participant(participant)[1]
        if panel_id:
            return _redirect_to_page(token, index)
        if request.method == "POST" or index == 1:
            return _redirect_to_page(token, index, "joined")
        # On a shared computer this may be a colleague, who must not see or continue these entries.
        return render_template(
            "joined.html",
            session_url=url_for(".handle_page", token=token),
            consent_url=None if panel else url_for(".join_study", key=key, replaces=token[-8:]),
        )
    if not (session.settings.has_shared_link and session.study.may_be_shared):
        abort(503)
    if panel and not _PANEL_ID.fullmatch(panel_id):
        return render_template("message.html", key="panel_missing"), 400
    # The form carries its participant's token, so submitting it twice enrols one participant.
    token = _read_ticket().token if request.method == "POST" else generate_token()
    response = make_response(_handle_consent(token, panel_id))
    if response.status_code == 303:
        response.set_cookie(
            _get_cookie_name(),
            token,
            max_age=COOKIE_LIFETIME,
            path=request.script_root or "/",
            secure=session.settings.url.startswith("https:"),
            httponly=True,
            samesite="Lax",
        )
    return response


def _handle_consent(token: str, panel_id: str = "") -> ResponseReturnValue:
    pages = [site.session.protocol.consent_page]
    # A used `panel_id` gets the form too: survey.js may hold the ticket of a consent whose response was lost.
    if request.method != "POST":
        return render_page(pages, 0, ticket=_create_ticket(token))
    ticket = _read_ticket(token)
    if ticket.page_index != 0:
        abort(403)
    if ticket.consent_version != site.session.settings.consent_version:
        return render_page(pages, 0, ticket=_create_ticket(token), notice="consent.changed")
    try:
        site.session.enrol_participant(
            token, request.form, shown_at=ticket.shown_at + _read_delay(), panel_id=panel_id
        )
    except FormError as error:
        return render_page(pages, 0, errors=error.errors, ticket=request.form["ticket"])
    except PanelIdUsedError:
        return render_template("message.html", key="panel_used"), 409
    except SignUpLimitError:
        abort(429)
    return _redirect_to_page(token, 1)


@views.route("/p/<token>", methods=_FORM_METHODS)
def handle_page(token: str) -> ResponseReturnValue:
    """Show or accept the first unanswered page of the holder of `token`."""
    session, database = site.session, site.session.database
    participant = database.find_participant(token)
    if not (participant or database.is_invited(token)):
        # Another tab may have consented between the two queries.
        participant = database.find_participant(token) or abort(404)
    if not session.study.may_be_shared:
        return render_template("message.html", key="503", can_withdraw=bool(participant)), 503
    if not participant:
        return _handle_consent(token)
    pages, index = session.locate_participant(participant)
    if request.method != "POST":
        if request.args.get("page", index, int) < index:
            return render_template("answered.html", can_withdraw=True)
        if not list_pictures(pages[index]):
            site.timer.record_display(participant, session.clock())
        return _render_current_page(participant, pages, index, _create_ticket(token, index))
    ticket = _read_ticket(token)
    if ticket.page_index > index or pages[ticket.page_index].kind in TERMINAL_KINDS:
        abort(403)
    if pages[index].kind == WASHOUT == pages[ticket.page_index].kind and _format_washout_end(participant):
        return _redirect_to_page(token, index)
    # A study that release 0.1.0 began keeps one definition of its times.
    shown_at = ticket.shown_at if session.protocol.task.legacy else site.timer.get_shown_at(participant)
    try:
        next_index, notice = session.submit_form(
            participant, ticket.page_index, request.form, shown_at=shown_at + _read_delay()
        )
    except FormError as error:
        if ticket.page_index == index:
            return _render_current_page(participant, pages, index, request.form["ticket"], error.errors)
        next_index, notice = index, "answered"
    return _redirect_to_page(token, max(index, next_index), notice)


def _format_washout_end(participant: Participant) -> str:
    """Return the minute from which `participant` may continue, or "" if they may now."""
    opens_at = participant.assignment.active_at
    return (
        ""
        if site.session.clock() >= opens_at
        else f"{datetime.fromtimestamp(opens_at + 59, UTC):%Y-%m-%d %H:%M}"
    )


def _render_current_page(
    participant: Participant,
    pages: list[Page],
    index: int,
    ticket: str,
    errors: Mapping[str, str] | None = None,
) -> ResponseReturnValue:
    database, page = site.session.database, pages[index]
    # The next page is the acknowledgement of an answer, so that answer must be on disk.
    database.flush_answers(participant.id)
    answers = database.get_answers(participant.id) if page.kind in (FINAL, FEEDBACK) else {}
    earlier_pages = (answers.get(replace(page, kind=kind).id) for kind in (FINAL, FIRST))
    judgements = (each.answer[JUDGEMENT] for each in earlier_pages if each and JUDGEMENT in each.answer)
    allowance, now = site.session.get_time_allowance(participant, page), site.session.clock()
    elapsed = site.timer.get_elapsed(participant, now)
    return render_page(
        pages,
        index,
        first=next(judgements, None),
        seconds_left=None if allowance is None else max(allowance - (elapsed or 0), 0),
        is_clock_running=elapsed is not None,
        washout_end=_format_washout_end(participant) if page.kind == WASHOUT else "",
        errors=errors,
        ticket=ticket,
        notice="" if errors else _NOTICES.get(request.args.get("notice", ""), ""),
        can_withdraw=True,
    )


@views.post("/p/<token>/shown")
def record_display(token: str) -> ResponseReturnValue:
    """Record that the browser of `token` has shown the pictures of the ticket's page."""
    session = site.session
    participant = session.database.find_participant(token) or abort(404)
    if _read_ticket(token).page_index == session.locate_participant(participant)[1]:
        site.timer.record_display(participant, session.clock() - _read_delay())
    return "", 204


@views.get("/p/<token>/picture/<int:index>/<slot>")
def send_current_picture(token: str, index: int, slot: str) -> ResponseReturnValue:
    """Send the picture `slot` of page `index`, only while that is the current page of `token`."""
    session = site.session
    participant = session.database.find_participant(token) or abort(404)
    pages, current_index = session.locate_participant(participant)
    if index != current_index or not session.study.may_be_shared:
        abort(404)
    session.database.flush_answers(participant.id)
    return send_picture(pages[index], slot)


@views.route("/p/<token>/withdraw", methods=_FORM_METHODS)
def withdraw_participant(token: str) -> ResponseReturnValue:
    """Ask the holder of `token` to confirm, and then erase their answers."""
    participant = site.session.database.find_participant(token)
    if request.method != "POST":
        ticket = _create_ticket(token, site.session.locate_participant(participant or abort(404))[1])
        return render_template("withdraw.html", ticket=ticket, back_url=url_for(".handle_page", token=token))
    _read_ticket(token)
    # A repeated request finds nobody, and gets the same response.
    if participant:
        site.session.database.erase_participant(participant.id)
    response = redirect(url_for(".show_message", key="withdrawn"), 303)
    if request.cookies.get(_get_cookie_name()) == token:
        response.delete_cookie(_get_cookie_name(), path=request.script_root or "/")
    return response


@views.get("/monitor/<key>")
def show_progress(key: str) -> ResponseReturnValue:
    """Show the researcher's page, whose secret is `key`."""
    _require_key(key, site.session.monitor_key)
    status = compute_status(site.session)
    return render_template("monitor.html", status=status, flow=count_flow(status))


@views.get("/preview/<key>")
def list_previews(key: str) -> ResponseReturnValue:
    """List the cells that can be previewed. `key` is the preview's secret."""
    _require_key(key, site.preview_key)
    names = [describe_cell(site.session.settings, cell) for cell in site.session.cells]
    return render_template("previews.html", cell_names=names, preview_url=url_for(".list_previews", key=key))


def _list_preview_pages(key: str, run: int, index: int) -> list[Page]:
    """Return the pages of preview `run`; abort with 404 unless `key` and the page `index` are valid."""
    _require_key(key, site.preview_key)
    session = site.session
    slot, cell = divmod(run, len(session.cells))
    pages = session.protocol.list_pages(plan_trials(session.study, session.cells[cell], slot))
    return pages if index < len(pages) else abort(404)


@views.route(_PREVIEW_RULE, methods=_FORM_METHODS)
def handle_preview(key: str, run: int, index: int) -> ResponseReturnValue:
    """Show or validate page `index` of the preview `run` under `key`. All its state is in the URL."""
    pages, errors = _list_preview_pages(key, run, index), None
    if request.method == "POST":
        try:
            answer = pages[index].parse_answer(request.form)
            next_index, first = (
                site.session.protocol.find_next_index(pages, index, answer),
                answer.get(JUDGEMENT, ""),
            )
            return redirect(url_for(".handle_preview", key=key, run=run, index=next_index, first=first), 303)
        except FormError as error:
            errors = error.errors
    preview_url = url_for(".list_previews", key=key)
    first_case_index = [bool(page.trial) for page in pages].index(True)
    return render_page(
        pages,
        index,
        first=request.args.get("first") or None,
        errors=errors,
        ticket="",
        seconds_left=pages[index].time_limit,
        is_clock_running=False,
        washout_end="",
        preview_url=preview_url,
        next_run_url=f"{preview_url}/{run + len(site.session.cells)}/{first_case_index}",
    )


@views.get(f"{_PREVIEW_RULE}/picture/<int:_>/<slot>")
def send_preview_picture(key: str, run: int, index: int, _: int, slot: str) -> ResponseReturnValue:
    """Send the picture `slot` of page `index` of the preview `run` under `key`."""
    return send_picture(_list_preview_pages(key, run, index)[index], slot)
