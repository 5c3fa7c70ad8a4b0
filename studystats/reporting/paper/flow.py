"""The flow of participants and trials, from the table to the main outcome."""

from studystats.analysis.outcomes import get_outcome
from studystats.analysis.results import Results
from studystats.common.errors import format_count
from studystats.common.reports.flow import FlowStep
from studystats.reporting.wording import format_study_size


def list_flow_steps(results: Results) -> list[FlowStep]:
    """Return the boxes of the flow diagram of `results`, from top to bottom."""
    data, design = results.data, results.design
    participant_count = data.participants + sum(design.lost_participants.values())
    steps = [
        FlowStep(
            "In the table",
            [f"{format_count(participant_count, 'participant')}, {format_count(data.rows, 'row')}"],
        )
    ]
    for reason, count in data.dropped.items():
        lost = design.lost_participants.get(reason, 0)
        lines = [
            f"{count:,} {reason}",
            *[f"{format_count(lost, 'participant')} left without a trial"] * bool(lost),
        ]
        steps.append(FlowStep("Excluded", lines, is_exclusion=True))
    levels = [
        f"{factor.name} = {level.name}: {format_count(level.participants, 'participant')}, "
        f"{format_count(level.trials, 'trial')}"
        for factor in design.factors
        for level in factor.levels
    ]
    steps.append(FlowStep("Analysed", [format_study_size(results), *levels]))
    if results.main and design.main_trials is not None:
        unit = "block" if results.variables.outcomes[results.main].outcome.per_block else "trial"
        if unit == "trial" and (count := data.trials - design.main_trials):
            steps.append(
                FlowStep("Without a value", [f"{format_count(count, unit)}: missing or not defined"], True)
            )
        title = f"{'Primary' if results.primary == results.main else 'Main'} outcome"
        steps.append(
            FlowStep(title, [f"{get_outcome(results.main).label}: {format_count(design.main_trials, unit)}"])
        )
    return steps
