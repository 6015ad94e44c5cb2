"""Layers match onnxruntime when their operands, weights too, are views of views.

An operand is a random nest of concatenations, slices, broadcasts, reshapes and transposes, over
constants, inputs and computed tensors, some of them empty.
"""

import dataclasses

import pytest

import nnkit
from random_graphs import RandomGraph, random_model
from support import assert_close, reference

DEPTH = 3


def resized(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])


class NestedViews(RandomGraph):
    def operand(self, shape, depth=DEPTH):
        if 0 in shape or not self.number(0, 2 * depth):
            if self.number(0, 1):
                return self.weights(shape, 4)
            x = self.input(shape)
            return self.pick([x, self.op("Tanh", [x], shape)])
        views = [self.joined, self.cut] * 2 + [self.spread, self.reshaped, self.turned]
        axis = self.pick([len(shape) - 1, self.number(0, len(shape) - 1)])
        return self.pick(views)(shape, axis, depth - 1)

    def joined(self, shape, axis, depth):
        first = self.pick([shape[axis] // 2, self.number(0, shape[axis])])
        sizes = (first, shape[axis] - first)
        parts = [self.operand(resized(shape, axis, size), depth) for size in sizes]
        return self.op("Concat", parts, shape, axis=axis)

    def cut(self, shape, axis, depth):
        size, step = shape[axis], self.pick([1, 1, 1, 2, -1])
        first = self.number(0, size)
        whole = self.operand(resized(shape, axis, size * (1 + abs(step))), depth)
        span = (
            (first, first + size * step) if step > 0 else (first + size - 1, first - 1 - 2 * size)
        )
        return self.op("Slice", [whole, *(self.ints([i]) for i in (*span, axis, step))], shape)

    def spread(self, shape, axis, depth):
        thin = self.operand(resized(shape, axis, 1), depth)
        return self.op("Expand", [thin, self.ints(shape)], shape)

    def reshaped(self, shape, axis, depth):
        other = self.operand((*shape[axis:], *shape[:axis]), depth)
        return self.op("Reshape", [other, self.ints(shape)], shape)

    def turned(self, shape, axis, depth):
        other = self.operand((*shape[axis:], *shape[:axis]), depth)
        order = [(i - axis) % len(shape) for i in range(len(shape))]
        return self.op("Transpose", [other], shape, perm=order)

    def grow(self):
        x = self.values[-1]
        n, c, h, w = self.shapes[x]
        outputs, kind = self.pick([1, 4, 6]), self.pick(["Add", "MatMul", "Conv"])
        if kind == "Add":
            other = [self.pick([size, size, 1]) for size in (n, c, h, w)]
            result = self.op(kind, [x, self.operand(tuple(other))], (n, c, h, w))
        elif kind == "MatMul":
            other = self.operand((*self.pick([(), (), (n, 1)]), w, outputs))
            result = self.op(kind, [x, other], (n, c, h, outputs))
        else:
            inputs = [x, self.operand((outputs, c, 3, 3)), self.operand((outputs,))]
            result = self.op(kind, inputs, (n, outputs, h, w), pads=[1] * 4)
        self.values.append(result)


@pytest.mark.parametrize("seed", range(100))
def test_layers_read_nested_views(seed):
    model, inputs = random_model(seed, NestedViews)
    want = reference(model, inputs)
    program = nnkit.compile(model)
    program.run({name: x + 1 for name, x in inputs.items()})  # must leave nothing behind
    assert_close(program.run(inputs, threads=2), want, 3e-4)
    small = dataclasses.replace(nnkit.Target.get("k230-ideal"), scratchpad_bytes=6000)
    assert_close(nnkit.compile(model, target=small).simulate(inputs).outputs, want, 3e-4)
