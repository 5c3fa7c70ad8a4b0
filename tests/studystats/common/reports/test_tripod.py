import pytest

from studystats.common.reports.elements import Estimate, ReportTable
from studystats.common.reports.tripod import build_checklist_content


@pytest.mark.parametrize(("is_development", "item_count"), [(True, 48), (False, 44)])
def test_every_applicable_item_is_answered_or_left_to_the_author(is_development, item_count):
    answers = {"11": "Imputed.", "5a": "From a registry.", "12b": "Scaled."}
    content = build_checklist_content(answers, {}, {}, is_development=is_development)
    answered, tasks = ({row[0] for row in table.rows} for table in content.tables.values())
    assert len(answered | tasks) == item_count
    assert answered & tasks == {"5a"} and "12e" in tasks
    assert content.methods == "From a registry. Imputed. " + (
        "Scaled." if is_development else "The model was applied unchanged."
    )


def test_an_interval_is_one_cell_as_text_and_three_as_csv():
    rows = [("a", Estimate(0.12345, (0.1, 0.2), ".1%")), ("b", Estimate(0.5, (None, None))), ("c", None)]
    table = ReportTable("Rates", ("Name", "Rate"), rows)
    assert [row[1] for row in table.format_rows()] == ["12.3% (10.0% to 20.0%)", "0.500", "–"]
    assert table.to_csv().split("\r\n")[:4] == [
        "Name,Rate,Rate lower,Rate upper",
        "a,0.12345,0.1,0.2",
        "b,0.5,,",
        "c,,,",
    ]
