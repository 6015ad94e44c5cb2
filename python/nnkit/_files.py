"""Writing files, so that none is ever seen half written."""

from __future__ import annotations

import os

from nnkit import _core
from nnkit._arguments import as_path


def write_file(path: str | os.PathLike[str], content: bytes) -> None:
    _core.write_file(bytes(as_path("path", path)), content)
