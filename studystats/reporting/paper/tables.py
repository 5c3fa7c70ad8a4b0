"""The tables of the two papers' own tests."""

from collections.abc import Iterable, Sequence

from studystats.analysis.advice.published import UNRESTRICTED, PublishedTest, PublishedTests
from studystats.common.reports.elements import ReportTable, Row
from studystats.inference.ranks import RankTest

_TEST_COLUMNS = ("Statistic", "n", "Zeros", "r", "p", "Method")
_GROUP_COLUMNS = ("Group", "Participants")
# With more conditions than this, the table of correct and incorrect advice has a row for each.
_MAX_ADJACENT_CONDITIONS = 2


def build_published_tables(published: PublishedTests) -> dict[str, ReportTable]:
    """Return the tables of `published`, some without rows, by the stem of their exported files."""
    return {
        "published-above-zero": ReportTable(
            "Absolute weight of advice against zero (GDM paper, sections 3.1 and 3.3)",
            ("Trials", "Median", *_TEST_COLUMNS),
            [
                (test.trials, test.sides[0].median, *_list_test_cells(test.result))
                for test in published.above_zero
            ],
            "One-sided signed-rank tests. Any movement at all, even pure noise, makes them significant.",
        ),
        "published-conditions": _build_conditions_table(
            "Conditions compared (GDM paper, Table 1)", published.table_1
        ),
        "published-conditions-other-groups": _build_conditions_table(
            "Conditions compared in other groups", _remove_groups(published.conditions, published.table_1)
        ),
        "published-correctness": _build_correctness_table(
            "Correct and incorrect advice compared (GDM paper, Table 2)", published.table_2
        ),
        "published-correctness-other-groups": _build_correctness_table(
            "Correct and incorrect advice compared in other groups",
            _remove_groups(published.correctness, published.table_2),
        ),
        "published-no-advice": ReportTable(
            "Trials in which no advice was taken (GDM paper, sections 3.2 and 3.3)",
            ("Trials", "With", "Unmoved", "Of", "Compared with", "Unmoved there", "Of there", "p"),
            [
                (
                    test.trials,
                    *(cell for side, counts in test.sides.items() for cell in (side, *counts)),
                    test.result.p,
                )
                for test in published.no_advice
            ],
            "Fisher's exact test, two-sided.",
        ),
        "published-traits": ReportTable(
            "Weight of advice by participants' traits (GDM paper, section 3.5)",
            (
                "Trait",
                "Participants",
                "Group",
                "Median",
                "Compared with",
                "Their median",
                "Test",
                *_TEST_COLUMNS,
            ),
            [
                (
                    test.group,
                    test.participants,
                    *(cell for side in test.sides for cell in (side.name, side.median)),
                    test.test,
                    *_list_test_cells(test.result),
                )
                for test in published.traits
            ],
            "Two-sided tests of the absolute weight.",
        ),
        "published-changes": ReportTable(
            "Final against initial values",
            ("Measure", "Participants", "Median (final)", "Median (initial)", *_TEST_COLUMNS),
            [
                (
                    test.trials,
                    test.participants,
                    *(side.median for side in test.sides),
                    *_list_test_cells(test.result),
                )
                for test in published.changes
            ],
            "Two-sided signed-rank tests.",
        ),
        "published-findings": ReportTable(
            "User against model for each finding (X-ray paper, Table 2)",
            ("Finding", "Predictions", *_TEST_COLUMNS, "Reading"),
            [
                (
                    finding.finding,
                    subset,
                    *_list_test_cells(test),
                    (finding.reading or "") * (subset == "all"),
                )
                for finding in published.findings
                for subset, test in (
                    ("all", finding.overall),
                    ("correct", finding.correct),
                    ("incorrect", finding.incorrect),
                )
                if test
            ],
            "Two-sided signed-rank tests; r is positive where users rate higher. The reading comes from our "
            "verdicts, and not from these p-values: alignment with the model needs an equivalence margin.",
        ),
    }


def _list_test_cells(test: RankTest) -> Row:
    return test.statistic, test.n, test.zeros, test.effect_size, test.p, test.reason or test.method


def _remove_groups(tests: Iterable[PublishedTest], shown: Iterable[PublishedTest]) -> list[PublishedTest]:
    """Return the `tests` whose group is not that of a test in `shown`."""
    groups = {(test.group, test.participants) for test in shown}
    return [test for test in tests if (test.group, test.participants) not in groups]


def _format_short_levels(levels: list[str]) -> list[str]:
    """Return `levels`, such as "explanation = example", without their factor if they all have the same."""
    parts = [level.partition(" = ") for level in levels]
    return [name or factor for factor, _, name in parts] if len({part[0] for part in parts}) == 1 else levels


def _get_statistic_heading(tests: Iterable[PublishedTest]) -> str:
    return "V" if all(test.test == "signed-rank" for test in tests) else "Statistic"


def _describe_tests(tests: Sequence[PublishedTest]) -> str:
    """Return the note of a table of `tests`: their methods, and the reasons for absent p-values."""
    descriptions = {
        "signed-rank": "signed-rank tests (V), for which a participant's trials of one kind are averaged, "
        "then paired",
        "rank-sum": "rank-sum tests (W) where no participant has both kinds of trial",
    }
    kinds = "; ".join(text for name, text in descriptions.items() if any(test.test == name for test in tests))
    methods = ", ".join(sorted({test.result.method for test in tests if not test.result.reason}))
    reasons = "; ".join(sorted({test.result.reason for test in tests if test.result.reason}))
    return (
        f"Medians of the absolute weight of advice, and two-sided {kinds}."
        + f" Method of p: {methods}." * bool(methods)
        + f" Without p: {reasons}." * bool(reasons)
    )


def _build_conditions_table(title: str, tests: Sequence[PublishedTest]) -> ReportTable:
    """Return a row for each of `tests`, with a column of medians for each condition."""
    levels = list(dict.fromkeys(side.name for test in tests for side in test.sides))

    def build_row(test: PublishedTest) -> Row:
        medians = map({side.name: side.median for side in test.sides}.get, levels)
        return test.group, test.participants, *medians, test.result.statistic, test.result.p

    columns = (
        *_GROUP_COLUMNS,
        *(f"Median ({level})" for level in _format_short_levels(levels)),
        _get_statistic_heading(tests),
        "p",
    )
    return ReportTable(title, columns, list(map(build_row, tests)), _describe_tests(tests))


def _build_correctness_table(title: str, tests: Sequence[PublishedTest]) -> ReportTable:
    """Return a row for each group in `tests`, with four columns for each condition."""
    headings = ("Correct", "Incorrect", _get_statistic_heading(tests), "p")
    levels = list(dict.fromkeys(test.trials for test in tests))

    def list_cells(test: PublishedTest) -> Row:
        return *(side.median for side in test.sides), test.result.statistic, test.result.p

    rows: list[Row]
    if len(levels) > 1 + _MAX_ADJACENT_CONDITIONS:
        columns = [*_GROUP_COLUMNS, "Trials", *headings]
        rows = [(test.group, test.participants, test.trials, *list_cells(test)) for test in tests]
    else:
        levels = [level for level in levels if level != UNRESTRICTED] or levels
        suffixes = [f" ({level})" * (levels != [UNRESTRICTED]) for level in _format_short_levels(levels)]
        columns = [*_GROUP_COLUMNS, *(heading + suffix for suffix in suffixes for heading in headings)]
        by_key = {(test.group, test.trials): test for test in tests}
        rows = [
            (
                group,
                test.participants,
                *(cell for level in levels for cell in list_cells(by_key[group, level])),
            )
            for (group, trials), test in by_key.items()
            if trials == UNRESTRICTED
        ]
    short_columns = [
        heading.partition(" (")[0] if heading.startswith(headings[2:]) else heading for heading in columns
    ]
    return ReportTable(title, columns, rows, _describe_tests(tests), short_columns)
