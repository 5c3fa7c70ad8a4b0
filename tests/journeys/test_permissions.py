"""A path that may not be read is an error, and never counts as absent or empty."""

import ast
import os
import shutil
from pathlib import Path

import pytest

import studystats
from studystats.common.errors import InputError

ROOT = Path(__file__).parents[2]
STUDY = ROOT / "tests/studystats/survey/fixtures/diagnosis-1"


def deny_access(monkeypatch, function_name, denied_path):
    """Mock the denial, since permissions do not bind root."""
    original = getattr(os, function_name)

    def check_access(path, *arguments, **options):
        if str(path) == str(denied_path):
            raise PermissionError(13, "Permission denied", str(path))
        return original(path, *arguments, **options)

    monkeypatch.setattr(os, function_name, check_access)


@pytest.mark.parametrize(("function_name", "name"), [("stat", "responses.sqlite"), ("scandir", "pictures")])
def test_backup_fails_if_a_part_of_the_study_is_unreadable(tmp_path, monkeypatch, function_name, name):
    study_directory = shutil.copytree(STUDY, tmp_path / "study")
    deny_access(monkeypatch, function_name, study_directory / name)
    with pytest.raises(InputError, match=f"{name}: Permission denied"):
        studystats.backup_study(study_directory, tmp_path / "backup")
    assert not (tmp_path / "backup").exists()


def test_the_source_calls_no_path_method_that_hides_a_permission_error():
    calls = [
        f"{path.relative_to(ROOT)}:{node.lineno}"
        for package in ("cxrjax", "gdm", "studystats")
        for path in (ROOT / package).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Attribute) and node.attr in ("exists", "is_file", "is_dir", "rglob")
    ]
    assert calls == [], "use is_present, is_file, is_directory or walk_directory of studystats.common.files"
