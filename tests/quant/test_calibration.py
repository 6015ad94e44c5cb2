"""Where samples come from, and schemes that are saved, edited and passed back."""

import json
import weakref

import numpy as np
import pytest
import torch

import nnkit
from nets import closeness, net, pictures, three_layers
from nnkit.cli import main


@pytest.fixture
def model(rng):
    return three_layers(rng, uneven=30)


@pytest.fixture
def samples(rng):
    return pictures(rng, 5)


def int8(model, calibration, **options):
    return nnkit.quantize(model, calibration=calibration, precision="int8", **options)


def test_every_kind_of_source_gives_the_same_graph(model, samples):
    dataset = torch.utils.data.TensorDataset(torch.from_numpy(np.concatenate(samples)))
    want = int8(model, samples).to_onnx()
    for source in (
        tuple({"x": x} for x in samples),
        (x.astype(np.float64) for x in samples),
        [np.asfortranarray(x) for x in samples],
        torch.utils.data.DataLoader(dataset),
    ):
        assert int8(model, source).to_onnx() == want


def test_samples_are_not_held_in_memory(model, rng):
    made = []

    def stream():
        for _ in range(40):
            assert sum(reference() is not None for reference in made) <= 1
            (x,) = pictures(rng, 1)
            made.append(weakref.ref(x))
            yield x

    int8(model, stream())
    assert len(made) == 40


@pytest.mark.parametrize("wrap", [list, iter])
def test_a_bad_sample_is_refused_by_its_index(model, samples, wrap):
    spoiled = samples[0].copy()
    spoiled[0, 2, -1, -1] = np.nan
    for bad, message in (
        (spoiled, "sample 2 has NaN"),
        (np.full_like(spoiled, np.inf), "sample 2 has NaN or Inf"),
        (samples[0][..., 1:], r"sample 2: .*\[1,3,24,31\]"),
        (np.zeros(0, "f"), "sample 2: "),
        (None, "sample 2: "),
        (torch.from_numpy(samples[0]).to_sparse(), "sample 2: .*dense"),
        (torch.empty(samples[0].shape, device="meta"), "sample 2: .*meta"),
        ([[torch.zeros(3, requires_grad=True)]], "sample 2: .*numbers"),
        ((samples[0], 7), "sample 2: .*labels"),
    ):
        with pytest.raises(nnkit.InputError, match=message):
            int8(model, wrap([*samples[:2], bad]))
    with pytest.raises(nnkit.InputError, match="no samples"):
        int8(model, wrap([]))


def test_what_is_not_a_source_of_samples_is_refused(model, samples, tmp_path):
    for source, message in ((samples[0], "in a list"), (7, "iterable"), (tmp_path, "ImageSpec")):
        with pytest.raises(nnkit.InputError, match=message):
            int8(model, source)


def test_the_sources_own_error_comes_through(model, samples):
    def failing():
        yield samples[0]
        raise KeyError("no such frame")

    with pytest.raises(KeyError, match="no such frame"):
        int8(model, failing())


def test_wrong_options_are_named(model, samples):
    for option in ({"ranges": "best"}, {"rounding": "up"}, {"percentile": 5}, {"min_psnr": np.nan}):
        with pytest.raises(nnkit.InputError, match=next(iter(option))):
            int8(model, samples, **option)
    with pytest.raises(TypeError, match="calibrations"):
        nnkit.compile(model, calibrations=samples)


def test_a_saved_scheme_gives_the_same_program(model, samples, tmp_path):
    graph = int8(model, samples)
    assert graph.scheme["a"].gains
    graph.scheme.save(tmp_path / "scheme.json")
    assert nnkit.Scheme.load(tmp_path / "scheme.json") == graph.scheme
    assert int8(model, samples, scheme=tmp_path / "scheme.json").to_onnx() == graph.to_onnx()
    without_samples = nnkit.compile(model, scheme=tmp_path / "scheme.json")
    assert without_samples.scheme == graph.scheme
    assert closeness(without_samples, model, samples) > 38


def test_an_edited_scheme_is_obeyed(model, samples, tmp_path):
    path = tmp_path / "scheme.json"
    int8(model, samples).scheme.save(path)
    content = json.loads(path.read_text())
    content["tensors"]["a"]["bits"] = 16
    content["tensors"]["x"]["range"] = [0, 2.55]
    path.write_text(json.dumps(content, indent=1), "utf-8-sig", newline="\r\n")
    scheme = int8(model, samples, scheme=path).scheme
    assert scheme["a"].bits == 16
    assert scheme["x"].range == pytest.approx((0, 2.55))


def test_an_edit_that_a_later_line_undoes_is_reported(model, samples, caplog):
    scheme = int8(model, samples).scheme
    assert int8(model, samples, scheme=scheme, overrides={"b0": {"bits": 16}}).scheme != scheme
    assert "replaced" not in caplog.text
    int8(model, samples, scheme={**scheme, "b0": {"bits": 16}})
    assert "the choice for 'b0' is replaced by that for 'b'" in caplog.text


def test_overriding_a_range_keeps_the_schemes_gains(model, samples):
    scheme = int8(model, samples).scheme
    changed = int8(model, samples, scheme=scheme, overrides={"a": {"range": [0, 255]}}).scheme
    assert changed["a"].range == pytest.approx((0, 255))
    assert changed["a"].gains == scheme["a"].gains is not None


def test_a_range_that_nothing_gives_is_named(model, samples):
    scheme = {**int8(model, samples).scheme, "b": {"bits": 16}}
    with pytest.raises(nnkit.InputError, match="no range for 'b'") as caught:
        nnkit.compile(model, scheme=scheme)
    assert caught.value.node == "b"
    assert nnkit.compile(model, scheme=scheme, precision="int8").estimate().cycles


def test_a_scheme_of_version_1_still_means_the_same(tmp_path):
    (tmp_path / "scheme.json").write_text("""{"format": "nnkit-scheme", "version": 1, "tensors": {
        "x": {"bits": 8, "range": [-1.0, 126.5]},
        "a": {"bits": 8, "weight_bits": 16, "range": [0.0, 255.0], "gains": [1.0, 4.0]},
        "y": {"bits": 32}}}""")
    model = net(
        "(float[1,1,1,4] x) => (float[] y)",
        "a = Conv(x, w)  y = Abs(a)  z = Neg(a)",
        w=np.reshape([1.0, 0.25], (2, 1, 1, 1)),
    )
    model.graph.output.add(name="z")
    x = np.float32([[[[-5, 2.2, 3.1, 200]]]])  # on the grid: -1, 2, 3 and 126.5
    y, _ = nnkit.compile(model, scheme=tmp_path / "scheme.json").run(x)
    np.testing.assert_allclose(y[0, :, 0, :3], [[0, 2, 3], [0, 0.5, 0.75]])


def test_overrides_go_by_tensor_or_node_name(model, samples):
    def types(**overrides):
        program = nnkit.compile(model, calibration=samples, precision="int8", overrides=overrides)
        return [layer.precision for layer in program.layers if layer.macs]

    assert types(a={"bits": 16}) == types(a0_node={"bits": 16}) == ["int8", "int16", "int8"]
    assert types(b={"weight_bits": 16}) == ["int8", "int8w16", "int8"]
    assert types(b0_node=nnkit.TensorScheme(bits=16)) == ["int8", "int8", "int16"]
    assert types(b={"bits": 32}) == ["int8", "int8", "float32"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"nothing": {"bits": 16}}, "no such tensor"),
        ({"a": {"bits": 12}}, "bits"),
        ({"a": {"bit": 8}}, "unknown key 'bit'"),
        ({"a": "int16"}, "expected"),
        ({"a": {"range": [1, 0]}}, "low below high"),
        ({"a": {"range": [0, float("inf")]}}, "finite"),
        ({"a": {"gains": [1, 2]}}, "each of its channels"),
        ({"a": {"gains": [0] * 8}}, "gains must be"),
        ({"x": {"gains": [1, 2, 3]}}, "cannot have those gains"),
        ({"x": {"weight_bits": 16}}, "no weights"),
        ({"y": {"bits": 8}}, "not rounded"),
    ],
    ids=str,
)
def test_a_wrong_override_is_named(model, samples, overrides, message):
    with pytest.raises(nnkit.InputError, match=message) as caught:
        int8(model, samples, overrides=overrides)
    assert caught.value.node == next(iter(overrides))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not JSON"),
        ("[]", "not a scheme"),
        ('{"format": "nnkit-scheme", "version": 2}', "version 2"),
        ('{"format": "nnkit-scheme", "version": 1}', 'lacks "tensors"'),
    ],
)
def test_a_wrong_scheme_file_is_named(text, message, tmp_path):
    (tmp_path / "scheme.json").write_text(text)
    with pytest.raises(nnkit.InputError, match=message):
        nnkit.Scheme.load(tmp_path / "scheme.json")


def test_the_command_line_saves_and_takes_a_scheme(model, samples, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    np.save("x.npy", samples[0])
    flags = "--calibration x.npy --precision int8 --rounding nearest --ranges mse"
    assert main(f"compile model.onnx {flags} --save-scheme s.json -o a.nnk".split()) == 0
    assert main(["compile", "model.onnx", "--scheme", "s.json", "-o", "b.nnk"]) == 0
    first, second = (nnkit.load(name).run(samples[1])[0] for name in ("a.nnk", "b.nnk"))
    np.testing.assert_array_equal(first, second)
