from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from studystats import Spec, read_spec
from studystats.common.errors import InputError
from studystats.responses.specs.spec import Subgroup, parse_spec


def test_a_spec_lists_all_its_errors(tmp_path):
    (tmp_path / "spec.toml").write_text('[scale]\ntreshold = 5\nrange = [9, 1]\n[columns]\nfinall = "x"\n')
    with pytest.raises(InputError) as raised:
        read_spec(tmp_path / "spec.toml")
    assert all(hint in str(raised.value) for hint in ("mean 'threshold'", "the lower first", "mean 'final'"))
    with pytest.raises(InputError, match="Upgrade"):
        parse_spec({"format": 2})


KEY_NAMES = """format title table scale trust analysis exclude trials subgroups columns values cases labels
layout range threshold margins levels where split trait groups within missing final reverse"""
KEYS = st.sampled_from(KEY_NAMES.split())
SCALARS = st.booleans() | st.integers(-1, 2) | st.floats() | st.text(max_size=2)
TABLES = st.dictionaries(
    KEYS, SCALARS | st.lists(SCALARS, max_size=2) | st.dictionaries(KEYS, SCALARS), max_size=4
)
VALUES = SCALARS | TABLES | st.lists(TABLES | SCALARS, max_size=2)


@given(st.dictionaries(KEYS, VALUES, max_size=4))
def test_any_document_gives_a_spec_or_an_input_error(document):
    try:
        assert isinstance(parse_spec(document), Spec)
    except InputError as error:
        assert error.message


@pytest.mark.parametrize(
    "plan",
    [
        Spec(undefined_woa="trial", reverse=(), exclude_cases=(), threshold=None),
        parse_spec(
            {"Analysis": {"Undefined WoA": "trial"}, "trust": {"reverse": []}, "exclude": {"cases": []}}
        ),
    ],
)
def test_an_explicit_default_overrides_a_spec(plan):
    base = Spec(
        undefined_woa="participant", reverse=("doubt",), exclude_cases=("A",), threshold=10, title="T"
    )
    assert base.merge_plan(plan) == Spec(threshold=10, title="T")
    assert base.merge_plan(replace(plan, title="U")) == Spec(threshold=10, title="U")
    assert base.merge_plan(Spec()) == base.merge_plan(parse_spec({"analysis": {}})) == base


def test_keys_and_values_are_normalized():
    document = {
        "Table": {"Header Rows": 2, "sheet": 2024, "missing": -9},
        "columns": {"Participant ID": " id "},
        "exclude": {"where": {"Finished": False}},
        "subgroups": [{"trait": "about:years", "split": 7}, {"trait": "age", "split": "median"}],
    }
    assert parse_spec(document) == Spec(
        header_rows=2,
        sheet="2024",
        missing=("-9",),
        columns={"participant": "id"},
        exclude_where={"Finished": ("False",)},
        subgroups=(Subgroup("years", 7), Subgroup("age")),
    )


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"Format": 2, "new_key": 1}, "Upgrade"),
        ({"table": {"layout": "long"}, "trials": [{}]}, """'layout' must be "wide" when"""),
        ({"cases": {"case 1": {}, "Case_1": {}}}, "given twice"),
        ({"scale": {"title": "A study"}}, "Move it above the first"),
        ({"scale": {"threshold": 10**400}}, "'threshold' must be a number"),
    ],
)
def test_an_invalid_spec_is_reported(document, message):
    with pytest.raises(InputError, match=message):
        parse_spec(document)
