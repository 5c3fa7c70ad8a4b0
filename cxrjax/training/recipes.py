"""Recipes: the paper's hyperparameters, or those that suit the data set and the devices.

`fast` weighs the diagnosis's loss by 0.15, and each class by the square root of its rarity. At full weight
the network uses the findings as extra channels for the diagnosis, and they lose their meaning. For the same
reason, the diagnosis head starts from a fit to the labels. `paper` has no augmentation, dropout or weight
averaging, and keeps the epoch with the least validation loss.
"""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from cxrjax.runs.schema import Recipe
from cxrjax.training.settings import RANDOM_WEIGHTS, Settings
from studystats.common.errors import InputError, format_count

LARGE_DATASET_SIZE = 20_000  # training images
MIN_AVERAGED_EPOCHS = 4  # in a shorter training, the last weights are still the best
WARMUP_FRACTION = 0.1


def describe_recipe(recipe: Recipe) -> str:
    """Return one line that summarises `recipe`."""
    layers = "all layers" if recipe.train_from == "stem" else f"layers from {recipe.train_from} on"
    epochs = f"{'up to ' if recipe.patience else ''}{format_count(recipe.epochs, 'epoch')}"
    precision = "bfloat16 products" if recipe.bfloat16 else "float32"
    return f"{recipe.name} ({recipe.reason}): {layers}, {epochs}, batches of {recipe.batch_size}, {precision}"


def check_batch_size(recipe: Recipe, device_count: int) -> None:
    """Raise `InputError` unless the batch size of `recipe` is a multiple of `device_count`."""
    if recipe.batch_size % device_count:
        raise InputError(
            f"Batches of {recipe.batch_size} cannot be divided among {device_count} devices. "
            f"Give a --batch-size that is a multiple of {device_count}."
        )


def count_epoch_steps(recipe: Recipe, image_count: int) -> int:
    """Return the steps in one epoch over `image_count` images. An incomplete last batch is dropped."""
    return max(1, image_count // recipe.batch_size)


def compute_learning_rates(recipe: Recipe, steps: range, total_steps: int) -> dict[str, NDArray[np.float32]]:
    """Return the learning rate of each parameter group at `steps`, out of `total_steps`."""
    elapsed = np.array(steps) / total_steps
    ramps = (elapsed + 1 / total_steps) / WARMUP_FRACTION, (1 - elapsed) / (1 - WARMUP_FRACTION)
    factors = (np.minimum(*ramps).clip(max=1) if recipe.decay else np.ones(len(steps))).astype(np.float32)
    return {
        "encoder": factors * recipe.encoder_rate,
        "findings": factors * recipe.findings_rate,
        "common": factors * recipe.common_rate,
        "diagnosis": factors * recipe.diagnosis_rate,
    }


def choose_recipe(
    settings: Settings,
    *,
    image_count: int,
    simulated: bool,
    device_count: int,
    accelerated: bool,
    bfloat16: bool,
) -> Recipe:
    """Return the recipe for `image_count` training images a fold, with the overrides in `settings`."""
    if settings.recipe == "paper":
        recipe = Recipe(name="paper", reason="as asked", epochs=100, encoder_rate=1e-4, patience=10)
    else:
        recipe = _choose_fast_recipe(image_count, simulated, accelerated)
    if settings.weights == RANDOM_WEIGHTS:
        reason = "random weights need every layer trained"
        recipe = replace(recipe, reason=reason, train_from="stem", encoder_rate=1e-3)
    train_from, epochs = settings.train_from or recipe.train_from, settings.epochs or recipe.epochs
    recipe = replace(
        recipe,
        train_from=train_from,
        cached_views=0 if train_from == "stem" else min(recipe.cached_views, epochs - 1),
        epochs=epochs,
        average=recipe.average and epochs >= MIN_AVERAGED_EPOCHS,
        batch_size=settings.batch_size or math.ceil(recipe.batch_size / device_count) * device_count,
        encoder_rate=settings.learning_rate or recipe.encoder_rate,
        bfloat16=bfloat16 and not settings.float32,
        monotone_head=settings.recipe != "paper",
        operating_points=True,
        final_network=True,
    )
    check_batch_size(recipe, device_count)
    return recipe


def _choose_fast_recipe(image_count: int, simulated: bool, accelerated: bool) -> Recipe:
    partly_frozen = Recipe(
        name="fast",
        reason="few images on a CPU",
        train_from="blocks_4_0",
        epochs=5,
        encoder_rate=1e-3,
        findings_rate=1.5e-3,
        common_rate=7e-4,
        diagnosis_weight=0.15,
        class_balance=0.5,
        decay=True,
        average=True,
        augment=True,
        cached_views=4,
        stochastic_depth=0.2,
        dropout=0.3,
    )
    # Early layers are disturbed more easily, so they take larger batches.
    all_layers = replace(partly_frozen, train_from="stem", batch_size=32)
    if accelerated:
        return replace(all_layers, reason="an accelerator can afford every layer", epochs=10)
    if image_count >= LARGE_DATASET_SIZE:
        return replace(all_layers, reason="there is enough data to train every layer", epochs=4)
    if simulated:
        reason = "phantoms are learnt quickly"
        return replace(partly_frozen, reason=reason, train_from="blocks_5_0", epochs=2, encoder_rate=1.5e-3)
    return partly_frozen
