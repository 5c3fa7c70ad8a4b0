"""What the training of all folds shares."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from cxrjax.data.dataset import Dataset
from cxrjax.runs.schema import Recipe
from cxrjax.runtime.device_pool import DevicePool
from cxrjax.training.fold.inputs import NetworkInputs
from cxrjax.training.initial_weights import InitialWeights
from studystats.common.progress import Progress

MIN_UNDIAGNOSED_IMAGES = 10


@dataclass(frozen=True)
class TrainingJob:
    """`targets` is [images, findings]: the labels, or their blend with a teacher's probabilities."""

    dataset: Dataset
    inputs: NetworkInputs
    device_pool: DevicePool
    initial_weights: InitialWeights
    targets: NDArray[Any]
    recipe: Recipe
    beta: float
    seed: int
    progress: Progress

    @property
    def has_none_output(self) -> bool:
        """Whether the diagnosis head gets an output for "none of these": the images without a diagnosis."""
        count = (self.dataset.diagnoses < 0).sum()
        is_open = bool(self.dataset.class_names) and "other" not in map(
            str.casefold, self.dataset.class_names
        )
        return self.recipe.operating_points and is_open and bool(count >= MIN_UNDIAGNOSED_IMAGES)
