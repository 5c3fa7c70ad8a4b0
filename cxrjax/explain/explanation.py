"""`explain_images`: each image's findings and diagnosis, with contributions, a counterfactual and maps.

A map is the finding's dense layer applied at each position of the last feature map (class activation
mapping). It is each position's logit above the image's mean, scaled so that the peak is the square root of
the finding's probability. So an absent finding has a faint map.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from cxrjax.data.fingerprints import stack_fingerprints
from cxrjax.data.labels import get_finding_indices
from cxrjax.explain.inputs import ImageInput, list_images
from cxrjax.explain.interventions import Floats, compute_shapley_values, find_counterfactual
from cxrjax.runs.prediction import ImagePrediction, convert_digests, predict_images
from cxrjax.runs.provenance import load_provenance
from cxrjax.runs.run import Run, load_run
from studystats.common.errors import InputError, format_count
from studystats.common.files import StrPath
from studystats.common.html.display import DisplayableResult, Frame, build_frame
from studystats.common.progress import SILENT, Progress
from studystats.common.reports.elements import format_bound
from studystats.inference.calibration import compute_sigmoid

# Findings are rounded before the diagnosis head, so that its input is exactly what every output shows.
FINDING_DECIMALS = 4
# For more images than this, `detail` defaults to false: it costs more than the network.
MAX_DETAILED_IMAGES = 20
SIMULATED_NOTICE = "This run was trained on simulated images: it says nothing about real patients."


@dataclass(frozen=True)
class HeadPrediction:
    """The diagnosis head's output for the probabilities `findings`; None for a run without diagnoses."""

    findings: dict[str, float]
    diagnosis: str | None = None
    probabilities: dict[str, float] | None = None
    present: list[str] | None = None


@dataclass(frozen=True, repr=False)
class Explanation(DisplayableResult):
    """The explanation of one image.

    Attributes:
        image: The file's name as given, with invalid characters replaced; "image N" for an array.
        path: The file's absolute path; None for an array.
        status: "ok", or the reason that there is no prediction. The attributes below are then None.
        diagnosis: The decision at the run's operating point: a class, or "none of these".
        probabilities: Of each class, given `findings` and that one of the classes is true.
        findings: The final network's probabilities, after any corrections.
        spread: The standard deviation of each finding between the folds. It needs `detail`, and two folds.
        warning: That the image is far from the training data; or why only `allow_unfamiliar` let it pass.
        uncorrected: The findings and diagnosis before the corrections, if there were any.
        baseline: The probability of `diagnosis` at the run's mean findings.
        contributions: Each finding's Shapley value. With `baseline`, they sum to that class's probability.
        counterfactual: The fewest changed findings that give another diagnosis; None if the search failed.
        maps: Each finding's class activation map, from 0 to 1, which covers the whole image.
        seen_in_training: Whether the run was trained on this image or a copy of it. None if there is no
            prediction, or the run's provenance cannot be read.
        present: The findings at or above their thresholds.
        decision_note: Why `diagnosis` is not the likeliest class; None if it is.
        pixels: The array that was given, if the image is no file.
    """

    image: str
    path: Path | None
    status: str
    diagnosis: str | None = None
    probabilities: dict[str, float] | None = None
    findings: dict[str, float] | None = None
    spread: dict[str, float] | None = None
    warning: str | None = None
    uncorrected: HeadPrediction | None = None
    baseline: float | None = None
    contributions: dict[str, float] | None = None
    counterfactual: HeadPrediction | None = None
    maps: dict[str, Floats] | None = None
    seen_in_training: bool | None = None
    present: list[str] | None = None
    decision_note: str | None = None
    pixels: np.ndarray | None = field(default=None, compare=False)

    @property
    def source(self) -> Path | np.ndarray:
        """`path`, or else `pixels`."""
        return self.path or np.asarray(self.pixels)

    def to_frame(self) -> Frame:
        """Return each finding's `probability`, `spread` and `contribution`; no row if there is no answer."""
        columns = {"probability": self.findings, "spread": self.spread, "contribution": self.contributions}
        frame = build_frame(
            {name: values or {} for name, values in columns.items()}, list(self.findings or ())
        )
        return frame.astype(float)

    def _format_headline(self) -> str:
        if self.findings is None:
            return f"{self.image}, {self.status}"
        probability = (self.probabilities or {}).get(self.diagnosis or "")
        parts = [
            self.image,
            self.diagnosis and self.diagnosis + (f" {probability:.1%}" if probability else ""),
        ]
        return f"{', '.join(filter(None, parts))}; present: {', '.join(self.present or ()) or 'no finding'}"

    def _list_notices(self) -> list[str]:
        return list(filter(None, (self.warning, self.decision_note)))


class Explanations(DisplayableResult, list[Explanation]):
    """The list `cases` of `run`, whose `labels` are the index of the input, if it had one."""

    def __init__(self, cases: Iterable[Explanation], run: Run, labels: Any = None) -> None:
        super().__init__(cases)
        self._names, self._simulated = (run.class_names, run.finding_names), run.simulated
        # By identity, so that the labels stay right if the list is sorted in place.
        self._labels, self._original = labels, tuple(self)

    def to_frame(self) -> Frame:
        """Return a row for every image, with the columns of `write_explanation_table`.

        The index is that of the input, if that was a pandas Series.
        """
        header, rows = tabulate_explanations(self, *self._names)
        positions = {id(case): position for position, case in enumerate(self._original)}
        order = [positions.get(id(case), -1) for case in self]
        index = None if self._labels is None or -1 in order else self._labels[order]
        types = {name: float if ":" in name else "str" for name in header} | {"seen_in_training": "boolean"}
        return build_frame(rows, index, header).astype(types)

    def _format_headline(self) -> str:
        refused_count = sum(case.findings is None for case in self)
        return f"{format_count(len(self), 'image')}, {refused_count:,} with no answer"

    def _list_notices(self) -> list[str]:
        return [SIMULATED_NOTICE] * self._simulated


def tabulate_explanations(
    cases: Sequence[Explanation], class_names: Sequence[str], finding_names: Sequence[str]
) -> tuple[list[str], list[list[object]]]:
    """Return a header and a row for each of `cases`, with columns for `class_names` and `finding_names`."""
    groups = [("class", "probabilities", class_names), ("finding", "findings", finding_names)] + [
        (prefix, attribute, finding_names)
        for prefix, attribute in (("spread", "spread"), ("contribution", "contributions"))
        if any(getattr(case, attribute) for case in cases)
    ]
    columns = {f"{prefix}:{name}": (attribute, name) for prefix, attribute, names in groups for name in names}
    rows: list[list[object]] = [
        [
            case.image,
            case.status,
            case.diagnosis,
            *((getattr(case, attribute) or {}).get(name) for attribute, name in columns.values()),
            case.warning,
            None if case.seen_in_training is None else int(case.seen_in_training),
            "|".join(case.present or ()),
        ]
        for case in cases
    ]
    return ["image", "status", "diagnosis", *columns, "warning", "seen_in_training", "present"], rows


def explain_images(
    run: Run | StrPath,
    images: ImageInput,
    *,
    corrections: Mapping[str, float] | None = None,
    detail: bool | None = None,
    allow_unfamiliar: bool = False,
    progress: Progress = SILENT,
) -> Explanations:
    """Return a list with one explanation for each image. Its `to_frame` gives them as a DataFrame.

    Args:
        run: A run directory, or the loaded run.
        images: Image files, and directories to search recursively; or arrays of [height, width] or [height,
            width, channels], with bone bright, at any size and range. Several may be a stack or a Series.
        corrections: Probabilities, by finding name, that replace the model's in every image.
        detail: Whether to compute contributions, counterfactuals, maps and `spread`. By default, for up to 20
            images.
        allow_unfamiliar: Explain out-of-distribution images too, with a `warning`.
        progress: Receives messages and, for more than 20 images, the count done.
    """
    files, labels = list_images(images, progress)
    run = run if isinstance(run, Run) else load_run(run)
    overrides = _resolve_corrections(corrections or {}, run.finding_names)
    is_many = len(files) > MAX_DETAILED_IMAGES
    if is_many and detail is None:
        progress.log_message(
            f"With more than {MAX_DETAILED_IMAGES} images, contributions and maps need --detail."
        )
    detail = not is_many if detail is None else detail
    predictions = predict_images(
        run,
        files,
        allow_unfamiliar=allow_unfamiliar,
        run_folds=detail,
        progress=progress if is_many else SILENT,
    )
    cases, digests, fingerprints = [], [], []
    for number, (prediction, file) in enumerate(zip(predictions, files, strict=True), 1):
        case = _create_explanation(file, number, prediction.status)
        cases.append(_explain_image(run, case, prediction, overrides, detail=detail))
        digests.append(prediction.digest)
        fingerprints.append(prediction.fingerprint)
    try:
        provenance = load_provenance(run.path)
    except (InputError, OSError):
        # The model file is shared without the provenance, which names patients.
        progress.log_message("The run's provenance cannot be read, so training images are not recognised.")
        return Explanations(cases, run, labels)
    run_digests = convert_digests(digests, files, run.backbone.image_size, provenance.data_version)
    is_trained = provenance.has_trained_on(run_digests, stack_fingerprints(fingerprints))
    cases = [
        replace(case, seen_in_training=is_seen) if case.findings else case
        for case, is_seen in zip(cases, is_trained.tolist(), strict=True)
    ]
    return Explanations(cases, run, labels)


def compute_activation_maps(logits: Floats) -> Floats:
    """Convert `logits` [height, width, findings] to maps [findings, height, width] from 0 to 1.

    A class activation map (Zhou et al., 2016) is each position's excess over the mean logit, scaled so that
    its maximum is the square root of the finding's probability: an absent finding then has a faint map.
    """
    mean = logits.mean(axis=(0, 1), dtype=float)
    excess = (logits - mean).clip(0)
    maps = excess / np.maximum(excess.max(axis=(0, 1)), 1e-6) * np.sqrt(compute_sigmoid(mean))
    return np.moveaxis(maps, 2, 0)


def _resolve_corrections(corrections: Mapping[str, float], finding_names: Sequence[str]) -> dict[int, float]:
    """Validate `corrections`, and key them by index into `finding_names`."""
    indices = get_finding_indices(list(corrections), finding_names, "this run")
    for name, value in corrections.items():
        if not 0 <= value <= 1:
            raise InputError(f"'{name}' must be set to a probability from 0 to 1, not {value:g}.")
    return dict(zip(indices, map(float, corrections.values()), strict=True))


def _create_explanation(image: Path | np.ndarray, number: int, status: str) -> Explanation:
    """Return the explanation of `image`, whose position from 1 is `number`, with only its `status`."""
    if isinstance(image, np.ndarray):
        return Explanation(f"image {number}", None, status, pixels=image)
    # A name from another system's archive may contain surrogate escapes, which cannot be printed.
    return Explanation(str(image).encode(errors="replace").decode(), image.absolute(), status)


def _explain_image(
    run: Run, case: Explanation, prediction: ImagePrediction, overrides: dict[int, float], *, detail: bool
) -> Explanation:
    if prediction.findings is None or prediction.maps is None:
        return case
    uncorrected = prediction.findings.mean(axis=0).round(FINDING_DECIMALS)
    findings = np.array([overrides.get(index, value) for index, value in enumerate(uncorrected)])
    head = _apply_head(run, findings)
    spread = None if prediction.spread is None else prediction.spread.round(FINDING_DECIMALS)
    case = replace(
        case,
        diagnosis=head.diagnosis,
        probabilities=head.probabilities,
        findings=head.findings,
        present=head.present,
        decision_note=_describe_decision(run, head),
        spread=None if spread is None else _zip_names(run.finding_names, spread),
        warning=prediction.warning,
        uncorrected=_apply_head(run, uncorrected) if overrides else None,
    )
    if not detail:
        return case
    maps = compute_activation_maps(prediction.maps.mean(axis=0, dtype=float)).round(3)
    case = replace(case, maps=dict(zip(run.finding_names, maps, strict=True)))
    return _add_interventions(run, case, findings, head.diagnosis) if head.diagnosis else case


def _add_interventions(run: Run, case: Explanation, findings: Floats, diagnosis: str) -> Explanation:
    """Return `case` with its `baseline`, `contributions` and `counterfactual`."""
    baseline, class_index = np.asarray(run.typical_findings, float), run.outcome_names.index(diagnosis)
    rule = run.get_rule()
    diagnose = run.diagnose if diagnosis in run.class_names else run.compute_outcomes
    if (
        changed := find_counterfactual(lambda x: rule.score_outcomes(run.compute_outcomes(x)), findings)
    ) is not None:
        triples = zip(run.finding_names, findings, changed.tolist(), strict=True)
        changes = {name: new for name, old, new in triples if new != old}
        case = replace(case, counterfactual=replace(_apply_head(run, changed), findings=changes))
    contributions = compute_shapley_values(diagnose, findings, baseline)[:, class_index]
    return replace(
        case,
        baseline=float(diagnose(baseline)[class_index]),
        contributions=_zip_names(run.finding_names, contributions),
    )


def _apply_head(run: Run, findings: Floats) -> HeadPrediction:
    _, present, classes, diagnoses = run.make_decisions(findings[None])
    return HeadPrediction(
        _zip_names(run.finding_names, findings),
        run.outcome_names[diagnoses[0]] if run.class_names else None,
        _zip_names(run.class_names, classes[0]) or None,
        list(compress(run.finding_names, present[0])),
    )


def _describe_decision(run: Run, head: HeadPrediction) -> str | None:
    if not head.probabilities:
        return None
    if head.diagnosis not in head.probabilities:
        return "The findings fit none of the diagnoses. The probabilities assume that one applies."
    likeliest = max(head.probabilities, key=head.probabilities.__getitem__)
    if likeliest == head.diagnosis:
        return None
    rule = run.get_rule()
    weights = _zip_names(run.class_names, rule.weights[: len(run.class_names)])
    ratio = format_bound(weights[head.diagnosis] / weights[likeliest], ".2f")
    return (
        f"The likeliest is {likeliest}, but the decision weights each probability, and that of "
        f"{head.diagnosis} counts {ratio} times as much. {rule.description}"
    )


def _zip_names(names: Sequence[str], values: Floats) -> dict[str, float]:
    return dict(zip(names, values.tolist(), strict=True))
