"""What the core says during a call: log lines go to ``logging``, and progress to a bar."""

from __future__ import annotations

import logging
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

logger = logging.getLogger("nnkit")

_QUIET_SECONDS = 1.0


class Observer:
    """Watches one call. Only a long one gets a bar, and only in a terminal or a notebook."""

    def __init__(self) -> None:
        self.level = logger.getEffectiveLevel()
        self._start = time.monotonic()
        self._bar: Progress | None = None

    def log(self, level: int, message: str) -> None:
        logger.log(level, "%s", message)

    def progress(self, task: str, done: int, total: int) -> None:
        """Report a step of ``task``; a ``total`` of 0 is unknown."""
        if time.monotonic() - self._start < _QUIET_SECONDS:
            return
        if self._bar is None:
            self._bar = _start_bar()
        self._bar.update(self._bar.task_ids[0], description=task, completed=done)
        self._bar.tasks[0].total = total or None

    def close(self) -> None:
        if self._bar is not None and not self._bar.disable:
            self._bar.stop()


def _start_bar() -> Progress:
    from importlib.util import find_spec

    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    visible = find_spec("ipywidgets") is not None if console.is_jupyter else console.is_terminal
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not visible,
    )
    bar.add_task("")
    bar.start()
    return bar
