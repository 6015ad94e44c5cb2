"""Printing a command's result."""

from __future__ import annotations


def show(result: object) -> None:
    """Print a summary to fit the terminal, or wide if it goes to a file."""
    from rich.console import Console

    console = Console(markup=False, highlight=False)
    if console.is_terminal:
        console.print(result)
    else:
        print(result)
