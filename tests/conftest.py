import contextlib
import functools
import gc
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

from studystats.common.console import GC_THRESHOLD

# The workers and their subprocesses fill every core, where BLAS's spinning threads would only compete.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile("quick", derandomize=True, max_examples=50, deadline=None, database=None)
settings.load_profile("quick")

# As in the commands: imports and tracing create many objects that stay alive.
gc.set_threshold(GC_THRESHOLD)

# The slowest files. They start first, so that no worker is left with one at the end.
SLOW_FILES = (
    "test_cxr_train.py",
    "test_cxr_explain.py",
    "test_efficientnet.py",
    "test_operations.py",
    "test_page_layout.py",
    "test_docs.py",
    "test_notebook.py",
)
# These follow. Their tests wait for browsers and servers, which at the end would leave a core idle.
WAITING_DIRECTORIES = ("survey", "journeys")


def pytest_collection_modifyitems(items):
    items.sort(
        key=lambda item: (item.path.name not in SLOW_FILES, item.path.parent.name not in WAITING_DIRECTORIES)
    )


@pytest.fixture(scope="session")
def shared_directory(tmp_path_factory):
    """A scratch directory that all workers of one test run share."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session", autouse=True)
def private_cache(shared_directory):
    """Keep the tests out of the user's own cache directory."""
    os.environ["CXRJAX_CACHE"] = str(shared_directory / "cache")


@pytest.fixture(autouse=True)
def unfreeze_objects():
    """Undo the `gc.freeze` of a command that ran in this process. Hypothesis looks for referrers."""
    gc.unfreeze()


@pytest.fixture(scope="session")
def phantom_run(shared_directory, run_command):
    """A finished run of two folds on the phantoms. Do not change it."""
    import filelock

    run = shared_directory / "phantom-run"
    with filelock.FileLock(shared_directory / "phantom-run.lock"):
        if not (run / "metrics.json").exists():
            run_command("cxr-train", "--out", run, "--folds", 2, "--epochs", 2, "--train-from", "blocks_6_0")
    return run


@pytest.fixture(scope="session")
def imagenet_file():
    """The default weights, downloaded on first use."""
    from cxrjax.model.backbone import DEFAULT_WEIGHTS
    from cxrjax.training.initial_weights import download_weights

    return download_weights(DEFAULT_WEIGHTS)


@pytest.fixture(scope="module")
def small_backbone_options(imagenet_file, tmp_path_factory):
    """`Settings` fields for the backbone of small_backbone.py."""
    from tests.small_backbone import SMALL_BACKBONE, enable_small_training, write_small_weights

    write_small_weights(imagenet_file, path := tmp_path_factory.mktemp("weights") / "small.safetensors")
    with enable_small_training():
        yield {"weights": path, "backbone": SMALL_BACKBONE.name, "image_size": 75}


@pytest.fixture
def skip_training_report():
    from tests.small_backbone import patch_training_report

    with patch_training_report():
        yield


@pytest.fixture(scope="session")
def real_data():
    """The directory of real development data, which is not part of the project."""
    directory = os.environ.get("CXRJAX_TEST_DATA")
    if not directory or not Path(directory).is_dir():
        pytest.skip("needs the real data sets: set CXRJAX_TEST_DATA to their directory")
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def run_command():
    """Run an installed command as a user would; it must end with `status` and no traceback."""

    def run_process(name, *arguments, status=0, cwd=None, env=None):
        result = subprocess.run(
            [shutil.which(name, path=Path(sys.executable).parent), *map(str, arguments)],
            capture_output=True,
            encoding="utf-8",
            cwd=cwd,
            env={**os.environ, "PYTHONWARNINGS": "default", **(env or {})},
        )
        assert "Traceback" not in result.stderr, result.stderr
        assert not re.search(r"(?<!pydicom/pixels/utils)\.py:\d+: \w*Warning", result.stderr), result.stderr
        assert result.returncode == status, result.stderr
        return result

    return run_process


@pytest.fixture(scope="session")
def run_in_process():
    """Run the `main` of a command's module in this process, whose libraries are imported already."""

    def invoke_command(module, *arguments, status=0):
        result = CliRunner().invoke(module.main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.stderr
        return result

    return invoke_command


@pytest.fixture(scope="module")
def launch_chromium():
    """Start headless Chromium with the given options of Playwright's `launch`."""
    # The headless shell has the same engine, and takes half the CPU time.
    installed = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    program = os.environ.get("CXRJAX_TEST_BROWSER") or installed
    if not program:
        pytest.skip("needs chromium-headless-shell or chromium on PATH, or a path in CXRJAX_TEST_BROWSER")
    from playwright.sync_api import sync_playwright

    flags = [
        "--disable-gpu",
        "--disable-quic",
        "--disable-background-networking",
        "--disable-component-update",
        "--enable-bfcache",  # The headless shell's default is off. Playwright's own flag overrides this.
    ]
    with sync_playwright() as playwright:
        yield functools.partial(playwright.chromium.launch, executable_path=program, args=flags)


@pytest.fixture(scope="module")
def browser(launch_chromium):
    """Headless Chromium, driven by Playwright, which turns off its back/forward cache."""
    with contextlib.closing(launch_chromium()) as chromium:
        yield chromium
