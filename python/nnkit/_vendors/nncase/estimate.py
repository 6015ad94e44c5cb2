"""The cost of what nncase emitted, under the names of the user's layers."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnkit import _core
from nnkit._files import Sources
from nnkit._inputs.arrays import Outputs, TensorInfo
from nnkit._results.layers import Layer
from nnkit._results.simulation import Simulation, make_simulation
from nnkit._target import Target
from nnkit._vendors.nncase.dumps import Emitted, Step, preferring

_UNFORESEEN = "nncase left it on the CPU."


def _size(step: Step) -> tuple[int, int, int]:
    *rest, rows, columns = (1, 1, *step.result.shape)
    return rows, columns, math.prod(rest)


def _twin(step: Step, unclaimed: list[Layer], foreseen: Sequence[Layer]) -> Layer | None:
    """Return the foreseen layer that a step most likely is, since the dumps have no names."""
    wishes = (
        lambda layer: math.prod(layer.tile) == step.result.values,
        lambda layer: step.op in layer.op.split("+"),
        lambda layer: layer.macs == step.macs,
        lambda layer: layer.tile == _size(step),
        lambda layer: layer.precision == step.precision,
    )
    alike = [layer for layer in unclaimed if layer.engine == step.kind.engine]
    if found := preferring([x for x in alike if wishes[0](x) or wishes[1](x)], *wishes):
        unclaimed.remove(found)
        return found
    return preferring([x for x in foreseen if wishes[0](x) or wishes[1](x)], *wishes)


def _layer(step: Step, call: int, twin: Layer | None, before: Sequence[Layer]) -> Layer:
    """A step that nncase added has its own operator, and the name of the layer that it follows."""
    engine = step.kind.engine
    is_foreseen = twin is not None and twin.engine == engine
    named = twin or (before[-1] if before else None)
    reason = twin.reason if twin and is_foreseen else _UNFORESEEN * (engine == "host")
    return Layer(
        name=named.name if named else step.op,
        op=twin.op if twin and is_foreseen else step.op,
        engine=engine,
        precision=step.precision,
        tile=_size(step),
        macs=round(step.macs),
        reason=reason,
        module=named.module if named else "",
        group=call,
    )


def estimate_emitted(
    emitted: Emitted,
    foreseen: Sequence[Layer],
    target: Target,
    file_bytes: int,
    ports: Sequence[TensorInfo],
    sources: Sources,
) -> Simulation:
    """Price the calls as a program's plan is priced. ``foreseen`` are that plan's layers."""
    unclaimed, layers, rows = list(foreseen), list[Layer](), []
    for call, steps in enumerate(emitted.calls):
        for step in steps:
            twin = _twin(step, unclaimed, foreseen)
            if twin and step.kind.engine == "host" and step.op in ("Conv2D", "MatMul"):
                step.macs = twin.macs
            layers.append(_layer(step, call, twin, layers))
            rows.append((layers[-1].name, call, step.work()))
    timing = _core.estimate_plan(target, tuple(rows), emitted.tensor_bytes, file_bytes)
    return make_simulation(timing, target, layers, Outputs([], ()), {}, sources, ports)
