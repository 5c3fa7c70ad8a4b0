import numpy as np
import pytest

from cxrjax import Settings
from cxrjax.training.recipes import choose_recipe, compute_learning_rates
from studystats.common.errors import InputError


def make_recipe(image_count=3000, device_count=2, accelerated=False, **settings):
    return choose_recipe(
        Settings(**settings),
        image_count=image_count,
        simulated=False,
        device_count=device_count,
        accelerated=accelerated,
        bfloat16=True,
    )


def test_fast_trains_more_with_an_accelerator_or_much_data():
    assert make_recipe().train_from == "blocks_4_0"
    assert make_recipe(accelerated=True).train_from == make_recipe(image_count=100_000).train_from == "stem"


def test_the_papers_recipe_and_random_weights_train_every_layer():
    paper = make_recipe(recipe="paper")
    assert (paper.train_from, paper.epochs, paper.augment) == ("stem", 100, False)
    assert make_recipe(weights="random").train_from == "stem"


def test_the_batch_fits_the_devices():
    assert make_recipe(device_count=3).batch_size % 3 == 0
    with pytest.raises(InputError, match="multiple of 4"):
        make_recipe(device_count=4, batch_size=6)


def test_the_schedule_rises_and_falls_but_never_reaches_zero():
    factors = compute_learning_rates(make_recipe(), range(200), 200)["encoder"] / np.float32(1e-3)
    assert factors.max() == 1
    assert 0 < factors[-1] < factors[0] < 0.1


def test_all_bad_settings_are_listed():
    with pytest.raises(InputError) as raised:
        Settings(folds=0, beta=float("nan"), train_from="blocks5_0")
    assert len(raised.value.problems) == 3
    assert "Did you mean 'blocks_5_0'?" in raised.value.problems[2]
