"""Schemes: the types and ranges of a quantized graph, by tensor name."""

from __future__ import annotations

import dataclasses
import json
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from nnkit import _core
from nnkit._arguments import as_path, is_text
from nnkit._errors import FileError, InputError
from nnkit._files import SCHEME_IN_USE, Sources, wrong_version
from nnkit._results.display import Summarized, Summary, counted

if TYPE_CHECKING:
    from nnkit._core import Choice

_FORMAT, _VERSION = "nnkit-scheme", 1
_REMEDIES = (None, False, True)  # as nnk_remedy_choice


@dataclass(frozen=True, kw_only=True)
class TensorScheme:
    """How one tensor, and the weights of the layer that makes it, are rounded. None leaves it open.

    ``bits`` is 8, 16, 24 for two parts, or 32 for not rounded. Channel ``c`` is multiplied by
    ``gains[c]`` first, and ``range`` is that of the products. ``remedy`` is whether a K230 computes
    the tensor in a slower and more exact way.
    """

    bits: int | None = None
    weight_bits: int | None = None
    range: tuple[float, float] | None = None
    gains: tuple[float, ...] | None = None
    remedy: bool | None = None


#: By tensor or node name: a ``TensorScheme``, or a dict of its fields.
Overrides: TypeAlias = Mapping[str, TensorScheme | Mapping[str, Any]]


class Scheme(Summarized, Mapping[str, TensorScheme]):
    """A mapping from tensor names to ``TensorScheme``, which saves as JSON that can be edited.

    Args:
        tensors: By tensor or node name, a ``TensorScheme`` or a dict of its fields.
    """

    def __init__(self, tensors: Overrides) -> None:
        if not isinstance(tensors, Mapping):
            raise InputError(f"expected a dict by tensor name, not {type(tensors).__name__}")
        self._tensors = {name: _checked(name, entry) for name, entry in tensors.items()}
        self._sources = Sources()

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Scheme:
        """Read a file that ``save`` wrote.

        Args:
            path: The JSON file.
        """
        file = as_path("path", path)
        try:
            content = json.loads(file.read_bytes(), object_pairs_hook=_without_repeats)
        except OSError as error:
            raise FileError(f"cannot read '{path}': {error.strerror}") from error
        except (ValueError, RecursionError) as error:
            raise InputError(f"'{path}' is not JSON: {error}") from error
        if not isinstance(content, dict) or content.get("format") != _FORMAT:
            raise InputError(f'\'{path}\' is not a scheme: it lacks "format": "{_FORMAT}"')
        if content.get("version") != _VERSION:
            raise InputError(f"'{path}': {wrong_version(content.get('version'), _VERSION)}")
        if not isinstance(content.get("tensors"), dict):
            raise InputError(f"'{path}' lacks \"tensors\", an object with an entry for each name")
        return Scheme(content["tensors"])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write JSON with one line for each tensor, replacing the file in one step.

        Args:
            path: The file to write.
        """
        lines = (f"    {json.dumps(name)}: {json.dumps(_given(x))}" for name, x in self.items())
        head = f'{{\n  "format": "{_FORMAT}",\n  "version": {_VERSION},\n  "tensors": {{\n'
        self._sources.write(
            path, (head + ",\n".join(lines) + "\n  }\n}\n").encode(), _core.SCHEME_FILE
        )

    def __getitem__(self, name: str) -> TensorScheme:
        return self._tensors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def _summary(self) -> Summary:
        columns = ["tensor", ">bits", ">weight bits", ">low", ">high", ">gains", "remedy"]
        return Summary(
            f"Scheme of {counted(len(self), 'tensor')}", (), columns, list(map(_row, self.items()))
        )


def scheme_of(graph: _core.Graph, sources: Sources) -> Scheme:
    scheme = Scheme(
        {
            name: TensorScheme(
                bits=bits,
                weight_bits=weight_bits or None,
                range=(low, high) if low < high else None,
                # The shortest decimals that read back as the same float32.
                gains=tuple(float(str(x)) for x in np.frombuffer(gains, "f")) if gains else None,
                remedy=_REMEDIES[remedy],
            )
            for name, bits, weight_bits, low, high, gains, remedy in _core.scheme(graph)
        }
    )
    scheme._sources = sources.without(SCHEME_IN_USE)
    return scheme


def choices(*schemes: Overrides | str | os.PathLike[str] | None) -> tuple[Choice, ...]:
    """Return schemes, or their files, as the core takes them. Later ones win."""
    return tuple(
        (
            name,
            x.bits or 0,
            x.weight_bits or 0,
            *(x.range or (0.0, 0.0)),
            None if x.gains is None else np.array(x.gains, np.float32).tobytes(),
            _REMEDIES.index(x.remedy),
        )
        for given in schemes
        if given is not None
        for name, x in (
            Scheme.load(given) if isinstance(given, (str, os.PathLike)) else Scheme(given)
        ).items()
    )


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Refuse a line that was added beside the one that it was meant to replace."""
    if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise InputError(f"the scheme has {repeated[0]!r} twice; keep one", repeated[0])
    return dict(pairs)


def _given(entry: TensorScheme) -> dict[str, Any]:
    return {key: value for key, value in vars(entry).items() if value is not None}


def _checked(name: str, entry: TensorScheme | Mapping[str, Any]) -> TensorScheme:
    def refuse(problem: str) -> InputError:
        return InputError(f"the scheme or overrides for {name!r}: {problem}", str(name))

    def numbers(key: str) -> tuple[float, ...]:
        values = fields[key].tolist() if isinstance(fields[key], np.ndarray) else fields[key]
        if not isinstance(values, (list, tuple)) or not all(
            isinstance(x, (int, float, np.number)) and -3e38 < x < 3e38 for x in values
        ):
            raise refuse(f"`{key}` must be a list of finite numbers, not {values!r}")
        return tuple(map(float, values))

    if not is_text(name):
        raise refuse("a name must be text")
    if not isinstance(entry, (TensorScheme, Mapping)):
        raise refuse(f'expected something like {{"bits": 16}}, not {entry!r}')
    fields = _given(entry) if isinstance(entry, TensorScheme) else dict(entry)
    known = [field.name for field in dataclasses.fields(TensorScheme)]
    if unknown := [key for key in fields if key not in known]:
        raise refuse(f"unknown key {unknown[0]!r}; there are {', '.join(known)}")
    for key, allowed in (("bits", (8, 16, 24, 32)), ("weight_bits", (8, 16))):
        if fields.get(key) is not None:
            if not isinstance(fields[key], (int, float, np.number)) or fields[key] not in allowed:
                raise refuse(f"`{key}` must be one of {allowed}, not {fields[key]!r}")
            fields[key] = int(fields[key])
    if not isinstance(fields.get("remedy"), (bool, type(None))):
        raise refuse(f"`remedy` must be true or false, not {fields['remedy']!r}")
    fields |= {key: numbers(key) for key in ("range", "gains") if fields.get(key) is not None}
    if (span := fields.get("range")) is not None and (len(span) != 2 or span[0] >= span[1]):
        raise refuse(f"`range` must be [low, high] with low below high, not {list(span)}")
    return TensorScheme(**fields)


def _row(item: tuple[str, TensorScheme]) -> list[str]:
    name, x = item
    span = [f"{end:.4g}" for end in x.range] if x.range else ["", ""]
    gains = f"{min(x.gains):.3g} to {max(x.gains):.3g}" if x.gains else ""
    remedy = "yes" if x.remedy else ""
    return [name, str(x.bits or ""), str(x.weight_bits or ""), *span, gains, remedy]
