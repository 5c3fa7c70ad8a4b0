"""A finished run: its model file, and predictions from it. Opening one imports no JAX."""

import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cxrjax.model.backbone import BACKBONES, DEFAULT_BACKBONE, Backbone
from cxrjax.model.decision import NONE_OF_THESE, DecisionRule, Decisions, normalize_classes
from cxrjax.model.diagnosis_head import combine_heads, compute_diagnosis_probabilities
from cxrjax.model.parameters import (
    EncoderVariables,
    HeadParams,
    NetworkVariables,
    flatten_tree,
    unflatten_tree,
)
from cxrjax.runs.operating_points import DecisionOptions, OperatingPoints, build_decision_rule
from cxrjax.runs.schema import FORMAT_VERSION, MANIFEST_FILE, MODEL_FILE, ModelDescription, PixelFormat
from studystats.common.errors import InputError, format_type
from studystats.common.files import StrPath, is_file
from studystats.common.html.display import DisplayableResult, Frame, build_frame
from studystats.common.normalization import normalize_name
from studystats.common.schema import convert_document
from studystats.common.tensor_file import TensorFormat
from studystats.inference.calibration import compute_sigmoid

type Floats = NDArray[np.floating[Any]]

MODEL_FORMAT = TensorFormat(
    metadata_key="cxrjax",
    version=FORMAT_VERSION,
    label="a model that cxr-train wrote",
    requires_checksum=False,
)
# NIH's name and the CheXpert labeller's.
_SYNONYMS = {"effusion": "pleuraleffusion", "pleuraleffusion": "effusion"}


class RunWeights(TypedDict):
    """The arrays of the model file. `folds` is keyed by index; `frozen` is absent if no layer is frozen.

    `final` has no diagnosis head. It is absent with one fold, and from format 1.
    """

    frozen: NotRequired[EncoderVariables]
    folds: dict[str, NetworkVariables]
    final: NotRequired[NetworkVariables]
    typical_findings: Floats
    familiarity: dict[str, NDArray[np.float32]]
    operating_points: NotRequired[OperatingPoints]


@dataclass(frozen=True)
class NetworkOutputs:
    """The outputs of one or more networks for some images.

    Attributes:
        findings: [networks, images, findings]: calibrated probabilities.
        maps: [networks, images, height, width, findings]: each position's logit. Their mean is the finding's.
        embedding: [images, features]: the first network's pooled features.
    """

    findings: Floats
    maps: Floats
    embedding: Floats


type Predictor = Callable[[NDArray[np.uint8]], NetworkOutputs]


@dataclass(frozen=True, eq=False, repr=False)
class Run(DisplayableResult):
    """A trained model. For a new image, average the findings of `predict`, and `diagnose` that vector.

    Attributes:
        path: The run directory.
        finding_names: The findings, in the order of every array's last axis.
        class_names: The diagnoses; empty if the run was trained without any.
        simulated: Whether the training images were simulated.
        train_from: The first layer that each fold has its own copy of. They share the earlier layers.
        weights: The arrays of the model file.
        backbone: The encoder's configuration.
        decision: Selects the operating point.
    """

    path: Path
    finding_names: tuple[str, ...]
    class_names: tuple[str, ...]
    simulated: bool
    train_from: str
    weights: RunWeights
    backbone: Backbone = DEFAULT_BACKBONE
    decision: DecisionOptions = field(default_factory=DecisionOptions)

    def to_frame(self) -> Frame:
        """Return each finding's `mean_probability` over held-out images, and its `threshold`."""
        columns = {"mean_probability": self.typical_findings, "threshold": self.get_rule().thresholds}
        return build_frame(columns, list(self.finding_names))

    def _format_headline(self) -> str:
        return (
            f"{self.path}{' (simulated)' * self.simulated}; {len(self.finding_names)} "
            f"findings; diagnoses: {', '.join(self.class_names) or 'none'}"
        )

    @property
    def frozen(self) -> EncoderVariables:
        """The layers that all folds share."""
        return self.weights.get("frozen", EncoderVariables(encoder={}, statistics={}))

    @property
    def folds(self) -> list[NetworkVariables]:
        return [self.weights["folds"][str(index)] for index in range(len(self.weights["folds"]))]

    @property
    def networks(self) -> list[NetworkVariables]:
        """The networks for new images: the final one or, in a run without it, the folds'."""
        return [self.weights["final"]] if "final" in self.weights else self.folds

    @property
    def heads(self) -> list[list[tuple[Floats, Floats]]]:
        """Each fold's diagnosis head as (kernel, bias) pairs, with ReLU between them and a final softmax."""
        return [_list_layers(network.get("diagnosis", {})) for network in self.folds]

    @property
    def ensemble_heads(self) -> list[list[tuple[Floats, Floats]]]:
        """The heads whose probabilities are averaged for a new image, in the form of `heads`."""
        return list(map(_list_layers, self._ensemble_heads))

    @property
    def outcome_names(self) -> tuple[str, ...]:
        """The name of each index that `make_decisions` can give."""
        return (*self.class_names, NONE_OF_THESE)

    @property
    def typical_findings(self) -> Floats:
        """The mean probabilities over held-out images."""
        return self.weights["typical_findings"]

    @property
    def familiarity(self) -> dict[str, NDArray[np.float32]]:
        """The arrays of the out-of-distribution detector."""
        return self.weights["familiarity"]

    def match_findings(self, finding_names: Sequence[str]) -> list[int | None]:
        """Return the run's index of each of `finding_names`, in any case or spacing; None if absent."""
        indices = {normalize_name(name): index for index, name in enumerate(self.finding_names)}
        keys = map(normalize_name, finding_names)
        return [indices.get(key, indices.get(_SYNONYMS.get(key, key))) for key in keys]

    def diagnose(self, findings: ArrayLike, fold: int | None = None) -> Floats:
        """Return the class probabilities, [..., classes], given that one of the classes is true.

        Args:
            findings: [..., findings]: probabilities.
            fold: The index of the fold whose head to use. By default, all folds' heads together.
        """
        return normalize_classes(self.compute_outcomes(findings, fold), len(self.class_names))

    def compute_outcomes(self, findings: ArrayLike, fold: int | None = None) -> Floats:
        """Return what `diagnose` does, but with the probability of "none of these" if the head has one."""
        if not self.class_names:
            return np.zeros((*np.shape(findings)[:-1], 0))
        heads = self._ensemble_heads if fold is None else [self.folds[fold]["diagnosis"]]
        return np.mean([compute_diagnosis_probabilities(head, findings) for head in heads], 0)

    def get_rule(self, fold: int | None = None) -> DecisionRule:
        """Return the decision rule of the fold with index `fold`; by default, the rule for new images."""
        points = self.weights.get("operating_points")
        return build_decision_rule(points, self.decision, self.finding_names, self.class_names, fold)

    def make_decisions(self, findings: Floats, folds: NDArray[np.intp] | None = None) -> Decisions:
        """Apply the diagnosis head and the decision rule.

        Args:
            findings: [images, findings]: probabilities.
            folds: For held-out images, the index of each one's fold, whose head and rule then apply.
        """
        count = len(findings)
        present, classes = np.zeros(findings.shape, bool), np.zeros((count, len(self.class_names)))
        diagnoses = np.zeros(count, np.intp)
        for fold in [None] if folds is None else np.unique(folds).tolist():
            rows, rule = slice(None) if folds is None else folds == fold, self.get_rule(fold)
            outcomes = self.compute_outcomes(findings[rows], fold)
            present[rows] = rule.detect_findings(findings[rows])
            classes[rows], diagnoses[rows] = (
                normalize_classes(outcomes, len(self.class_names)),
                rule.decide_diagnoses(outcomes),
            )
        return Decisions(findings, present, classes, diagnoses)

    @functools.cached_property
    def _ensemble_heads(self) -> list[HeadParams]:
        return combine_heads([network["diagnosis"] for network in self.folds]) if self.class_names else []

    def predict(self, images: NDArray[np.uint8]) -> NetworkOutputs:
        """Apply `networks` to `images`: [count, size, size], of the backbone's `image_size`."""
        return self._predictor(images)

    def predict_folds(self, images: NDArray[np.uint8]) -> NetworkOutputs:
        """Apply every fold's network to `images`, which are as for `predict`."""
        if "final" not in self.weights:
            return self.predict(images)
        outputs = [predict(images) for predict in self._fold_predictors]
        findings, maps = zip(*((each.findings[0], each.maps[0]) for each in outputs), strict=True)
        return NetworkOutputs(np.stack(findings), np.stack(maps), outputs[0].embedding)

    def make_predictor(self, networks: Sequence[NetworkVariables]) -> Predictor:
        """Return a function that applies `networks`, after this run's frozen layers, in float32."""
        from cxrjax.runs.forward import make_ensemble_mapper

        mapper = make_ensemble_mapper(self.backbone, self.train_from, self.frozen, networks)

        def predict_outputs(images: NDArray[np.uint8]) -> NetworkOutputs:
            maps, embedding = mapper(images)
            maps = maps.swapaxes(0, 1)
            return NetworkOutputs(compute_sigmoid(maps.mean((2, 3), dtype=np.float64)), maps, embedding)

        return predict_outputs

    @functools.cached_property
    def _predictor(self) -> Predictor:
        return self.make_predictor(self.networks)

    @functools.cached_property
    def _fold_predictors(self) -> list[Predictor]:
        # One at a time, they use the program that is compiled for the final network.
        return [self.make_predictor([network]) for network in self.folds]

    def save(self) -> None:
        """Write the model file into `path`."""
        backbone = self.backbone
        description = ModelDescription(
            architecture=backbone.name,
            pixels=PixelFormat(backbone.image_size, backbone.pixel_mean, backbone.pixel_sd),
            finding_names=self.finding_names,
            class_names=self.class_names,
            simulated=self.simulated,
            train_from=self.train_from,
        )
        MODEL_FORMAT.write(self.path / MODEL_FILE, flatten_tree(self.weights), description)


def _list_layers(head: HeadParams) -> list[tuple[Floats, Floats]]:
    return [(layer["kernel"], layer["bias"]) for _, layer in sorted(head.items())]


def load_run(path: StrPath, decision: DecisionOptions | None = None) -> Run:
    """Open a finished run.

    Args:
        path: The run directory that `cxr-train` wrote.
        decision: The operating point for all that is made from the run. By default, classes weigh equally.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"A run must be given as its directory, not as {format_type(path)}.")
    path = Path(path)
    if not is_file(path / MODEL_FILE):
        if is_file(path / MANIFEST_FILE):
            raise InputError(f"The run {path} is not finished. Repeat its cxr-train command to resume it.")
        raise InputError(
            f"{path} is not a run: it has no {MODEL_FILE}. Give the directory that cxr-train wrote."
        )
    arrays, metadata = MODEL_FORMAT.read(path / MODEL_FILE)
    stored = convert_document(metadata, ModelDescription, path / MODEL_FILE)
    if stored.architecture not in BACKBONES:
        raise InputError(f"{path} has the unknown backbone '{stored.architecture}'. Upgrade cxrjax.")
    size, mean, sd = stored.pixels.size, stored.pixels.mean, stored.pixels.sd
    backbone = replace(BACKBONES[stored.architecture], image_size=size, pixel_mean=mean, pixel_sd=sd)
    labels = stored.finding_names, stored.class_names, stored.simulated
    run = Run(
        path, *labels, stored.train_from, unflatten_tree(arrays), backbone, decision or DecisionOptions()
    )
    run.get_rule()  # raises `InputError` if `decision` does not suit the run
    return run
