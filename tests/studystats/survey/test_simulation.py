"""A rehearsal's responses have the condition effect and the case variance that were asked for."""

from collections import defaultdict

import numpy as np
import pytest

from studystats import collect_responses, simulate_study
from studystats.common.errors import InputError


def simulate_reliance(study_directory, column, **options):
    """Return the mean weight of advice, or the rate of switching to the advice, by `column`."""
    out = study_directory.with_name("rehearsal")
    responses, weights = collect_responses(simulate_study(study_directory, out, **options)), defaultdict(list)
    for row in (dict(zip(responses.columns, cells, strict=True)) for cells in responses.rows):
        if "agreed" not in row:
            initial, advice, final = (float(row[name]) for name in ("initial", "advice", "final"))
            weights[row[column]].append((final - initial) / (advice - initial))
        elif row["initial"] != row["advice"]:
            weights[row[column]].append(row["agreed"] == "yes")
    return {key: np.mean(values) for key, values in weights.items()}


@pytest.mark.parametrize(
    ("task", "conditions", "effect", "tolerance"),
    [
        ("estimate", {"explanation": ["none", "example"]}, 0.2, 0.04),
        ("diagnosis", {"explanation": ["none", "findings"], "first_diagnosis": "asked"}, 0.5, 0.12),
    ],
)
def test_a_planted_effect_comes_back(make_study_directory, task, conditions, effect, tolerance):
    study_directory = make_study_directory(task, count=24, cases_per_participant=24, conditions=conditions)
    level = conditions["explanation"][1]
    means = simulate_reliance(study_directory, "condition:explanation", reliance=0.2, effects={level: effect})
    assert means[level] - means["none"] == pytest.approx(effect, abs=tolerance)


@pytest.mark.parametrize("case_sd", [0, 0.25])
def test_cases_vary_by_case_sd(make_study_directory, case_sd):
    study_directory = make_study_directory(count=12, cases_per_participant=12)
    means = simulate_reliance(study_directory, "case", case_sd=case_sd)
    assert np.std(list(means.values())) == pytest.approx(case_sd, abs=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"effects": {"exampel": 0.1}}, "Did you mean 'example'"),
        ({"effects": {"category": 0.1}}, "compares are: contribution, example"),
        ({"effects": {"Example": 0.7}}, "is 1.1 under example"),
        ({"case_sd": -0.1}, "--case-sd must be"),
    ],
)
def test_an_impossible_behaviour_is_refused(make_study_directory, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        simulate_study(make_study_directory(), tmp_path / "rehearsal", **options)
