"""Other tools' interfaces, with nnkit behind them."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

__all__: list[str] = []

if not TYPE_CHECKING:

    def __getattr__(name: str) -> ModuleType:
        """Import a wrapper on first use, as it needs the tool that it wraps."""
        if name == "nncase":
            return importlib.import_module(f"nnkit.compat.{name}")
        raise AttributeError(f"module 'nnkit.compat' has no attribute {name!r}")
