"""The run format: the files of a run directory, and the schema of each document.

Every field name here is a stored key. Never rename one; give a new field a default, or raise
`FORMAT_VERSION` and migrate. metrics.json is `evaluation.results.RunMetrics`. The classes are dataclasses,
which msgspec validates on reading, so that writing a run needs no msgspec.
"""

from dataclasses import dataclass
from typing import NotRequired, TypedDict

from cxrjax.data.labels import Blank, Merge, Uncertain
from studystats.common.tables import HiddenRows

FORMAT_VERSION = 2
RUN_KIND = "cxrjax run"
MANIFEST_FILE = "run.json"
MODEL_FILE = "model.safetensors"
PROVENANCE_FILE = "provenance.json"
FINGERPRINTS_FILE = "fingerprints.safetensors"  # absent from runs of release 0.1.0
PREDICTIONS_FILE = "predictions.csv"
REPORT_FILE = "report.html"
METRICS_FILE = "metrics.json"  # written last: a run that has it is finished
CHECKPOINTS_DIRECTORY = "checkpoints"
ALTERNATIVES_DIRECTORY = f"{CHECKPOINTS_DIRECTORY}/alternatives"  # of an unfinished comparison
EXAMPLES_DIRECTORY = "examples"


@dataclass(frozen=True, kw_only=True)
class RunIdentity:
    """The settings and data that a resumed run must have. `folds` is None for the data set's own split."""

    folds: int | None
    recipe: str
    epochs: int | None
    beta: float
    seed: int
    train_from: str | None
    batch_size: int | None
    learning_rate: float | None
    float32: bool
    images_digest: str
    labels_digest: str
    starting_weights_digest: str
    teacher_digest: str | None
    # Release 0.1.0 had only these.
    backbone: str = "efficientnet_b0"
    image_size: int = 224


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Every hyperparameter of the training. `training.recipes` selects them.

    Attributes:
        reason: Why this recipe was selected.
        common_rate: The learning rate of the column that all findings share in their dense layer.
        diagnosis_weight: Multiplies the diagnosis loss, in addition to beta.
        class_balance: Each diagnosis is weighted by its inverse frequency to this power.
        decay: Warm the learning rates up and then decay them to zero, instead of holding them constant.
        patience: Stop early after this many epochs without a lower validation loss, and keep the best epoch.
        average: Keep the mean of the weights over the second half of training.
        augment: Zoom, shift and flip the images.
        cached_views: With frozen layers, the number of random crops whose activations are cached.
        monotone_head: Refit the diagnosis head as a monotone one, instead of the paper's four layers.
        operating_points: Store them. Without, the diagnosis is the likeliest class, as in format 1.
        final_network: Distil the folds into one network for new images.
    """

    name: str
    reason: str
    train_from: str = "stem"
    epochs: int
    batch_size: int = 16
    encoder_rate: float
    findings_rate: float = 1e-3
    common_rate: float = 0.0
    diagnosis_rate: float = 1e-4
    diagnosis_weight: float = 1.0
    class_balance: float = 0.0
    decay: bool = False
    patience: int | None = None
    average: bool = False
    augment: bool = False
    cached_views: int = 0
    stochastic_depth: float = 0.0
    dropout: float = 0.0
    bfloat16: bool = False
    monotone_head: bool = False
    operating_points: bool = False
    final_network: bool = False


@dataclass(frozen=True, kw_only=True)
class RunManifest:
    """run.json. `data_version` is the `DATA_VERSION` under which the run resumes."""

    kind: str = RUN_KIND
    identity: RunIdentity
    recipe: Recipe
    devices: str
    versions: dict[str, str]
    data_version: int = 1


class DataSource(TypedDict):
    """The arguments with which `load_dataset` opens a run's data again."""

    findings: list[str] | None
    uncertain: Uncertain
    blank: Blank | None
    proxy_diagnosis: bool
    data: str | None
    encoding: str | None
    sheet: NotRequired[str | None]
    hidden_rows: NotRequired[HiddenRows | None]
    missing: NotRequired[list[str]]
    columns: NotRequired[dict[str, str]]
    image_directory: NotRequired[str | None]
    image_is_patient: NotRequired[bool]
    merge: NotRequired[Merge | None]
    where: NotRequired[list[str]]


@dataclass(frozen=True, kw_only=True)
class ProvenanceDocument:
    """provenance.json. `runs.provenance.Provenance` describes the fields."""

    data: DataSource | None
    digests: list[str]
    rows: list[int]
    folds: list[int]
    seen_patients: list[str]
    inherited_digests: list[str]
    data_version: int = 1


@dataclass(frozen=True)
class PixelFormat:
    """The side of the network's input, and the mean and standard deviation that scale it."""

    size: int
    mean: float
    sd: float


@dataclass(frozen=True, kw_only=True)
class ModelDescription:
    """The metadata of model.safetensors, whose arrays are `runs.run.RunWeights`.

    `architecture` is a `Backbone.name`.
    """

    architecture: str
    pixels: PixelFormat
    finding_names: tuple[str, ...]
    class_names: tuple[str, ...]
    simulated: bool
    train_from: str
