"""The design fingerprint: the parts of a study that may not change once it has responses.

Databases store it, so every key is spelled out here. Add a key only where its value is not the default,
or existing studies will no longer open.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import replace

from studystats.common.documents import to_jsonable
from studystats.study.cases import Case
from studystats.study.directory import Study
from studystats.study.forms.translation import TEXTS_FILE

MAX_VALUE_CHARACTERS = 1_500
# Absent from the fingerprint of a study that release 0.1.0 began, which keeps that release's pages.
PRESENTATION_KEY = "presentation"

type Fingerprint = Mapping[str, object]


def compute_design_fingerprint(study: Study, *, legacy: bool = False) -> Fingerprint:
    """Return the fixed parts of `study` as JSON values, by the names under which a change is reported.

    The values are the parsed ones, so comments, spacing and the table's separator may still change.
    With `legacy`, the result has no `PRESENTATION_KEY`.
    """
    settings, model = study.settings, study.settings.model
    shows_threshold_only = settings.shows_threshold and "risk" not in settings.conditions["advice"]
    optional = {
        "washout_days": settings.washout_days,
        "practice_cases": settings.practice_cases,
        "unaided_instructions": settings.unaided_instructions,
        "[model] range": model.range,
        "[model] unit": model.range and model.unit,
        "[model] tolerance": model.tolerance,
        "[labels]": settings.labels,
        "markdown": settings.markdown or None,
        **{f"{TEXTS_FILE} {key}": str(text) for key, text in study.texts.items()},
        **{
            f"[[questions]] {number} {key}": value
            for number, question in enumerate(settings.questions, 1)
            for key, value in {
                "when": None if question.when == "end" else question.when,
                "after_case": question.after_case,
                "only": question.only,
                "accept": question.accept,
                "positive": question.positive,
            }.items()
        },
    }
    return to_jsonable(
        {
            **({} if legacy else {PRESENTATION_KEY: 2}),
            **({"show_threshold": True} if shows_threshold_only else {}),
            **{key: value for key, value in optional.items() if value not in (None, "", (), {})},
            "task": settings.task,
            "seed": settings.seed,
            "cases_per_participant": settings.cases_per_participant,
            "instructions": settings.instructions,
            **{f"[conditions] {factor}": levels for factor, levels in settings.conditions.items()},
            "[conditions] within": settings.within,
            "[model] diagnoses": model.diagnoses,
            "[model] outcome": model.outcome,
            "[model] threshold": model.threshold,
            "[model] accuracy": model.accuracy,
            "[model] note": model.note,
            **({} if model.baseline is None else {"[model] baseline": model.baseline}),
            **{
                f"[[questions]] {number}": {
                    "name": question.name,
                    "text": question.text,
                    "type": question.type,
                    "choices": question.choices,
                    "range": question.range,
                    "ends": question.ends,
                    "required": question.required,
                    "reverse": question.reverse,
                }
                for number, question in enumerate(settings.questions, 1)
            },
            **{
                f"case {case.name}": _hash_row(case) if case.missing_files else _hash_case(case)
                for case in study.cases.values()
            },
        }
    )


def compute_row_hashes(study: Study) -> Fingerprint:
    """Return the cases' entries of the fingerprint, computed without their pictures and heads."""
    return {f"case {case.name}": _hash_row(case) for case in study.cases.values()}


def _hash_row(case: Case) -> str:
    material = replace(case.material, image=None, maps={}, head=None, decision_weights=None, pictures={})
    return _hash_case(replace(case, material=material))


def _hash_case(case: Case) -> str:
    material = {
        "image": case.material.image,
        "findings": case.material.findings,
        "maps": case.material.maps,
        "head": case.material.head,
        "risk": case.material.risk,
        "features": case.material.features,
        "contributions": case.material.contributions,
        "example": case.material.example,
        "similar": case.material.similar,
        "pictures": case.material.pictures,
        **({} if case.material.model_confidence is None else {"confidence": case.material.model_confidence}),
        **({"weights": case.material.decision_weights} if case.material.decision_weights else {}),
    }
    text = json.dumps(
        [case.advice, case.truth, material],
        default=lambda path: hashlib.sha256(path.read_bytes()).hexdigest(),
    )
    return hashlib.sha256(text.encode()).hexdigest()


def diff_fingerprints(stored: Fingerprint, current: Fingerprint) -> Iterator[str]:
    """Yield a message for each difference of `current` from `stored`, with the stored value of a setting."""
    for name in {**stored, **current}:
        if name not in stored:
            yield f"{name} was added"
        elif stored[name] == current.get(name):
            continue
        elif name.startswith("case "):
            yield f"{name} " + ("or one of its files was changed" if name in current else "was removed")
        else:
            yield f"{name} was {json.dumps(stored[name], ensure_ascii=False)[:MAX_VALUE_CHARACTERS]}"
