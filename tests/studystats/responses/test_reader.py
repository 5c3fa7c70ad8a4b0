import tomllib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from studystats import analyse, read_responses, starting_spec
from studystats.common.errors import InputError
from studystats.common.tables.numbers import parse_numeric_label
from studystats.responses.specs.spec import parse_spec

HEADER = "participant,case,initial,advice,final\n"
GOOGLE_FORM = """\
Timestamp,Consent,Your role,First estimate,Final estimate,First estimate,Final estimate,I would use it
1/2/2024,yes,Midwife,20%,60%,45 %,30%,Strongly agree
1/2/2024,no,midwife,1,1,1,1,Agree
2/2/2024,yes,midwife,30,35,No answer,,rather agree
"""
QUALTRICS = """Finished,ResponseId,A_first,A_final,B_first,B_final
Finished,Response ID,First?,Final?,First?,Final?
"{""ImportId"":""finished""}","{""ImportId"":""_recordId""}","{""ImportId"":""QID1""}",,,
True,R_1,20,60,45,30
False,R_2,10,,,
"""
QUESTIONS = (
    "id,Response,Question,item\n1,20,initial,A\n1,60,final,A\n1,45,initial,B\n1,30,final,B\n1,4,faith,\n"
)
MIXED_TRAIT = "participant,trust:a,about:years\n1,4,5\n2,3,12\n3,5,about 10\n"


@pytest.fixture
def parse_table(tmp_path):
    def write_and_read(text, spec=""):
        (tmp_path / "responses.csv").write_text(text, encoding="utf-8")
        return read_responses(tmp_path / "responses.csv", parse_spec(tomllib.loads(spec)))

    return write_and_read


def test_a_google_form_with_a_version_1_spec(parse_table):
    responses = parse_table(GOOGLE_FORM, (Path(__file__).parent / "fixtures" / "spec_v1.toml").read_text())
    assert (responses.participants, responses.cases) == (["row 2", "row 4"], ["A", "B"])
    expected = {"initial": [20, 30, 45], "final": [60, 35, 30], "advice": [100, 100, 0], "truth": [100] * 3}
    assert {role: values.tolist() for role, values in responses.values.items()} == expected
    assert responses.conditions["condition"].codes.tolist() == [0, 0, 1]
    assert responses.trust["faith"].tolist() == [1, 2]
    assert len(responses.traits["role"].levels) == 1
    assert responses.dropped == {"rows where Consent is no": 1, "trials with no answer": 1}
    assert responses.ignored == ("Timestamp",)


@pytest.mark.parametrize(
    ("text", "spec"),
    [
        (
            QUALTRICS,
            'columns = {participant = "ResponseId", initial = "{case}_first", final = "{case}_final"}\n'
            'table.layout = "wide"\ncases = {A = {}, B = {}}\nexclude.where = {Finished = false}',
        ),
        (
            "id;Case A;;Case B;\n;before;after;before;after\n1;20;60;45;30\n",
            'table = {layout = "wide", header_rows = 2}\ncases = {A = {}, B = {}}\n'
            'columns = {initial = "Case {case} / before", final = "Case {case} / after"}',
        ),
        (
            "record_id,redcap_repeat_instance,years,first,last\n1,,12,,\n1,1,,20,60\n1,2,,45,30\n",
            '[columns]\nparticipant = "record_id"\ncase = "redcap_repeat_instance"\ninitial = "first"\n'
            'final = "last"\n"about:years" = "years"',
        ),
        (
            QUESTIONS,
            'table = {layout = "questions", answer = "Response"}\n'
            'columns = {participant = "id", case = "item", "trust:faith" = "faith"}',
        ),
        ("Participant ID; Case ;INITIAL;Final\n1;A;20,0;60\n1;B;45;30\n", ""),
    ],
    ids=["Qualtrics", "LimeSurvey", "REDCap", "one row per question", "long"],
)
def test_every_layout_gives_the_same_trials(parse_table, text, spec):
    responses = parse_table(text, spec)
    assert (len(responses.participants), responses.case.tolist()) == (1, [0, 1])
    assert (responses.values["initial"].tolist(), responses.values["final"].tolist()) == ([20, 45], [60, 30])
    assert all(values.tolist() in ([12], [4]) for values in (responses.traits | responses.trust).values())


@given(st.integers(-999, 999), st.sampled_from(["{}", "{}%", "{} %", "{},0", "{} - Agree", "Agree ({})"]))
def test_numeric_label_formats_are_parsed(value, form):
    assert parse_numeric_label(form.format(value)) == value


@pytest.mark.parametrize("text", ["10-20", "5 to 10", "about 40", "1/2", "4%%", "1_000", "inf"])
def test_ranges_and_approximations_are_not_numbers(text):
    assert parse_numeric_label(text) is None


@pytest.mark.parametrize(
    ("labels", "spec", "expected"),
    [
        (["Strongly disagree", "neutral", "Agree"], "", [1, 3, 4]),
        (["Somewhat agree", "Neither agree nor disagree", "strongly agree"], "", [4, 3, 5]),
        (["Somewhat agree", "Agree", "Neutral"], "", [5, 6, 4]),
        (["Somewhat agree", "Agree", "Strongly agree"], "trust.range = [1, 6]", [4, 5, 6]),
        (["Disagree", "Agree", "Strongly agree"], "trust.range = [0, 3]", [1, 2, 3]),
    ],
)
def test_likert_labels_are_decoded(parse_table, labels, spec, expected):
    text = "trust:faith,about:ward\n" + "".join(f"{label},x\n" for label in labels)
    assert parse_table(text, spec).trust["faith"].tolist() == expected


def test_risk_labels_and_binary_outcomes_are_the_scale_endpoints(parse_table):
    responses = parse_table(
        "participant,case,initial,advice,final,truth\n1,A,40,High risk,70,1\n1,B,40,low,30,0\n"
    )
    assert responses.values["advice"].tolist() == responses.values["truth"].tolist() == [100, 0]
    assert responses.scale.threshold == 50


def test_binary_answers_are_categories_in_any_spelling(parse_table):
    responses = parse_table(HEADER + "1,A,no,1,Yes\n1,B,TRUE,0,\n")
    assert responses.scale.categories == ("no", "TRUE")
    assert_array_equal(responses.values["final"], [1, np.nan])


def test_na_from_r_is_missing_or_a_listed_category(parse_table):
    assert_array_equal(
        parse_table("participant,case,initial,agreed\n1,A,5,yes\n1,B,5,NA\n").values["agreed"], [1, np.nan]
    )
    text = "participant,case,final,truth\n1,A,CHF,CHF\n1,B,CHF,NA\n"
    assert_array_equal(parse_table(text).values["truth"], [0, np.nan])
    assert_array_equal(parse_table(text, 'scale.categories = ["CHF", "NA"]').values["truth"], [0, 1])


def test_a_question_is_one_column_however_it_is_spelled(parse_table):
    spec = 'table = {layout = "questions", answer = "Response"}\n'
    spec += 'columns = {participant = "id", case = "item"}'
    assert parse_table(QUESTIONS.replace("45,initial", "45,Initial"), spec).values["initial"].tolist() == [
        20,
        45,
    ]


def test_a_mostly_numeric_trait_with_text_is_categorical(parse_table):
    results = analyse(parse_table(MIXED_TRAIT))
    assert results.traits[0].counts == {"5": 1, "12": 1, "about 10": 1}
    assert results.skipped["years as numbers"].startswith("row 4, column 'about:years'")
    assert parse_table(MIXED_TRAIT, 'labels.about = {"about 10" = 10}').traits["years"].tolist() == [
        5,
        12,
        10,
    ]


@pytest.mark.parametrize(
    ("advice", "expected"),
    [
        (["0", "100", "100", "12"], [True, True, False, False]),
        (["100", "0", "", "100"], [True, True, False, True]),
        (["high risk", "40", "0", "12"], [True, False, False, False]),
    ],
)
def test_each_trial_has_its_advice_format(parse_table, advice, expected):
    rows = [f"1,{index},20,{cell},30,{index // 2}\n" for index, cell in enumerate(advice)]
    responses = parse_table(HEADER.replace("\n", ",condition\n") + "".join(rows))
    assert responses.advice_is_category.tolist() == expected


def test_ids_are_text(parse_table):
    assert parse_table(HEADER + "007,NA,10,50,20\n8,NA,10,50,20\n").participants == ["8", "007"]


def test_exclusions_are_counted(parse_table):
    rows = "1,A,10,50,20,9\n1,B,50,50,50,9\n2,A,10,50,20,1\n2,B,10,50,20,9\n3,A,x,x,x,9\n2,C,10,50,20,9\n"
    spec = 'exclude = {participants = [3], cases = ["C"], min_seconds = 2}\n'
    spec += 'analysis.undefined_woa = "participant"'
    responses = parse_table(HEADER.replace("\n", ",seconds\n") + rows, spec)
    assert list(responses.dropped.values()) == [1, 1, 2, 1]
    assert responses.rows == len(responses.case) + sum(responses.dropped.values())


@pytest.mark.parametrize(
    ("text", "spec", "message"),
    [
        (HEADER + "1,A,10,50,20\n1,A,10,50,30\n", "", "rows 2 and 3: '1', 'A'"),
        (HEADER + "1,A,10,1,20\n1,B,70,0,30\n", "", "advice runs from 0 to 1"),
        (HEADER + "1,A,10,1,20\n1,B,70,0,30\n", "scale.range = [0, 100]", "advice runs from 0 to 1"),
        (HEADER + "1,A,0.1,100,0.2\n1,B,0.7,0,0.3\n", "", "initial runs from 0.1 to 0.7"),
        (HEADER + "1,A,3,100,4\n1,B,7,0,6\n", "", "should share a scale"),
        (
            HEADER + "1,A,10,50,20\n1,B,unsure,50,30\n",
            "",
            "row 3, column 'initial': 'unsure' is not a number",
        ),
        (HEADER + "1,A,10%,50,20\n1,B,0.4,50,30\n", "", "'0.4' may be a fraction"),
        (HEADER + "1,A,10,50,200\n", "scale.range = [0, 100]", "'200' is outside 0 to 100"),
        (HEADER + "1,A,3,high,4\n1,B,7,low,6\n", "", "give --range"),
        (
            HEADER + "1,A,CHF,CHF,chf\n1,B,nomral,normal,normal\n",
            "",
            "'nomral' is not one of.*Did you mean 'normal'",
        ),
        (HEADER + "1,A,10,50,20\n", "scale.threshold = 0.5", "one side of the threshold"),
        (HEADER + ",A,10,50,20\n", "", "without an id"),
        (HEADER + "P1,A,10,50,20\np1,B,10,50,20\n", "", "differ only in case"),
        (HEADER + "1,A,10,50,20\n\N{FULLWIDTH DIGIT ONE},B,10,50,20\n", "", "differ only in case or form"),
        (HEADER + "1,7,10,50,20\n2,7.0,10,50,20\n", "", "differ only in case or form"),
        (HEADER + "007,A,10,50,20\n7,B,10,50,20\n", "", "'7' and '007' differ only in leading zeros"),
        (HEADER + "1,A,10,50,20\nNA,B,10,50,20\n", "", "without an id.*--missing participant="),
        (HEADER + "1,A,10,50,20\n1,#REF!,10,50,20\n", "", "row 3.*spreadsheet's error"),
        (HEADER, "", "no rows"),
        ("participant,initial,final\n1,2,3\n", "", "no column for: case"),
        (HEADER + "1,A,10,50,20\n", 'columns.truth = "finale"', "Did you mean 'final'"),
        (HEADER + "1,A,10,50,20\n", 'exclude.participants = ["9"]', "not in the table"),
        ("participant,case,final,about:role\n1,A,1,x\n1,B,1,y\n", "", "'y', but row 2 has 'x'"),
        ("participant,case,user:Edema\n1,A,1\n", "", "model:Edema"),
        ("participant,case,model:Edema,user:Edema\n1,A,0.4,45\n", "", "should share a scale"),
        ("participant,case,agreed\n1,A,maybe\n", "", "'maybe' is neither yes nor no"),
        (
            "participant,trust:a\n1,agree at all\n2,agree\n3,neutral\n",
            "",
            "'agree at all' is not a number or",
        ),
        ("participant,trust:a\n1,disagree\n2,agree\n", "", r"4 points or 5.*trust.range = \[1, 4\]"),
        ("participant,trust:a\n1,slightly agree\n2,agree\n", "", "6 points or 7"),
        ("participant,case,final\n1,A,agree\n", "", "--range 1 4"),
        ("participant,case,initial:x,final:x\n1,A,agree,disagree\n", "", 'labels."initial:x"'),
        (MIXED_TRAIT, 'subgroups = [{trait = "years"}]', "row 4, .*about 10. is not a number"),
        ("participant,trust:a\n1,4\n", 'trust.reverse = ["a"]', "needs the scale's ends"),
        (GOOGLE_FORM, 'table.layout = "wide"\ncolumns.initial = "First estimate"', "First estimate #2"),
        (
            QUESTIONS + "1,25,initial,A\n",
            'table = {layout = "questions", answer = "Response"}\n'
            'columns = {participant = "id", case = "item"}',
            "rows 2 and 7",
        ),
    ],
)
def test_invalid_input_is_reported(parse_table, text, spec, message):
    with pytest.raises(InputError, match=message):
        parse_table(text, spec)


@pytest.mark.parametrize(
    ("text", "layout", "participant"),
    [
        (GOOGLE_FORM, "wide", None),
        (QUALTRICS, "wide", "ResponseId"),
        (QUESTIONS, "questions", "id"),
        (HEADER + "1,A,1,2,3\n", "long", "participant"),
    ],
    ids=["Google Forms", "Qualtrics", "one row per question", "long"],
)
def test_a_starting_spec_is_valid_and_guesses_the_layout(tmp_path, text, layout, participant):
    (tmp_path / "export.csv").write_text(text)
    spec = parse_spec(tomllib.loads(starting_spec(tmp_path / "export.csv")))
    assert (spec.layout, spec.columns.get("participant")) == (layout, participant)


def test_a_real_limesurvey_export(real_data):
    path = real_data / "studies" / "limesurvey" / "results-survey-translated.csv"
    document = tomllib.loads(starting_spec(path))
    assert document["table"] == {"layout": "wide", "header_rows": 2}
    document["columns"] = {"trust:useful": "Manual transfer of informal models was useful for later work."}
    with pytest.raises(InputError, match="'agree at all'"):
        read_responses(path, parse_spec(document))
    order = ["disagree at all", "rather not agree", "rather agree", "agree at all"]
    document["labels"] = {"trust": {label: point for point, label in enumerate(order, 1)} | {"No answer": ""}}
    assert read_responses(path, parse_spec(document)).trust["useful"][:2].tolist() == [3, 3]


def test_a_point_beside_decimal_commas_may_separate_thousands(parse_table):
    rows = "participant;case;initial;advice;final;seconds\n1;A;20,5;80;60;3.400\n1;B;30,5;70;50;950\n"
    with pytest.raises(InputError) as raised:
        parse_table(rows)
    assert raised.value.problems[0].startswith("row 2, column 'seconds': '3.400' may be thousands")
    assert parse_table(rows.replace(",", ".")).values["seconds"].tolist() == [3.4, 950]
