"""Rendering a page and its pictures. Templates never get a case, so only feedback can hold a truth."""

import functools
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import cast

import itsdangerous
from flask import Response, abort, current_app, get_template_attribute, render_template, request, send_file
from markupsafe import Markup
from werkzeug.local import LocalProxy

from studystats.common.html.pictures import encode_picture
from studystats.study.forms.texts import format_text
from studystats.study.protocol import (
    BLOCK,
    FEEDBACK,
    FINAL,
    FIRST,
    INELIGIBLE,
    INSTRUCTIONS,
    QUESTION_KINDS,
    Page,
)
from studystats.study.sections.factors import get_time_limit, get_timing, is_aided
from studystats.study.sections.levels import AFTER_ANSWER, ON_REQUEST, WITH_CASE
from studystats.study.session import StudySession
from studystats.study.settings import DIAGNOSIS
from studystats.survey.timing import PageTimer

# The kinds of page whose template has another name.
_TEMPLATES = {FIRST: "case", FINAL: "case", INELIGIBLE: "done"} | dict.fromkeys(
    (*QUESTION_KINDS, BLOCK), "questions"
)


class Site:
    """The state of the app that serves `session`, and its preview under `preview_key`."""

    def __init__(self, session: StudySession, preview_key: str) -> None:
        self.session, self.preview_key = session, preview_key
        self.tickets = itsdangerous.URLSafeSerializer(session.secret, salt="form")
        self.timer = PageTimer(session.clock())
        cases = session.study.cases
        paths = {
            path
            for material in (case.material for case in cases.values())
            for path in (material.image, *material.maps.values(), *material.pictures.values())
        }
        # Re-encoding drops the files' metadata.
        self.pictures = {path: encode_picture(path) for path in paths if isinstance(path, Path)}
        # Serializing a head's weights takes longer than rendering the rest of its page.
        self.render_head = functools.cache(
            lambda name: get_template_attribute("reader.html", "render_heads")(
                [cases[name].material.head], cases[name].material.decision_weights
            )
        )


site = cast(Site, LocalProxy(lambda: current_app.extensions["study"]))


def render_page(
    pages: Sequence[Page],
    index: int,
    *,
    first: object = None,
    errors: Mapping[str, str] | None = None,
    **variables: object,
) -> tuple[str, int]:
    """Return the HTML and the status of one page of the protocol.

    Args:
        pages: The participant's pages.
        index: The position in `pages` of the one to render.
        first: The latest judgement of the page's case, if there is one.
        errors: The messages for the submitted form, which is then shown again.
        **variables: Further template variables, among them the form's `ticket`.
    """
    session, page, path = site.session, pages[index], request.path.rstrip("/")
    task, case_pages = session.protocol.task, [page for page in pages if page.case_levels]
    aided_levels = [levels for page in case_pages if (levels := page.case_levels) and is_aided(levels)]
    variables |= {
        "page": page,
        "page_index": index,
        "errors": errors or {},
        "form": request.form if errors else {},
        "link": (session.settings.url or request.url_root.rstrip("/")) + path,
        "has_advice": bool(aided_levels),
        "accuracy": session.settings.model.accuracy
        if aided_levels and aided_levels[0]["accuracy"] == "told"
        else "",
        "threshold": task.shown_threshold,
        "has_pictures": bool(site.pictures),
    }
    if page.kind == INSTRUCTIONS:
        variables["advice_procedure"] = _describe_procedure(case_pages)
    if page.trial:
        case, levels = session.study.cases[page.trial.case], page.trial.levels
        urls = {slot: f"{request.script_root}{path}/picture/{index}/{slot}" for slot in list_pictures(page)}
        variables["progress"] = (sum(bool(page.case_levels) for page in pages[:index]), len(case_pages))
        variables["time_limit"] = get_time_limit(levels)
        if page.case_levels:
            variables |= task.describe_patient(case, urls)
        if page.kind == FINAL:
            variables["head"] = site.render_head(case.name) if case.material.head else ""
            variables |= task.describe_advice(case, levels, first) | task.describe_confidence(case, levels)
        if page.kind == FEEDBACK:
            variables["answer"] = "" if first is None else task.format_judgement(first)
            variables["feedback"] = task.format_feedback(case)
    return render_template(
        f"{_TEMPLATES.get(page.kind, page.kind)}.html", **variables
    ), 422 if errors else 200


def _describe_procedure(case_pages: Sequence[Page]) -> str:
    """Return the sentences that say when the advice comes on one participant's `case_pages`."""
    after = "after_diagnosis" if site.session.settings.task == DIAGNOSIS else "after_estimate"
    keys = {None: "unaided", WITH_CASE: "with", ON_REQUEST: "request", AFTER_ANSWER: after}
    timings = {get_timing(levels) for page in case_pages if (levels := page.case_levels)}
    texts = [format_text(f"instructions.{key}") for timing, key in keys.items() if timing in timings]
    if len(texts) > 1:
        texts = [format_text("instructions.some_cases", procedure=text) for text in texts]
    return "\n\n".join(texts)


def render_prose(text: str) -> Markup:
    """Return the researcher's `text` as HTML: from Markdown if the study says so, or else as paragraphs."""
    if site.session.settings.markdown:
        return _render_markdown(text)
    return Markup().join(map(Markup('<p class="prose">{}</p>').format, re.split(r"\n\s*\n", text)))


@functools.cache
def _render_markdown(text: str) -> Markup:
    from markdown_it import MarkdownIt

    # This preset escapes HTML, and drops links to scripts. A picture from another site would be blocked.
    # Indentation in study.toml is layout, and must not start a code block.
    parser = MarkdownIt("js-default").disable(["image", "code"])
    tokens = parser.parse(text)
    for token in tokens:
        if token.type in ("heading_open", "heading_close"):
            # The page's own heading is the only <h1>.
            token.tag = f"h{max(int(token.tag[1]), 2)}"
        for link in (child for child in token.children or () if child.type == "link_open"):
            link.attrs |= {"target": "_blank", "rel": "noreferrer"}
    return Markup(parser.renderer.render(tokens, parser.options, {}))


def send_picture(page: Page, slot: str) -> Response:
    """Return the picture `slot` of `page`; abort with 404 if the page does not show it."""
    content = site.pictures[list_pictures(page).get(slot) or abort(404)]
    # The server sends a file object as it is, whereas it copies large bytes to a temporary file.
    response = send_file(io.BytesIO(content), "image/png", conditional=False)
    response.headers["Cache-Control"] = "no-store"
    return response


def list_pictures(page: Page) -> dict[str, Path]:
    """Return the pictures on `page`, by the slot that names each in its URL."""
    if not (page.trial and page.case_levels):
        return {}
    task = site.session.protocol.task
    return task.list_pictures(task.study.cases[page.trial.case], page.trial.levels, final=page.kind == FINAL)
