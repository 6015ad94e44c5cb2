"""Whether two results differ by more than rounding explains.

No fixed tolerance can say: a deep model magnifies rounding, and an argmax turns it into any number.
So a result that is not plainly close is judged by how far torch's own moves when it is shaken.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor

_SHAKES = 4
_MARGIN = 4
_FLOAT32_NOISE = 1e-5  # about a hundred roundings
_FLOAT32_MAX = torch.finfo(torch.float32).max


def noise_level(dtypes: Iterable[torch.dtype]) -> float:
    """Return a relative error that rounding in these types stays well within."""
    return max([_FLOAT32_NOISE, *(2 * torch.finfo(x).eps for x in dtypes if x.is_floating_point)])


def shaken(x: Tensor, noise: float, generator: torch.Generator) -> Tensor:
    if not x.is_floating_point():
        return x
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    size = wide.abs().nan_to_num(0, 0, 0)
    # Zeros move too, so that ties among them break.
    size = size + 0.1 * (size.median() or size.mean() or 1)
    return (wide + noise * size * torch.randn(x.shape, generator=generator).to(wide)).to(x.dtype)


def error(got: Tensor, want: Tensor) -> Tensor:
    """Return each element's error, which is none where torch itself gives no float32 number."""
    if not want.is_floating_point():
        gap = (got.to(want.device, torch.float64) - want.double()).abs()
        return torch.maximum(gap, (got.to(want) != want).double())
    got, want = got.to(want.device, torch.float32), want.float()
    gap = (got - want).abs_().nan_to_num_(_FLOAT32_MAX, _FLOAT32_MAX)
    return gap.masked_fill_(~want.isfinite(), 0)


def excess(got: Tensor, want: Tensor, noise: float, floor: float = 0) -> Tensor:
    """Return the errors, with zeros for those that are plainly rounding."""
    gap = error(got, want)
    if not want.is_floating_point():
        return gap
    size = want.float().abs().nan_to_num_(0, 0, 0)
    allowed = min(10 * noise, 2 * noise + 1e-3) * (size + size.mean()) + floor
    return gap.masked_fill_(gap <= allowed, 0)


def are_close(got: Sequence[Tensor], want: Sequence[Tensor], noise: float) -> bool:
    if [x.shape for x in got] != [x.shape for x in want]:
        return False
    return not any(excess(a, b, noise).any() for a, b in zip(got, want, strict=True))


def difference(
    got: Sequence[Tensor],
    want: Sequence[Tensor],
    noise: float,
    shake: Callable[[], Sequence[Tensor]],
    *,
    floor: float = 0,
) -> str | None:
    """Describe a difference that rounding does not explain. ``shake`` gives a shaken ``want``."""
    found, wanted = ([tuple(x.shape) for x in each] for each in (got, want))
    if found != wanted:
        return f"shapes {found} in place of {wanted}"
    moved: list[Sequence[Tensor]] = []
    for index, (ours, theirs) in enumerate(zip(got, want, strict=True)):
        gap = excess(ours, theirs, noise, floor).double()
        if not gap.any():
            continue
        moved = moved or [shake() for _ in range(_SHAKES)]
        spread = torch.stack([error(each[index], theirs) for each in moved]).amax(0).double()
        gap[spread == _FLOAT32_MAX] = 0  # at the edge of a function's domain
        spread[spread == _FLOAT32_MAX] = 0
        if gap.max() > _MARGIN * spread.max() or gap.sum() > _MARGIN * spread.sum():
            worst = int(gap.argmax())
            a, b = ours.flatten()[worst].item(), theirs.flatten()[worst].item()
            return f"{a:.7g} in place of {b:.7g}"
    return None
