"""The images behind an evaluation: their flow, characteristics, missing labels and sample size."""

from collections.abc import Iterator
from typing import Literal

from cxrjax.evaluation.results import Evaluation, RunMetrics, Scores
from studystats.common.reports.elements import Estimate, ReportTable
from studystats.common.reports.sample import RowFlow, SampleSizeCheck, build_sample_size_table
from studystats.inference.sample_size import (
    compute_development_sizes,
    compute_validation_sizes,
    estimate_r_squared,
)

type LabelKind = Literal["classes", "findings"]
KIND_TITLES: dict[LabelKind, str] = {"classes": "Diagnosis", "findings": "Finding"}


def flatten_groups(results: Evaluation) -> dict[str, Scores]:
    """Return the subgroups of `results` by a label such as "Sex F"."""
    return {
        f"{attribute.capitalize()} {value}": scores
        for attribute, groups in results.get("groups", {}).items()
        for value, scores in groups.items()
    }


def get_flow(results: Evaluation) -> RowFlow | None:
    """Return the flow of images in `results`; None if they were stored without it."""
    return RowFlow("image", results["images"], results["exclusions"]) if "exclusions" in results else None


def count_characteristics(results: Evaluation) -> dict[str, tuple[int, int]]:
    """Return, for each subgroup and label in `results`, its images and those that it is counted among."""
    counts = {name: (group["images"], results["images"]) for name, group in flatten_groups(results).items()}
    return counts | {name: (positives, count) for name, positives, count, _ in _iter_labels(results) if count}


def _iter_labels(results: Evaluation) -> Iterator[tuple[str, int, int | None, float | None]]:
    """Yield each label's title, positives, labelled images (None if `results` lacks them) and AUROC."""
    for name, entry in results["classes"].items():
        yield f"Diagnosis: {name}", entry["positives"], results["diagnosed"], entry["auroc"]
    for name, entry in results["findings"].items():
        count = None
        if risks := results.get("risks"):
            count = risks["findings"][name]["labelled"] if name in risks["findings"] else 0
        yield f"Finding: {name}", entry["positives"], count, entry["auroc"]


def check_validation_sizes(results: Evaluation) -> list[SampleSizeCheck]:
    """Return whether `results` has enough images to measure each label that has an AUROC."""
    return [
        SampleSizeCheck(name, count, positives, compute_validation_sizes(positives / count, auroc))
        for name, positives, count, auroc in _iter_labels(results)
        if count and auroc is not None
    ]


def check_development_sizes(results: RunMetrics) -> list[SampleSizeCheck]:
    """Return whether `results` had enough images to regress each diagnosis on the findings."""
    counts, checks = results.get("training_diagnoses", {}), []
    total_count = sum(counts.values())
    for name, count in counts.items():
        if 0 < count < total_count and (auroc := results["classes"][name]["auroc"]) is not None:
            prevalence = count / total_count
            r_squared = estimate_r_squared(prevalence, auroc)
            sizes = compute_development_sizes(prevalence, r_squared, len(results["findings"]))
            checks.append(SampleSizeCheck(f"Diagnosis: {name}", total_count, count, sizes))
    return checks


def build_development_size_table(results: RunMetrics) -> ReportTable:
    """Return the table of `check_development_sizes` of `results`."""
    return build_sample_size_table(
        check_development_sizes(results),
        is_development=True,
        note=f"This is for a regression of each diagnosis on the {len(results['findings'])} findings. The "
        "criteria do not cover the network that reads the image, so they are a lower bound.",
    )


def build_sample_tables(
    results: Evaluation, training_counts: dict[str, tuple[int, int]]
) -> dict[str, ReportTable]:
    """Return the tables on the images of `results`, beside the `count_characteristics` `training_counts`."""
    image_count, flow = results["images"], get_flow(results)
    present_counts = {
        **{
            name.capitalize(): sum(group["images"] for value, group in groups.items() if value != "unknown")
            for name, groups in results.get("groups", {}).items()
        },
        **({"Diagnosis": results["diagnosed"]} if results["classes"] else {}),
        **{
            name: n for name, _, n, _ in _iter_labels(results) if name.startswith("Finding") and n is not None
        },
    }
    missing_counts = {name: image_count - count for name, count in present_counts.items()}
    training_cells = {
        name: Estimate(count / total, spec=".1%") for name, (count, total) in training_counts.items()
    }
    return {
        **({"flow": flow.build_table()} if flow else {}),
        "characteristics": ReportTable(
            "Characteristics",
            ("Characteristic", "Images", "Of", "Percentage", *["In training"] * bool(training_counts)),
            [
                (name, count, total, Estimate(count / total, spec=".1%"))
                + (training_cells.get(name),) * bool(training_counts)
                for name, (count, total) in count_characteristics(results).items()
            ],
        ),
        "missing-values": ReportTable(
            "Missing values",
            ("Column", "Missing", "Of", "Percentage"),
            [
                (name, count, image_count, Estimate(count / image_count, spec=".1%"))
                for name, count in missing_counts.items()
                if count
            ]
            or [("Any label", 0, image_count, Estimate(0, spec=".1%"))] * ("risks" in results),
            "Columns without a missing value are not listed. Labels are counted after --uncertain and "
            "--blank.",
        ),
        "sample-size": build_sample_size_table(check_validation_sizes(results), is_development=False),
    }
