"""Summaries that print well in a terminal and in Jupyter. What they hold is always plain text."""

from __future__ import annotations

import abc
import html
import io
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console, ConsoleOptions, RenderResult
    from rich.table import Table

_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160))}


@dataclass(frozen=True)
class Summary:
    """A title and lines of facts, a table, and notes. A column named ">like this" is of numbers."""

    title: str
    facts: Sequence[str] = ()
    columns: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    notes: Sequence[str] = ()
    expendable: Sequence[str] = ()  # the columns to drop, in order, from a table that is too wide

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        from rich.text import Text

        yield Text(printable(self.title), "bold")
        yield from (Text(printable(fact)) for fact in self.facts)
        if self.rows:
            yield self._table(options.max_width)
        yield from (Text(printable(note), "dim") for note in self.notes)

    def _table(self, room: int) -> Table:
        from rich import box
        from rich.table import Table
        from rich.text import Text

        cells = {
            column: [printable(row[index]) for row in self.rows]
            for index, column in enumerate(self.columns)
        }
        widths = {column: max(map(len, [column, *cells[column]])) for column in cells}
        for column in self.expendable:
            if sum(widths.values()) + 2 * len(widths) > room:
                del cells[column], widths[column]
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for column, width in widths.items():
            table.add_column(
                column.removeprefix(">"),
                justify="right" if column.startswith(">") else "left",
                overflow="fold",
                no_wrap=width <= 12,
                # The first column has the names that people search for, so it folds last.
                min_width=None if table.columns else min(width, 20),
            )
        for row in zip(*cells.values(), strict=True):
            table.add_row(*map(Text, row))
        return table

    def __str__(self) -> str:
        from rich.console import Console

        text = io.StringIO()
        width = shutil.get_terminal_size((120, 0)).columns if sys.stdout.isatty() else 120
        Console(file=text, width=width, color_system=None, force_jupyter=False).print(self)
        return "\n".join(line.rstrip() for line in text.getvalue().rstrip().splitlines())

    def html(self) -> str:
        def row(tag: str, cells: Sequence[str]) -> str:
            return "<tr>{}</tr>".format(
                "".join(
                    f'<{tag} style="text-align:{"right" if column.startswith(">") else "left"}">'
                    f"{html.escape(cell)}</{tag}>"
                    for column, cell in zip(self.columns, cells, strict=True)
                )
            )

        head = row("th", [column.removeprefix(">") for column in self.columns])
        body = "".join(row("td", cells) for cells in self.rows)
        facts = "".join(f"<br>{html.escape(fact)}" for fact in self.facts)
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{html.escape(self.title)}</b>{facts}'
            + (f"</p><table><thead>{head}</thead><tbody>{body}</tbody></table><p>" if body else "")
            + f"<small>{'<br>'.join(map(html.escape, self.notes))}</small></p></div>"
        )


class Summarized(abc.ABC):
    """A result that shows its summary wherever it is printed. As a dataclass, give repr=False."""

    @abc.abstractmethod
    def _summary(self) -> Summary: ...

    def __repr__(self) -> str:
        return str(self._summary())

    def __rich__(self) -> Summary:
        return self._summary()

    def _repr_html_(self) -> str:
        return self._summary().html()


def printable(text: str) -> str:
    """Return text that cannot drive a terminal."""
    return text.translate(_CONTROLS)


def quantity(value: float, unit: str = "") -> str:
    """Return three digits and a decimal prefix: "1.25 GB", or "1.25G" without a unit."""
    prefixes = ["", "k", "M", "G", "T"]
    while value >= 999.5 and len(prefixes) > 1:
        value, prefixes = value / 1000, prefixes[1:]
    return f"{value:.3g}{' ' if unit else ''}{prefixes[0]}{unit}"


def duration(seconds: float) -> str:
    if seconds >= 0.9995:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 0.9995e-3 else f"{seconds * 1e6:.3g} us"


def kibibytes(size: int) -> str:
    return f"{size / 1024:,.0f} KiB" if size >= 10240 else f"{size:,} bytes"
