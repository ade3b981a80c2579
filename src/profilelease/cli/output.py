"""Printing. Users' and pages' text is shown as text: never as markup, and never as control characters."""

import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import click

from profilelease.protocol.names import printable

if TYPE_CHECKING:
    from datetime import datetime

STATE_COLOURS = {
    "available": "green",
    "held": "cyan",
    "suspected_stale": "yellow",
    "quarantined": "yellow",
    "inspected": "yellow",
    "resume_pending": "blue",
    "manual_review": "red",
}


def print_json(value: object, indent: int | None = 2) -> None:
    import msgspec

    # ASCII only, so that no control character passes.
    click.echo(json.dumps(json.loads(msgspec.json.encode(value)), indent=indent))


def print_line(text: str = "", *, bold: bool = False) -> None:
    click.echo(click.style(printable(text), bold=True) if bold and _styled() else printable(text))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], indent: str = "") -> None:
    """Columns are never cut or wrapped, so that a name or a command can be copied and a line searched."""
    from rich.cells import cell_len

    table = [
        [printable("" if cell is None else str(cell)) for cell in row]
        for row in filter(None, [header, *rows])
    ]
    widths, styled = [max(map(cell_len, column)) for column in zip(*table, strict=True)], _styled()
    for row in table:
        cells = [
            (click.style(cell, fg=STATE_COLOURS[cell]) if styled and cell in STATE_COLOURS else cell)
            + " " * (width - cell_len(cell))
            for cell, width in zip(row, widths, strict=True)
        ]
        click.echo(indent + "  ".join(cells).rstrip())


def local_time(at: "datetime") -> str:
    return at.astimezone().strftime("%Y-%m-%d %H:%M:%S")


@contextlib.contextmanager
def progress(title: str) -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal's stderr, for work that is counted in bytes."""
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _styled() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR")
