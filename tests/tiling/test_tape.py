"""A run plays groups of one pixel from a tape, and a simulation issues their commands."""

import numpy as np
import pytest
import torch
from torch import nn

import nnkit


class Reader(nn.Module):
    def __init__(self, cell, width):
        super().__init__()
        self.cell = cell(5, width, bidirectional=True)
        self.gate = nn.Linear(2 * width, 1)
        self.wide = nn.Linear(2 * width, 1100)  # more than a map takes at once
        self.head = nn.Linear(1100, 3)

    def forward(self, x):
        steps = self.cell(x)[0]
        last = steps[-1]
        wide = (0.3 * self.wide(last)).tanh() * self.gate(last).sigmoid()
        return steps, self.head(wide).softmax(-1)


@pytest.mark.parametrize("precision", ["float32", "int8", "int16"])
@pytest.mark.parametrize(("cell", "width"), [(nn.LSTM, 19), (nn.GRU, 32), (nn.RNN, 1)])
def test_a_recurrence_gives_the_simulators_bits(cell, width, precision, rng):
    torch.manual_seed(0)
    model, inputs = Reader(cell, width).eval(), rng.normal(size=(2, 6, 1, 5)).astype(np.float32)
    options = {} if precision == "float32" else {"calibration": list(inputs)}
    program = nnkit.compile(model, inputs[0], precision=precision, **options)
    for x in inputs:  # the second run has its tensors at other addresses
        got, simulated = program.run(x), program.simulate(x).outputs
        for i, want in enumerate(model(torch.from_numpy(x))):
            np.testing.assert_array_equal(got[i], simulated[i])
            slack = 1e-5 if precision == "float32" else 0.05
            np.testing.assert_allclose(got[i], want.detach(), atol=slack)
