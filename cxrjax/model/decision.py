"""`DecisionRule`: the one conversion of probabilities into a diagnosis and into present findings."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from studystats.common.normalization import normalize_name

type Floats = NDArray[np.floating]

# The decision whose index is the class count: the findings resemble those of images without a diagnosis.
NONE_OF_THESE = "none of these"
_NORMAL_NAMES = ("normal", "nofinding", "nofindings", "healthy")


@dataclass(frozen=True, eq=False)
class DecisionRule:
    """An operating point.

    Attributes:
        description: What the rule does, as a sentence for readers.
        weights: One for each output of the diagnosis head: the classes, and then any `NONE_OF_THESE`.
        thresholds: One for each finding.
    """

    description: str
    weights: Floats
    thresholds: Floats

    def score_outcomes(self, outcomes: Floats) -> Floats:
        """Return the head's probabilities `outcomes`, [..., outputs], weighted and normalised."""
        scores = outcomes * self.weights
        return scores / scores.sum(-1, keepdims=True)

    def decide_diagnoses(self, outcomes: Floats) -> NDArray[np.intp]:
        """Return the index of the best score in each row of `outcomes`; -1 if there are no outputs."""
        return self.score_outcomes(outcomes).argmax(-1) if outcomes.shape[1] else np.full(len(outcomes), -1)

    def detect_findings(self, findings: Floats) -> NDArray[np.bool_]:
        """Return whether each of the probabilities `findings` is at or above its threshold."""
        return findings >= self.thresholds


class Decisions(NamedTuple):
    """The probabilities and decisions for some images.

    Attributes:
        findings: [images, findings], probabilities.
        present: [images, findings], the result of `DecisionRule.detect_findings`.
        classes: [images, classes], probabilities given that one of the classes is true.
        diagnoses: [images], the result of `DecisionRule.decide_diagnoses`.
    """

    findings: Floats
    present: NDArray[np.bool_]
    classes: Floats
    diagnoses: NDArray[np.intp]

    def select_rows(self, mask: NDArray[np.bool_]) -> "Decisions":
        """Return the images where `mask` is true."""
        return Decisions(self.findings[mask], self.present[mask], self.classes[mask], self.diagnoses[mask])


def normalize_classes(outcomes: Floats, class_count: int) -> Floats:
    """Return the probabilities of the first `class_count` `outcomes`, given that one of them is true."""
    classes = outcomes[..., :class_count]
    return classes / classes.sum(-1, keepdims=True)


def find_normal_index(class_names: tuple[str, ...]) -> int | None:
    """Return the index of the class in `class_names` that means no disease, if there is one."""
    return next((i for i, name in enumerate(class_names) if normalize_name(name) in _NORMAL_NAMES), None)
