import numpy as np

from studystats import Spec, analyse, pilot_assumptions, read_responses, summary
from studystats.analysis.outcomes import OUTCOMES, PROPORTION, Outcome
from studystats.planning.simulation import allocate_trials
from studystats.reporting.paper.methods import format_methods


def test_one_declaration_gives_an_outcome_its_verdict_wording_and_pilot(write_trials, monkeypatch):
    outcome = Outcome(
        "overshoot",
        "overshooting the advice",
        lambda trials: (trials.weights.signed > 1).astype(float),
        PROPORTION,
        directions=("rarer", "more frequent"),
    )
    monkeypatch.setitem(OUTCOMES, outcome.name, outcome)
    trials = allocate_trials(20, 10)
    overshot = np.random.default_rng(0).random(200) < 0.1 + 0.6 * trials.treated
    path = write_trials(trials, initial=20, advice=60, final=50 + 20 * overshot, condition=trials.treated)

    results = analyse(path, Spec(primary="overshoot", margins={"overshoot": 0.1}))
    (comparison,) = (comparison for comparison in results.comparisons if comparison.family == "conditions")
    assert (comparison.outcome, comparison.verdict, comparison.margin) == ("overshoot", "different", 0.1)
    assert comparison.claim.startswith("Overshooting the advice is more frequent with condition = True")
    assert f"{comparison.claim}: {100 * comparison.estimate:+.1f} points" in summary(results)
    assert "The primary outcome was overshooting the advice" in format_methods(results)
    baseline = pilot_assumptions(read_responses(path), 0.1, "overshoot").baseline
    assert baseline == overshot[~trials.treated].mean()
