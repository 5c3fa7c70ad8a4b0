"""Explanations as JSON, as a CSV table and as an HTML page."""

from collections.abc import Sequence

from cxrjax.data.images import decode_for_display
from cxrjax.evaluation.chance import read_chance_warning
from cxrjax.explain.explanation import SIMULATED_NOTICE, Explanation, tabulate_explanations
from cxrjax.explain.interventions import MAX_EXACT_FINDINGS, sample_permutations
from cxrjax.explain.text import SEEN_NOTICE, describe_counterfactual
from cxrjax.runs.run import Run
from studystats.common.documents import to_jsonable
from studystats.common.errors import InputError
from studystats.common.files import StrPath, write_file
from studystats.common.tables import write_table

CSV_SIGNATURE = b"image,status,diagnosis,"
# Each case adds up to 1 MB to a page.
MAX_PAGE_CASES = 200
# The attributes of `Explanation` that are documented keys of `cxr-explain --json`.
_JSON_KEYS = (
    "image", "status", "diagnosis", "probabilities", "findings", "spread", "warning", "uncorrected",
    "baseline", "contributions", "counterfactual", "seen_in_training", "present", "decision_note",
)  # fmt: skip


def to_json_document(run: Run, cases: Sequence[Explanation], *, maps: bool = False) -> dict[str, object]:
    """Return the output of `cxr-explain --json` for `cases` of `run`, with their maps if `maps`."""
    keys = (*_JSON_KEYS, "maps") if maps else _JSON_KEYS
    rule = run.get_rule()
    return {
        "simulated": run.simulated,
        "decision": rule.description,
        "thresholds": dict(zip(run.finding_names, rule.thresholds.tolist(), strict=True)),
        "exact_contributions": len(run.finding_names) <= MAX_EXACT_FINDINGS,
        "cases": [{key: getattr(case, key) for key in keys} for case in cases],
    }


def write_explanation_table(run: Run, cases: Sequence[Explanation], path: StrPath) -> None:
    """Write a CSV table with a row for each image, and columns for each class and finding.

    Args:
        run: The run that produced `cases`.
        cases: The result of `explain_images`.
        path: The file to write or replace. Only its owner can read it, since it names the images.
    """
    write_table(path, *tabulate_explanations(cases, run.class_names, run.finding_names), private=True)


def check_page_size(case_count: int) -> None:
    """Raise `InputError` if `case_count` exceeds `MAX_PAGE_CASES`."""
    if case_count > MAX_PAGE_CASES:
        raise InputError(
            f"A page holds up to {MAX_PAGE_CASES} images, not {case_count:,}. Name fewer, or use --csv."
        )


def write_explanation_page(
    run: Run, cases: Sequence[Explanation], path: StrPath, *, show_names: bool = False
) -> None:
    """Write a self-contained page that recomputes the diagnosis and its Shapley values as findings change.

    It is the interface of Rong et al. (2022), Figure 2.

    Args:
        run: The run that produced `cases`.
        cases: The result of `explain_images`, at most 200. Their image files are read again.
        path: The file to write or replace. Only its owner can read it, since it has the pixels.
        show_names: Title each case with its path, which may name a patient, rather than with its number.
    """
    from studystats.common.html.page import render_page
    from studystats.common.html.pictures import to_data_uri

    check_page_size(len(cases))
    is_exact = len(run.finding_names) <= MAX_EXACT_FINDINGS
    permutations = [] if is_exact else sample_permutations(len(run.finding_names))
    page = render_page(
        "cxrjax",
        "explanation.html",
        run=run,
        cases=cases,
        show_names=show_names,
        heads=to_jsonable(run.ensemble_heads),
        rule=run.get_rule(),
        simulated_notice=SIMULATED_NOTICE,
        chance_warning=read_chance_warning(run.path),
        seen_notice=SEEN_NOTICE,
        encode_radiograph=lambda case: to_data_uri(decode_for_display(case.source)),
        encode_maps=lambda case: {name: to_data_uri(values) for name, values in (case.maps or {}).items()},
        describe_counterfactual=describe_counterfactual,
        is_exact=is_exact,
        shapley=to_jsonable({"typical": run.typical_findings, "permutations": permutations}),
        map_size=run.backbone.get_input_shape(len(run.backbone.layer_names) - 1)[0],
    )
    write_file(path, page, private=True)
