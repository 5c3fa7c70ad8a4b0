import numpy as np
import pytest
import safetensors.numpy

from studystats.common.errors import InputError
from studystats.common.tensor_file import TensorFormat

STRICT = TensorFormat(metadata_key="test", version=1, label="a test model")
LENIENT = TensorFormat(metadata_key="test", version=1, label="a test model", requires_checksum=False)


@pytest.mark.parametrize("tensor_format", [STRICT, LENIENT])
def test_a_flipped_bit_is_detected(tmp_path, tensor_format):
    path = tmp_path / "model"
    tensor_format.write(path, {"kernel": np.eye(8).T}, {"name": "a"})
    arrays, description = tensor_format.read(path)
    assert (arrays["kernel"] == np.eye(8)).all() and list(arrays) == ["kernel"]
    assert description == {"format_version": 1, "name": "a"}
    content = bytearray(path.read_bytes())
    content[-100] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match="checksum does not match"):
        tensor_format.read(path)


def test_a_file_without_a_checksum_opens_only_if_a_release_wrote_such_files(tmp_path):
    safetensors.numpy.save_file({"a": np.ones(1)}, tmp_path / "model", {"test": '{"format_version": 1}'})
    assert LENIENT.read(tmp_path / "model")[0]["a"] == 1
    with pytest.raises(InputError, match="is not a test model"):
        STRICT.read(tmp_path / "model")
