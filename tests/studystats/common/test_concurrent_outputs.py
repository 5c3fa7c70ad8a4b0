import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from studystats.common.errors import InputError
from studystats.common.files import check_output, write_file


def test_of_simultaneous_writers_exactly_one_succeeds(tmp_path):
    path, barrier = tmp_path / "report.html", threading.Barrier(4)

    def write_output(index):
        check_output(path, force=False, signature=b"page")
        barrier.wait()
        write_file(path, f"page {index}")

    with ThreadPoolExecutor(4) as executor:
        errors = [
            future.exception() for future in [executor.submit(write_output, index) for index in range(4)]
        ]
    assert [type(error) for error in errors if error] == [InputError] * 3
    assert path.read_text() == f"page {errors.index(None)}"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("has_links", [True, False])
@pytest.mark.parametrize("existed", [True, False])
def test_force_replaces_only_the_file_that_was_checked(tmp_path, monkeypatch, existed, has_links):
    def refuse_link(*_):
        raise PermissionError

    if not has_links:
        monkeypatch.setattr(Path, "hardlink_to", refuse_link)
    path = tmp_path / "report.html"
    if existed:
        path.write_text("page 0")
    check_output(path, force=True, signature=b"page")
    (tmp_path / "other").write_text("page 1")
    (tmp_path / "other").replace(path)
    with pytest.raises(InputError, match="Another command wrote"):
        write_file(path, "page 2")
    assert path.read_text() == "page 1"
    check_output(path, force=True, signature=b"page")
    write_file(path, "page 3")
    assert path.read_text() == "page 3"
