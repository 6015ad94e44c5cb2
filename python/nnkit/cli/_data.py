"""The files of arrays, samples and plots that commands read and write."""

from __future__ import annotations

import io
import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

import nnkit
from nnkit._arrays import Array, Inputs
from nnkit._files import write_file
from nnkit._observer import logger

_ARRAY_SUFFIXES = (".npy", ".npz")
# NumPy parses a header as Python, so damage to one can be a syntax error.
_DAMAGE = (
    *(ValueError, TypeError, OverflowError, SyntaxError, tokenize.TokenError),
    *(EOFError, RuntimeError, zipfile.BadZipFile, zlib.error),
)


def is_same_file(a: Path, b: Path) -> bool:
    return a.samefile(b) if a.exists() and b.exists() else a.absolute() == b.absolute()


def read_arrays(path: Path) -> Array | dict[str, Array]:
    """Return the array of a .npy file, or those of a .npz file by name."""
    try:
        with path.open("rb") as file:
            content = np.load(file)
            return content if isinstance(content, np.ndarray) else dict(content)
    except OSError as error:
        raise nnkit.FileError(f"cannot read '{path}': {error.strerror}") from error
    except _DAMAGE as error:
        raise nnkit.InputError(f"'{path}' is not a .npy or .npz file of numbers") from error


def read_inputs(paths: list[Path]) -> Inputs:
    """Return the inputs in one .npz file, or in one .npy file each."""
    arrays = [read_arrays(path) for path in paths]
    return arrays[0] if len(arrays) == 1 else arrays


def write_outputs(path: Path, outputs: nnkit.Outputs) -> None:
    content, suffix = io.BytesIO(), path.suffix.lower()
    # NumPy's files cannot name bfloat16, and float32 holds it exactly.
    arrays = [x.astype(np.float32) if x.dtype.name == "bfloat16" else x for x in outputs]
    if suffix == ".npy" and len(arrays) == 1:
        np.save(content, arrays[0])
    elif suffix == ".npz":
        # np.savez takes the names as keywords, so it cannot write an output called "file".
        with zipfile.ZipFile(content, "w") as archive:
            for name, array in zip(outputs.names, arrays, strict=True):
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
    else:
        kinds = ".npy or .npz" if len(arrays) == 1 else ".npz"
        raise nnkit.InputError(f"cannot write {len(arrays)} output(s) to '{path}'; give a {kinds}")
    write_file(path, content.getvalue())


class _ArrayFiles:
    """Samples that are read one at a time, as often as they are iterated."""

    def __init__(self, paths: list[Path]) -> None:
        self._paths = paths

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> Inputs:
        return read_arrays(self._paths[index])

    def __iter__(self) -> Any:
        return map(read_arrays, self._paths)


def are_pictures(paths: list[Path]) -> bool:
    return not any(path.suffix.lower() in _ARRAY_SUFFIXES for path in paths)


def samples(paths: list[Path]) -> list[Path] | _ArrayFiles:
    """Return the arrays in files and folders; without any, the paths are of pictures."""
    found = [_array_files(path) for path in paths]
    if not any(found):
        return paths
    if not all(found):
        raise nnkit.InputError(
            f"'{paths[found.index([])]}' has no .npy or .npz files, but the other paths do; "
            "give all arrays or all pictures"
        )
    return _ArrayFiles([file for files in found for file in files])


def _array_files(path: Path) -> list[Path]:
    if not path.exists():
        raise nnkit.FileError(f"there is no file or folder '{path}'")
    files = sorted(path.glob("[!.]*")) if path.is_dir() else [path]
    arrays = [file for file in files if not are_pictures([file])]
    if arrays and any(file.suffix.lower() in (".png", ".jpg", ".jpeg") for file in files):
        logger.warning(
            "'%s' has arrays, such as %s, so its pictures are left out", path, arrays[0].name
        )
    return arrays


def save_plot(figure: Any, path: Path) -> None:
    content = io.BytesIO()
    try:
        figure.savefig(content, format=path.suffix[1:].lower() or "png")
    except (ValueError, RuntimeError) as error:
        raise nnkit.InputError(f"cannot write '{path}': {error}") from error
    write_file(path, content.getvalue())
