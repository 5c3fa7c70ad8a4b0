import numpy as np
import pytest

from cxrjax.data.load import load_dataset
from cxrjax.explain.study import _apply_eligibility
from studystats.common.progress import SILENT


@pytest.fixture
def label_path(tmp_path):
    rows = ["image,patient,diagnosis,age,view,Edema"]
    cells = ["CHF,9,AP,1", "normal,18,PA,0", "pneumonia,70,PA,1", "normal,,AP,0", ",40,PA,0", "CHF,55,AP,1"]
    for index, row in enumerate(cells):
        (tmp_path / f"{index}.png").touch()
        rows.append(f"{index}.png,{index},{row}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    return tmp_path / "labels.csv"


def test_where_keeps_each_images_labels(label_path):
    dataset = load_dataset(label_path, where=["age>=18", "view=PA"])
    assert dataset.images == ("1.png", "2.png", "4.png") and "Left out 3 of 6" in dataset.notes[-1]
    assert (dataset.class_names, dataset.diagnoses.tolist()) == (("normal", "pneumonia"), [0, 1, -1])
    assert load_dataset(label_path, where=["Edema=yes", "diagnosis!=CHF"]).images == ("2.png",)


@pytest.mark.parametrize(
    ("where", "expected"), [([], [1, 2, 3, 4, 5]), (["view=AP"], [3, 5]), (["age>=0"], [0, 1, 2, 4, 5])]
)
def test_a_study_excludes_children_unless_a_condition_names_the_age(label_path, where, expected):
    is_eligible, _ = _apply_eligibility(load_dataset(label_path), where, SILENT, has_list=False)
    assert np.flatnonzero(is_eligible).tolist() == expected
