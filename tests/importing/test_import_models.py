"""Whole models from other tools compile unchanged, and agree with onnxruntime."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnxruntime import quantization

import field_cases
import nnkit
from support import assert_close, parse, reference, zoo


@pytest.mark.parametrize("name", field_cases.CASES)
def test_field_case(name):
    model, inputs = field_cases.CASES[name]()
    want = reference(model, inputs)
    assert_close(nnkit.compile(model, inputs).run(inputs), want, 2e-4)
    assert_close(nnkit.compile(model, inputs, target="k230").simulate(inputs).outputs, want, 2e-4)


@pytest.mark.parametrize("model", zoo(), ids=str)
def test_pretrained_model(model):
    x = model.samples("evaluation")[0]
    tolerance = 0.05 if model.entry["kind"] == "quantized" else 1e-3
    assert_close(nnkit.compile(model.path, x).run(x), reference(model.path, x), tolerance)


class Samples(quantization.CalibrationDataReader):
    def __init__(self, samples):
        self.samples = iter(samples)

    def get_next(self):
        return next(self.samples, None)


def classifier(rng):
    """Return a float model with every operator that onnxruntime's quantizer replaces."""
    body = """
        a = Conv<pads=[1,1,1,1]>(x, w1, b1)  b = Relu(a)
        c = MaxPool<kernel_shape=[2,2], strides=[2,2]>(b)
        d = AveragePool<kernel_shape=[2,2], strides=[2,2]>(b)
        e = Conv(c, w2)  f = LeakyRelu(e)  g = Sigmoid(d)  h = Mul(f, g)  i = Add(h, c)
        j = Concat<axis=1>(i, d)  k = GlobalAveragePool(j)  l = Flatten(k)
        m = Gemm<transB=1>(l, w3, b3)  y = MatMul(m, w4)  p = Softmax(y)"""
    model = parse("(float[1,3,12,12] x) => (float[1,5] y, float[1,5] p)", body, opset=21)
    model.ir_version = 10
    shapes = {"w1": (8, 3, 3, 3), "b1": (8,), "w2": (8, 8, 1, 1), "w3": (6, 16), "b3": (6,)}
    for name, shape in (shapes | {"w4": (6, 5)}).items():
        values = 0.3 * rng.standard_normal(shape, np.float32)
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    return model


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    ("form", "activations", "weights", "options"),
    [
        ("QDQ", "QInt8", "QInt8", {}),
        ("QDQ", "QUInt8", "QInt8", {"AddQDQPairToWeight": True}),
        ("QDQ", "QUInt8", "QUInt8", {}),
        ("QDQ", "QUInt16", "QInt8", {"UseQDQContribOps": True}),
        ("QOperator", "QUInt8", "QInt8", {"ForceQuantizeNoInputCheck": True}),
    ],
)
def test_quantized_file_keeps_its_scales(
    form, activations, weights, options, per_channel, rng, tmp_path
):
    samples = [{"x": rng.standard_normal((1, 3, 12, 12), np.float32)} for _ in range(4)]
    onnx.save(classifier(rng), tmp_path / "float.onnx")
    path = tmp_path / "quantized.onnx"
    quantization.quantize_static(
        tmp_path / "float.onnx",
        path,
        Samples(samples),
        quant_format=quantization.QuantFormat[form],
        activation_type=quantization.QuantType[activations],
        weight_type=quantization.QuantType[weights],
        per_channel=per_channel,
        reduce_range=True,  # onnxruntime's own sums saturate on CPUs without VNNI
        extra_options=options,
    )
    program = nnkit.compile(path)
    for sample in samples:
        assert_close(program.run(sample), reference(path, sample), 0.02)
    precisions = {layer.precision for layer in program.layers if layer.macs}
    assert precisions == {"int16" if activations == "QUInt16" else "int8"}


def test_dynamically_quantized_file(rng, tmp_path):
    onnx.save(classifier(rng), tmp_path / "float.onnx")
    path, x = tmp_path / "quantized.onnx", rng.standard_normal((1, 3, 12, 12), np.float32)
    quantization.quantize_dynamic(
        tmp_path / "float.onnx", path, weight_type=quantization.QuantType.QUInt8
    )
    assert_close(nnkit.compile(path).run(x), reference(path, x), 0.01)
