import pandas as pd
import pytest

import studystats


@pytest.fixture(scope="module")
def responses_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("responses") / "responses.csv"
    studystats.write_example("gdm", path)
    return path


def test_a_frame_is_analysed_as_its_file_is(responses_path):
    frame = pd.read_csv(responses_path, index_col=["participant", "case"]).convert_dtypes()
    actual, expected = (
        studystats.analyse(frame, responses_path.with_suffix(".toml")),
        studystats.analyse(responses_path),
    )
    assert actual.comparisons == expected.comparisons
    assert (
        tuple(actual.to_frame().loc["Weight of advice", ["ci_low", "ci_high"]]) == expected.comparisons[0].ci
    )
    assert len(repr(actual)) < 100 and expected.comparisons[0].name in actual._repr_html_()
    assert studystats.pilot_assumptions(frame, 0.1).sd == studystats.pilot_assumptions(responses_path, 0.1).sd
    assert "participant" in studystats.starting_spec(frame)


def test_an_ordered_categorical_orders_a_conditions_levels(responses_path):
    frame = pd.read_csv(responses_path)
    header = next(name for name in frame if name.startswith("condition"))
    levels = sorted(set(frame[header]), reverse=True)
    frame[header] = pd.Categorical(frame[header], ["unused", *levels], ordered=True)
    responses = studystats.read_responses(frame)
    assert list(next(iter(responses.conditions.values())).levels) == levels
    assert list(responses.to_frame().filter(like="condition:").iloc[:, 0]) == list(frame[header])
