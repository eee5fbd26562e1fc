"""Exit statuses, JSON, tables and progress bars."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import click

from ..signals import raise_if_interrupted

EXIT_FINDING = 1
EXIT_BAD_INPUT = 2
EXIT_PEER_LOST = 3
EXIT_INTERRUPTED = 130


def print_json(document: Mapping[str, Any]) -> None:
    click.echo(json.dumps(document, allow_nan=False))


def print_table(
    headers: Sequence[str],
    rows: Iterable[Sequence[object]],
    title: str | None = None,
    left_columns: Sequence[int] = (0,),
) -> None:
    """Print `rows` as literal text, right-aligned except for the indices in `left_columns`."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)
    for index, header in enumerate(headers):
        table.add_column(
            header, justify="left" if index in left_columns else "right", overflow="fold"
        )
    for row in rows:
        table.add_row(*("–" if cell is None else str(cell) for cell in row))
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200  # a pipe has no width, so avoid wrapping
    if console.measure(table, options=console.options.update_width(1000)).maximum > console.width:
        table.padding = 0
    console.print(table)


@contextmanager
def show_progress(description: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Show a progress progress_bar if stderr is a terminal. Yield a callback that updates it."""
    if not sys.stderr.isatty():
        yield lambda completed: raise_if_interrupted()
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(
        console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as progress_bar:
        task = progress_bar.add_task(escape(description), total=total)

        def update_progress(completed: float) -> None:
            raise_if_interrupted()
            progress_bar.update(task, completed=completed)

        yield update_progress
