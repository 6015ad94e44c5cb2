"""What the simulator found."""

from __future__ import annotations

import dataclasses
import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from nnkit import _core
from nnkit._files import Sources
from nnkit._inputs.arrays import Array, Outputs
from nnkit._results.display import Summarized, Summary, duration, kibibytes, quantity
from nnkit._results.layers import Layer, label, operators, placement_notes, tile_text
from nnkit._target import Target

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class SimulatedLayer(Layer):
    """A layer with its costs. Its transfers may overlap its computing, and other layers."""

    compute_cycles: int
    memory_cycles: int
    dram_bytes: int

    @property
    def cycles(self) -> int:
        return max(self.compute_cycles, self.memory_cycles)

    @property
    def bound(self) -> Literal["compute", "memory"]:
        return "memory" if self.memory_cycles > self.compute_cycles else "compute"


@dataclass(frozen=True, repr=False, eq=False)
class Simulation(Summarized):
    """The results and costs of one run on a target. Cycles come from a model, not from a board.

    Attributes:
        outputs: As ``Program.run`` gives them; empty in an estimate.
        tensors: The real values of the tensors named in ``keep``.
        dram_bytes: Read and written.
        dram_footprint: Bytes of weights and spilled tensors, without inputs and outputs.
        scratchpad_peak: The most bytes in use at once.
        engine_cycles: How long each engine in use is busy; DMA has two channels, in and out.
        first_not_finite: With ``watch_finite``, the first layer that gave NaN or Inf.
    """

    target: Target
    outputs: Outputs
    tensors: Mapping[str, Array]
    cycles: int
    seconds: float
    dram_bytes: int
    dram_footprint: int
    scratchpad_peak: int
    engine_cycles: Mapping[str, int]
    layers: tuple[SimulatedLayer, ...]
    first_not_finite: SimulatedLayer | None
    _timing: _core.Timing
    _sources: Sources

    @property
    def fps(self) -> float:
        return 1 / self.seconds if self.seconds else math.inf

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write Chrome's trace JSON, which Perfetto opens."""
        self._sources.write(path, self._timing["trace"].encode(), _core.TRACE_FILE)

    def to_dict(self) -> dict[str, Any]:
        """Return the figures, without any tensor, as ``json.dumps`` takes them."""
        totals = ("cycles", "seconds", "dram_bytes", "dram_footprint", "scratchpad_peak")
        return {
            "target": self.target.name,
            **{name: getattr(self, name) for name in totals},
            "fps": self.fps if self.seconds else None,
            "engine_cycles": dict(self.engine_cycles),
            "first_not_finite": self.first_not_finite and self.first_not_finite.name,
            "layers": [
                dataclasses.asdict(layer) | {"cycles": layer.cycles, "bound": layer.bound}
                for layer in self.layers
            ],
        }

    def plot(self, kind: Literal["timeline", "scratchpad", "roofline"] | None = None) -> Figure:
        """Draw each engine's timeline, the scratchpad's occupancy, a roofline, or all three."""
        from nnkit._results.plots import plot_simulation

        return plot_simulation(self, kind)

    def _summary(self) -> Summary:
        notes = placement_notes(self.layers, self.target)
        if self.first_not_finite:
            notes.append(f"The first layer to give NaN or Inf is {self.first_not_finite.name}.")
        busy = [(name, n / self.cycles) for name, n in self.engine_cycles.items() if n]
        return Summary(
            f"{'Simulation' if self.outputs else 'Estimate'} on {self.target.name}: "
            f"{duration(self.seconds)}, {self.fps:,.1f} fps",
            [
                f"{quantity(self.cycles)} cycles; busy: "
                + ", ".join(f"{name} {share:.0%}" for name, share in busy),
                f"DRAM traffic {quantity(self.dram_bytes, 'B')}; scratchpad "
                f"{kibibytes(self.scratchpad_peak)} of {kibibytes(self.target.scratchpad_bytes)}",
            ],
            ["layer", "op", "engine", "type", "tile", ">cycles", ">DRAM", "bound"],
            [_row(layer) for layer in self.layers],
            [*notes, "Cycles are estimates from a model of the target."],
            expendable=["op", ">DRAM"],
        )


def _row(layer: SimulatedLayer) -> list[str]:
    placed = [label(layer), operators(layer), layer.engine, layer.precision, tile_text(layer)]
    return [*placed, quantity(layer.cycles), quantity(layer.dram_bytes, "B"), layer.bound]


def make_simulation(
    timing: _core.Timing,
    target: Target,
    layers: Sequence[Layer],
    outputs: Outputs,
    tensors: Mapping[str, Array],
    sources: Sources,
) -> Simulation:
    costed = tuple(
        SimulatedLayer(
            **vars(layer), compute_cycles=compute, memory_cycles=memory, dram_bytes=moved
        )
        for layer, (compute, memory, moved) in zip(layers, timing["layers"], strict=True)
    )
    busy: Counter[str] = Counter()
    for lane, _, _, _, cycles in timing["events"]:
        busy[lane] += cycles
    first = timing["first_not_finite"]
    return Simulation(
        target=target,
        outputs=outputs,
        tensors=tensors,
        cycles=timing["cycles"],
        seconds=timing["seconds"],
        dram_bytes=timing["dram_bytes"],
        dram_footprint=timing["dram_footprint"],
        scratchpad_peak=timing["scratchpad_peak"],
        engine_cycles=dict(sorted(busy.items())),
        layers=costed,
        first_not_finite=costed[first] if first >= 0 else None,
        _timing=timing,
        _sources=sources,
    )
