"""How `make` selects a Python and maintains the virtual environment."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts" / "create-venv"
VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")


def create_venv(project_directory, minimum_version):
    (project_directory / ".python-version").write_text(minimum_version + "\n")
    command = ["sh", SCRIPT, ".venv", sys.executable]
    return subprocess.run(command, cwd=project_directory, capture_output=True, text=True)


def test_a_python_that_is_too_old_is_refused_in_one_line(tmp_path):
    result = create_venv(tmp_path, "3.99")
    assert result.returncode == 1
    assert len(result.stderr.splitlines()) == 1
    assert f"needs Python 3.99 or newer (found: {VERSION})" in result.stderr
    assert not (tmp_path / ".venv").exists()


def test_only_an_environment_of_another_version_is_recreated(tmp_path):
    python, marker = tmp_path / ".venv/bin/python", tmp_path / ".venv/.installed"
    python.parent.mkdir(parents=True)
    python.write_text("#!/bin/sh\necho 3.11\n")
    python.chmod(0o755)
    (tmp_path / ".venv/pyvenv.cfg").touch()
    marker.touch()
    assert create_venv(tmp_path, "3.14").stdout == f"Recreating .venv with Python {VERSION}\n"
    assert not marker.exists()
    marker.touch()
    assert create_venv(tmp_path, "3.14").returncode == 0
    assert marker.exists()
