"""Which images a run has seen, and what it predicted for those that it held out."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cxrjax.data.dataset import DATA_VERSION, Dataset
from cxrjax.data.fingerprints import Fingerprints, find_copies, stack_fingerprints
from cxrjax.model.decision import Decisions
from cxrjax.runs.directory import read_document, write_document
from cxrjax.runs.run import Run
from cxrjax.runs.schema import (
    FINGERPRINTS_FILE,
    FORMAT_VERSION,
    PREDICTIONS_FILE,
    PROVENANCE_FILE,
    DataSource,
    ProvenanceDocument,
)
from studystats.common.errors import InputError
from studystats.common.files import StrPath, is_file
from studystats.common.normalization import normalize_id, normalize_unpadded_id
from studystats.common.tables import read_table, write_table
from studystats.common.tensor_file import TensorFormat

_FINGERPRINTS_FORMAT = TensorFormat(
    metadata_key="cxrjax-fingerprints", version=FORMAT_VERSION, label="a run's image fingerprints"
)


@dataclass(frozen=True, eq=False)
class Provenance:
    """A run's data. It names patients, so it is stored apart from the model file.

    Attributes:
        data: The arguments with which `load_dataset` opens the data again; None if they are not known.
        digests: Of each image of the data set, as `prepare` gives them.
        rows: The images that were held out, in the order of predictions.csv.
        folds: The fold that held out each of `rows`, counted from 0.
        seen_patients: Of this run's data, and of the runs that it was initialised or distilled from.
        inherited_digests: The images of those earlier runs.
        data_version: The `DATA_VERSION` under which the data were read and `digests` computed.
        fingerprints: Of the images of `digests`, then of those earlier runs. Release 0.1.0 stored none.
    """

    data: DataSource | None
    digests: NDArray[np.str_]
    rows: NDArray[np.intp]
    folds: NDArray[np.intp]
    seen_patients: NDArray[np.str_]
    inherited_digests: NDArray[np.str_]
    data_version: int = DATA_VERSION
    fingerprints: Fingerprints = field(default_factory=lambda: stack_fingerprints([]))

    @property
    def seen_digests(self) -> NDArray[np.str_]:
        return np.union1d(self.digests, self.inherited_digests)

    def has_seen_patients(self, patients: NDArray[np.str_], version: int = DATA_VERSION) -> NDArray[np.bool_]:
        """Return whether the run has seen each of `patients`. From data `version` 2 on, 008 matches 8."""
        compute_key = normalize_unpadded_id if version > 1 else normalize_id
        seen_ids = set(map(compute_key, self.seen_patients))
        return np.array([compute_key(patient) in seen_ids for patient in patients], bool)

    def has_seen_images(self, digests: NDArray[np.str_], fingerprints: Fingerprints) -> NDArray[np.bool_]:
        """Return whether each image of `digests` and `fingerprints`, or a copy, was in the run's data."""
        return np.isin(digests, self.seen_digests) | find_copies(fingerprints, self.fingerprints)

    def has_trained_on(self, digests: NDArray[np.str_], fingerprints: Fingerprints) -> NDArray[np.bool_]:
        """Return `has_seen_images`, except for the test images of a run with one split."""
        if self.folds.any():
            return self.has_seen_images(digests, fingerprints)
        trained = replace(
            self,
            digests=np.delete(self.digests, self.rows),
            fingerprints=np.delete(self.fingerprints, self.rows if len(self.fingerprints) else [], axis=0),
        )
        return trained.has_seen_images(digests, fingerprints)


def save_provenance(run_directory: Path, provenance: Provenance) -> None:
    """Write `provenance` into `run_directory`."""
    document = ProvenanceDocument(
        data=provenance.data,
        digests=provenance.digests.tolist(),
        rows=provenance.rows.tolist(),
        folds=provenance.folds.tolist(),
        seen_patients=provenance.seen_patients.tolist(),
        inherited_digests=provenance.inherited_digests.tolist(),
        data_version=provenance.data_version,
    )
    write_document(run_directory / PROVENANCE_FILE, document, indent=None, private=True)
    arrays = {"fingerprints": provenance.fingerprints}
    _FINGERPRINTS_FORMAT.write(run_directory / FINGERPRINTS_FILE, arrays, {}, private=True)


def load_provenance(run_directory: StrPath) -> Provenance:
    """Read the provenance in `run_directory`."""
    stored = read_document(Path(run_directory) / PROVENANCE_FILE, ProvenanceDocument)
    path = Path(run_directory) / FINGERPRINTS_FILE
    arrays = _FINGERPRINTS_FORMAT.read(path)[0] if is_file(path) else {}
    return Provenance(
        data=stored.data,
        digests=np.array(stored.digests, str),
        rows=np.array(stored.rows),
        folds=np.array(stored.folds),
        seen_patients=np.array(stored.seen_patients, str),
        inherited_digests=np.array(stored.inherited_digests, str),
        data_version=stored.data_version,
        fingerprints=arrays.get("fingerprints", stack_fingerprints([])),
    )


def write_predictions(run: Run, held_out: Dataset, decisions: Decisions, folds: NDArray[np.intp]) -> None:
    """Write predictions.csv: each image of `held_out`, with its labels, `decisions` and fold in `folds`."""
    findings, classes = decisions.findings, decisions.classes
    columns: dict[str, Any] = {
        "image": held_out.images,
        "patient": held_out.patients.tolist(),
        "fold": folds + 1,
    }
    if run.class_names:
        names = np.array([*run.class_names, ""])
        columns |= {
            "diagnosis": names[held_out.diagnoses].tolist(),
            "predicted": [run.outcome_names[index] for index in decisions.diagnoses],
        }
    columns |= {f"class:{name}": column for name, column in zip(run.class_names, classes.T, strict=True)}
    for name, probabilities, labels in zip(run.finding_names, findings.T, held_out.findings.T, strict=True):
        columns |= {
            f"finding:{name}": probabilities,
            f"label:{name}": [None if label < 0 else label for label in labels],
        }
    if run.simulated:
        columns["simulated"] = [1] * len(held_out)
    write_table(run.path / PREDICTIONS_FILE, list(columns), zip(*columns.values(), strict=True), private=True)


def read_held_out_findings(run: Run, provenance: Provenance) -> NDArray[np.float64]:
    """Return the probabilities in the predictions.csv of `run`: [`provenance.rows`, findings]."""
    table = read_table(run.path / PREDICTIONS_FILE, encoding="utf-8")
    if len(table) != len(provenance.rows):
        raise InputError(f"Rows were added to or removed from the predictions in {run.path}. Restore them.")
    return np.column_stack([table.parse_numbers(f"finding:{name}") for name in run.finding_names])
