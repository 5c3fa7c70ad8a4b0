import pytest

from studystats import Spec, read_responses
from studystats.common.errors import InputError


def read_text(tmp_path, text, **spec):
    (tmp_path / "t.csv").write_text(text.replace(" | ", "\n") + "\n")
    return read_responses(tmp_path / "t.csv", Spec(**spec))


@pytest.mark.parametrize("role", ["condition", "condition:aid", "session"])
def test_a_case_may_be_read_in_each_condition_or_session(tmp_path, role):
    responses = read_text(tmp_path, f"participant,case,{role},final | P,A,x,20 | P,A,y,30 | Q,A,x,40")
    (factor,) = responses.conditions.values() or [responses.session]
    assert (factor.levels, factor.codes.tolist()) == (("x", "y"), [0, 1, 0])
    assert responses.values["final"].tolist() == [20, 30, 40]


@pytest.mark.parametrize("second", ["AI,1", "ai ,1", ","])
def test_a_true_duplicate_is_an_error(tmp_path, second):
    with pytest.raises(InputError, match=r"(?s)repeats a participant and case.*rows 2 and 4: 'P', 'A'"):
        read_text(
            tmp_path, f"participant,case,condition,session,final | P,A,AI,1,20 | Q,A,AI,1,5 | P,A,{second},30"
        )


def test_readings_are_separated_in_the_layout_of_questions(tmp_path):
    text = "participant,case,condition,question,answer | P,A,x,final,20 | P,A,y,final,30 | P,A,y,initial,25"
    responses = read_text(
        tmp_path, text, layout="questions", columns={"final": "final", "initial": "initial"}
    )
    assert responses.values["final"].tolist() == [20, 30]
    assert responses.values["initial"][1] == 25


def test_a_measure_is_a_number_a_rating_or_yes_and_no(tmp_path):
    text = (
        "participant,case,measure:opened,measure:effort,measure:ease | P,A,yes,30,agree | P,B,no,45,neutral"
    )
    actual = {name: values.tolist() for name, values in read_text(tmp_path, text).single_measures.items()}
    assert actual == {"opened": [1, 0], "effort": [30, 45], "ease": [4, 3]}
