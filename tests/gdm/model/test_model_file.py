import dataclasses
import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest

import gdm
from gdm.model import model_file
from studystats.common.errors import InputError

FIXTURES = Path(__file__).parent / "fixtures"
# Commit a4d1c0c wrote these results and the *-a4d1c0c.gdm models, of 60 simulated rows with a category.
RELEASED_RESULTS = json.loads((FIXTURES / "expected-a4d1c0c.json").read_text(encoding="utf-8"))


@pytest.fixture
def model_path(training, tmp_path):
    gdm.save_model(training.model, tmp_path / "model.gdm")
    return tmp_path / "model.gdm"


def test_a_saved_model_explains_as_before(training, model_path, case):
    case |= {"clinic": "=east"}
    assert gdm.explain(case, gdm.load_model(model_path)) == gdm.explain(case, training.model)
    assert gdm.load_model(model_path).list_statements()[0] == "Population: Women <i>of</i> Ward 7"


def test_the_file_is_private_and_omits_ids_and_row_order(training, model_path):
    assert os.name == "nt" or model_path.stat().st_mode & 0o777 == 0o600
    assert b"secret" not in model_path.read_bytes()
    rows = np.column_stack([training.model.outcomes, training.model.values[:, ::-1]]).tolist()
    assert rows == sorted(rows)


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: b"",
        lambda content: content[:-100],
        lambda content: content[:-500] + bytes([content[-500] ^ 1]) + content[-499:],
        lambda content: content.replace(b"Ward 7", b"Ward 8"),
        lambda content: pickle.dumps({"format_version": 1}),
    ],
)
def test_a_corrupt_or_foreign_file_is_rejected(model_path, corrupt):
    model_path.write_bytes(corrupt(model_path.read_bytes()))
    with pytest.raises(InputError, match="damaged"):
        gdm.load_model(model_path)


def test_inconsistent_array_shapes_are_rejected(training, model_path):
    gdm.save_model(dataclasses.replace(training.model, values=training.model.values[:, :2]), model_path)
    with pytest.raises(InputError, match="damaged"):
        gdm.load_model(model_path)


def test_a_newer_format_version_is_rejected(model_path):
    dataclasses.replace(model_file.MODEL_FORMAT, version=3).write(model_path, {}, {})
    with pytest.raises(InputError, match=r"format version 3.*Upgrade"):
        gdm.load_model(model_path)


@pytest.mark.parametrize(("algorithm", "risk"), [("svm", 0.181325641849), ("logistic", 0.188057547939)])
def test_version_1_files_still_open(case, algorithm, risk):
    model = gdm.load_model(FIXTURES / f"{algorithm}-version-1.gdm")
    assert gdm.explain(case, model).risk == pytest.approx(risk, abs=1e-9)


@pytest.mark.parametrize("algorithm", ["svm", "logistic"])
def test_a_released_file_gives_the_released_results(algorithm):
    model, expected = gdm.load_model(FIXTURES / f"{algorithm}-a4d1c0c.gdm"), RELEASED_RESULTS[algorithm]
    actual = gdm.explain(RELEASED_RESULTS["case"], model)
    assert (model.algorithm, model.features[-1].levels) == (algorithm, ("East", "North", "South"))
    for name in ("risk", "threshold", "baseline_risk", "contributions"):
        assert getattr(actual, name) == pytest.approx(expected[name], abs=1e-12), name
    assert (actual.category, actual.example.values) == (expected["category"], expected["example"])
    assert actual.neighbours == gdm.Neighbours(*expected["neighbours"])


def add_defaulted_field(instance, **changes):
    """Copy `instance`, with `changes`, into a subclass that has one more field."""
    subclass = dataclasses.make_dataclass(
        "Extended", [("added", int, 1)], bases=(type(instance),), frozen=True
    )
    return subclass(**vars(instance) | changes)


@pytest.mark.parametrize("algorithm", ["svm", "logistic"])
def test_a_new_field_on_a_runtime_class_changes_no_file(algorithm, tmp_path, monkeypatch):
    released_path = FIXTURES / f"{algorithm}-a4d1c0c.gdm"
    model = gdm.load_model(released_path)
    extended = add_defaulted_field(
        model,
        features=tuple(map(add_defaulted_field, model.features)),
        scorer=add_defaulted_field(model.scorer, encoder=add_defaulted_field(model.scorer.encoder)),
        performance=add_defaulted_field(gdm.Performance(**model.performance)).to_record(),
    )
    gdm.save_model(extended, tmp_path / "model.gdm")
    assert (tmp_path / "model.gdm").read_bytes() == released_path.read_bytes()

    for instance in (extended, extended.features[0], extended.scorer, extended.scorer.encoder):
        monkeypatch.setattr(model_file, type(instance).__base__.__name__, type(instance))
    assert gdm.load_model(released_path).scorer.added == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"threshold": "high"}, r"damaged: Expected `float`.*threshold"),
        ({"algorithm": "forest"}, r"damaged: .*algorithm"),
        ({"performance": {}}, r"damaged: .*missing required field"),
        ({"gamma": None}, "damaged"),
    ],
)
def test_a_description_that_violates_the_schema_is_rejected(tmp_path, change, message):
    arrays, description = model_file.MODEL_FORMAT.read(FIXTURES / "svm-a4d1c0c.gdm")
    model_file.MODEL_FORMAT.write(tmp_path / "model.gdm", arrays, description | change)
    with pytest.raises(InputError, match=message):
        gdm.load_model(tmp_path / "model.gdm")


def test_undefined_measures_are_stored_as_null(tmp_path):
    model = gdm.load_model(FIXTURES / "logistic-a4d1c0c.gdm")
    undefined = {"ppv": np.nan, "ci": model.performance["ci"] | {"ppv": (np.nan, np.nan)}}
    gdm.save_model(
        dataclasses.replace(model, performance=model.performance | undefined), tmp_path / "model.gdm"
    )
    performance = gdm.load_model(tmp_path / "model.gdm").performance
    assert (performance["ppv"], performance["ci"]["ppv"]) == (None, (None, None))
