"""What nnkit's files share: none is ever seen half written, and each kind has a version."""

from __future__ import annotations

import os

from nnkit import _core
from nnkit._arguments import as_path


def write_file(path: str | os.PathLike[str], content: bytes) -> None:
    _core.write_file(bytes(as_path("path", path)), content)


def wrong_version(found: object, newest: int) -> str:
    """Return what to say of a file whose version this release does not read."""
    if isinstance(found, int) and found > newest:
        return f"it has version {found}, and this nnkit reads version {newest}; upgrade nnkit"
    return f"its version must be {newest}, not {found!r}"
