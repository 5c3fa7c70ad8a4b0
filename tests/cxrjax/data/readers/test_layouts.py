import gzip
import os
import re
import socket
import sys
from pathlib import Path
from typing import override

import numpy as np
import pytest
from PIL import Image

from cxrjax.data.images import decode_image
from cxrjax.data.labels import CHEXPERT_FINDINGS
from cxrjax.data.load import load_dataset, resolve_data_name
from cxrjax.data.phantoms import phantoms
from cxrjax.data.store import prepare_images
from studystats.common.errors import InputError

CHEXPERT_HEADER = (
    "Path,Sex,Age,Frontal/Lateral,AP/PA,No Finding,Enlarged Cardiomediastinum,Cardiomegaly,Lung Opacity,"
    "Lung Lesion,Edema,Consolidation,Pneumonia,Atelectasis,Pneumothorax,Pleural Effusion,Pleural Other,"
    "Fracture,Support Devices"
)


def write_files(directory, files):
    """Write `files` into `directory`: a list of lines as text, and None as a phantom image."""
    for index, (name, lines) in enumerate(files.items()):
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if lines is None:
            Image.fromarray(phantoms(1, index).source[0]).save(path)
        else:
            text = "\n".join(lines).encode()
            path.write_bytes(gzip.compress(text) if name.endswith(".gz") else text)
    return directory


def list_positive_findings(dataset):
    return [
        {name for name, label in zip(dataset.finding_names, row, strict=True) if label == 1}
        for row in dataset.findings
    ]


def test_cxr_eye(tmp_path):
    columns = ",".join(f"{name.lower().replace(' ', '_')}__chx" for name in CHEXPERT_FINDINGS)
    sheet = [
        f"dicom_id,path,patient_id,gender,anchor_age,image_top_pad,Normal,CHF,pneumonia,consolidation,no_finding__chx,{columns}",
        "aa,files/p10/p101/s5/aa.dcm,101,F,20 - 30,0,0,1,0,1,,-1,1,,1,,,,,,,0,,",
        "bb,files/p10/p102/s6/bb.dcm,102,M,80 - 90,1,0,0,1,0,,,,,,,,,,,,1,,",
    ]
    files = {"master_sheet.csv": sheet, "files/p10/p101/s5/aa.jpg": None, "flat/bb.jpg": None}
    dataset = load_dataset(write_files(tmp_path, files))
    assert (dataset.finding_names, dataset.problems) == (CHEXPERT_FINDINGS, ())
    assert list_positive_findings(dataset) == [{"Cardiomegaly", "Edema"}, {"Pneumonia"}]
    assert [dataset.class_names[index] for index in dataset.diagnoses] == ["CHF", "pneumonia"]
    assert dataset.findings.min() == 0 and dataset.attributes["age"].tolist() == [25, 85]
    assert not prepare_images(dataset).problems


def test_mimic(tmp_path):
    files = {
        "mimic-cxr-2.0.0-chexpert.csv.gz": [
            "subject_id,study_id," + ",".join(sorted([*CHEXPERT_FINDINGS, "No Finding"])),
            "1002,6,,,,,,,,,1.0,,,,,1.0",
            "1001,5,-1.0,,,1.0,,,,,,1.0,,,,",
        ],
        "mimic-cxr-2.0.0-metadata.csv.gz": [
            "dicom_id,subject_id,study_id,ViewPosition",
            *("a,1001,5,PA", "b,1001,5,LATERAL", "c,1002,6,AP", "d,1002,6,", "e,1003,7,PA"),
        ],
        "mimic-cxr-2.0.0-split.csv.gz": [
            "dicom_id,split",
            "c,validate",
            "a,train",
            "b,train",
            "d,validate",
            "e,test",
        ],
        "files/p10/p1001/s5/a.jpg": None,
        "files/p10/p1002/s6/c.jpg": None,
    }
    write_files(tmp_path / "physionet.org" / "files" / "mimic-cxr-jpg" / "2.0.0", files)
    dataset = load_dataset(tmp_path, uncertain="one")
    assert dataset.patients.tolist() == ["1001", "1002"] and dataset.split.tolist() == ["train", "validation"]
    assert list_positive_findings(dataset) == [
        {"Atelectasis", "Edema", "Pleural Effusion"},
        {"Support Devices"},
    ]
    assert dataset.class_names == () and not prepare_images(dataset).problems
    assert load_dataset(tmp_path, proxy_diagnosis=True).diagnoses.tolist() == [0, 1]


@pytest.fixture
def chexpert(tmp_path):
    rows = {
        "train/patient00001/study1/view1_frontal.jpg": "Female,68,Frontal,AP,,1.0,,,,-1.0,,,0.0,,,,1.0,",
        "train/patient00001/study1/view2_lateral.jpg": "Female,68,Lateral,,,1.0,,,,-1.0,,,0.0,,,,1.0,",
        "valid/patient64541/study1/view1_frontal.jpg": "Male,73,Frontal,PA,,,1.0,,,,,,1.0,,,,,",
    }
    lines = [f"CheXpert-v1.0-small/{path},{rest}" for path, rest in rows.items()]
    tables = {"train.csv": [CHEXPERT_HEADER, *lines[:2]], "valid.csv": [CHEXPERT_HEADER, lines[2]]}
    return write_files(tmp_path / "CheXpert-v1.0-small", tables | dict.fromkeys(rows))


def check_chexpert(dataset):
    dataset = dataset.select(np.argsort(dataset.patients))
    assert dataset.patients.tolist() == ["patient00001", "patient64541"]
    assert dataset.split.tolist() == ["train", "test"] and dataset.split_is_official
    assert list_positive_findings(dataset) == [
        {"Enlarged Cardiomediastinum", "Fracture"},
        {"Cardiomegaly", "Atelectasis"},
    ]
    assert (dataset.findings == -1).nonzero()[1].tolist() == [dataset.finding_names.index("Edema")]
    assert not dataset.problems and not prepare_images(dataset).problems


def test_chexpert_in_a_renamed_directory(chexpert):
    renamed = chexpert.rename(chexpert.with_name("mine"))
    check_chexpert(load_dataset(renamed, uncertain="ignore"))
    assert len(load_dataset(renamed / "valid.csv")) == 1


def test_nih(tmp_path):
    files = {
        "Data_Entry_2017.csv": [
            "Image Index,Finding Labels,Follow-up #,Patient ID,Patient Age,Patient Sex,View Position,",
            "00000001_000.png,Mass|Pleural_Thickening,0,1,060Y,M,PA,",
            "00000002_000.png,No Finding,0,2,018M,F,AP,",
            "00000003_000.png,Tumour,0,3,50,F,AP,",
        ],
        "train_val_list.txt": ["00000002_000.png", "00000003_000.png"],
        "test_list.txt": ["00000001_000.png"],
        "images_001/images/00000001_000.png": None,
        "images_002/images/00000002_000.png": None,
    }
    dataset = load_dataset(write_files(tmp_path, files))
    assert list_positive_findings(dataset)[:2] == [{"Mass", "Pleural_Thickening"}, set()]
    assert dataset.split.tolist() == ["test", "train", "train"]
    assert dataset.attributes["age"].tolist() == [60, 1.5, 50]
    assert "'Tumour' is not" in dataset.problems[0]
    assert prepare_images(dataset).problems == ("00000003_000.png: no such file",)


def test_a_public_table_keeps_the_columns_that_the_user_added(tmp_path, chexpert):
    rows = ["a.png,Mass,1,A,CHF,train", "b.png,No Finding,2,A,,val", "c.png,Edema,3,B,normal,test"]
    header = "Image Index,Finding Labels,Patient ID,patient,diagnosis,split"
    path = write_files(tmp_path / "nih", {"labels.csv": [header, *rows]})
    dataset, released = load_dataset(path), load_dataset(path, version=1)
    assert (dataset.patients.tolist(), dataset.diagnoses.tolist()) == (["A", "A", "B"], [0, -1, 1])
    assert dataset.split.tolist() == ["train", "validation", "test"] and not dataset.split_is_official
    assert (released.patients.tolist(), released.class_names, released.split) == (["1", "2", "3"], (), None)

    lines = (chexpert / "train.csv").read_text().splitlines()
    write_files(
        chexpert, {"train.csv": [lines[0] + ",diagnosis,split", *(line + ",CHF,val" for line in lines[1:])]}
    )
    dataset = load_dataset(chexpert)
    assert (dataset.diagnoses.tolist(), dataset.split.tolist()) == ([0, -1], ["validation", "test"])


def test_nih_as_published(real_data):
    dataset = load_dataset(real_data / "nih-originals")
    assert dataset.findings.sum(axis=1).tolist() == [2, 3, 1, 0, 0]
    assert not dataset.problems and not prepare_images(dataset).problems


def test_a_directory_must_contain_one_data_set(tmp_path):
    with pytest.raises(InputError, match="contains none"):
        load_dataset(tmp_path)
    with pytest.raises(InputError, match="several data sets"):
        load_dataset(write_files(tmp_path, {"a/labels.csv": [""], "b/train.csv": [""]}))


@pytest.fixture
def tfds(tmp_path, monkeypatch):
    """The TFDS module with a temporary data directory. A network access is blocked and fails the test."""
    attempts = []

    def reject_connection(*arguments, **options):
        attempts.append(arguments)
        raise OSError("no network in this test")

    monkeypatch.setattr(socket, "getaddrinfo", reject_connection)
    monkeypatch.setattr(socket.socket, "connect", reject_connection)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    module = pytest.importorskip("tensorflow_datasets")
    pytest.importorskip("array_record")
    monkeypatch.setattr("tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled", True)
    yield module
    assert not attempts


def prepare_tfds_dataset(tfds, features, examples, version, splits=("train",)):
    class Ward(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version(version)

        @override
        def _info(self):
            return self.dataset_info_from_configs(
                features=tfds.features.FeaturesDict(features), disable_shuffling=True
            )

        @override
        def _split_generators(self, manager):
            return {
                name: self._generate_examples(examples[index :: len(splits)])
                for index, name in enumerate(splits)
            }

        @override
        def _generate_examples(self, examples):
            return enumerate(examples)

    Ward(data_dir=os.environ["TFDS_DATA_DIR"], file_format="array_record").download_and_prepare()


def test_tfds_chexpert_prepared_as_the_manual_says(tfds, chexpert, monkeypatch):
    manual = (Path(__file__).parents[4] / "docs" / "cxr-data.md").read_text(encoding="utf-8")
    monkeypatch.chdir(chexpert.parent)
    exec(re.search(r"```python\n(import os\n.*?)```", manual, re.DOTALL)[1], {"__name__": __name__})
    check_chexpert(load_dataset("tfds:chexpert", uncertain="ignore"))


def test_tfds_without_its_library_names_the_python_version(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)
    with pytest.raises(InputError, match=r"^tfds:chexpert needs Python 3\.14[^\n]*$"):
        load_dataset("tfds:chexpert")


def test_a_custom_tfds_data_set(tfds):
    features = {
        "image": tfds.features.Tensor(shape=phantoms(1).source[0].shape, dtype=np.uint8),
        "patient": np.int64,
        "diagnosis": tfds.features.ClassLabel(names=["normal", "CHF"]),
        "Edema": np.bool_,
    }
    images = phantoms(2).source
    examples = [{"image": images[n], "patient": n, "diagnosis": n, "Edema": bool(n)} for n in range(2)]
    prepare_tfds_dataset(tfds, features, examples[:1], "1.9.0")
    prepare_tfds_dataset(tfds, features, examples, "1.10.0")
    dataset = load_dataset(resolve_data_name("tfds:ward"))
    assert list_positive_findings(dataset) == [set(), {"Edema"}] and dataset.split is None
    assert [dataset.class_names[index] for index in dataset.diagnoses] == ["normal", "CHF"]
    np.testing.assert_array_equal(prepare_images(dataset).read([1])[0], decode_image(images[1]))
    assert len(load_dataset("tfds:ward:1.9.0")) == 1
    with pytest.raises(InputError, match="Nothing is downloaded"):
        load_dataset("tfds:mnist")


@pytest.mark.parametrize(
    ("dtype", "encoding", "first_id"),
    [
        (np.uint64, "none", 2**63),
        (np.int64, "bytes", 2**53 + 128),
        (np.float64, "zlib", 10**9),
        (np.float64, "none", 10**9),
    ],
)
def test_tfds_has_a_val_split_and_exact_ids(tfds, dtype, encoding, first_id):
    features = {
        "image": tfds.features.Tensor(shape=(2, 2), dtype=np.uint8),
        "patient": tfds.features.Tensor(shape=(), dtype=dtype, encoding=encoding),
        "Edema": np.float32,
    }
    examples = [
        {"image": np.eye(2, dtype=np.uint8), "patient": first_id + n, "Edema": n % 2} for n in range(3)
    ]
    prepare_tfds_dataset(tfds, features, examples, "1.0.0", splits=("train", "val", "test"))
    if (dtype, encoding) == (np.float64, "none"):
        with pytest.raises(InputError, match="have lost digits"):
            load_dataset("tfds:ward")
    else:
        dataset = load_dataset("tfds:ward")
        expected = {str(first_id + n): part for n, part in enumerate(["train", "validation", "test"])}
        assert dict(zip(dataset.patients, dataset.split, strict=True)) == expected
