"""The fixtures contain results computed with R 3.6.3 and coin, and the two papers' printed results."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from studystats import fisher_exact, rank_sum, signed_rank
from studystats.common.errors import InputError

FIXTURES = Path(__file__).parent / "fixtures"
ORACLE = json.loads((FIXTURES / "r_oracle.json").read_text())["cases"]
RANK_CASES = [case for case in ORACLE if case["test"] != "fisher"]
TENTHS = st.lists(st.integers(-20, 20).map(lambda n: n / 10), min_size=1, max_size=25)
METHODS = st.sampled_from(["exact", "classic", "normal"])


def run_oracle_case(case, method):
    test = rank_sum if case["test"] == "rank_sum" else signed_rank
    alternative = case["alternative"].replace(".", "-")
    return test(case["x"], case.get("y"), mu=case["mu"], alternative=alternative, method=method)


def make_approximation(expected):
    return None if expected is None else pytest.approx(expected, rel=1e-9, abs=0)


def test_classic_matches_r_3_6():
    for case in RANK_CASES:
        result, expected = run_oracle_case(case, "classic"), case["r363"]["rounded"]
        assert (result.statistic, result.p) == (expected["statistic"], make_approximation(expected["p"])), (
            case["id"]
        )
        assert (result.p is None) == (result.reason is not None)


def test_exact_matches_coin():
    known = [case for case in RANK_CASES if (case.get("coin_exact") or {}).get("p") is not None]
    assert len(known) > 200
    for case in known:
        assert run_oracle_case(case, "exact").p == pytest.approx(case["coin_exact"]["p"], abs=1e-9), case[
            "id"
        ]


def test_normal_matches_r_unless_sensitive_to_rounding():
    for case in RANK_CASES:
        if not case.get("float_sensitive"):
            assert run_oracle_case(case, "normal").p == make_approximation(case["r363"]["normal_cc"]["p"]), (
                case["id"]
            )


def test_fisher_matches_r():
    for case in ORACLE:
        if case["test"] == "fisher":
            result = fisher_exact(case["table"], alternative=case["alternative"].replace(".", "-"))
            assert result.p == make_approximation(case["r363"]["default"]["p"]), case["id"]


def test_the_published_results_are_reproduced():
    with (FIXTURES / "paper_tables.csv").open() as stream:
        rows = [row for row in csv.DictReader(stream) if row["reproduced"] == "yes"]
    assert len(rows) == 57

    def format_like(value, template):
        return f"{value:.{len(template.partition('.')[2])}f}"

    for row in rows:
        witness, alternative = np.array(row["witness"].split(), float), row["alternative"].replace(".", "-")
        if row["test"] == "fisher":
            result = fisher_exact(witness.reshape(2, 2), alternative=alternative)
        else:
            result = signed_rank(witness, alternative=alternative, method=row["method"].removesuffix("_cc"))
            assert float(row["statistic"]) in (
                result.statistic,
                result.n * (result.n + 1) / 2 - result.statistic,
            )
            if row["statistic_printed"] == "yes":
                assert result.statistic == float(row["statistic"])
            if row["r_published"]:
                assert format_like(abs(result.effect_size), row["r_published"]) == row["r_published"]
        if row["p_published"] == "<0.001":
            assert result.p < 0.001
        else:
            assert format_like(result.p, row["p_published"]) == row["p_published"]


@given(TENTHS, TENTHS, METHODS, st.sampled_from([signed_rank, rank_sum]))
def test_swapping_the_samples_keeps_p_and_negates_the_effect(x, y, method, test):
    if test is signed_rank:
        x, y = x[: len(y)], y[: len(x)]
    forward, backward = test(x, y, method=method), test(y, x, method=method)
    assert backward.p == make_approximation(forward.p)
    assert (backward.effect_size or 0) == -(forward.effect_size or 0)


@given(TENTHS, st.sampled_from([1e-14, 1e-3, 7, 1e12]))
def test_the_unit_of_measurement_does_not_matter(x, unit):
    assert signed_rank(np.array(x) * unit, mu=0.1 * unit).p == signed_rank(x, mu=0.1).p


@given(
    st.lists(st.integers(0, 60), min_size=4, max_size=4), st.sampled_from(["two-sided", "less", "greater"])
)
def test_fisher_agrees_with_scipy(counts, alternative):
    table = np.reshape(counts, (2, 2))
    assert fisher_exact(table, alternative=alternative).p == make_approximation(
        scipy.stats.fisher_exact(table, alternative)[1]
    )


def test_a_tiny_p_is_never_zero():
    assert signed_rank(np.arange(1, 1001), alternative="greater").p == 2.0**-1000
    assert 0 < signed_rank(np.arange(1, 50_000)).p < 1e-300
    assert 0 < rank_sum(np.arange(9000), np.arange(9000) + 1e4).p < 1e-300
    assert 0 < fisher_exact([[9000, 0], [0, 9000]]).p < 1e-300


def test_the_method_is_normal_above_the_exact_limit():
    assert signed_rank(np.arange(1, 1002)).method == "normal"
    assert [rank_sum(np.arange(50), np.arange(size)).method for size in (100, 101)] == ["exact", "normal"]


def test_zeros_and_missing_values_are_counted():
    result = signed_rank([1, 2, np.nan, 5], [1, 0, 3, None])
    assert (result.n, result.zeros, result.missing) == (1, 1, 2)


@pytest.mark.parametrize(
    "call",
    [
        lambda: signed_rank([1, 2], [1]),
        lambda: signed_rank([1, np.inf]),
        lambda: signed_rank(["high"]),
        lambda: rank_sum([1], [2], alternative="two.sided"),
        lambda: fisher_exact([[1, 2], [3, -4]]),
        lambda: fisher_exact([[1, 2], [3]]),
    ],
)
def test_invalid_arguments_raise_input_error(call):
    with pytest.raises(InputError):
        call()
