"""Label sets in other people's layouts, on generated copies."""

import pytest

from cxrjax.data.labels import CHEXPERT_FINDINGS
from cxrjax.data.load import load_dataset
from studystats.common.errors import InputError

READINGS = """image_id,class_name,class_id,rad_id,x_min,y_min,x_max,y_max
b,Nodule/Mass,8,R1,1,1,5,5
b,Nodule/Mass,8,R1,6,6,9,9
b,Cardiomegaly,3,R1,1,1,5,5
a,No finding,14,R1,,,,
b,Cardiomegaly,3,R2,1,1,5,5
b,No finding,14,R3,,,,
"""


@pytest.fixture
def load_files(tmp_path):
    """Write `files`, by name and text, and the empty `images`. Load `data`, and summarise each image."""

    def load_files(files, images, data="", **options):
        for name, text in (dict.fromkeys(images, "") | files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        dataset = load_dataset(tmp_path / data, **options)
        dataset.check()
        paths = [
            dataset.source[row].resolve().relative_to(tmp_path).as_posix() for row in range(len(dataset))
        ]
        assert paths == images[: len(paths)]
        return [
            [name for name, label in zip(dataset.finding_names, labels, strict=True) if label == 1]
            + [f"={name}" for index, name in enumerate(dataset.class_names) if index == diagnosis]
            for labels, diagnosis in zip(dataset.findings, dataset.diagnoses, strict=True)
        ]

    return load_files


@pytest.mark.parametrize("cell", ["Edema|lung mass", "edema; Lung Mass", "\"['Edema', 'lung mass']\""])
def test_roles_ids_and_a_list_of_findings(load_files, tmp_path, cell):
    files = {"tables/t.csv": f"file,who,tags,smoker,dx\n1.2.3,p,{cell},1,CHF\n1.2,q,No Finding,0,normal\n"}
    columns = {"image": "File", "patient": "who", "findings": "tags", "Diagnosis": "dx"}
    options = {"columns": columns, "image_directory": tmp_path / "films"}
    first, second = load_files(files, ["films/x/1.2.3.dcm", "films/1.2.png"], "tables/t.csv", **options)
    assert ([name.casefold() for name in first], second) == (["edema", "lung mass", "=chf"], ["=normal"])


def test_rsna(load_files):
    files = {
        "stage_2_train_labels.csv": "patientId,x,y,width,height,Target\nb,1,1,2,2,1\nb,5,5,2,2,1\na,,,,,0\n",
        "stage_2_detailed_class_info.csv": "patientId,class\na,Normal\nb,Lung Opacity\nb,Lung Opacity\n",
    }
    images = ["stage_2_train_images/b.dcm", "stage_2_train_images/a.dcm"]
    with pytest.raises(InputError, match="--image-is-patient"):
        load_files(files, images)
    expected = [["Lung Opacity", "=Lung Opacity"], ["=Normal"]]
    assert load_files(files, images, image_is_patient=True) == expected
    assert load_files(files, images, columns={"image": "patientId", "patient": "patientId"}) == expected


def test_siim_and_a_mask_of_the_same_name(load_files, tmp_path):
    files = {"train-rle.csv": "ImageId, EncodedPixels\n1.2.5, -1\n1.2.50,3 4 9 2\n1.2.50,70 2\n"}
    images = ["dicom-images-train/1/2/1.2.5.dcm", "dicom-images-train/3/4/1.2.50.dcm"]
    assert load_files(files, images, image_is_patient=True) == [[], ["Pneumothorax"]]
    with pytest.raises(InputError, match=r"or masks/1\.2\.5\.png"):
        load_files(files, [*images, "masks/1.2.5.png"], image_is_patient=True)
    assert load_files(files, images, image_is_patient=True, image_directory=tmp_path / "dicom-images-train")


@pytest.mark.parametrize(
    ("merge", "expected"), [(None, ["Cardiomegaly"]), ("any", ["Cardiomegaly", "Nodule/Mass"]), ("all", [])]
)
def test_vindr_boxes_count_once_for_each_reader(load_files, merge, expected):
    images = ["train/b.dicom", "train/a.dicom"]
    assert load_files({"train.csv": READINGS}, images, image_is_patient=True, merge=merge) == [expected, []]


def test_vindr_from_physionet_where_a_tie_is_uncertain(load_files):
    table = "image_id,rad_id,Aortic enlargement,Edema,No finding\na,R1,1,1,0\na,R2,1,0,0\n"
    arguments = {"1.0.0/annotations/image_labels_train.csv": table}, ["1.0.0/train/a.dicom"]
    assert load_files(*arguments, image_is_patient=True) == [["Aortic enlargement"]]
    assert load_files(*arguments, image_is_patient=True, uncertain="one") == [["Aortic enlargement", "Edema"]]


def test_rows_that_disagree_need_a_rule_and_one_patient(load_files):
    table = "image,patient,diagnosis,Edema\na.png,1,CHF,1\na.png,1,normal,0\na.png,1,CHF,1\n"
    with pytest.raises(InputError, match="--merge"):
        load_files({"labels.csv": table}, ["a.png"])
    assert load_files({"labels.csv": table}, ["a.png"], merge="majority") == [["Edema", "=CHF"]]
    with pytest.raises(InputError, match="different patients"):
        load_files({"labels.csv": table + "a.png,2,CHF,1\n"}, ["a.png"], merge="any")


@pytest.mark.parametrize("prefixes", [("", ""), ("chest_xray/test/", "chest_xray/train/")])
def test_a_directory_for_each_class(load_files, prefixes):
    images = [f"{prefixes[0]}NORMAL/1.jpeg", f"{prefixes[1]}TB/images/1.png", f"{prefixes[1]}TB/masks/1.png"]
    with pytest.raises(InputError, match="--image-is-patient"):
        load_files({}, images)
    assert load_files({}, images, image_is_patient=True) == [["=NORMAL"], ["TB", "=TB"]]


def test_chexpert_in_its_batch_directories(load_files):
    header, labels = f"Path,Frontal/Lateral,{','.join(CHEXPERT_FINDINGS)}\n", "Frontal,1" + "," * 12
    paths = [f"patient0000{index}/study1/view1_frontal.jpg" for index in range(3)]
    first = "CheXpert-v1.0 batch 1 (validate & csv)"
    files = {
        f"{first}/train.csv": header + "".join(f"CheXpert-v1.0/train/{x},{labels}\n" for x in paths[:2]),
        f"{first}/valid.csv": f"{header}CheXpert-v1.0/valid/{paths[2]},{labels}\n",
    }
    directories = "CheXpert-v1.0 batch 2 (train 1)", "CheXpert-v1.0 batch 3 (train 2)", f"{first}/valid"
    images = [f"{directory}/{path}" for directory, path in zip(directories, paths, strict=True)]
    assert load_files(files, images) == [["Atelectasis"]] * 3


@pytest.mark.parametrize("data", ["", "egd-cxr"])
def test_cxr_eye_beside_mimic(load_files, data):
    findings = ",".join(f"{name}__chx" for name in CHEXPERT_FINDINGS)
    files = {
        "egd-cxr/1.0.0/master_sheet.csv": f"dicom_id,path,patient_id,Normal,CHF,pneumonia,{findings}\n"
        f"d,files/p10/p10/s5/d.dcm,10,0,1,0,1{',0' * 12}\n",
        "mimic-cxr-jpg/2.1.0/mimic-cxr-2.0.0-chexpert.csv.gz": "",
    }
    images = ["mimic-cxr-jpg/2.1.0/files/p10/p10/s5/d.jpg"]
    assert load_files(files, images, data) == [["Atelectasis", "=CHF"]]


def test_the_proxy_calls_other_findings_other(load_files):
    rows = ["0,0,0,0", "0,0,0,1", "1,0,1,0", "0,-1,0,1"]
    files = {
        "labels.csv": "image,patient,Cardiomegaly,Edema,Pneumonia,Mass\n"
        + "".join(f"{index}.png,{index},{row}\n" for index, row in enumerate(rows))
    }
    images = [f"{index}.png" for index in range(4)]
    actual = [[row[-1] for row in load_files(files, images, proxy_diagnosis=True, version=x)] for x in (1, 2)]
    assert actual == [["=normal", "Mass", "Pneumonia", "Mass"], ["=normal", "=other", "=other", "Mass"]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": {"pateint": "x"}}, "Did you mean 'patient'"),
        ({"columns": {"patient": "who"}}, "lacks a column"),
        ({"image_is_patient": True}, "has patient ids"),
        ({"image_directory": "absent"}, "not a directory"),
    ],
)
def test_bad_options(load_files, options, message):
    with pytest.raises(InputError, match=message):
        load_files({"labels.csv": "image,patient,Edema\na.png,1,1\n"}, ["a.png"], **options)
