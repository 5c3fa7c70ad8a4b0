"""Orbax checkpoints of a fold in training, from which an interrupted run resumes."""

import functools
import glob
import logging
import shutil
import sys
import textwrap
import threading
import time
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax

from cxrjax.evaluation.results import EpochMetrics
from cxrjax.model.losses import LossWeights
from cxrjax.model.parameters import ArrayTree, NetworkVariables, digest_tree
from cxrjax.runs.schema import FORMAT_VERSION
from cxrjax.training.fold.state import TrainState
from studystats.common.errors import InputError, check_format_version
from studystats.common.files import is_present
from studystats.common.progress import Progress
from studystats.common.schema import convert_document

# Folds train in threads, and Orbax numbers its operations with one counter for the whole process.
_orbax_lock = threading.Lock()


@dataclass
class LoopRecord:
    """The schema of a checkpoint's JSON part: every field name is a stored key.

    Attributes:
        step: The number of completed steps.
        loss_sum: Over the completed steps of the current epoch.
        averaged: The number of steps in the weight average.
        digest: Of the arrays; None in a checkpoint of release 0.1.0.
    """

    format_version: int = FORMAT_VERSION
    step: int = 0
    loss_sum: float = 0.0
    averaged: int = 0
    history: list[EpochMetrics] = field(default_factory=list)
    digest: str | None = None


def _to_stored_arrays(state: TrainState, kept_network: NetworkVariables) -> ArrayTree:
    """Return NumPy copies under the keys of the checkpoint format."""
    adam = state.optimizer_state
    stored_state = {
        "params": state.params,
        "statistics": state.statistics,
        "adam": {"count": adam.count, "mu": adam.mu, "nu": adam.nu},
        "centre": state.feature_mean,
        "loss_weights": {"beta": state.loss_weights.beta, "classes": state.loss_weights.classes},
    }
    return jax.tree.map(np.array, {"state": stored_state, "kept": kept_network})


def _from_stored_arrays(arrays: ArrayTree) -> tuple[TrainState, NetworkVariables]:
    state, adam, weights = arrays["state"], arrays["state"]["adam"], arrays["state"]["loss_weights"]
    optimizer_state = optax.ScaleByAdamState(adam["count"], adam["mu"], adam["nu"])
    loss_weights = LossWeights(weights["beta"], weights["classes"])
    return TrainState(
        state["params"], state["statistics"], optimizer_state, state["centre"], loss_weights
    ), arrays["kept"]


@functools.cache
def _suppress_orbax_tracebacks() -> None:
    """Drop the tracebacks that Orbax prints beside raising an error, which we report ourselves.

    It logs one in the failing thread. It then closes its event loop, so each pending write prints one too.
    """
    for name in ("absl", "asyncio"):
        logging.getLogger(name).addFilter(lambda record: "orbax" not in record.pathname + record.getMessage())
    previous_hook = sys.unraisablehook

    def filter_exception(unraisable: "sys.UnraisableHookArgs") -> None:
        if str(unraisable.exc_value) != "Event loop is closed":
            previous_hook(unraisable)

    sys.unraisablehook = filter_exception


class CheckpointStore:
    """Keeps the latest state in `directory`. Orbax commits by renaming, so none is ever partial."""

    def __init__(self, directory: Path, interval_seconds: float, progress: Progress) -> None:
        self._progress = progress
        self._directory = directory.absolute()
        self._interval_seconds = interval_seconds
        self._saved_at = time.monotonic()

    @functools.cached_property
    def _manager(self) -> Any:
        # Importing Orbax takes seconds, and a short fold never needs it.
        import orbax.checkpoint as ocp

        _suppress_orbax_tracebacks()
        self._directory.mkdir(parents=True, exist_ok=True)
        options = ocp.CheckpointManagerOptions(
            preservation_policy=ocp.checkpoint_managers.LatestN(2),
            create=False,
            cleanup_tmp_directories=True,
            enable_async_checkpointing=False,
            # Every host holds the whole state, so the primary saves it alone.
            multiprocessing_options=ocp.options.MultiprocessingOptions(
                active_processes={0} if jax.process_count() > 1 else None
            ),
        )
        # Orbax globs the unescaped path when it writes OCDBT, its faster format.
        arrays_handler = ocp.PyTreeCheckpointHandler(
            use_ocdbt=glob.escape(str(self._directory)) == str(self._directory)
        )
        handlers = {"arrays": arrays_handler, "record": ocp.JsonCheckpointHandler()}
        return ocp.CheckpointManager(self._directory, options=options, item_handlers=handlers)

    def is_due(self) -> bool:
        """Return whether `interval_seconds` have passed since the last save."""
        return time.monotonic() - self._saved_at >= self._interval_seconds

    def save_state(self, state: TrainState, kept_network: NetworkVariables, record: LoopRecord) -> None:
        """Save a checkpoint, unless `state` or `kept_network` has a value that is not finite."""
        import orbax.checkpoint as ocp

        arrays = _to_stored_arrays(state, kept_network)
        if not all(np.isfinite(array).all() for array in jax.tree.leaves(arrays)):
            return
        document = asdict(replace(record, digest=digest_tree(arrays)))
        items = ocp.args.Composite(arrays=ocp.args.PyTreeSave(arrays), record=ocp.args.JsonSave(document))
        try:
            with _orbax_lock:
                self._manager.save(record.step, args=items, force=True)
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            raise InputError(
                f"Cannot save a checkpoint in {self._directory} ({textwrap.shorten(str(error), 80)}). "
                "Make room on the disk and run the same command: it resumes from the last one."
            ) from error
        self._saved_at = time.monotonic()

    def restore_latest(
        self, state: TrainState, kept_network: NetworkVariables
    ) -> tuple[TrainState, NetworkVariables, LoopRecord] | None:
        """Return the latest intact checkpoint, shaped like `state` and `kept_network`; None without one.

        Damaged checkpoints are deleted: training from an earlier step gives the same result.
        """
        if not is_present(self._directory):
            return None
        template = _to_stored_arrays(state, kept_network)
        for step in sorted(self._manager.all_steps(), reverse=True):
            if restored := self._restore_step(step, template):
                return restored
            self._progress.log_message(
                f"The checkpoint {self._directory / str(step)} is damaged, so its steps are repeated."
            )
            shutil.rmtree(self._directory / str(step))
            self._manager.reload()
        return None

    def _restore_step(
        self, step: int, template: ArrayTree
    ) -> tuple[TrainState, NetworkVariables, LoopRecord] | None:
        import orbax.checkpoint as ocp

        items = ocp.args.Composite(arrays=ocp.args.PyTreeRestore(template), record=ocp.args.JsonRestore())
        try:
            with _orbax_lock:
                restored = self._manager.restore(step, args=items)
            record = convert_document(restored["record"], LoopRecord, self._directory)
        except PermissionError:
            raise
        except Exception:  # Orbax and TensorStore raise many types, the base class among them.
            return None
        check_format_version(self._directory, record.format_version, FORMAT_VERSION)
        if record.digest not in (None, digest_tree(restored["arrays"])):
            return None
        return *_from_stored_arrays(restored["arrays"]), record
