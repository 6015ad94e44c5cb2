"""Torch modules as models, and torch tensors as arrays."""

import copy
import gc

import numpy as np
import pytest
import torch
from torch import nn

import nnkit
from support import assert_close


class Untidy(nn.Module):
    """Left in training mode with a frozen part; it counts its calls and overwrites its input."""

    def __init__(self):
        super().__init__()
        self.frozen, self.live = nn.BatchNorm2d(3).eval(), nn.BatchNorm2d(3)
        self.live.running_mean.fill_(0.5)
        self.dropout = nn.Dropout()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, image):
        self.calls += 1
        return self.dropout(self.live(self.frozen(image.relu_())))


class Stateful(nn.Module):
    def forward(self, x, unread, state, gain=2.0, *, bias=None):
        y = x * gain + state
        return (y if bias is None else y + bias), state.exp()


def test_neither_the_module_nor_its_example_changes(capfd, recwarn):
    gc.collect()  # what earlier tests left open warns when it is collected
    recwarn.clear()
    capfd.readouterr()
    module, x = Untidy(), torch.randn(2, 3, 5, 7)
    twin, example = copy.deepcopy(module), x.clone()
    program = nnkit.compile(module, x)
    assert [part.training for part in module.modules()] == [True, False, True, True]
    torch.testing.assert_close(module.state_dict(), twin.state_dict(), rtol=0, atol=0)
    assert torch.equal(x, example)
    assert (capfd.readouterr(), list(recwarn)) == (("", ""), [])
    assert (program.inputs[0].name, program.outputs[0].name) == ("image", "output")
    assert_close(program.run(x), [twin.eval()(example).detach().numpy()], 1e-6)


def test_inputs_have_the_names_of_the_parameters(rng):
    x, state, bias = rng.random((3, 4), np.float32)
    program = nnkit.compile(Stateful(), {"bias": bias, "state": state, "unread": x, "x": x})
    assert [info.name for info in program.inputs] == ["x", "unread", "state", "bias"]
    outputs = program.run([x, x, state, bias])
    assert_close(
        [outputs["output_0"], outputs["output_1"]], [2 * x + state + bias, np.exp(state)], 1e-6
    )


@pytest.mark.parametrize("given", ["all", "free", "shapes"])
def test_a_constant_fixes_a_parameter(rng, given):
    x = rng.random(4, np.float32)
    options = {
        "all": {"example_inputs": [x, x, x]},
        "free": {"example_inputs": [x, x], "shapes": {"state": (4,)}},
        "shapes": {"shapes": dict.fromkeys(("x", "unread", "state"), (4,))},
    }[given]
    program = nnkit.compile(Stateful(), constants={"state": 0.0}, **options)
    assert_close(program.run([x, x]), [2 * x, np.ones_like(x)], 1e-6)


def test_outputs_may_repeat_be_read_or_be_an_input(rng):
    class Many(nn.Module):
        def forward(self, x):
            y = x.exp()
            return y, {"again": y, "next": y + 1}, x

    x = rng.random(4, np.float32)
    program = nnkit.compile(Many(), x)
    assert [info.name for info in program.outputs] == [f"output_{index}" for index in range(4)]
    assert_close(program.run(x), [np.exp(x), np.exp(x), np.exp(x) + 1, x], 1e-6)


def test_layers_know_their_module():
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Sequential(nn.Conv2d(4, 4, 3)))
    layers = nnkit.compile(module, shapes={"input": (1, 3, 8, 8)}).layers
    assert [layer.module for layer in layers if layer.macs][-1].endswith("1.0")


def test_tensors_go_in_and_can_be_filled():
    x = torch.linspace(-2, 2, 24).reshape(4, 6).bfloat16().requires_grad_().T
    program, out = nnkit.compile(nn.ReLU(), x), torch.zeros(4, 6, dtype=torch.bfloat16).T
    assert program.inputs[0].dtype.name == "bfloat16"
    program.run(x, out=out)
    assert torch.equal(out, x.relu())


def test_what_tracing_cannot_export_goes_through_torch_export(capfd):
    module, x = nn.RMSNorm(6, eps=1e-5), torch.linspace(-1, 2, 24).reshape(4, 6)
    assert_close(nnkit.compile(module, x).run(x), [module(x).detach().numpy()], 1e-5)
    assert capfd.readouterr() == ("", "")


def test_a_module_that_does_not_run_is_explained():
    with pytest.raises(nnkit.InputError, match="example_inputs"):
        nnkit.compile(nn.ReLU())
    with pytest.raises(nnkit.ModelError, match=r"\(1, 4, 8, 8\).*channels"):
        nnkit.compile(nn.Conv2d(3, 4, 3), np.zeros((1, 4, 8, 8)))
    assert not nnkit.check(nn.Conv2d(3, 4, 3), np.zeros((1, 4, 8, 8))).ok


class Applying(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.gain = function, nn.Parameter(torch.ones(()))

    def forward(self, x):
        return self.function(x * self.gain, self.gain)


@pytest.mark.parametrize(
    ("function", "fixed"),
    [
        (lambda x, gain: x / x.max().item(), True),
        (lambda x, gain: x * 2 if x.mean() < 0.1 else x, True),
        (lambda x, gain: x * float(x.std()), True),
        (lambda x, gain: x + torch.from_numpy(np.sqrt(x.numpy())), True),
        (lambda x, gain: x * float(torch.cat([x, x]).max(1).values.int().sum()), True),
        (lambda x, gain: x - x.data.mean(), True),
        (lambda x, gain: x.view(x.data.size(0), -1) * gain.data, False),
        (lambda x, gain: setattr(x, "data", x * 2) or x, True),
        (lambda x, gain: x.data.__setitem__(0, 1) or x, True),
        (lambda x, gain: x + x.data.new_ones(x.shape) + torch.ones_like(x.data), False),
        (lambda x, gain: x * gain.item(), False),
        (lambda x, gain: x[..., : int(x.shape[3] / 2)] if x.shape[2] % 2 == 0 else x, False),
    ],
)
def test_values_that_a_trace_fixes_are_reported_by_line(function, fixed, caplog):
    nnkit.compile(Applying(function), torch.rand(1, 3, 4, 6))
    assert (f"{__file__}:{function.__code__.co_firstlineno}: Python reads" in caplog.text) == fixed
    assert len(caplog.records) == fixed


def test_a_module_that_returns_data_is_refused_with_the_way_out():
    with pytest.raises(nnkit.UnsupportedError, match="detach"):
        nnkit.compile(Applying(lambda x, gain: (x * 2).data), torch.rand(1, 3, 4, 6))


def test_a_lazy_module_is_refused_and_stays_lazy():
    module = nn.Sequential(nn.LazyConv2d(3, 3), nn.LazyBatchNorm2d())
    with pytest.raises(nnkit.ModelError, match="run it once"):
        nnkit.compile(module, torch.rand(1, 3, 4, 6))
    assert module[0].has_uninitialized_params()
