"""build_kmodel: what it hands to nncase, how it reports failures, and the real nncase."""

import json
import os
import select
import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest

import nnkit
from nnkit import cli
from support import parse, psnr, reference, se_input, zoo

SHAPE = (1, 8, 34, 38)
SAMPLES = [se_input(SHAPE, seed) for seed in range(3)]

# Stands in for nncase. It aborts if the model has all the operators that ABORT_ON lists.
MOCK = """
import os, sys, tempfile, time
class CompileOptions: pass
class ImportOptions: pass
class PTQTensorOptions:
    def set_tensor_data(self, data): pass
class Compiler:
    def __init__(self, options): pass
    def use_ptq(self, options): pass
    def import_onnx(self, model, options): self.model = model
    def gencode_tobytes(self): return b"kmodel"
    def compile(self):
        tempfile.mkstemp(".tmp")  # as .NET does
        fatal = os.environ.get("ABORT_ON", "Nothing").split()
        if fatal == ["hang"]:
            with open(os.environ.get("ALIVE", os.devnull), "w"):
                time.sleep(600)
        if all(b"\\x22%c%s" % (len(op), op.encode()) in self.model for op in fatal):
            print("warn: noise\\n  more\\nUnhandled exception. no tile fits", flush=True)
            os.abort()
"""


def enhancer():
    """Convolutions, a bilinear resize, and a gate with a global pool and a dense layer."""
    model = parse(
        f"(float{list(SHAPE)} x) => (float[1,4,68,76] y)",
        """c = Conv<pads=[1,1,1,1]>(x, w, b)\n r = Relu(c)
        m = GlobalAveragePool(r)\n f = Flatten(m)\n d = Gemm(f, u, b)\n t = Tanh(d)
        g = Unsqueeze(t, axes)\n s = Mul(r, g)\n e = Conv(s, v)
        y = Resize<mode="linear">(e, , scales)""",
    )
    random = np.random.default_rng(0)
    shapes = {"w": (8, 8, 3, 3), "b": (8,), "u": (8, 8), "v": (4, 8, 1, 1)}
    constants = {name: np.float32(random.normal(0, 0.2, shape)) for name, shape in shapes.items()}
    constants |= {"axes": np.array([2, 3]), "scales": np.float32([1, 1, 2, 2])}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in constants.items())
    for node in model.graph.node:
        node.name = f"layer_{node.output[0]}"
    return model


def head(body):
    """A tiny layer on x, or on its flat form f, and samples for it."""
    model = parse("(float[1,32,1,1] x) => (float[] y)", f"f = Flatten(x)\n {body}")
    random = np.random.default_rng(0)
    for name, shape in {"w": (32, 8), "b": (8,), "v": (8, 32, 1, 1), "c": (8, 1, 1)}.items():
        values = np.float32(random.normal(0, 0.2, shape))
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    return model, [np.float32(random.normal(size=(1, 32, 1, 1))) for _ in range(4)]


def after_a_layer(body):
    """`body` makes y from a, the result of a convolution."""
    model = parse(f"(float{list(SHAPE)} x) => (float[] y)", f"a = Conv(x, u)\n {body}")
    random = np.random.default_rng(0)
    constants = {"u": random.normal(size=(8, 8, 1, 1)), "w": random.normal(size=(8, 1, 3, 3))}
    for name, values in {**constants, "zero": 0, "six": 6}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(values, "f"), name))
    return model


DILATED = "b = Clip(a, zero, six)\n y = Conv<group=8, dilations=[2,2], pads=[2,2,2,2]>(b, w)"
MAXIMA = [
    "b = MaxPool<kernel_shape=[2,2], strides=[2,2]>(a)\n y = Conv(b, u)",
    "b = MaxPool<kernel_shape=[3,1], pads=[1,0,1,0]>(a)\n y = Conv(b, u)",
    "r = Relu(a)\n b = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(r)\n"
    "y = Conv(b, u)",
]

# nncase gets each of these wrong, or aborts, if the layer is on the CPU.
RECTIFIED = [
    "m = MatMul(f, w)\n y = Relu(m)",
    "m = Gemm(f, w, b)\n y = Relu(m)",
    "m = Gemm(f, w, b)\n y = LeakyRelu(m)",
    "m = Conv(x, v)\n y = LeakyRelu(m)",
    "m = Conv(x, v)\n y = PRelu(m, c)",
    "m = Conv(x, v)\n y = Max(m, c)",
    "m = Conv(x, v)\n r = Relu(m)\n y = Add(r, c)",
]


def operators(path):
    return [node.op_type for node in onnx.load(path).graph.node]


@pytest.fixture
def mock(tmp_path, monkeypatch):
    for package, text in ("nncase", MOCK), ("nncase_kpu", ""):
        (tmp_path / "site" / package).mkdir(parents=True)
        (tmp_path / "site" / package / "__init__.py").write_text(text)
    (tmp_path / "dotnet/shared/Microsoft.NETCore.App/7.0.0").mkdir(parents=True)
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setenv("DOTNET_ROOT", str(tmp_path / "dotnet"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))


def given_to_nncase(folder, model=None, samples=SAMPLES, **options):
    nnkit.build_kmodel(
        model or enhancer(), calibration=iter(samples), verify=False, dump_dir=folder, **options
    )
    scheme = json.loads((folder / "nncase-scheme.json").read_text())["Outputs"]
    return onnx.load(folder / "nncase-model.onnx"), {entry["Name"]: entry for entry in scheme}


@pytest.mark.parametrize("min_psnr", [20, 70])
def test_scheme_has_every_tensor_and_no_convolution_is_16_bits_twice(mock, tmp_path, min_psnr):
    model, scheme = given_to_nncase(tmp_path, min_psnr=min_psnr)
    assert psnr(reference(model, SAMPLES[0])[0], reference(enhancer(), SAMPLES[0])[0]) > 45
    assert {name for node in model.graph.node for name in node.output} <= scheme.keys()
    layers = [node for node in model.graph.node if node.op_type == "Conv"]
    types = [tuple(scheme[name]["DataType"] for name in node.input[:2]) for node in layers]
    assert ("i16", "i16") not in types
    assert (types[0] == ("u8", "u8")) == (min_psnr == 20)
    for node in model.graph.node:
        if node.op_type in ("Add", "Mul", "Div"):
            assert set(node.input) <= scheme.keys()


@pytest.mark.parametrize("body", RECTIFIED)
def test_values_past_float16_go_to_the_cpu_apart_from_their_rectifier(mock, tmp_path, body):
    model, samples = head(body)
    samples = [x * 1e5 for x in samples]
    given, scheme = given_to_nncase(tmp_path, model, samples, precision="int16")
    (layer,) = (node for node in given.graph.node if node.op_type == "Conv")
    assert "f32" in [scheme[name]["DataType"] for name in layer.input[:2]]
    assert any(node.op_type == "Max" and len({*node.input}) == 1 for node in given.graph.node)
    program = nnkit.compile(model, target="k230", calibration=samples, precision="int16")
    assert psnr(program.run(samples[0])[0], reference(model, samples[0])[0]) > 40


@pytest.mark.parametrize(("min_psnr", "exact"), [(20, False), (55, True)])
def test_a_gate_is_exact_only_if_the_goal_needs_it(mock, tmp_path, min_psnr, exact):
    model = after_a_layer("m = GlobalAveragePool(a)\n s = Sigmoid(m)\n y = Mul(a, s)")
    samples = [se_input(SHAPE, seed) * 0.02 for seed in range(3)]
    given_to_nncase(tmp_path, model, samples, min_psnr=min_psnr)
    assert ("Exp" in operators(tmp_path / "nncase-model.onnx")) == exact


@pytest.mark.parametrize("step", ["Conv(d, w)", "Sub(d, one)"])
def test_quantized_model_still_saturates(mock, tmp_path, step):
    rounded = "q{1} = QuantizeLinear({0}, s, z)\n {1} = DequantizeLinear(q{1}, s, z)\n".format
    model = parse(
        f"(float{list(SHAPE)} x) => (float[] y)",
        f"{rounded('x', 'd')} c = {step}\n {rounded('c', 'y')}",
    )
    w = np.float32(np.random.default_rng(0).normal(size=(8, 8, 1, 1)))
    constants = {"s": np.float32(0.01), "z": np.uint8(0), "one": np.float32(1), "w": w}
    for name, value in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    x = np.float32(np.random.default_rng(1).uniform(0, 2.5, SHAPE))
    given, _ = given_to_nncase(tmp_path, model, [x])
    assert psnr(reference(given, x)[0], reference(model, x)[0]) > 40


def input_range(model, scheme, layer=-1):
    """Return the type and the ends that the scheme gives the input of a convolution."""
    entry = scheme[[node for node in model.graph.node if node.op_type == "Conv"][layer].input[0]]
    return entry["DataType"], entry["DataRange"][0]["Min"], entry["DataRange"][0]["Max"]


@pytest.mark.parametrize(("precision", "layers"), [("int8", 3), ("int16", 2)])
def test_only_an_8_bit_dilated_layer_gets_a_copy(mock, tmp_path, precision, layers):
    given_to_nncase(tmp_path, after_a_layer(DILATED), precision=precision)
    assert operators(tmp_path / "nncase-model.onnx").count("Conv") == layers


def test_no_steps_are_spent_past_a_clamp(mock, tmp_path):
    samples = [x * gain for x, gain in zip(SAMPLES, (0.1, 0.2, 3), strict=True)]
    options = {"precision": "int16", "equalize": False}
    given = given_to_nncase(tmp_path, after_a_layer(DILATED), samples, **options)
    assert input_range(*given)[2] == pytest.approx(6)


def test_headroom_is_held_back_where_its_noise_would_miss_the_goal(mock, tmp_path):
    samples = [x.copy() for x in SAMPLES]
    samples[0][0, 2, 5, 7] = 20
    model, highs = after_a_layer("y = Relu(a)"), []
    for min_psnr in 30, 90:
        given = given_to_nncase(tmp_path, model, samples, precision="int16", min_psnr=min_psnr)
        highs.append(input_range(*given)[2])
    assert highs[0] == pytest.approx(80)
    assert 25 <= highs[1] < 40


@pytest.mark.parametrize("body", MAXIMA)
@pytest.mark.parametrize("precision", ["int8", "int16"])
def test_maximum_of_16_bit_values_is_not_pooled(mock, tmp_path, body, precision):
    model = after_a_layer(body)
    given, _ = given_to_nncase(tmp_path, model, precision=precision)
    assert ("MaxPool" in operators(tmp_path / "nncase-model.onnx")) == (precision == "int8")
    assert psnr(reference(given, SAMPLES[0])[0], reference(model, SAMPLES[0])[0]) > 50


def test_nncase_leaves_no_temporary_files(mock, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    before = set(tmp_path.iterdir())
    nnkit.build_kmodel(enhancer(), calibration=SAMPLES, verify=False)
    assert set(tmp_path.iterdir()) == before


def test_weights_lie_on_the_steps_that_nncase_derives(mock, tmp_path):
    model, _ = given_to_nncase(tmp_path, precision="int8")
    constants = {x.name: onnx.numpy_helper.to_array(x) for x in model.graph.initializer}
    for node in model.graph.node:
        for channel in constants[node.input[1]] if node.op_type == "Conv" else ():
            steps = channel * 255 / (channel.max(initial=0) - channel.min(initial=0))
            np.testing.assert_allclose(steps, steps.round(), atol=1e-3)


@pytest.mark.parametrize(
    ("fatal", "node", "reproducer"),
    [
        ("GlobalAveragePool", "layer_m", ["GlobalAveragePool"]),
        ("Resize", "layer_y", ["Resize"]),
        ("Tanh Mul", "layer_s", ["Tanh", "Reshape", "Mul"]),
    ],
)
def test_abort_names_the_node_and_leaves_a_reproducer(mock, monkeypatch, fatal, node, reproducer):
    monkeypatch.setenv("ABORT_ON", fatal)
    with pytest.raises(nnkit.VendorError, match="says: no tile fits") as caught:
        nnkit.build_kmodel(enhancer(), calibration=SAMPLES, legalize=False)
    assert caught.value.node == node
    assert "warn: noise" in caught.value.log
    assert operators(caught.value.reproducer) == reproducer


def test_time_limit(mock, monkeypatch):
    monkeypatch.setenv("ABORT_ON", "hang")
    with pytest.raises(nnkit.VendorError, match="did not compile"):
        nnkit.build_kmodel(enhancer(), calibration=SAMPLES, timeout=0.5)


KILL = getattr(signal, "SIGKILL", None)  # Windows has none
ON_A_THREAD = """
import threading, nnkit
options = {"calibration": "x.npy"}
threading.Thread(target=nnkit.build_kmodel, args=["net.onnx"], kwargs=options).start()
"""


@pytest.mark.parametrize(
    ("arguments", "number"),
    [
        (["-m", "nnkit", "kmodel", "net.onnx", "--calibration", "x.npy"], KILL),
        (["-m", "nnkit", "kmodel", "net.onnx", "--calibration", "x.npy"], signal.SIGTERM),
        (["-c", ON_A_THREAD], signal.SIGTERM),
    ],
)
@pytest.mark.posix
def test_nncase_ends_when_its_caller_is_killed(mock, tmp_path, monkeypatch, arguments, number):
    onnx.save(enhancer(), tmp_path / "net.onnx")
    np.save(tmp_path / "x.npy", SAMPLES[0])
    os.mkfifo(tmp_path / "alive")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    variables = {"ABORT_ON": "hang", "ALIVE": str(tmp_path / "alive"), "TMPDIR": str(tmp_path)}
    command = [sys.executable, *arguments]
    with (
        subprocess.Popen(command, cwd=tmp_path, env=os.environ | variables) as caller,
        (tmp_path / "alive").open() as alive,
    ):
        caller.send_signal(number)
        assert select.select([alive], [], [], 120)[0]
    assert caller.returncode == -number
    assert number == KILL or not list(tmp_path.glob("nnkit-*"))


def test_a_ruined_kmodel_is_refused_unless_it_is_asked_for(mock, monkeypatch):
    def simulate(self, kmodel, sample, task):
        verified.append(sample[0])
        return [np.zeros_like(reference(enhancer(), sample[0])[0])]

    verified, samples = [], [SAMPLES[0] / 2, SAMPLES[1], SAMPLES[2] / 3]
    monkeypatch.setattr("nnkit._vendors.nncase.runner.Runner.simulate", simulate)
    with pytest.raises(nnkit.VendorError, match="dB.*accept less"):
        nnkit.build_kmodel(enhancer(), calibration=samples)
    assert (
        nnkit.build_kmodel(enhancer(), calibration=iter(samples[::-1]), precision="int8").psnr < 30
    )
    np.testing.assert_array_equal(verified, [SAMPLES[1]] * 2)


def test_dump_leaves_the_users_files_alone(mock, tmp_path):
    for name in "model.onnx", "scheme.json":
        (tmp_path / name).write_text("mine")
    given_to_nncase(tmp_path)
    assert (tmp_path / "model.onnx").read_text() == (tmp_path / "scheme.json").read_text() == "mine"
    with pytest.raises(nnkit.InputError, match="the model itself"):
        given_to_nncase(tmp_path, tmp_path / "nncase-model.onnx")


@pytest.mark.parametrize(
    "options",
    [
        {"timeout": None},
        {"verify": "no"},
        {"min_psnr": "45"},
        {"precision": "int16"},
        {"ranges": "kl"},
    ],
    ids=str,
)
def test_argument_that_cannot_be_heeded_is_refused(mock, options):
    with pytest.raises(nnkit.InputError, match=next(iter(options))):
        nnkit.build_kmodel(enhancer(), calibration=SAMPLES, legalize=False, **options)


@pytest.mark.posix
def test_missing_nncase_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "nncase", None)
    with pytest.raises(nnkit.VendorError, match="pip install nncase=="):
        nnkit.build_kmodel(enhancer(), calibration=SAMPLES)


def test_missing_dotnet_says_how_to_install_it(mock, monkeypatch):
    monkeypatch.setattr("pathlib.Path.glob", lambda *_: ())
    with pytest.raises(nnkit.VendorError, match="dotnet-runtime=7"):
        nnkit.build_kmodel(enhancer(), calibration=SAMPLES)


def test_no_samples(mock):
    with pytest.raises(nnkit.InputError, match="no samples"):
        nnkit.build_kmodel(enhancer(), calibration=[])


def test_command(mock, tmp_path):
    onnx.save(enhancer(), tmp_path / "net.onnx")
    np.save(tmp_path / "x.npy", SAMPLES[0])
    command = ["kmodel", str(tmp_path / "net.onnx"), "--no-verify"]
    assert cli.main(command) == 1
    assert cli.main([*command, "--calibration", str(tmp_path / "x.npy")]) == 0
    assert (tmp_path / "net.kmodel").read_bytes() == b"kmodel"


def test_real_nncase_gets_an_enhancer_right(real):
    kmodel = nnkit.build_kmodel(enhancer(), calibration=SAMPLES)
    assert 40 < nnkit.compare(kmodel, enhancer(), samples=SAMPLES).psnr < 90
    assert kmodel.psnr is None
    assert "No PSNR: the calibration samples are too few" in str(kmodel)


def kmodel_psnr(model, samples, precision):
    kmodel = nnkit.build_kmodel(model, calibration=samples, precision=precision, verify=False)
    got = [kmodel.simulate(x)[0] for x in samples]
    return psnr(np.stack(got), np.stack([reference(model, x)[0] for x in samples]))


@pytest.mark.slow
@pytest.mark.parametrize("body", [*RECTIFIED, "m = Gemm(f, w, b)\n y = PRelu(m, b)"])
def test_real_nncase_gets_a_tiny_rectified_layer_right(real, body):
    model, samples = head(body)
    assert kmodel_psnr(model, samples, "int16") > 40


@pytest.mark.slow
def test_real_nncase_gets_a_dilated_depthwise_layer_right(real):
    model = after_a_layer(DILATED)
    assert kmodel_psnr(model, SAMPLES, "int8") > 40


@pytest.mark.slow
@pytest.mark.parametrize("body", MAXIMA)
def test_real_nncase_keeps_12_bits_of_a_maximum(real, body):
    assert 50 < kmodel_psnr(after_a_layer(body), SAMPLES, "int16") < 90


@pytest.mark.slow
def test_real_abort_names_the_node(real):
    model = parse(
        "(float[1,4,8,8] x) => (float[1,4,8,8] y)", "r = Relu(x)\n a = Atan(r)\n y = Neg(a)"
    )
    model.graph.node[1].name = "angle"
    with pytest.raises(nnkit.VendorError, match="Not Supported Onnx op: Atan") as caught:
        nnkit.build_kmodel(model, calibration=[se_input((1, 4, 8, 8))])
    assert (caught.value.node, operators(caught.value.reproducer)) == ("angle", ["Atan"])


@pytest.mark.slow
def test_existing_script_works_with_one_line_changed(real, tmp_path):
    onnx.save(enhancer(), tmp_path / "net.onnx")
    np.save(tmp_path / "x.npy", SAMPLES[0])
    script = f"""
import numpy as np, os
import nnkit.compat.nncase as nncase
os.chdir({str(tmp_path)!r})
options, ptq, x = nncase.CompileOptions(), nncase.PTQTensorOptions(), np.load("x.npy")
options.target, ptq.samples_count, ptq.calibrate_method = "k230", 1, "NoClip"
ptq.set_tensor_data([[x]])
compiler, simulator = nncase.Compiler(options), nncase.Simulator()
compiler.import_onnx(open("net.onnx", "rb").read(), nncase.ImportOptions())
compiler.use_ptq(ptq)
compiler.compile()
kmodel = compiler.gencode_tobytes()
simulator.load_model(kmodel)
simulator.set_input_tensor(0, nncase.RuntimeTensor.from_numpy(x))
simulator.run()
np.save("y.npy", simulator.get_output_tensor(0).to_numpy())
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert 40 < psnr(np.load(tmp_path / "y.npy"), reference(enhancer(), SAMPLES[0])[0]) < 90


@pytest.mark.slow
@pytest.mark.parametrize("model", zoo("enhance"), ids=str)
def test_zoo_enhancer(real, model):
    x = model.samples("evaluation")[0]
    kmodel = nnkit.build_kmodel(
        model.path, x, calibration=model.samples("calibration"), verify=False
    )
    assert 30 < psnr(kmodel.simulate(x)[0], reference(model.path, x)[0]) < 90
