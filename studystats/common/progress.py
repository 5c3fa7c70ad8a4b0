"""Progress reporting for long operations."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from studystats.common.errors import replace_control_characters

LOG_INTERVAL_SECONDS = 20


class Progress:
    """A reporter that prints nothing: the default of the Python functions."""

    def log_message(self, text: str) -> None:
        """Report `text`, which says what was detected or selected."""

    @contextlib.contextmanager
    def track_task(self, description: str, total: float) -> Iterator[Callable[[float], None]]:
        """Start the task `description`, and yield a function that takes each completed amount of `total`."""
        yield lambda amount: None


class TerminalProgress(Progress):
    """Bars with time remaining on standard error; occasional lines when that is a log file."""

    def log_message(self, text: str) -> None:
        print(replace_control_characters(text), file=sys.stderr)

    @contextlib.contextmanager
    def track_task(self, description: str, total: float) -> Iterator[Callable[[float], None]]:
        if not sys.stderr.isatty():
            yield self._make_logger(description, total)
            return
        from rich import console, progress

        columns = (
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(elapsed_when_finished=True),
        )
        with progress.Progress(*columns, console=console.Console(stderr=True), refresh_per_second=2) as bars:
            task = bars.add_task(description, total=total)
            yield lambda amount: bars.advance(task, amount)
            bars.update(task, completed=total)

    def _make_logger(self, description: str, total: float) -> Callable[[float], None]:
        self.log_message(description)
        last_time, completed, reported = time.monotonic(), 0.0, 0.0

        def advance_progress(amount: float) -> None:
            nonlocal last_time, completed, reported
            completed += amount
            now = time.monotonic()
            if now - last_time >= LOG_INTERVAL_SECONDS and reported < completed < total:
                remaining = (now - last_time) * (total - completed) / (completed - reported)
                # The first interval includes compilation, and any work that a resumed run had done before.
                self.log_message(
                    f"{description}: {completed / total:.0%}" + f", {remaining:.0f} s left" * bool(reported)
                )
                last_time, reported = now, completed

        return advance_progress


SILENT = Progress()
