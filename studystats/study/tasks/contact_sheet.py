"""The contact sheet: every case under every condition, rendered by the participants' own templates."""

from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from markupsafe import Markup

from studystats.common.files import write_file
from studystats.common.html.page import render_page
from studystats.common.html.pictures import to_data_uri
from studystats.common.html.texts import use_translation
from studystats.study.cases import Case
from studystats.study.forms.texts import format_text
from studystats.study.tasks.base import Task

CONTACT_SHEET = "contact-sheet.html"


def write_contact_sheet(task: Task) -> None:
    """Write the contact sheet into the directory of `task.study`."""
    study = task.study
    # The cases of one fold share a head, which is too large to repeat.
    heads = {id(head): case.material for case in study.cases.values() if (head := case.material.head)}
    references = {
        key: Markup("<span data-heads-index={}></span>").format(index) for index, key in enumerate(heads)
    }
    with use_translation(study.texts):
        stimuli = [
            (case, list(_render_stimuli(task, case, references.get(id(case.material.head), ""))))
            for case in study.cases.values()
        ]
    sheet = render_page(
        "studystats.study",
        CONTACT_SHEET,
        stimuli=stimuli,
        heads=heads.values(),
        researcher_note=study.settings.model.researcher_note,
    )
    write_file(study.folder / CONTACT_SHEET, sheet)


def _render_stimuli(task: Task, case: Case, head_reference: str) -> Iterator[tuple[str, str | None, Markup]]:
    """Yield the label, the image's URL and the page with the advice, for each condition of `case`."""
    settings = task.settings
    # These change whether and when the page with the advice comes, and nothing on it.
    procedural = ("first_diagnosis", "assistance", "timing", "time_limit")
    factors = [factor for factor in settings.conditions if factor not in procedural]

    def get_url(slot: str, path: Path) -> str:
        # A page that was opened from a file may not read another file's pixels, as a map's overlay must.
        is_map = slot.startswith("map-")
        return to_data_uri(path) if is_map else quote(path.relative_to(task.study.folder).as_posix())

    for levels in settings.combine_levels(factors):
        pictures = task.list_pictures(case, levels, final=True)
        urls = {slot: get_url(slot, path) for slot, path in pictures.items()}
        content = render_page(
            "studystats.study",
            f"{settings.task}.html",
            settings=settings,
            format_text=format_text,
            page={"kind": "final", "fields": task.list_final_fields(case, levels)},
            form={},
            threshold=task.shown_threshold,
            accuracy=settings.model.accuracy if levels["accuracy"] == "told" else "",
            **{"head": head_reference} | task.describe_confidence(case, levels),
            **task.describe_patient(case, urls),
            **task.describe_advice(case, levels, None),
        )
        label = ", ".join(f"{factor} {level}" for factor, level in levels.items())
        yield label, urls.get("image"), Markup(content)
