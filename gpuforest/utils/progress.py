"""A progress bar that appears after a delay, so that short calls show none."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

_DELAY_SECONDS = 1.0


def ignore_progress(_count: int) -> None:
    """A progress callback that does nothing."""


@contextmanager
def track_progress(description: str, total: int | None, verbose: bool | None) -> Iterator[Callable[[int], None]]:
    """Yield `report_progress(count)`. With `verbose=None`, the bar is shown only on a terminal, after a delay."""
    if not (sys.stderr.isatty() if verbose is None else verbose):
        yield ignore_progress
        return
    show_time = time.monotonic() + (0 if verbose else _DELAY_SECONDS)
    n_completed, update_bar = 0, None

    def report_progress(count: int) -> None:
        nonlocal n_completed, update_bar
        n_completed += count
        if update_bar is None and time.monotonic() >= show_time:
            update_bar = exit_stack.enter_context(_open_bar(description, total, transient=not verbose))
        if update_bar is not None:
            update_bar(n_completed)

    with ExitStack() as exit_stack:
        yield report_progress


@contextmanager
def _open_bar(description: str, total: int | None, transient: bool) -> Iterator[Callable[[int], None]]:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=transient, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=total)
        yield lambda n_completed: bar.update(task, completed=n_completed)
