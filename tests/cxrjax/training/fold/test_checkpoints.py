import shutil
import subprocess
import sys

import numpy as np
import pytest

from cxrjax.model.losses import LossWeights
from cxrjax.training.fold.checkpoints import CheckpointStore, LoopRecord
from cxrjax.training.fold.state import init_train_state
from studystats.common.progress import SILENT


def make_state(seed):
    kernel = np.random.default_rng(seed).standard_normal((64, 64), np.float32)
    network = {"encoder": {"top": {"kernel": kernel}}, "statistics": {"top": {"mean": kernel[0]}}}
    network["findings"] = {"kernel": kernel, "bias": kernel[0]}
    return init_train_state(network, kernel[0], LossWeights(np.float32(1), kernel[0])), network


def save_steps(directory, *steps):
    store = CheckpointStore(directory, 0, SILENT)
    for step in steps:
        store.save_state(*make_state(step), LoopRecord(step=step))


def restore_step(directory):
    if not (restored := CheckpointStore(directory, 0, SILENT).restore_latest(*make_state(0))):
        return None
    state, _, record = restored
    expected = make_state(record.step)[0].params["findings"]["kernel"]
    np.testing.assert_array_equal(state.params["findings"]["kernel"], expected)
    return record.step


def flip_bytes(directory):
    for path in directory.glob("arrays/**/d/*"):
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 0xFF
        path.write_bytes(content)


def truncate_files(directory):
    for path in directory.rglob("*"):
        if path.is_file():
            path.write_bytes(b"")


@pytest.mark.parametrize("name", ["run[1]", "run*?"])
def test_a_path_with_glob_characters_is_restored(tmp_path, name):
    save_steps(tmp_path / name, 1)
    assert restore_step(tmp_path / name) == 1


@pytest.mark.parametrize("damage", [flip_bytes, truncate_files, lambda path: shutil.rmtree(path / "arrays")])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(tmp_path, damage):
    save_steps(tmp_path, 1, 2)
    damage(tmp_path / "2")
    assert restore_step(tmp_path) == 1
    save_steps(tmp_path, 2)
    assert restore_step(tmp_path) == 2
    for step in "12":
        damage(tmp_path / step)
    assert restore_step(tmp_path) is None


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file sizes")
def test_a_failed_write_gives_one_error_and_no_traceback(tmp_path):
    script = """
import pathlib, resource, runpy, sys
save_steps = runpy.run_path(sys.argv[1])["save_steps"]
import orbax.checkpoint
resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, 12_000))
try:
    save_steps(pathlib.Path(sys.argv[2]), 1)
except ValueError as error:
    print(error)
"""
    result = subprocess.run(
        [sys.executable, "-c", script, __file__, tmp_path], capture_output=True, text=True
    )
    assert "Make room on the disk" in result.stdout
    assert result.stderr == ""
