"""`make_study`: converts a run's held-out predictions into the cases of a reader study."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cxrjax.data.dataset import NO_DIAGNOSIS, Dataset
from cxrjax.data.eligibility import flag_eligible_images
from cxrjax.data.images import ImageError, decode_for_display, decode_image
from cxrjax.data.load import load_dataset
from cxrjax.data.store import compute_image_digest
from cxrjax.evaluation.chance import read_chance_warning
from cxrjax.explain.explanation import FINDING_DECIMALS, compute_activation_maps
from cxrjax.runs.provenance import Provenance, load_provenance, read_held_out_findings
from cxrjax.runs.run import Run, load_run
from studystats.common.errors import InputError
from studystats.common.files import StrPath
from studystats.common.html.pictures import MAX_SIDE
from studystats.common.normalization import normalize_name
from studystats.common.progress import SILENT, Progress
from studystats.common.tables import FIRST_SHEET, TableSource, describe_ineligible_rows
from studystats.common.tables.eligibility import parse_condition
from studystats.study.cases import Material
from studystats.study.directory import Study
from studystats.study.making.selection import Candidate
from studystats.study.making.settings_file import StudyTexts
from studystats.study.making.writer import DEFAULT_OPTIONS, StudyOptions, check_study_output, write_study
from studystats.study.settings import Model

# A higher age is rare enough to identify a patient.
MAX_SHOWN_AGE = 90
ADULT_AGE = 18
TEXTS = StudyTexts(
    title="Reading chest X-rays with decision support",
    image_noun="X-ray",
    roles=("Radiologist", "Radiology trainee", "Other physician", "Radiographer", "Other"),
)


def make_study(
    run: Run | StrPath,
    out: StrPath,
    options: StudyOptions = DEFAULT_OPTIONS,
    *,
    data: TableSource | Dataset | None = None,
    show: Sequence[str] = (),
    where: Sequence[str] = (),
    progress: Progress = SILENT,
) -> Study:
    """Write a study of the run's held-out images, each predicted by the fold that held out its patient.

    Args:
        run: A run directory, or the loaded run. It must predict diagnoses.
        out: The study directory to write.
        options: The preset, and how the cases are selected.
        data: The run's training data, if they have moved or were built in Python. A DataFrame that was
            read with options needs `load_dataset` with the same options.
        show: The attributes to show beside each image: any of `age`, `sex` and `view`.
        where: The conditions of eligibility, on those attributes, `diagnosis` or a finding. Unless one names
            `age`, or `options` list the cases, children are excluded if most patients are adults.
        progress: Receives the counts of excluded images, and warnings about the selected ones.
    """
    check_study_output(out, options)
    run = run if isinstance(run, Run) else load_run(run)
    if not run.class_names:
        raise InputError(
            f"{run.path} predicts findings alone, and a study asks about diagnoses. "
            "Train on data with diagnoses, or with --proxy-diagnosis."
        )
    provenance = load_provenance(run.path)
    dataset = _reload_dataset(provenance, data)
    is_eligible, eligibility = _apply_eligibility(dataset, where, progress, has_list=bool(options.include))
    dataset = replace(dataset, diagnoses=np.where(is_eligible, dataset.diagnoses, NO_DIAGNOSIS))
    if missing := [name for name in show if name not in dataset.attributes]:
        raise InputError(
            f"--show names {', '.join(missing)}, which the data set '{dataset.name}' does not have. "
            f"It has: {', '.join(dataset.attributes) or 'none of age, sex and view'}."
        )
    findings = read_held_out_findings(run, provenance).round(FINDING_DECIMALS)
    if (len(dataset), dataset.class_names) != (len(provenance.digests), run.class_names):
        raise InputError(f"The data set '{dataset.name}' has changed since {run.path} was trained on it.")
    decisions = run.make_decisions(findings, provenance.folds)
    predictions = decisions.diagnoses
    labels = dataset.diagnoses[provenance.rows]
    accuracy = float(np.mean((predictions == labels)[labels >= 0])) if (labels >= 0).any() else 0.0
    # "None of these" is no advice that a reader could agree with.
    is_usable = (labels >= 0) & (predictions < len(run.class_names))
    rows, folds, findings = provenance.rows[is_usable], provenance.folds[is_usable], findings[is_usable]
    predictions, labels = predictions[is_usable], labels[is_usable]
    probabilities = decisions.classes[is_usable]
    candidates = [
        Candidate(
            dataset.images[row],
            run.class_names[prediction],
            run.class_names[label],
            str(dataset.patients[row]),
            {"view": str(dataset.attributes["view"][row])} if "view" in dataset.attributes else {},
        )
        for row, prediction, label in zip(rows, predictions, labels, strict=True)
    ]

    def build_materials(indices: list[int]) -> Iterator[Material]:
        selected = dataset.select(rows[indices])
        pixels = _decode_and_verify(selected, provenance.digests[rows[indices]], run.backbone.image_size)
        logits = run.predict_folds(pixels).maps
        for case, index in enumerate(indices):
            yield Material(
                image=decode_for_display(selected.source[case], MAX_SIDE),
                findings=dict(zip(run.finding_names, findings[index].tolist(), strict=True)),
                maps=dict(
                    zip(run.finding_names, compute_activation_maps(logits[folds[index], case]), strict=True)
                ),
                model_confidence=round(100 * float(probabilities[index, predictions[index]])),
                head=run.heads[folds[index]],
                decision_weights=run.get_rule(folds[index]).weights.tolist(),
                features={
                    name.capitalize(): _format_attribute(selected.attributes[name][case]) for name in show
                },
            )

    if warning := read_chance_warning(run.path):
        progress.log_message(f"{warning} The study records this, and does not tell participants.")
    description = Model(
        diagnoses=run.class_names,
        accuracy=f"On patients new to it, the model's diagnosis was right in {accuracy:.0%} of cases.",
        note="The images are simulated." if run.simulated else "",
        researcher_note=warning,
        advice_accuracy=accuracy,
    )
    return write_study(
        out,
        description,
        candidates,
        build_materials,
        simulated=run.simulated,
        options=options,
        texts=replace(TEXTS, eligibility=eligibility),
        progress=progress,
    )


def _apply_eligibility(
    dataset: Dataset, where: Sequence[str], progress: Progress, *, has_list: bool
) -> tuple[NDArray[np.bool_], Sequence[str]]:
    """Return the mask of the eligible images and its conditions, which are `where` and the default on age."""
    is_eligible = flag_eligible_images(dataset, where)
    if where:
        progress.log_message(describe_ineligible_rows(is_eligible, where))
    ages = dataset.attributes.get("age", np.full(len(dataset), np.nan))
    is_child = is_eligible & (ages < ADULT_AGE)
    has_age_condition = any(normalize_name(parse_condition(text).column) == "age" for text in where)
    if has_list or has_age_condition or not 0 < is_child.sum() < is_eligible.sum() / 2:
        return is_eligible, where
    progress.log_message(f"Left out {is_child.sum():,} images of children; --where 'age>=0' keeps them.")
    return is_eligible & ~is_child, [*where, f"not known to be under {ADULT_AGE}"]


def _format_attribute(value: float | str) -> str:
    """Return the text `value`, or the age `value` in whole years. Ages from `MAX_SHOWN_AGE` are pooled."""
    if isinstance(value, str):
        return str(value)
    if np.isnan(value):
        return ""
    return f"{MAX_SHOWN_AGE} years or older" if value >= MAX_SHOWN_AGE else f"{int(value)} years"


def _reload_dataset(provenance: Provenance, data: TableSource | Dataset | None) -> Dataset:
    """Open the data of `provenance` as the run did; from `data` if that is given."""
    if isinstance(data, Dataset):
        return replace(data, version=provenance.data_version)
    if provenance.data is None and data is None:
        raise InputError("This run's data were built in Python. Pass them to make_study as data.")
    # Release 0.1.0 stored neither of these, and read every row of the first sheet.
    arguments: dict[str, Any] = {"sheet": FIRST_SHEET, "hidden_rows": "include", **(provenance.data or {})}
    if data is not None:
        arguments["data"] = data
    try:
        dataset = load_dataset(**arguments, version=provenance.data_version)
    except InputError as error:
        hint = "" if data is not None else " If the run's data have moved, give their new path with --data."
        raise InputError(error.message + hint, error.problems) from error
    dataset.check()
    return dataset


def _decode_and_verify(dataset: Dataset, digests: NDArray[np.str_], image_size: int) -> NDArray[np.uint8]:
    """Decode every image of `dataset`. Raise `InputError` unless they match the run's `digests`."""
    pixels, problems = [], []
    for row, name in enumerate(dataset.images):
        try:
            pixels.append(decode_image(dataset.source[row], image_size, version=dataset.version))
            if compute_image_digest(pixels[-1]) != digests[row]:
                raise ImageError("not the image that was in this row during training")
        except ImageError as error:
            problems.append(f"{name}: {error}")
    if problems:
        raise InputError("The run's data have changed. Restore them, or train again:", problems)
    return np.stack(pixels)
