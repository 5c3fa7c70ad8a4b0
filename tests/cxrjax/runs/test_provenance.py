import numpy as np
import pytest

from cxrjax.data.fingerprints import FINGERPRINT_BYTES
from cxrjax.runs.provenance import Provenance, load_provenance, save_provenance


def test_a_patient_is_known_however_the_id_is_spelt():
    empty = np.array([])
    provenance = Provenance(None, empty, empty, empty, np.array(["P7", "8"]), empty)
    patients = np.array(["p7", "\N{FULLWIDTH LATIN CAPITAL LETTER P}7", "8.0", "08", "P8"])
    assert provenance.has_seen_patients(patients).tolist() == [True, True, True, True, False]
    assert not provenance.has_seen_patients(patients, version=1)[3]


@pytest.mark.parametrize(("folds", "expected"), [([0, 0], [True, False, False]), ([0, 1], [True] * 3)])
@pytest.mark.parametrize("has_fingerprints", [True, False])
def test_a_single_split_was_not_trained_on_its_test_images(folds, expected, has_fingerprints, tmp_path):
    digests, empty = np.array(["a", "b", "c"]), np.array([], str)
    fingerprints = np.random.default_rng(0).integers(256, size=(3, FINGERPRINT_BYTES), dtype=np.uint8)
    provenance = Provenance(None, digests, np.array([1, 2]), np.array(folds), empty, empty, 2, fingerprints)
    save_provenance(tmp_path, provenance)
    if not has_fingerprints:
        (tmp_path / "fingerprints.safetensors").unlink()
    queries = np.array(["x"] * 3) if has_fingerprints else digests
    assert load_provenance(tmp_path).has_trained_on(queries, fingerprints).tolist() == expected
