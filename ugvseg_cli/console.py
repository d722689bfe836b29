"""Console output: results on standard output, and messages and progress on standard error."""

import json
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from operator import length_hint
from typing import Any, TypeVar

from rich.console import Console
from rich.text import Text

T = TypeVar("T")
ProgressCallback = Callable[[str, int, int | None], None]
"""Takes the stage's description, the completed count and the total, which is None if unknown."""
PROGRESS_PERIOD_S = 10


def _replace_control_characters(text: str) -> str:
    return "".join(character if character.isprintable() or character == "\n" else "?" for character in text)


class _PlainConsole(Console):
    """Names and paths come from users' files, so markup is disabled and terminal escape sequences are replaced."""

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(_replace_control_characters(text), **options)


stdout_console = _PlainConsole(markup=False, emoji=False, highlight=False, soft_wrap=True)
stderr_console = _PlainConsole(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def print_json(result: object) -> None:
    print(json.dumps(result, indent=1, allow_nan=False), flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], left_aligned_columns: int = 0) -> None:
    """Print each cell with `str`, never truncated. Columns after the first `left_aligned_columns` align right."""
    lines = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (
            cell.ljust(widths[index]) if index < left_aligned_columns else cell.rjust(widths[index])
            for index, cell in enumerate(line)
        )
        stdout_console.print("  ".join(cells).rstrip())


def track_progress(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Yield `items`, and display the progress of the iteration."""
    total = total or length_hint(items) or None
    with open_progress_display() as update_progress:
        update_progress(description, 0, total)
        for completed, item in enumerate(items, start=1):
            yield item
            update_progress(description, completed, total)


@contextmanager
def open_progress_display() -> Iterator[ProgressCallback]:
    """Yield a callback that updates a progress bar on a terminal, and otherwise prints a line periodically."""
    if stderr_console.is_terminal:
        with _open_progress_bar() as update_progress:
            yield update_progress
    else:
        yield _create_progress_printer()


def _create_progress_printer() -> ProgressCallback:
    next_print_s = time.monotonic() + PROGRESS_PERIOD_S

    def print_progress(stage: str, completed: int, total: int | None) -> None:
        nonlocal next_print_s
        if time.monotonic() >= next_print_s:
            next_print_s = time.monotonic() + PROGRESS_PERIOD_S
            stderr_console.print(f"{stage}: {completed:,} of {total:,}" if total else stage)

    return print_progress


@contextmanager
def _open_progress_bar() -> Iterator[ProgressCallback]:
    from rich.progress import Progress, TextColumn

    columns = TextColumn("{task.description}", markup=False), *Progress.get_default_columns()[1:]
    with Progress(*columns, console=stderr_console, transient=True, redirect_stdout=False) as bar:
        # Rich cannot reset a task's total to None, so stages without a total use a second task.
        determinate_task = bar.add_task("", visible=False)
        indeterminate_task = bar.add_task("", total=None, visible=False)

        def update_bar(stage: str, completed: int, total: int | None) -> None:
            description = _replace_control_characters(stage)
            bar.update(determinate_task, description=description, completed=completed, total=total, visible=bool(total))
            bar.update(indeterminate_task, description=description, visible=not total)

        yield update_bar
