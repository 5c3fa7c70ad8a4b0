"""The container of every model file: safetensors arrays, a JSON description and a checksum.

Opening one runs no code.
"""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import ArrayLike, NDArray

from studystats.common.documents import parse_json, to_json, to_jsonable
from studystats.common.errors import InputError, check_format_version
from studystats.common.files import StrPath, write_file

_CHECKSUM = "checksum"


@dataclass(frozen=True, kw_only=True)
class TensorFormat:
    """One kind of model file.

    Attributes:
        metadata_key: The safetensors metadata entry that holds the description.
        version: The format version that is written, and the newest that is read.
        label: What such a file is, worded to follow "is not": "a model that gdm-train wrote".
        requires_checksum: False if a release wrote files of this kind without a checksum.
    """

    metadata_key: str
    version: int
    label: str
    requires_checksum: bool = True

    def write(
        self, path: StrPath, arrays: Mapping[str, ArrayLike], description: object, *, private: bool = False
    ) -> None:
        """Write `arrays` and the schema instance `description` atomically; with mode 0600 if `private`."""
        tensors = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        text = to_json({"format_version": self.version, **to_jsonable(description)}, indent=None)
        tensors[_CHECKSUM] = np.array([_compute_checksum(text, tensors)], np.uint32)
        write_file(path, safetensors.numpy.save(tensors, {self.metadata_key: text}), private=private)

    def read(self, path: StrPath) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
        """Return the arrays and the parsed description in `path`, after checking version and checksum."""
        # safetensors reports a file that it may not read as missing.
        Path(path).open("rb").close()
        try:
            with safetensors.safe_open(path, "numpy") as file:
                text = (file.metadata() or {})[self.metadata_key]
                description = parse_json(text, path)
                check_format_version(path, description["format_version"], self.version)
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            checksum = arrays.pop(_CHECKSUM).item() if self.requires_checksum or _CHECKSUM in arrays else None
        except InputError:
            raise
        except (safetensors.SafetensorError, LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"{path} is not {self.label}, or it is damaged. Copy or train it again."
            ) from error
        if checksum is not None and checksum != _compute_checksum(text, arrays):
            raise InputError(f"{path} is damaged: its checksum does not match. Copy or train it again.")
        return arrays, description


def _compute_checksum(text: str, arrays: Mapping[str, Any]) -> int:
    checksum = zlib.crc32(text.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name], zlib.crc32(f"{name}{arrays[name].shape}".encode(), checksum))
    return checksum
