"""The items of TRIPOD+AI (Collins et al., BMJ 385:e078378, 2024), in our own words."""

from collections.abc import Mapping
from typing import NamedTuple

from studystats.common.reports.elements import ReportContent, ReportFigure, ReportTable


class Item(NamedTuple):
    """An item's `topic`, and the `task` that it sets an author. Our answer may settle that task."""

    topic: str
    task: str
    is_settled_by_answer: bool = False


ITEMS = {
    "1": Item("Title", "Name the outcome, the population, and whether a model is built or tested."),
    "2": Item("Abstract", "Follow the guideline's separate checklist for abstracts."),
    "3a": Item("Background", "Give the clinical problem, and the models that exist."),
    "3b": Item("Intended use", "Say who would use the model, on whom, and for which decision."),
    "3c": Item("Inequalities", "Say what is known of unequal health between social groups."),
    "4": Item("Objectives", "State the aims."),
    "5a": Item("Data source", "Say how the data arose, why you chose them, and whom they represent."),
    "5b": Item("Dates", "Give the periods of recruitment and follow-up."),
    "6a": Item("Setting", "Give the level of care, and the centres."),
    "6b": Item("Eligibility", "Give the criteria that applied before the table was made."),
    "6c": Item("Treatments", "Say which were given, and how you allowed for them."),
    "7": Item("Data preparation", "Add any cleaning that you did, and whether it differed by group."),
    "8a": Item("Outcome", "Say how and when it was established, and whether alike in all groups."),
    "8b": Item("Outcome assessors", "If the outcome is a judgement, say whose."),
    "8c": Item("Blinding", "Say what the outcome's assessors could see."),
    "9a": Item("Choice of predictors", "Say why these were the candidates."),
    "9b": Item("Predictors", "Say how and when each was measured, and whether blind to the outcome."),
    "9c": Item("Predictor assessors", "If a predictor is a judgement, say whose."),
    "10": Item("Sample size", "Say what decided the size, and give any calculation made in advance."),
    "11": Item("Missing data", "Say what was done about missing values.", True),
    "12a": Item("Use of the data", "Say how the data were divided.", True),
    "12b": Item("Handling of predictors", "Give their coding and scaling.", True),
    "12c": Item("Model building", "Say why you chose this kind of model."),
    "12d": Item("Clusters", "If there are several centres, say how you allowed for their differences."),
    "12e": Item("Measures", "List the measures of performance.", True),
    "12f": Item("Model updating", "Describe any refitting.", True),
    "12g": Item("Calculation of predictions", "Say what computed them.", True),
    "13": Item("Class imbalance", "Describe any rebalancing and recalibration.", True),
    "14": Item("Fairness", "Say which groups matter for fairness, and what you did for them."),
    "15": Item("Model output", "Justify the thresholds by the costs of each kind of error."),
    "16": Item("Training against evaluation", "Compare their setting, eligibility and definitions."),
    "17": Item("Ethics", "Give the committee's approval, and the consent or its waiver."),
    "18a": Item("Funding", "Name the funders and their part."),
    "18b": Item("Conflicts of interest", "Declare each author's."),
    "18c": Item("Protocol", "Say where it is, if there is one."),
    "18d": Item("Registration", "Give the register and number, if there are any."),
    "18e": Item("Data sharing", "Say who can get the data, and how."),
    "18f": Item("Code sharing", "Publish your commands, and the code that prepared the data."),
    "19": Item("Patient and public involvement", "Describe it, or say that there was none."),
    "20a": Item("Flow of participants", "Add those who never reached the table, and any follow-up."),
    "20b": Item("Characteristics", "Add the dates, treatments and demographics that the tables lack."),
    "20c": Item("Comparison with the training data", "Compare the predictors and outcomes of the two.", True),
    "21": Item("Numbers analysed", "Count the participants and events of each analysis.", True),
    "22": Item("Model specification", "Say who can get the model, and on what terms."),
    "23a": Item("Performance", "Give estimates with intervals, also in subgroups.", True),
    "23b": Item("Performance by cluster", "If there are several centres, give each one's results."),
    "24": Item("Results of updating", "Give the performance after any refitting.", True),
    "25": Item("Interpretation", "Relate the results, and their fairness, to the aims and to earlier work."),
    "26": Item("Limitations", "Discuss bias, precision and generalisability."),
    "27a": Item("Poor or absent input", "Say what happens to such input in use.", True),
    "27b": Item("Users", "Say what users must do and know."),
    "27c": Item("Next steps", "Say what research should follow."),
}  # fmt: skip
_DEVELOPMENT_ONLY = frozenset({"9a", "12a", "12b", "12c", "15", "22", "27a", "27b"})
_VALIDATION_ONLY = frozenset({"12f", "12g", "20c", "24"})
_UNCHANGED_MODEL = {"12f": "The model was applied unchanged.", "24": "The model was not updated."}
# The items whose answers make up the methods paragraph, in its order.
_METHODS_ITEMS = "5a 20a 7 9b 9a 11 12b 12c 13 12a 12g 12f 15 12e 10 18f"


def build_checklist_content(
    answers: Mapping[str, str],
    tables: Mapping[str, ReportTable],
    figures: Mapping[str, ReportFigure],
    *,
    is_development: bool,
) -> ReportContent:
    """Return a prediction model's report, with a methods paragraph and the checklist made from `answers`.

    Args:
        answers: What the program knows, by item number.
        tables: The report's other tables, of which those without rows are dropped.
        figures: Its figures.
        is_development: Whether a model was trained. Otherwise it was validated unchanged.
    """
    inapplicable = _VALIDATION_ONLY if is_development else _DEVELOPMENT_ONLY
    items = {number: item for number, item in ITEMS.items() if number not in inapplicable}
    answers = {number: text for number, text in {**_UNCHANGED_MODEL, **answers}.items() if number in items}
    checklist = {
        "tripod-answers": ReportTable(
            "Items that this report answers",
            ("Item", "Topic", "Answer"),
            [(number, item.topic, answers[number]) for number, item in items.items() if number in answers],
            "Items are numbered as in TRIPOD+AI (Collins et al., BMJ 2024). The wording is our own.",
        ),
        "tripod-tasks": ReportTable(
            "Items for the author",
            ("Item", "Topic", "To add"),
            [
                (number, item.topic + " (partly answered)" * (number in answers), item.task)
                for number, item in items.items()
                if not (item.is_settled_by_answer and number in answers)
            ],
        ),
    }
    methods = " ".join(answers[number] for number in _METHODS_ITEMS.split() if number in answers)
    return ReportContent(
        methods, {name: table for name, table in tables.items() if table.rows} | checklist, figures
    )
