"""Frame conversions with examples, comparing, keeping tensors, dumps and the command line."""

import numpy as np
import pytest
import torch
from PIL import Image

import nnkit
from nnkit import ImageSpec, image
from nnkit.cli import main
from nnkit.cli._demo import FILES
from support import parse, reference

RGB, NV12 = ImageSpec("rgb"), ImageSpec("nv12")


def product(shape="1,3,h,w"):
    return parse(f"(float[{shape}] a, float[{shape}] b) => (float[{shape}] y)", "y = Mul(a, b)")


def halving(shape="1,3,h,w"):
    body = "k = Constant<value_float=0.5>() y = Mul(x, k)"
    return parse(f"(float[{shape}] x) => (float[{shape}] y)", body)


@pytest.fixture
def frame(rng):
    return rng.integers(0, 256, (8, 12, 3), np.uint8)


def test_an_example_frame_sizes_only_its_own_input(frame):
    larger = ImageSpec("nv12", size=(16, 24))
    for spec, shape in ((NV12, (12, 12)), (larger, (24, 24)), (ImageSpec("gray"), (8, 12))):
        program = nnkit.compile(halving(), frame, preprocess=RGB, postprocess=spec)
        assert (program.inputs[0].shape, program.outputs[0].shape) == (frame.shape, shape)


def test_examples_by_position_meet_specs_by_name(frame):
    x = image.to_tensor(frame, RGB)
    for examples, stages in (([frame, x], {"a": RGB}), ([x, frame], {"b": RGB})):
        program = nnkit.compile(product(), examples, preprocess=stages)
        np.testing.assert_allclose(program.run(examples)[0], x * x, atol=1e-6)
    program = nnkit.compile(product("1,3,8,12"), frame, constants={"a": 2.0}, preprocess={"b": RGB})
    np.testing.assert_allclose(program.run(frame)[0], 2 * x, atol=1e-6)


def test_a_module_is_traced_from_any_spec_and_frame(frame):
    colour, luma = torch.nn.Conv2d(3, 2, 3), torch.nn.Conv2d(1, 2, 3)
    for module, example, stages, given in (
        (colour, None, ImageSpec(size=(8, 12)), frame),
        (colour, [frame], {"input": RGB}, frame),
        (colour, frame[..., 0], ImageSpec("gray"), frame[..., 0]),
        (luma, frame[:6, :, 0], NV12, frame[:6, :, 0]),
        (torch.nn.Conv2d(3, 2, 3).half(), frame, RGB, frame),
    ):
        program = nnkit.compile(module, example, preprocess=stages)
        assert nnkit.compare(program, module, given).psnr > 50
    with pytest.raises(nnkit.ModelError, match=r"\(1, 3, 8, 12\)"):
        nnkit.compile(torch.nn.Conv2d(5, 2, 3), frame, preprocess=RGB)


def mirror(g, x):
    return g.op("Slice", x, *(g.constant([value]) for value in (-1, -99, 3, -1)))


#: What a model may begin and end with, and a pass could merge with a stage.
ENDS = {
    "nothing": lambda g, x: x,
    "scale": lambda g, x: g.op("Mul", x, g.constant(0.9)),
    "clip": lambda g, x: g.op("Clip", x, g.constant(0.1), g.constant(0.9)),
    "pad": lambda g, x: g.op("Pad", x, g.constant([0, 0, 1, 1, 0, 0, 1, 1])),
    "crop": lambda g, x: g.op("Slice", x, g.constant([1]), g.constant([-1]), g.constant([3])),
    "half": lambda g, x: g.op("Cast", g.op("Cast", x, to=10), to=1),
    "channel": lambda g, x: g.op(
        "Concat", *g.op("Split", x, axis=1, num_outputs=3, outputs=3)[::-1], axis=1
    ),
    "mirror": mirror,
    "transpose": lambda g, x: g.op("Transpose", x, perm=[0, 1, 3, 2]),
    "resize": lambda g, x: g.op("Resize", x, None, g.constant([1.0, 1, 2, 2]), mode="linear"),
}


@pytest.mark.parametrize("end", ENDS)
@pytest.mark.parametrize("fit", ["stretch", "letterbox", "crop"])
@pytest.mark.parametrize("size", [(8, 20), (8, 6), (14, 14)], ids=str)
def test_stages_stay_apart_from_the_model(size, fit, end, rng):
    g, spec = nnkit.Graph(), ImageSpec(size=size, fit=fit, mean=(0, 0, 0 if size[0] == 8 else 9))
    weights = g.constant(rng.random((3, 3, 3, 3), np.float32) / 14)
    x = ENDS[end](g, g.input("x", (1, 3, 8, 12)))
    g.output(ENDS[end](g, g.op("Relu", g.op("Conv", x, weights, pads=[1] * 4, name="sum"))), "y")
    frame = rng.integers(0, 256, (*size, 3), np.uint8)
    tensor = image.to_tensor(frame, spec, (8, 12))
    want = nnkit.compile(g).simulate(tensor, keep=["sum", "y"]).tensors
    for calibration, tolerance in ((None, 1e-5), ([frame], 0.02)):
        program = nnkit.compile(g, preprocess=spec, postprocess=spec, calibration=calibration)
        assert nnkit.compare(program, g, frame).max_error < tolerance
        for name, got in program.simulate(frame, keep=want).tensors.items():
            np.testing.assert_allclose(got, want[name], atol=tolerance)


def test_dumps_spell_the_stages_out(frame, tmp_path):
    program = nnkit.compile(halving(), frame, preprocess=RGB, postprocess=RGB, dump_dir=tmp_path)
    (got,) = reference(tmp_path / "00-import.onnx", frame)
    np.testing.assert_allclose(got, program.run(frame)[0], atol=1)


def test_a_scheme_goes_back_in(frame):
    options = {"preprocess": ImageSpec(size=(8, 12)), "postprocess": RGB}
    model = FILES / "enhancer.onnx"
    program = nnkit.compile(model, calibration=[frame], **options)
    again = nnkit.compile(model, scheme=program.scheme, **options)
    assert dict(again.scheme) == dict(program.scheme)


@pytest.mark.parametrize("end", ENDS)
@pytest.mark.parametrize("size", [(8, 12), (14, 14)], ids=str)
def test_a_scheme_has_the_models_names_with_stages_or_without(size, end, rng):
    g, spec = nnkit.Graph(), ImageSpec(size=size, fit="letterbox")
    x = ENDS[end](g, g.input("x", (1, 3, 8, 12)))
    y = g.op("Conv", x, g.constant(rng.random((3, 3, 3, 3), np.float32) / 14), pads=[1] * 4)
    g.output(g.op("Add", y, g.op("Softmax", y)))
    frame = rng.integers(0, 256, (*size, 3), np.uint8)
    stages = {"preprocess": spec, "postprocess": spec}
    plain = nnkit.quantize(g, calibration=[image.to_tensor(frame, spec, (8, 12))], equalize=False)
    framed = nnkit.compile(g, scheme=plain.scheme, **stages)
    assert framed.scheme.items() <= plain.scheme.items()
    assert plain.scheme.keys() - framed.scheme.keys() <= {"x"}
    assert nnkit.compare(framed, g, frame).psnr > 30


@pytest.mark.parametrize(("bits", "precision"), [(8, "int8"), (16, "int16"), (32, "float32")])
def test_an_override_by_the_inputs_name_is_of_the_decoded_picture(bits, precision, frame, rng):
    g = nnkit.Graph()
    weights = g.constant(rng.random((3, 3, 3, 3), np.float32))
    g.output(g.op("Conv", g.input("x", (1, 3, 8, 12)), weights))
    options = {"preprocess": RGB, "calibration": [frame], "precision": "int8"}
    program = nnkit.compile(g, overrides={"x": {"bits": bits}}, **options)
    assert [layer.precision for layer in program.layers if layer.macs] == [precision]
    assert program.scheme["x"].bits == bits


def test_frames_and_tensors_are_told_apart(frame):
    model, x = halving("1,3,8,12"), image.to_tensor(frame, RGB)
    for call, advice in (
        (lambda: nnkit.compile(model).run(frame), "compile with `preprocess`"),
        (lambda: nnkit.compile(model, preprocess=RGB, calibration=[x]), "it takes frames"),
        (lambda: nnkit.compile(halving("2,3,8,12"), preprocess=RGB), "one picture at a time"),
        (lambda: nnkit.compile(model, postprocess={"out": RGB}), "no output 'out'.*'y'"),
        (lambda: nnkit.compile(model, preprocess={0: RGB}), "by name"),
        (lambda: nnkit.compare(model, nnkit.compile(model), x), "a KModel, then its model"),
    ):
        with pytest.raises(nnkit.InputError, match=advice):
            call()


def test_every_command_takes_pictures(frame, tmp_path, monkeypatch, capsys):
    def command(line, code=0):
        assert main(line.split()) == code
        return "".join(capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    nnkit.Graph.load(halving()).save("m.onnx")
    Image.fromarray(frame).save("a.png")
    Image.fromarray(frame[1:]).save("odd.png")
    stages = "--preprocess rgb --postprocess bgr"
    command(f"run m.onnx a.png -o new/ {stages}")
    command(f"simulate m.onnx -i a.png -o b.png {stages}")
    for path in ("new/a.png", "b.png"):
        np.testing.assert_allclose(image.read(path, RGB), frame / 2, atol=0.5)
    assert "PSNR" in command("compare m.onnx --preprocess rgb,size=8x12 --calibration a.png new")
    assert "--preprocess" in command("run m.onnx a.png -o c.png", 1)
    assert "'odd.png'" in command("run m.onnx odd.png -o c.png --preprocess nv12", 1)
    assert "--shape" in command("compile m.onnx", 1)
    command("compile m.onnx --shape x=1x3x8x12")
    assert "compiled .nnk" in " ".join(command("check m.nnk", 1).split())
