import itertools
import json
from pathlib import Path

import numpy as np
import pytest

from benchmarks.factorial_calibration import SIMULATORS
from studystats.inference.crossed import CLUSTERED, CrossedDesign, fit_designs
from studystats.inference.factorial import FactorialDesign
from studystats.inference.mixed import model
from studystats.inference.mixed.logistic import fit_logistic

FIXTURES = Path(__file__).parent / "fixtures"
EXPECTED = json.loads((FIXTURES / "factorial_lme4.json").read_text())
TRIALS = np.genfromtxt(FIXTURES / "factorial_trials.csv", delimiter=",", names=True, dtype=None)


def build_design(second):
    years = TRIALS["years"] - TRIALS["years"].mean()
    factors = {"aid": TRIALS["aid"], second: TRIALS[second]}
    covariates = {"years": years[None]} if second == "right" else {}
    return FactorialDesign(TRIALS["participant"], TRIALS["case"], factors, covariates)


def list_contrasts(design):
    """Return the weights of each table in the fixture, in its order."""
    first, second = (np.eye(size) for size in design.shape)
    return {
        "cells": list(itertools.starmap(np.outer, itertools.product(first, second))),
        "margins": [design.build_contrast({"aid": row}) for row in first],
        "interactions": [np.outer([-1, 1], row - second[0]) for row in second[1:]],
    }


@pytest.mark.parametrize("second", ["right", "format"])
def test_means_interactions_and_f_tests_match_lmertest_and_emmeans(second):
    design, expected = build_design(second), EXPECTED[second]
    fit = design.fit(TRIALS["y"])
    assert fit.formula == expected["formula"]
    for name, contrasts in list_contrasts(design).items():
        results = list(map(fit.estimate_contrast, contrasts))
        actual = [[result.estimate[0], result.se_model[0], result.df_model[0]] for result in results]
        assert actual == pytest.approx(np.array(expected[name]), rel=1e-3, abs=1e-5)
        assert all(result.se >= result.se_model and result.df <= result.df_model for result in results)


def test_f_tests_match_lmertest_without_the_allowances(monkeypatch):
    monkeypatch.setattr(FactorialDesign, "adjust_df", lambda self, df, weights: df)
    monkeypatch.setattr("studystats.inference.factorial.BALANCED_RATIO", np.inf)
    design = build_design("format")
    tests = map(design.fit(TRIALS["y"]).test_term, design.iter_terms())
    actual = [[test.statistic[0], test.numerator_df, test.df[0]] for test in tests]
    assert actual == pytest.approx(np.array(EXPECTED["format"]["terms"]), rel=1e-3)


def test_the_logistic_model_matches_glmer():
    design = build_design("right")
    fit = fit_logistic(design.model, TRIALS["binary"].astype(float))
    for name, contrasts in list_contrasts(design).items():
        rows = np.array(list(map(design.to_coefficient_weights, contrasts)))
        actual = np.column_stack([rows @ fit.coefficients, np.sqrt(np.vecdot(rows @ fit.covariance, rows))])
        assert actual == pytest.approx(np.array(EXPECTED["logistic"][name])[:, :2].astype(float), abs=1e-3)


def test_repeated_readings_match_lmertest():
    fit = CrossedDesign(TRIALS["participant"], TRIALS["case"], TRIALS["aid"] == 1).fit(TRIALS["y"])
    assert fit.model.endswith("(1 | participant:case)")
    assert [fit.estimate[0], fit.se_model[0], fit.df_model[0]] == pytest.approx(EXPECTED["paired"], rel=1e-3)


def test_complete_pairs_give_the_mean_of_their_differences():
    # With 400 cases, the cases' statistics are compressed.
    reader, case, aid = np.indices((4, 400, 2)).reshape(3, -1)
    rng = np.random.default_rng(0)
    y = sum(rng.normal(size=codes.max() + 1)[codes] for codes in (reader, case, reader * 400 + case))
    y += (aid - 0.5) * (rng.normal(size=4)[reader] + rng.normal(size=400)[case]) + rng.normal(size=len(aid))
    actual = CrossedDesign(reader, case, aid == 1).fit(y)
    expected = CrossedDesign(reader[::2], case[::2]).fit(y[1::2] - y[::2])
    assert [actual.estimate, actual.se, actual.df] == pytest.approx(
        np.array([expected.estimate, expected.se, expected.df]), rel=1e-3
    )


def test_designs_of_different_sizes_fitted_together_or_alone_agree():
    problems = [
        (CrossedDesign(part["participant"], part["case"], part["aid"] == 1), part["y"])
        for part in (TRIALS, TRIALS[TRIALS["case"] > 3], TRIALS[TRIALS["participant"] > 2])
    ]
    expected = [design.fit(y).se[0] for design, y in problems]
    assert [fit.se[0] for fit in fit_designs(problems)] == pytest.approx(expected, rel=1e-5)


def test_a_design_too_large_for_the_model_gets_clustered_errors(monkeypatch):
    weights = np.outer([-1, 1], [0.5, 0.5])
    modelled = build_design("right").fit(TRIALS["y"]).estimate_contrast(weights)
    monkeypatch.setattr(model, "MAX_INNER_EFFECTS", 10)
    clustered = build_design("right").fit(TRIALS["y"]).estimate_contrast(weights)
    assert clustered.model == CLUSTERED
    assert [*clustered.estimate, *clustered.se] == pytest.approx([*modelled.estimate, *modelled.se], rel=0.25)


@pytest.mark.parametrize("name", ["repeated readings, binary", "interaction, binary"])
def test_false_positives_stay_near_five_percent(name):
    assert 0.01 < (SIMULATORS[name](5, 24, 400, np.random.default_rng(0)) < 0.05).mean() <= 0.065
