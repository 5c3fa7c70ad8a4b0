"""The user's settings of a training run."""

import math
from dataclasses import dataclass

from cxrjax.model.backbone import BACKBONES, DEFAULT_WEIGHTS
from studystats.common.errors import InputError, suggest_name
from studystats.common.files import StrPath

RANDOM_WEIGHTS = "random"
RECIPES = ("fast", "paper")
MAX_FOLDS = 20
MIN_IMAGE_SIZE, MAX_IMAGE_SIZE = 64, 1024
_LAYER_NAMES = tuple(dict.fromkeys(name for backbone in BACKBONES.values() for name in backbone.layer_names))


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The `cxr-train` options of the same names. Where one is None, the recipe sets it.

    Attributes:
        folds: 1 is a single split. By default 5, or the split that a user's own table gives.
        official_split: Use the split that a public data set comes with.
        recipe: "fast" or "paper".
        epochs: The number of passes over the training images.
        beta: The weight of the finding loss relative to the diagnosis loss.
        seed: Determines the folds and the training.
        train_from: The first layer that is trained, from `stem` to `top`.
        batch_size: The images in one step, over all devices.
        learning_rate: The encoder's peak learning rate.
        float32: Do not use bfloat16, even where it is faster.
        weights: A safetensors file of a timm EfficientNet, its timm name, "hf:OWNER/NAME", or "random".
        init: A finished run to start from, in place of `weights`.
        teacher: A finished run whose probabilities are distilled into the findings.
        backbone: timm's name of the architecture, such as "efficientnet_b2". By default, that of `weights`.
        image_size: The side of the network's input, in pixels. By default, that of `weights`.
    """

    folds: int | None = None
    official_split: bool = False
    recipe: str = "fast"
    epochs: int | None = None
    beta: float = 1.0
    seed: int = 0
    train_from: str | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    float32: bool = False
    weights: StrPath = DEFAULT_WEIGHTS
    init: StrPath | None = None
    teacher: StrPath | None = None
    backbone: str | None = None
    image_size: int | None = None

    def __post_init__(self) -> None:
        rules = [
            (self.folds is None or 1 <= self.folds <= MAX_FOLDS, f"--folds must be from 1 to {MAX_FOLDS}"),
            (
                not self.official_split or self.folds in (None, 1),
                "--official-split is one split: drop --folds",
            ),
            (self.recipe in RECIPES, f"--recipe must be {' or '.join(RECIPES)}"),
            (self.epochs is None or 1 <= self.epochs <= 10_000, "--epochs must be from 1 to 10,000"),
            (0 < self.beta < math.inf, "--beta must be a number above 0"),
            (0 <= self.seed < 2**32, "--seed must be from 0 to 4,294,967,295"),
            (self.batch_size is None or 1 <= self.batch_size <= 4096, "--batch-size must be from 1 to 4,096"),
            (
                self.learning_rate is None or 0 < self.learning_rate < math.inf,
                "--learning-rate must be above 0",
            ),
            (self.init is None or self.weights == DEFAULT_WEIGHTS, "give either --init or --weights"),
            (self.init is None or self.backbone is None, "--init has its own backbone: drop --backbone"),
            (self.backbone in (None, *BACKBONES), f"--backbone must be one of {', '.join(BACKBONES)}"),
            (
                self.image_size is None or MIN_IMAGE_SIZE <= self.image_size <= MAX_IMAGE_SIZE,
                f"--image-size must be from {MIN_IMAGE_SIZE} to {MAX_IMAGE_SIZE:,}",
            ),
            (
                self.train_from in (None, *_LAYER_NAMES),
                "--train-from must be stem, top, or a block such as blocks_4_0."
                + suggest_name(self.train_from or "", _LAYER_NAMES),
            ),
            (
                self.weights != RANDOM_WEIGHTS or self.train_from in (None, "stem"),
                "random weights cannot be frozen: drop --train-from",
            ),
        ]
        if problems := [message for is_valid, message in rules if not is_valid]:
            raise InputError("These settings cannot be used:", problems)
