import numpy as np
import pytest

from cxrjax.data.load import load_dataset
from cxrjax.data.phantoms import phantoms, write_phantoms
from studystats.common.errors import InputError


def test_phantoms_are_seeded_and_noisy():
    dataset = load_dataset(None)
    assert (dataset.findings.shape, len(dataset.class_names), dataset.simulated) == ((400, 13), 3, True)
    assert 300 < len(set(dataset.patients)) < 400
    np.testing.assert_array_equal(dataset.source[7], phantoms().source[7])
    assert not np.array_equal(dataset.source[7], phantoms(seed=1).source[7])
    many = phantoms(3000)
    assert len(set(many.diagnoses[~many.findings.any(axis=1)])) > 1


def test_written_phantoms_read_back_as_simulated(tmp_path):
    dataset, original = load_dataset(write_phantoms(tmp_path, count=9).parent), phantoms(9, 1)
    assert dataset.simulated and dataset.finding_names == original.finding_names
    np.testing.assert_array_equal(dataset.findings, original.findings)
    with pytest.raises(InputError, match="not empty"):
        write_phantoms(tmp_path)
