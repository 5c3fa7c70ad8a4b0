"""The reader of prepared TFDS data sets. It needs neither a network nor TensorFlow.

The feature `image` is an `Image` or a `Tensor`. Features that hold one number, text or `ClassLabel` are the
columns of a label table, and `name` names the image. TFDS stores floats in 32 bits, so a float `patient` from
16,777,216 on is refused. The splits `train`, `validation` (or `val`) and `test` are the official split;
without `test`, `validation` is the test set.
"""

import functools
import importlib.util
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cxrjax.data.dataset import Dataset, ImageLike, LazySource
from cxrjax.data.labels import CHEXPERT_FINDINGS
from cxrjax.data.readers.columns import SPLITS, ReadOptions
from cxrjax.data.readers.layouts import parse_chexpert_patient, select_frontal_views
from cxrjax.data.readers.table import read_label_table
from studystats.common.errors import InputError
from studystats.common.files import is_file
from studystats.common.normalization import normalize_name
from studystats.common.tables import Table, check_missing_columns

PREFIX = "tfds:"
# TFDS stores CheXpert's labels as a list, in the column order of train.csv.
_CHEXPERT_ORDER = (
    "No Finding", "Enlarged Cardiomediastinum", "Cardiomegaly", "Lung Opacity", "Lung Lesion", "Edema",
    "Consolidation", "Pneumonia", "Atelectasis", "Pneumothorax", "Pleural Effusion", "Pleural Other",
    "Fracture", "Support Devices",
)  # fmt: skip
_INFO_FILE = "dataset_info.json"
_MAX_EXACT_FLOAT = 2**24

# A split's data source of serialized examples, and an index into it.
_Record = tuple[Sequence[bytes], int]


def locate_dataset(name: str) -> Path:
    """Return the directory of `name`: a path, or the newest NAME[/CONFIG][:VERSION] in TFDS_DATA_DIR."""
    if importlib.util.find_spec("tensorflow_datasets") is None:
        raise InputError(
            f"{PREFIX}{name} needs Python 3.14: tensorflow-datasets does not install on later versions."
        )
    if is_file(Path(name) / _INFO_FILE):
        return Path(name).absolute()
    root = Path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets").expanduser()
    dataset_name, _, version = name.partition(":")
    directories = [
        info.parent
        for pattern in (f"*/{_INFO_FILE}", f"*/*/{_INFO_FILE}")
        for info in sorted((root / dataset_name).glob(pattern))
        if re.fullmatch(r"\d+\.\d+\.\d+", info.parent.name) and version in ("", info.parent.name)
    ]
    if not directories:
        raise InputError(
            f"No prepared TFDS data set '{name}' is in {root}. Prepare it with file_format='array_record', "
            "or set TFDS_DATA_DIR. Nothing is downloaded."
        )
    if len(configs := sorted({directory.parent.name for directory in directories})) > 1:
        raise InputError(
            f"'{name}' has the configurations {', '.join(configs)}. Give {PREFIX}{dataset_name}/NAME."
        )
    return max(directories, key=lambda directory: list(map(int, directory.name.split(".")))).absolute()


def read_tfds(name: str, options: ReadOptions) -> tuple[Dataset, bool]:
    """Return the data set `name`, and whether it is CheXpert.

    Its scalar features are read as the columns of a label table, with `options` as in `read_label_table`.
    """
    directory = locate_dataset(name)
    import tensorflow_datasets as tfds

    try:
        builder = tfds.builder_from_directory(directory)
        features = builder.info.features
        if not isinstance(features, tfds.features.FeaturesDict) or "image" not in features:
            raise InputError(f"{PREFIX}{name} has no feature named 'image'.")
        splits = builder.as_data_source(deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES)
        keys = [(str(split), index) for split, source in splits.items() for index in range(len(source))]
        records = [(splits[split], index) for split, index in keys]
        columns = _read_columns(features, records, options.version)
    except InputError:
        raise
    except NotImplementedError as error:
        raise InputError(
            f"{directory} is not ArrayRecord. Prepare it with file_format='array_record'."
        ) from error
    except (OSError, RuntimeError, ValueError, KeyError) as error:
        raise InputError(f"Cannot read the TFDS data set in {directory}: {error}") from error
    columns["image"] = columns.pop("name", []) or [f"{split}/{index}" for split, index in keys]
    parts = {str(split): SPLITS.get(str(split).casefold(), "") for split in splits}
    if len(set(parts.values())) > 1 and all(parts.values()):
        renamed = {} if "test" in parts.values() else {"validation": "test"}
        columns["split"] = [renamed.get(parts[split], parts[split]) for split, _ in keys]
    is_chexpert = {"label", "image_view"} <= set(columns) and builder.name.startswith("chexpert")
    is_frontal = _unpack_chexpert(columns) if is_chexpert else [True] * len(records)
    table = Table(PREFIX + name, tuple(columns), tuple(columns.values()), range(1, len(records) + 1))
    check_missing_columns(options.missing, table)
    is_encoded = isinstance(features["image"], tfds.features.Image)
    dataset = replace(
        read_label_table(table, replace(options, findings=CHEXPERT_FINDINGS) if is_chexpert else options),
        name=builder.name,
        split_is_official=True,
        source=LazySource(records, functools.partial(_read_image, features, is_encoded)),
    )
    return select_frontal_views(dataset, is_frontal), is_chexpert


def _parse_example(example: bytes) -> Any:
    """Return the raw fields of `example`. TFDS's parser needs TensorFlow to skip decoding the image."""
    from tensorflow_datasets.proto import tf_example_pb2

    return tf_example_pb2.Example.FromString(example).features.feature


def _read_image(features: Any, is_encoded: bool, record: _Record) -> ImageLike:
    """Return the `image` feature of `record`: the stored file's bytes if `is_encoded`, else a tensor."""
    source, index = record
    if is_encoded:
        return _parse_example(source[index])["image"].bytes_list.value[0]
    return np.asarray(features.deserialize_example_np(source[index])["image"])


def _read_columns(features: Any, records: Sequence[_Record], version: int) -> dict[str, list[str]]:
    """Return each scalar feature as text, and each list of class labels joined by "|"."""
    class_names = {key: getattr(features[key], "names", None) for key in features}
    columns: dict[str, list[str]] = {
        key: [] for key in features if key != "image" and (class_names[key] or features[key].shape == ())
    }
    # With "replace", ids that are not UTF-8 would merge.
    errors = "backslashreplace" if version > 1 else "replace"
    numeric_keys = [
        key for key in columns if not class_names[key] and np.issubdtype(features[key].np_dtype, np.number)
    ]
    for source, index in records:
        fields = _parse_example(source[index])
        for key, cells in columns.items():
            if key in numeric_keys and version > 1:
                cells.append(_format_number(key, features[key], fields[key]))
                continue
            values = [*fields[key].int64_list.value, *fields[key].float_list.value]
            if names := class_names[key]:
                values = [names[value] if value >= 0 else "" for value in values]
            values += [value.decode(errors=errors) for value in fields[key].bytes_list.value]
            cells.append("|".join(map(str, values)).strip())
    return columns


def _format_number(key: str, feature: Any, field: Any) -> str:
    """Return the scalar `field` of the numeric `feature` named `key` as text, with all its digits."""
    if field.bytes_list.value:
        return str(np.asarray(feature.decode_example_np(field.bytes_list.value[0])).item())
    if field.int64_list.value:
        # An unsigned integer is stored with the bits of a signed one.
        return str(np.int64(field.int64_list.value[0]).astype(feature.np_dtype))
    value = next(iter(field.float_list.value), np.nan)
    if normalize_name(key) == "patient" and abs(value) >= _MAX_EXACT_FLOAT:
        raise InputError(
            f"The feature '{key}' is a float, which TFDS stores in 32 bits, so ids from "
            f"{_MAX_EXACT_FLOAT:,} on have lost digits. Prepare it again with an integer or text feature."
        )
    return str(value)


def _unpack_chexpert(columns: dict[str, list[str]]) -> list[bool]:
    """Add a column for each finding and for the patient to `columns`; return which rows are frontal."""
    rows = [cell.replace("unmentioned", "").split("|") for cell in columns.pop("label")]
    if any(len(row) != len(_CHEXPERT_ORDER) for row in rows):
        raise InputError(f"This CheXpert data set lacks some of its {len(_CHEXPERT_ORDER)} labels.")
    cells = {name: [row[index] for row in rows] for index, name in enumerate(_CHEXPERT_ORDER)}
    columns |= {name: cells[name] for name in CHEXPERT_FINDINGS}
    columns["patient"] = [parse_chexpert_patient(name) for name in columns["image"]]
    return [view == "frontal" for view in columns.pop("image_view")]
