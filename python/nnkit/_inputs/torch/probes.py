"""The inputs on which an export is checked."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch

from nnkit._inputs.torch.calls import Call
from nnkit._inputs.torch.copying import evaluating_copy
from nnkit._inputs.torch.sources import drop_guards, is_exported

_SHORT = 128  # a side that is never cropped
_LEVELS = torch.tensor([0.0, 1, 51, 128, 254, 255])


class Probe(NamedTuple):
    description: str
    tensors: dict[str, torch.Tensor]


def probes(call: Call, *, few: bool) -> Iterator[Probe]:
    """Yield the example, flat pictures, and noise of other scales and signs; always the same."""
    generator = torch.Generator().manual_seed(0)

    def unlike(example: torch.Tensor, mean: float, spread: float, signed: bool) -> torch.Tensor:
        shape = example.shape
        if example.is_floating_point():
            noise = (torch.randn if signed else torch.rand)(shape, generator=generator)
            return (mean + spread * noise).to(example)
        if example.dtype in (torch.bool, torch.uint8):
            count = 2 if example.dtype == torch.bool else 256
            return torch.randint(count, shape, generator=generator).to(example)
        if not example.numel():
            return example
        # Other integers may be indices or sizes, so they stay among the example's values.
        picks = torch.randint(example.numel(), shape, generator=generator)
        return example.flatten()[picks.to(example.device)]

    def flat(example: torch.Tensor, black: bool) -> torch.Tensor:
        if not (example.is_floating_point() or example.dtype == torch.uint8):
            return example
        pixels = torch.zeros(example.shape) if black else _flat_pixels(example.shape, generator)
        return (pixels / 255 if example.is_floating_point() else pixels).to(example)

    def probe(description: str, make: Callable[..., torch.Tensor], *kind: object) -> Probe:
        given = call.tensors.items()
        tensors = {name: x if name in call.constants else make(x, *kind) for name, x in given}
        return Probe(description, tensors)

    yield Probe("the example", dict(call.tensors))
    yield probe("an 8-bit picture with flat areas", flat, False)
    if not few:
        yield probe("a black picture", flat, True)
    kinds = [
        ("noise around 0", 0.0, 3.0, True),
        ("noise from 0 to 1", 0.0, 1.0, False),
        ("noise from -0.02 to 0", -0.02, 0.02, False),
        ("noise around 40", 40.0, 100.0, True),
    ]
    for description, *kind in kinds[:1] if few else kinds:
        yield probe(description, unlike, *kind)


def _flat_pixels(shape: torch.Size, generator: torch.Generator) -> torch.Tensor:
    """Return pixels of so few levels that many tie, with a black corner and a grey one."""
    pixels = _LEVELS[torch.randint(len(_LEVELS), shape, generator=generator)]
    if any(n > 4 for n in shape):  # shorter axes are channels, which a corner spans
        pixels[tuple(slice(n // 3 if n > 4 else n) for n in shape)] = 0
        pixels[tuple(slice(-(n // 3) if n > 4 else 0, None) for n in shape)] = 128
    return pixels


def smaller_calls(call: Call) -> Iterator[Call]:
    """Yield the call on crops of its examples, cut in ways that models are likely to accept."""
    pictures = {tuple(x.shape[axis] for axis in _long_axes(x)) for x in call.tensors.values()}
    sides = {side for picture in pictures for side in picture}
    if not sides:
        return
    if is_exported(call.module):
        call = dataclasses.replace(call, module=drop_guards(evaluating_copy(call.module)))
    if len(pictures - {()}) == 1:
        # Models pad or crop to a power of two, so each side keeps its remainder.
        yield _cropped(call, lambda side: 64 + side % 64)
        if max(sides) >= 512:
            yield _cropped(call, lambda side: min(side, 256 + side % 256))
    # Inputs at several resolutions must keep their ratios.
    common = math.gcd(*sides)
    factors = [n for n in range(2, min(sides) // 32 + 1) if common % n == 0]
    aligned = [n for n in factors if common // n % 8 == 0]
    for factor in dict.fromkeys([*aligned[-1:], *factors[-1:]]):
        yield _cropped(call, factor.__rfloordiv__)


def _long_axes(x: torch.Tensor) -> list[int]:
    """Return the long sides of a picture, whose channels come first or, if they are few, last."""
    channels_last = x.ndim >= 3 and x.shape[-1] <= 4
    last_two = range(x.ndim - channels_last)[-2:]
    return [axis for axis in last_two if x.shape[axis] > _SHORT]


def _cropped(call: Call, shrink: Callable[[int], int]) -> Call:
    def crop(x: torch.Tensor) -> torch.Tensor:
        for axis in _long_axes(x):
            x = x.narrow(axis, 0, shrink(x.shape[axis]))
        return x

    tensors = {name: crop(x) for name, x in call.tensors.items()}
    constants = {name: tensors.get(name, x) for name, x in call.constants.items()}
    return dataclasses.replace(call, tensors=tensors, constants=constants)
