"""Writing a study's preregistration.

Without a primary outcome, it is the AUC in a reader study, and otherwise the first on which the conditions
can be compared. The plan is first tried on simulated participants.
"""

import re
import tempfile
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import tomli_w

from studystats.analysis.advice.team import TEAM
from studystats.analysis.factorial.contrasts import PLANNED
from studystats.analysis.preregistration import format_comparison_name
from studystats.analysis.results import Results, analyse
from studystats.common.documents import to_json
from studystats.common.errors import InputError
from studystats.common.files import StrPath, check_output, is_file, write_file
from studystats.common.html.page import render_page
from studystats.common.normalization import normalize_name
from studystats.responses.specs.spec import parse_spec
from studystats.study.design.fingerprint import compute_design_fingerprint
from studystats.study.directory import Study
from studystats.study.export import build_spec
from studystats.study.preregistration import (
    PREREGISTRATION_FORMAT,
    Preregistration,
    hash_document,
    hash_record,
)
from studystats.study.session import open_session
from studystats.study.spec_format import (
    PLAN_FILE,
    PREREGISTRATION_DOCUMENT,
    PREREGISTRATION_FILE,
    read_plan,
)
from studystats.survey.simulation import simulate_study

REHEARSAL_PARTICIPANTS = 24
_MARKDOWN_CHARACTERS = re.compile(r"[\\`*_\[\]<>|#&]")


def preregister_study(
    study_directory: StrPath,
    *,
    hypotheses: Sequence[str] = (),
    primary: str | None = None,
    margins: Mapping[str, float] | None = None,
    min_seconds: float | None = None,
    participants: int | None = None,
    force: bool = False,
) -> Path:
    """Record a study's design and analysis plan, which its analyses then follow and are compared with.

    The plan is that of the study's responses.toml, if it has been edited, with the arguments added. It is
    tried on simulated participants, so that an outcome which the design cannot give is refused now.

    Args:
        study_directory: The study directory.
        hypotheses: The hypotheses in words. Without any, each planned comparison is a two-sided hypothesis.
        primary: The primary outcome; by default the analysis's main one for this design.
        margins: The equivalence or non-inferiority margin of each outcome, by name.
        min_seconds: The time below which a trial is excluded.
        participants: The planned number of participants in the analysis.
        force: Whether to replace an earlier preregistration. That is refused once anyone has enrolled.

    Returns:
        The path of the document to publish, preregistration.md.
    """
    if participants is not None and participants < 2:
        raise InputError(f"--participants must be 2 or more, not {participants}.")
    with open_session(study_directory) as session:
        study, design = session.study, build_spec(session)
        enrolled = len(session.database.list_assignments())
    record_path, document_path = study.folder / PREREGISTRATION_FILE, study.folder / PREREGISTRATION_DOCUMENT
    if is_file(record_path) and (enrolled or not force):
        fix = "It stands, since participants have enrolled" if enrolled else "Replace it with --force"
        raise InputError(f"{study.folder} is already preregistered. {fix}.")
    check_output(document_path, force=force, signature=b"# Preregistration")
    plan = _read_plan(study.folder / PLAN_FILE, design)
    additions = {
        ("analysis", "primary"): primary,
        ("analysis", "margins"): dict(margins or {}),
        ("exclude", "min_seconds"): min_seconds,
    }
    for (section, key), value in additions.items():
        if value and plan.setdefault(section, {}).setdefault(key, value) != value:
            raise InputError(
                f"{study.folder / PLAN_FILE} gives another '{key}' under [{section}]. Give it once."
            )
    results = _rehearse_plan(study, plan)
    plan.setdefault("analysis", {}).setdefault("primary", results.primary)
    readers = (results.readers.comparisons or results.readers.model_comparisons) if results.readers else []
    comparisons = [
        item
        for item in results.comparisons
        if item.family == PLANNED or (not item.exploratory and item.estimate is not None)
    ]
    fingerprint = dict(compute_design_fingerprint(study))
    record = Preregistration(
        format=PREREGISTRATION_FORMAT,
        record_hash="",
        study_hash=hash_document(fingerprint),
        registered_at=datetime.now(UTC).isoformat(timespec="seconds"),
        hypotheses=[" ".join(text.split()) for text in hypotheses if text.strip()],
        participants=participants,
        enrolled=enrolled,
        comparisons=[
            *(format_comparison_name(item) for item in readers if item.measure == results.primary),
            *(format_comparison_name(team) for team in results.team if results.primary == TEAM),
            *map(format_comparison_name, comparisons),
        ],
        plan=plan,
        design=design,
        fingerprint=fingerprint,
        design_changes=[],
    )
    record["record_hash"] = hash_record(record)
    document = render_page(
        "studystats.survey",
        PREREGISTRATION_DOCUMENT,
        record=record,
        settings=study.settings,
        cases=[case for case in study.cases.values() if case.name not in study.settings.practice_cases],
        spec=parse_spec(plan),
        scale=results.data.scale.format_description(),
        plan_text=tomli_w.dumps(plan),
        escape=lambda text: _MARKDOWN_CHARACTERS.sub(r"\\\g<0>", " ".join(str(text).split())),
    )
    write_file(document_path, document)
    write_file(record_path, to_json(record))
    return document_path


def _read_plan(path: Path, design: Mapping[str, Any]) -> dict[str, Any]:
    """Return what the spec file `path` adds to the exported `design`, with normalized section names."""
    document = read_plan(path, design)
    parse_spec(document, str(path))
    plan = {}
    for section, values in ((normalize_name(key), value) for key, value in document.items()):
        exported = design.get(section)
        if isinstance(values, dict) and isinstance(exported, dict):
            values = {key: value for key, value in values.items() if value != exported.get(key)}
        if values and section not in ("format", "title", "simulated"):
            plan[section] = values
    return plan


def _rehearse_plan(study: Study, plan: Mapping[str, Any]) -> Results:
    """Analyse simulated participants of `study` under `plan`, whose primary outcome gets a default."""
    parse_spec(plan, "The plan")
    # Exclusions and subgroups name values that simulated participants may lack.
    spec = parse_spec({key: value for key, value in plan.items() if key not in ("exclude", "subgroups")})
    with tempfile.TemporaryDirectory() as directory:
        copy = simulate_study(study.folder, Path(directory, "rehearsal"), participants=REHEARSAL_PARTICIPANTS)
        (copy / PREREGISTRATION_FILE).unlink(missing_ok=True)
        results = analyse(copy, spec)
        if results.primary:
            return results
        estimable = [item for item in results.comparisons if item.estimate is not None]
        estimable.sort(key=lambda item: not item.family.startswith("conditions"))
        outcomes = [item.outcome for item in estimable]
        if results.readers and results.readers.is_main_analysis and results.readers.auc:
            outcomes.insert(0, "auc")
        if not outcomes:
            raise InputError(f"{study.folder} has no comparison to preregister. Add a condition.")
        return analyse(copy, spec.with_overrides(primary=outcomes[0]))
