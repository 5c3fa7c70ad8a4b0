"""gdm-train beside GridSearchCV, and gdm-explain beside shap, on simulated cohorts."""

import functools
import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import gdm
import studystats
from benchmarks.harness import PEERS, Comparison, Timing, find_command, time_call, time_process
from gdm.training.trainer import make_nested_splits

SEED = 2024
# The published model's cohort, and one the size of a large hospital's year.
SIZES = (484, 3000)
LARGE_COHORT = 50_000
BULK_CASES, FEW_CASES, PEER_CASES = 100_000, 100, 11


def run_comparisons(scratch_directory: Path) -> Iterator[Comparison]:
    for rows in SIZES:
        cohort = gdm.simulate_cohort(rows, seed=SEED)
        model, trained = scratch_directory / f"{rows}.gdm", benchmark_training(scratch_directory, cohort)
        yield trained
        yield from benchmark_explanation(
            scratch_directory, cohort, model, json.loads(trained.ours.output)["setting"]
        )
    yield from benchmark_large_inputs(scratch_directory)
    yield from benchmark_study(scratch_directory)
    yield from benchmark_functions(scratch_directory)


def prepare_train_command(scratch_directory: Path, cohort: gdm.Cohort, model: Path) -> list[object]:
    gdm.write_cohort(cohort, scratch_directory / "cohort.csv")
    features = ",".join(feature.name for feature in cohort.features)
    options = ["--features", features, "--out", model, "--force", "--json"]
    return [find_command("gdm-train"), scratch_directory / "cohort.csv", *options]


def benchmark_training(scratch_directory: Path, cohort: gdm.Cohort) -> Comparison:
    runs = 3 if len(cohort) < 1000 else 1
    ours = time_process(
        prepare_train_command(scratch_directory, cohort, scratch_directory / f"{len(cohort)}.gdm"), runs=runs
    )
    nested = make_nested_splits(cohort, "svm", select=None, folds=5, seed=0)
    shared_inputs = {"outer": nested.outer, "inner": nested.inner, "grid": nested.grids["svm"]}
    joblib.dump(
        shared_inputs | {"features": [feature.name for feature in cohort.features]},
        scratch_directory / "splits.joblib",
    )
    script = [
        sys.executable,
        PEERS / "gdm_grid_search.py",
        scratch_directory / "cohort.csv",
        scratch_directory / "splits.joblib",
    ]
    peer = time_process(script, runs=runs)
    return Comparison(f"`gdm-train`, {len(cohort):,} women", ours, "GridSearchCV, every core", peer, 2)


def benchmark_explanation(
    scratch_directory: Path, cohort: gdm.Cohort, path: Path, setting: dict[str, float]
) -> Iterator[Comparison]:
    model, name = gdm.load_model(path), f"model of {len(cohort):,} women"
    cases = gdm.simulated_cases(model, 2000, seed=SEED)
    joblib.dump(
        (fit_reference_pipeline(cohort, setting), cohort.values), scratch_directory / "pipeline.joblib"
    )

    def time_shap_script(values: np.ndarray, runs: int) -> Timing:
        np.save(scratch_directory / "cases.npy", values)
        files = (scratch_directory / "pipeline.joblib", scratch_directory / "cases.npy")
        return time_process([sys.executable, PEERS / "gdm_shap.py", *files], runs=runs)

    case = Path(gdm.__file__).parent / "examples" / "case.json"
    ours = time_process([find_command("gdm-explain"), case, "--model", path], runs=6)
    peer = time_shap_script(gdm.read_cases(case, model).values, runs=3)
    yield Comparison(f"`gdm-explain`, one case, {name}", ours, "shap script", peer, 8)

    ours = Timing(time_call(lambda: gdm.explain_cases(model, cases)) / len(cases))
    peer = Timing(float(time_shap_script(cases.values[:PEER_CASES], runs=1).output))
    yield Comparison(f"`gdm.explain_cases`, per case, {name}", ours, "shap's default", peer, 100)


def benchmark_large_inputs(scratch_directory: Path) -> Iterator[Comparison]:
    gdm.write_cohort(gdm.simulate_cohort(BULK_CASES, seed=SEED + 1), scratch_directory / "cases.csv")
    command = [
        find_command("gdm-explain"),
        scratch_directory / "cases.csv",
        "--csv",
        scratch_directory / "risks.csv",
    ]
    timing = time_process(command, runs=1, statuses=(0, 3))
    yield Comparison(f"`gdm-explain`, {BULK_CASES:,} cases, built-in model", timing)

    cohort, path = (
        add_marker_features(gdm.simulate_cohort(LARGE_COHORT, seed=SEED), 7),
        scratch_directory / "wide.gdm",
    )
    five_feature_command = prepare_train_command(
        scratch_directory, gdm.simulate_cohort(LARGE_COHORT, seed=SEED), path
    )
    yield Comparison(f"`gdm-train`, {LARGE_COHORT:,} women", time_process(five_feature_command, runs=1))
    timing = time_process(prepare_train_command(scratch_directory, cohort, path), runs=1)
    yield Comparison(f"`gdm-train`, {LARGE_COHORT:,} women, 12 features", timing)
    case = {
        feature.name: np.median(column)
        for feature, column in zip(cohort.features, cohort.values.T, strict=True)
    }
    (scratch_directory / "case.json").write_text(json.dumps(case))
    timing = time_process([find_command("gdm-explain"), scratch_directory / "case.json", "--model", path])
    yield Comparison(
        f"`gdm-explain`, one case, 12 features, {path.stat().st_size / 1e6:.0f} MB model", timing
    )


def benchmark_study(scratch_directory: Path) -> Iterator[Comparison]:
    command = [find_command("gdm-study"), "--out", scratch_directory / "study", "--force"]
    yield Comparison("`gdm-study`, simulated women", time_process(command))
    gdm.write_cohort(gdm.simulate_cohort(BULK_CASES, seed=SEED + 1), scratch_directory / "pool.csv")
    timing = time_process([*command, "--cases", scratch_directory / "pool.csv"], runs=1)
    yield Comparison(f"`gdm-study`, from {BULK_CASES:,} cases", timing)


def benchmark_functions(scratch_directory: Path) -> Iterator[Comparison]:
    """Time the functions of a notebook on DataFrames, without their imports."""
    model, cohort = gdm.load_model(), gdm.simulate_cohort(SIZES[-1], seed=SEED)
    features, options = cohort.to_frame().drop(columns="gdm"), studystats.StudyOptions(force=True)
    scaled = make_pipeline(StandardScaler(), LogisticRegression()).fit(features, cohort.outcomes)
    gdm.explain_estimator(scaled, features[:1], features, cohort.outcomes)

    def time_function(work: str, function: Callable[..., object], *arguments: object) -> Comparison:
        return Comparison(work, Timing(time_call(lambda: function(*arguments))))

    def explain_estimator(estimator: object, cases: pd.DataFrame) -> gdm.EstimatorExplanations:
        return gdm.explain_estimator(estimator, cases, features, cohort.outcomes, threshold=0.1)

    make_study = functools.partial(studystats.make_study, outcome="GDM", threshold=10, options=options)
    for count in (FEW_CASES * 10, BULK_CASES):
        frame = gdm.simulate_cohort(count, seed=SEED + 1).to_frame()
        cases, size = frame[features.columns], f"{count:,} cases"
        yield time_function(
            f"`gdm.explain_cases` and `to_frame`, {size}",
            lambda cases: gdm.explain_cases(model, cases).to_frame(),
            cases,
        )
        yield time_function(f"`gdm.explain_estimator`, logistic, {size}", explain_estimator, scaled, cases)
        predictions = explain_estimator(scaled, cases).to_predictions(frame["gdm"])
        yield time_function(
            f"`studystats.make_study`, {size}", make_study, predictions, scratch_directory / "own"
        )
    classifier = gdm.GDMClassifier()
    for count in SIZES:
        work = f"`GDMClassifier.fit`, {count:,} women"
        yield time_function(work, classifier.fit, features[:count], cohort.outcomes[:count])
    forest = RandomForestClassifier(min_samples_leaf=10, random_state=SEED).fit(features, cohort.outcomes)
    for name, estimator in (("random forest", forest), ("SVM", classifier)):
        work = f"`gdm.explain_estimator`, {name}, {FEW_CASES} cases"
        yield time_function(work, explain_estimator, estimator, features[:FEW_CASES])


def fit_reference_pipeline(cohort: gdm.Cohort, setting: dict[str, float]) -> CalibratedClassifierCV:
    """Fit the SVM at `setting` with scikit-learn's classes only, so that the peer does not import gdm."""
    pipeline = make_pipeline(StandardScaler(), SVC(class_weight="balanced", **setting))
    fitted = FrozenEstimator(pipeline.fit(cohort.values, cohort.outcomes))
    return CalibratedClassifierCV(fitted).fit(cohort.values, cohort.outcomes)


def add_marker_features(cohort: gdm.Cohort, count: int) -> gdm.Cohort:
    markers = np.random.default_rng(SEED).normal(10 + 0.3 * cohort.outcomes[:, None], 2, (len(cohort), count))
    features = (*cohort.features, *(gdm.Feature(f"marker_{n}", f"Marker {n}") for n in range(count)))
    return gdm.Cohort(features, np.hstack([cohort.values, markers.round(2)]), cohort.outcomes, simulated=True)
