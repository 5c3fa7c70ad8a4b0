import json
import re
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image

from studystats import StudyOptions, make_study, read_study
from studystats.cli.make import main
from studystats.common.errors import InputError
from studystats.common.progress import TerminalProgress
from studystats.common.tables import read_table
from studystats.study.protocol import StudyProtocol

FEATURES = ["age", "heart_rate", "crp"]
OUR_DISEASES = re.compile("x-ray|radio(log|graph)|diabet|gdm|midwife|obstet|pneumonia|women", re.IGNORECASE)


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "case": [f"secret-{index}" for index in range(600)],
            "patient": [f"secret-patient-{index // 2}" for index in range(600)],
            "name": "secret name",
            "age": rng.integers(5, 90, 600),
            "heart_rate": rng.normal(90, 15, 600),
            "crp": rng.integers(1, 200, 600),
        }
    )
    frame["risk"] = 100 / (1 + np.exp(6 - frame.age / 30 - frame.heart_rate / 30 - frame.crp / 200))
    frame["truth"] = rng.random(600) < frame.risk / 100
    return frame


def read_source_rows(frame, key_path):
    key = read_table(key_path)
    rows = frame.set_index("case").loc[list(key.get_cells("source"))]
    return dict(zip(key.get_cells("case"), rows.itertuples(), strict=True))


def test_the_command_selects_and_blinds_eligible_cases(frame, tmp_path):
    frame.rename(columns={"truth": "died"}).to_csv(tmp_path / "table.csv", index=False)
    arguments = (
        f"{tmp_path}/table.csv --out {tmp_path}/study --key {tmp_path}/key.csv --outcome sepsis --json"
    )
    arguments += " --column truth=died --features age,heart_rate,crp --where age>=18 --threshold 30"
    arguments += " --label crp=Inflammation --feature-unit age=years"
    result = CliRunner().invoke(main, arguments.split())
    assert f"Left out {(frame.age < 18).sum()} of 600 rows without age>=18" in result.stderr
    assert json.loads(result.stdout)["incorrect_by_truth"]["high"] == {"incorrect": 6, "cases": 12}
    study, rows = read_study(tmp_path / "study"), read_source_rows(frame, tmp_path / "key.csv")
    assert len({row.patient for row in rows.values()}) == 24 and not study.may_be_shared
    for name, row in rows.items():
        case, pulse = study.cases[name], f"{row.heart_rate:.3g}"
        assert row.age >= 18 and (case.truth == "high", case.advice == "high") == (row.truth, row.risk >= 30)
        assert case.material.risk == pytest.approx(row.risk, abs=0.05)
        expected = {"Age": f"{row.age} years", "Heart rate": pulse, "Inflammation": str(row.crp)}
        assert case.material.features == expected
    adults = frame[frame.age >= 18]
    expected_accuracy = ((adults.risk >= 30) == adults.truth).mean()
    assert study.settings.model.advice_accuracy == pytest.approx(expected_accuracy, abs=1e-4)
    assert not any(
        re.search(b"secret(-| name)", path.read_bytes()) for path in study.folder.iterdir() if path.is_file()
    )


def test_a_dataframe_gives_the_study_of_its_file(frame, tmp_path):
    frame.loc[:50, "truth"], frame["crp"] = False, frame.crp.where(frame.age > 40).astype("Int64")
    frame.to_csv(tmp_path / "table.csv", index=False)
    actual = make_study(frame, tmp_path / "a", features=FEATURES).cases
    assert actual == make_study(tmp_path / "table.csv", tmp_path / "b", features=FEATURES).cases
    assert "" in {case.material.features["CRP"] for case in actual.values()}


def test_a_shap_explanation_gives_contributions_that_add_up(frame, tmp_path):
    import shap
    from sklearn.linear_model import LogisticRegression

    inputs = (frame[FEATURES] - frame[FEATURES].mean()) / frame[FEATURES].std()
    model = LogisticRegression().fit(inputs, frame.truth)
    frame["risk"] = 100 * model.predict_proba(inputs)[:, 1]
    explanation = shap.LinearExplainer(model, inputs)(inputs)
    options = StudyOptions(key=tmp_path / "key.csv")
    study = make_study(frame, tmp_path / "study", explanation=explanation, threshold=30, options=options)
    assert study.settings.conditions["explanation"] == ("contribution",) and study.settings.model.baseline
    for name, row in read_source_rows(frame, tmp_path / "key.csv").items():
        material, expected = study.cases[name].material, explanation.values[int(row.Index[7:])]
        assert list(material.contributions.values()) == pytest.approx(expected)
        assert material.features["Age"] == str(row.age)
    for invalid in (explanation[::-1], explanation * -1):
        with pytest.raises(InputError, match="do not rise with the predictions"):
            make_study(frame, tmp_path / "other", explanation=invalid)
    with pytest.raises(InputError, match="each of the 600 predictions"):
        make_study(frame, tmp_path / "other", explanation=explanation[:10])


@pytest.mark.parametrize("task", ["estimate", "quantity", "diagnosis", "diagnosis without images"])
def test_no_text_mentions_our_diseases(frame, tmp_path, make_site, task):
    Image.new("L", (512, 512)).save(tmp_path / "image.png")
    options = {"features": ["age"], "simulated": True, "options": StudyOptions(count=4)}
    if "without" not in task:
        frame["image"], options["images"] = "image.png", tmp_path
    if task == "quantity":
        frame["advice"], frame["truth"] = frame.pop("risk"), frame.age
        options |= {"outcome": "bone age", "range": (0, 100), "tolerance": 10, "unit": "months"}
    elif task != "estimate":
        frame["advice"] = np.where(frame.pop("risk") > 30, "melanoma", "naevus")
        frame["truth"] = np.where(frame.truth, "Melanoma", "Naevus")
    study = make_study(frame, tmp_path / "study", **options)
    assert task.startswith(study.settings.task)
    visitor, pages = make_site(study.folder).visit_invitation(), []
    while "<form" in visitor.page:
        pages.append(re.sub(r"<(style|script).*?</\1>", "", visitor.page, flags=re.DOTALL))
        fields = re.findall(r'name="(judgement|question-\d+)"', visitor.page)
        assert visitor.submit_form(dict.fromkeys(fields, "1") | {"consent": "yes"}).status == 200
    assert len(pages) > 10 and not OUR_DISEASES.search("".join(pages))
    assert ("<img" in "".join(pages)) == ("without" not in task)


def test_the_threshold_is_inferred_from_the_advice(frame, tmp_path):
    frame["advice"] = frame.risk >= 25
    assert make_study(frame, tmp_path / "a", features=FEATURES).settings.model.threshold == 25
    frame.loc[frame.risk.idxmax(), "advice"] = False
    with pytest.raises(InputError, match="the advice and the risk disagree"):
        make_study(frame, tmp_path / "b", features=FEATURES)


def test_fractions_are_converted_only_when_declared(frame, tmp_path):
    expected = make_study(frame, tmp_path / "a", features=FEATURES).cases
    frame["risk"] /= 100
    with pytest.raises(InputError, match="--risk-scale fraction"):
        make_study(frame, tmp_path / "b", features=FEATURES)
    with pytest.raises(InputError, match=r"give 20 for a risk of 0\.2"):
        make_study(frame, tmp_path / "b", features=FEATURES, risk_scale="fraction", threshold=0.2)
    assert make_study(frame, tmp_path / "b", features=FEATURES, risk_scale="fraction").cases == expected


def test_a_rounded_risk_stays_on_its_side_of_the_threshold(tmp_path):
    columns = {"risk": [19.9712, 19.99999, 20.004, 0.00001], "truth": [0, 1, 0, 1], "feature:x": [1, 2, 3, 4]}
    cases = make_study(columns, tmp_path / "study", threshold=20).cases.values()
    assert sorted(case.material.risk for case in cases) == [0.001, 19.97, 19.99999, 20]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": ["truth"]}, "is the truth, so it cannot be feature:truth"),
        ({"features": ["patient"]}, "is the patient"),
        ({"features": ["risk"]}, "is the risk"),
        ({"features": []}, "nothing to show"),
        ({"columns": {"trth": "age"}}, "Did you mean 'truth'"),
        ({"columns": {"truth": "crp"}, "features": ["age"]}, "must be yes or no"),
        ({"columns": {"image": "name"}}, "there is no file 'secret name'"),
        ({"images": "."}, "--images needs a column of file names"),
        ({"range": (0, 10)}, "A study has one task"),
        ({"where": ["age>200"]}, "No row"),
        ({"balance": ["crp"]}, "over 20 values"),
        ({"options": StudyOptions(labels={"agee": "Age"})}, "Did you mean 'age'"),
        ({"options": StudyOptions(include=["secret-1", "nobody"])}, "- nobody"),
        ({"options": StudyOptions(exclude=["nobody"])}, "--exclude lists no"),
    ],
)
def test_bad_input_writes_nothing(frame, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        make_study(frame, tmp_path / "study", **{"features": FEATURES} | options)
    assert not (tmp_path / "study").exists()


@pytest.mark.parametrize(
    ("columns", "options", "warning"),
    [
        ({}, {}, None),
        ({"risk": lambda frame: 100 - frame.risk}, {"threshold": 70}, "do not rise with the truth"),
        ({}, {"threshold": 0.3}, "the advice is low in only 0 of 600 rows"),
        ({"truth": False}, {}, "The truth is low in all 600"),
        ({"crp": lambda frame: np.where(frame.truth, "died", "lived")}, {}, "'crp' reveals the truth"),
    ],
)
def test_suspect_predictions_are_reported(frame, tmp_path, capsys, columns, options, warning):
    options = {"features": FEATURES, "threshold": 30, "outcome": "sepsis"} | options
    study = make_study(frame.assign(**columns), tmp_path / "study", progress=TerminalProgress(), **options)
    for text in (capsys.readouterr().err, study.settings.model.researcher_note):
        assert warning in text if warning else not text


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"risk": lambda frame: frame.risk / 4}, "no risk reaches the default threshold of 50%"),
        ({"risk": np.nan}, "the column 'risk' has no value"),
        ({"age": lambda frame: frame.age.where(frame.crp > 80, 999)}, "give --missing age=999"),
    ],
)
def test_unusable_predictions_are_refused(frame, tmp_path, columns, message):
    with pytest.raises(InputError, match=message):
        make_study(frame.assign(**columns), tmp_path / "study", features=FEATURES)


def test_binary_advice_needs_its_task(frame, tmp_path):
    frame["advice"], frame["truth"] = (frame.pop("risk") > 30).astype(int), frame.truth.astype(int)
    with pytest.raises(InputError, match="may be a risk or a diagnosis"):
        make_study(frame, tmp_path / "a", features=FEATURES)
    with pytest.raises(InputError, match="Give only one"):
        make_study(frame, tmp_path / "a", features=FEATURES, diagnoses=["0", "1"], outcome="sepsis")
    assert make_study(frame, tmp_path / "a", features=FEATURES, outcome="sepsis").settings.task == "estimate"
    assert make_study(frame, tmp_path / "b", features=FEATURES, diagnoses=["0", "1"]).settings.model.diagnoses


def test_computed_numbers_are_rounded_for_display(frame, tmp_path):
    frame["advice"], frame["truth"] = frame.pop("risk"), frame.heart_rate / 3
    frame.assign(model_confidence=83.456789012, age=37.0).to_csv(tmp_path / "table.csv")
    options = {"outcome": "volume", "range": (0, 100), "tolerance": 10, "features": ["age"]}
    study = make_study(tmp_path / "table.csv", tmp_path / "study", **options)
    case = study.cases["C01"]
    assert (case.material.features, case.material.model_confidence) == ({"Age": "37"}, 83.5)
    assert StudyProtocol(study).task.format_feedback(case).endswith(f": {round(float(case.truth), 2):g}")


def test_lists_include_cases_and_exclude_an_earlier_studys_patients(frame, tmp_path):
    def list_rows(name, **options):
        key = tmp_path / f"{name}.csv"
        make_study(frame, tmp_path / name, features=FEATURES, options=StudyOptions(key=key, **options))
        return read_source_rows(frame, key).values()

    (tmp_path / "list.txt").write_text("case\nsecret-0\nsecret-1\n\nsecret-77\n")
    included = list_rows("included", include=tmp_path / "list.txt")
    assert {row.Index for row in included} == {"secret-0", "secret-1", "secret-77"}
    first, second = list_rows("first", count=100), list_rows("second", exclude=tmp_path / "first.csv")
    assert not {row.patient for row in first} & {row.patient for row in second}


def make_diagnosis_study(tmp_path, rows, seed=0):
    """`rows` counts the candidates of each (advice, truth, view)."""
    frame = pd.DataFrame(Counter(rows).elements(), columns=["advice", "truth", "view"])
    options = StudyOptions(seed=seed, force=True)
    return make_study(
        frame, tmp_path / "study", features=["view"], options=options, progress=TerminalProgress()
    )


@pytest.mark.parametrize("seed", range(3))
def test_incorrect_advice_is_confounded_with_neither_truth_nor_view(tmp_path, capsys, seed):
    # Nearly every error is an AP view of class C, and nearly every correct case a PA view.
    rows = {
        (advice, truth, view): 300
        if (view == "PA", truth == "C") == (advice == truth, advice != truth)
        else 9
        for advice in "ABC"
        for truth in "ABC"
        for view in ("AP", "PA")
    }
    cases = make_diagnosis_study(tmp_path, rows, seed).cases.values()
    for get_level in (lambda case: case.truth, lambda case: case.material.features["View"]):
        for level in set(map(get_level, cases)):
            assert np.mean([case.correct for case in cases if get_level(case) == level]) == pytest.approx(
                2 / 3, abs=0.08
            )
    assert not capsys.readouterr().err


def test_a_class_without_correct_advice_is_avoided_or_reported(tmp_path, capsys):
    rows = {("A", "A", ""): 50, ("B", "B", ""): 50, ("A", "C", ""): 50}
    study = make_diagnosis_study(tmp_path, rows)
    warning = "incorrect in 12 of the 12 cases whose truth is C"
    assert warning in capsys.readouterr().err and warning in study.settings.model.researcher_note
    assert "confounded: the model never predicts C on" in study.settings.model.researcher_note
    study = make_diagnosis_study(tmp_path, rows | {("A", "B", ""): 9, ("B", "A", ""): 9})
    assert {case.truth for case in study.cases.values()} == {"A", "B"}
    assert "no case whose truth is C" in capsys.readouterr().err


@pytest.mark.parametrize(("side", "is_small"), [(256, True), (512, False)])
def test_small_images_are_reported(frame, tmp_path, capsys, side, is_small):
    Image.new("L", (side, side)).save(tmp_path / "image.png")
    frame["image"] = str(tmp_path / "image.png")
    make_study(frame, tmp_path / "study", options=StudyOptions(count=2), progress=TerminalProgress())
    assert ("2 of the 2 images are too small" in capsys.readouterr().err) == is_small
