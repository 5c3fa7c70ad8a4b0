"""The model file. The structs and array names here are the format; no runtime class's fields are.

It is a safetensors file whose metadata key `cxrjax-gdm-model` holds a `StoredModel` as JSON. Its
`format_version` is 2, or 1 if it has no `offsets` and no feature has a `source_unit`. The arrays are:

- `centre`, `scale`, `levels`: each feature's standardisation, and its number of values if it is a category,
  else 0.
- `supported`: each feature's lowest and highest value that gets a risk.
- `values`, `outcomes`: the real training rows that have no missing value, sorted by value.
- `vectors`, `weights`, `offsets` (SVM): the support vectors in clinical units, each one's calibrated weight
  for every coalition of features, and the calibration's coefficient for each coordinate.
- `weights` (logistic): the calibrated coefficients.
- `means`: the cohort's mean coordinates.
- `checksum`: the CRC-32 of the JSON and the other arrays.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from gdm.data.features import Feature
from gdm.model.risk_model import Model, PerformanceRecord
from gdm.model.scorers import FeatureEncoder, KernelScorer, LinearScorer
from studystats.common.documents import to_jsonable
from studystats.common.errors import InputError
from studystats.common.files import StrPath, is_file
from studystats.common.schema import convert_document
from studystats.common.tensor_file import TensorFormat

MODEL_FORMAT = TensorFormat(metadata_key="cxrjax-gdm-model", version=2, label="a model that gdm-train wrote")
MAX_MODEL_BYTES = 512 * 2**20
BUILT_IN_MODEL = Path(__file__).parents[1] / "examples" / "demonstration.gdm"
MODEL_SIGNATURE = MODEL_FORMAT.metadata_key.encode()


class StoredFeature(msgspec.Struct, omit_defaults=True):
    """An element of `StoredModel.features`."""

    name: str
    label: str
    kind: Literal["number", "yes_no", "category"]
    unit: str
    decimals: int
    levels: tuple[str, ...]
    source_unit: str = ""


class StoredModel(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The file's JSON description. Only an SVM has `gamma`."""

    algorithm: Literal["svm", "logistic"]
    features: list[StoredFeature]
    intercept: float
    gamma: float | None = None
    threshold: float
    population: str
    outcome_definition: str
    simulated: bool
    performance: PerformanceRecord


def save_model(model: Model, path: StrPath, *, private: bool = True) -> None:
    """Write a model file atomically.

    Args:
        model: The model to write.
        path: The output file.
        private: Whether the file gets mode 0600. It contains patients' values.
    """
    scorer = model.scorer
    arrays = {
        "centre": scorer.encoder.centre,
        "scale": scorer.encoder.scale,
        "levels": scorer.encoder.levels,
        "supported": model.supported,
        "values": model.values,
        "outcomes": model.outcomes,
        "weights": scorer.weights,
    }
    if isinstance(scorer, LinearScorer):
        arrays["means"] = scorer.means
    else:
        arrays["vectors"] = scorer.vectors
        if scorer.linear.weights.any():
            arrays |= {"offsets": scorer.linear.weights, "means": scorer.linear.means}
    stored = StoredModel(
        algorithm=model.algorithm,
        features=[
            StoredFeature(
                feature.name,
                feature.label,
                feature.kind,
                feature.unit,
                feature.decimals,
                feature.levels,
                feature.source_unit,
            )
            for feature in model.features
        ],
        intercept=scorer.intercept,
        gamma=scorer.gamma if isinstance(scorer, KernelScorer) else None,
        threshold=model.threshold,
        population=model.population,
        outcome_definition=model.outcome_definition,
        simulated=model.simulated,
        performance=model.performance,
    )
    # Version 2 added `offsets` and `source_unit`. A model with neither stays readable by release 0.1.0.
    needs_version_2 = "offsets" in arrays or any(feature.source_unit for feature in model.features)
    file_format = MODEL_FORMAT if needs_version_2 else replace(MODEL_FORMAT, version=1)
    file_format.write(path, arrays, msgspec.to_builtins(stored, enc_hook=to_jsonable), private=private)


def load_model(path: StrPath | None = None) -> Model:
    """Read a model file. This runs no code from the file.

    Args:
        path: A file that gdm-train or `save_model` wrote; by default, the built-in demonstration model.

    Raises:
        InputError: `path` is absent, damaged, too large, or of a newer format version.
    """
    path = BUILT_IN_MODEL if path is None else Path(path)
    if not is_file(path):
        raise InputError(f"There is no model file {path}. Make one with gdm-train --out.")
    if path.stat().st_size > MAX_MODEL_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_MODEL_BYTES >> 20} MB for a model.")
    arrays, description = MODEL_FORMAT.read(path)
    stored = convert_document(description, StoredModel, path)
    try:
        return replace(_build_model(stored, arrays), name=path.name)
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not {MODEL_FORMAT.label}, or it is damaged.") from error


def _build_model(stored: StoredModel, arrays: Mapping[str, NDArray[Any]]) -> Model:
    encoder = FeatureEncoder(arrays["centre"], arrays["scale"], arrays["levels"])
    if stored.algorithm == "svm" and stored.gamma is None:
        raise ValueError("the algorithm is svm, but gamma is missing")
    scorer: KernelScorer | LinearScorer
    if stored.gamma is None:
        scorer = LinearScorer(encoder, arrays["weights"], arrays["means"], stored.intercept)
    else:
        zeros = np.zeros(len(encoder.get_feature_mask()))
        offsets, means = (arrays["offsets"], arrays["means"]) if "offsets" in arrays else (zeros, zeros)
        linear = LinearScorer(encoder, offsets, means, stored.intercept)
        scorer = KernelScorer(encoder, arrays["weights"], arrays["vectors"], stored.gamma, linear)
    # Scoring one row raises if the scorer's array shapes are inconsistent.
    contributions = scorer.compute_contributions(arrays["values"][:1])
    shapes = (contributions.shape, arrays["supported"].shape, arrays["outcomes"].shape)
    expected_shapes = ((1, len(stored.features)), (2, len(stored.features)), (len(arrays["values"]),))
    if shapes != expected_shapes or not np.isfinite(contributions).all():
        raise ValueError(f"expected finite arrays of shapes {expected_shapes}, not {shapes}")
    return Model(
        features=tuple(
            Feature(
                feature.name,
                feature.label,
                feature.kind,
                feature.unit,
                feature.decimals,
                feature.levels,
                feature.source_unit,
            )
            for feature in stored.features
        ),
        scorer=scorer,
        threshold=stored.threshold,
        supported=arrays["supported"],
        values=arrays["values"],
        outcomes=arrays["outcomes"],
        population=stored.population,
        outcome_definition=stored.outcome_definition,
        simulated=stored.simulated,
        performance=stored.performance,
    )
