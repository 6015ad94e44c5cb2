"""The fake quantizers of quantization-aware training, as QuantizeLinear and DequantizeLinear."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from onnxscript import opset18 as op

from nnkit._errors import UnsupportedError
from nnkit._inputs.torch.known import Known
from nnkit._inputs.torch.places import Place

_AFFINE = ("input", "scale", "zero_point")
_LIMITS = ("quant_min", "quant_max")
#: The parameters of each of torch's fake quantizers.
FUNCTIONS = {
    "fake_quantize_per_tensor_affine": (*_AFFINE, *_LIMITS),
    "fake_quantize_per_channel_affine": (*_AFFINE, "axis", *_LIMITS),
    "_fake_quantize_learnable_per_tensor_affine": (*_AFFINE, *_LIMITS),
    "_fake_quantize_learnable_per_channel_affine": (*_AFFINE, "axis", *_LIMITS),
    "fused_moving_avg_obs_fake_quant": (
        *("input", "observer_on", "fake_quant_on", "running_min", "running_max", "scale"),
        *("zero_point", "averaging_const", *_LIMITS, "axis", "per_row_fake_quant"),
    ),
}
_STORAGE = (np.uint8, np.int8, np.uint16, np.int16)


@torch.library.custom_op("nnkit::fake_quantize", mutates_args=())
def fake_quantize(
    x: torch.Tensor, scales: list[float], zeros: list[int], axis: int, low: int, high: int
) -> torch.Tensor:
    scale, zero = x.new_tensor(scales, dtype=torch.float32), x.new_tensor(zeros, dtype=torch.int32)
    if len(scales) == 1:
        return torch.fake_quantize_per_tensor_affine(x, scales[0], zeros[0], low, high)
    return torch.fake_quantize_per_channel_affine(x, scale, zero, axis, low, high)


fake_quantize.register_fake(lambda x, *_: torch.empty_like(x))


def traced(place: Place, name: str, args: Any, kwargs: Any, known: Known) -> torch.Tensor:
    """Stand in for one of ``FUNCTIONS``, with the scale that it has now."""
    given = dict(zip(FUNCTIONS[name], args, strict=False)) | kwargs

    def numbers(key: str, default: int = 0) -> list[Any]:
        value = given.get(key, default)
        if not isinstance(value, torch.Tensor):
            return [value]
        if known.get(value) is None or (key == "observer_on" and _listed(value, known)[0]):
            raise UnsupportedError(
                f"{place}: a fake quantizer takes its scale from the inputs. Fix the scales first, "
                "with model.apply(torch.ao.quantization.disable_observer)"
            )
        return _listed(value, known)

    x: torch.Tensor = given["input"]
    numbers("observer_on")
    if not numbers("fake_quant_on", 1)[0]:
        return x.clone()
    scales, zeros = numbers("scale"), [round(zero) for zero in numbers("zero_point")]
    axis = given["axis"] % x.ndim if len(scales) > 1 else 0
    grid = scales, zeros, axis, given["quant_min"], given["quant_max"]
    if known.get(x) is not None:  # weights, whose largest is often a tie, are rounded by torch
        x = known.constants(known.compute(fake_quantize, (x, *grid), {}))
    return fake_quantize(x, *grid)  # type: ignore[no-any-return]


def _listed(tensor: torch.Tensor, known: Known) -> list[Any]:
    return list(known.compute(lambda x: x.flatten().tolist(), (tensor,), {}))


def to_onnx(x: Any, scales: list[float], zeros: list[int], axis: int, low: int, high: int) -> Any:
    """The translation of ``fake_quantize``. A range narrower than its type is clipped first."""
    kind = next(k for k in _STORAGE if np.iinfo(k).min <= low and high <= np.iinfo(k).max)
    scale, zero = np.array(scales, np.float32), np.array(zeros, kind)

    def constant(array: Any, shape: tuple[int, ...]) -> Any:
        return op.Constant(value=ir.tensor(array.reshape(shape)))  # type: ignore[arg-type]

    dtype = x.dtype
    along = (-1, *[1] * (len(x.shape) - axis - 1)) if len(scales) > 1 else ()
    if dtype != ir.DataType.FLOAT:
        x = op.Cast(x, to=ir.DataType.FLOAT)
    if (low, high) != (np.iinfo(kind).min, np.iinfo(kind).max):
        least, most = (constant((n - zero.astype(np.float32)) * scale, along) for n in (low, high))
        x = op.Min(op.Max(x, least), most) if along else op.Clip(x, least, most)
    grid = constant(scale, along[:1]), constant(zero, along[:1])
    y = op.DequantizeLinear(op.QuantizeLinear(x, *grid, axis=axis), *grid, axis=axis)
    return y if dtype == ir.DataType.FLOAT else op.Cast(y, to=dtype)


def expect_none_converted(module: torch.nn.Module) -> None:
    for path, part in module.named_modules():
        if type(part).__module__.startswith("torch.ao.nn.quantized.") and not _is_float(part):
            raise UnsupportedError(
                f"{Place(path)}: torch.export does not take torch's quantized layers. Give the "
                "module as it was before `convert`, with its fake quantizers, or its ONNX file"
            )


def _is_float(module: torch.nn.Module) -> bool:
    return "FloatFunctional" in type(module).__name__ or ".reference." in type(module).__module__
