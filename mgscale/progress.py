"""Progress bars and notices, on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

_LOG_INTERVAL_S = 30


def say(message: str) -> None:
    console.print(message)


@contextmanager
def bar(title: str, total: int) -> Iterator[Callable[..., None]]:
    """Yields `advance(steps=1, note="")`. Away from a terminal, progress is a line now and then."""
    columns = TextColumn(f"{title:<9}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, TextColumn("{task.description}"), console=console) as progress:
        task = progress.add_task("", total=total)
        logged = time.monotonic()

        def advance(steps: int = 1, note: str = "") -> None:
            nonlocal logged
            progress.update(task, advance=steps, description=note)
            if not console.is_terminal and time.monotonic() - logged > _LOG_INTERVAL_S:
                logged = time.monotonic()
                say(f"{title:<9} {progress.tasks[0].completed:.0f}/{total} {note}")

        yield advance
