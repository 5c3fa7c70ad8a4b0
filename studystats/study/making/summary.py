"""What the commands that make a study print."""

from collections import Counter

from studystats.study.directory import SETTINGS_FILE, Study
from studystats.study.making.selection import (
    TRUTH,
    Candidate,
    CandidateGroup,
    count_incorrect_advice,
    group_candidates,
)
from studystats.study.tasks.contact_sheet import CONTACT_SHEET


def _count_predictions(study: Study, correct: bool) -> dict[str, int]:
    """Count by class the predictions in `study` whose correctness equals `correct`."""
    counts = Counter(group.advice for group in _group_cases(study) if group.correct == correct)
    return dict(sorted(counts.items()))


def _group_cases(study: Study) -> list[CandidateGroup]:
    candidates = [Candidate(case.name, case.advice, case.truth) for case in study.cases.values()]
    return group_candidates(candidates, study.settings.model.tolerance)


def summarize_study(study: Study) -> dict[str, object]:
    """Return the object that the study makers print for `study` with --json."""
    return {
        "study": study.folder,
        "task": study.settings.task,
        "cases": len(study.cases),
        "correct": _count_predictions(study, correct=True),
        "incorrect": _count_predictions(study, correct=False),
        "incorrect_by_truth": {
            level: {"incorrect": incorrect, "cases": total}
            for level, (incorrect, total) in count_incorrect_advice(_group_cases(study))[TRUTH].items()
        },
        "cases_per_participant": study.settings.cases_per_participant,
        "real_patients": study.settings.real_patients,
    }


def describe_study(study: Study) -> str:
    """Return the text that the study makers print: the content of `study`, and the next steps."""
    directory, per_participant = study.folder, study.settings.cases_per_participant
    lines = [f"Wrote {directory}: {len(study.cases)} cases, {per_participant} for each participant."]
    for word, correct in (("correct", True), ("incorrect", False)):
        counts = _count_predictions(study, correct)
        listing = ", ".join(f"{count} {advice}" for advice, count in counts.items())
        detail = (
            f"predicted: {listing}" if counts else f"so the study cannot measure reliance on {word} advice"
        )
        lines.append(f"  {sum(counts.values()):>3} {word:<9}  {detail}")
    levels = count_incorrect_advice(_group_cases(study))[TRUTH].items()
    listing = ", ".join(f"{incorrect} of {total} {level}" for level, (incorrect, total) in levels)
    lines.append(f"  Incorrect advice by truth: {listing}")
    steps = [
        f"Check the cases in {directory / CONTACT_SHEET}",
        f"Edit the consent text and the conditions in {directory / SETTINGS_FILE}",
        f"Preview it: study-run serve {directory}",
    ]
    if not study.may_be_shared:
        steps.append("These are real patients: once sharing them is approved, set sharing_approved = true")
    return "\n".join([*lines, "Next:", *(f"  {number}. {step}" for number, step in enumerate(steps, 1))])
