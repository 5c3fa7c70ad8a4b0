import tomllib

import pytest

from studystats import read_responses
from studystats.common.errors import InputError
from studystats.responses.specs.spec import parse_spec

# Only each participant's first row has the traits and the rating.
LONG_TABLE = """\
participant,case,agreed,Job,trust:t,site,flag,done
P1,A,yes,midwife,1,north,,1
P1,B,yes,,,,,1
P2,A,no,dietitian,2,south,bad,0
P2,B,no,,,,,0
P3,A,no,midwife,3,north,,1
"""
QUESTION_TABLE = """\
participant,case,question,answer
P1,A,agreed,yes
P1,,Job,midwife
P2,A,agreed,no
P2,,Job,dietitian
"""


@pytest.fixture
def read_with_exclusion(tmp_path):
    def write_and_read(rule, text=LONG_TABLE, layout="long"):
        (tmp_path / "table.csv").write_text(text)
        spec = f'table.layout = "{layout}"\ncolumns."about:role" = "Job"\nexclude.{rule}'
        return read_responses(tmp_path / "table.csv", parse_spec(tomllib.loads(spec)))

    return write_and_read


@pytest.mark.parametrize(
    ("rule", "expected_trial_count", "expected_ratings"),
    [
        ('cases = ["A"]', 2, [1, 2, 3]),
        ('where.case = ["A"]', 2, [1, 2]),
        ('where.flag = ["bad"]', 4, [1, 2, 3]),
        ('where."about:role" = ["dietitian"]', 3, [1, 3]),
        ('where.Job = ["Dietitian", "2"]', 3, [1, 3]),
        ('where."trust:t" = [2]', 3, [1, 3]),
        ('where.site = ["south"]', 3, [1, 3]),
        ('where.done = ["False"]', 3, [1, 3]),
        ('where = {done = ["no"], flag = ["bad"]}', 3, [1, 3]),
    ],
)
def test_a_rule_removes_trials_or_participants(
    read_with_exclusion, rule, expected_trial_count, expected_ratings
):
    responses = read_with_exclusion(rule)
    assert (len(responses.case), responses.trust["t"].tolist()) == (expected_trial_count, expected_ratings)
    assert responses.rows == len(responses.case) + sum(responses.dropped.values())


def test_a_rule_on_a_question_removes_the_participant(read_with_exclusion):
    responses = read_with_exclusion('where."about:role" = ["dietitian"]', QUESTION_TABLE, "questions")
    assert (responses.participants, len(responses.case)) == (["P1"], 1)


@pytest.mark.parametrize(
    "rule",
    [
        'where.Job = ["dietician"]',
        'where.Job = ["midwife", "dietician"]',
        "where.Job = [2]",
        'where.done = ["never"]',
    ],
)
def test_a_rule_that_matches_nothing_is_an_error(read_with_exclusion, rule):
    with pytest.raises(InputError, match=r"has none.*The column has: (dietitian, midwife|0, 1)"):
        read_with_exclusion(rule)
