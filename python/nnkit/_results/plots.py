"""Pictures of a simulation."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from nnkit._arguments import expect_one_of
from nnkit._errors import require
from nnkit._results.display import printable
from nnkit._results.layers import label

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from nnkit._results.simulation import Simulation

_MOST_NAMED = 9  # the costliest layers get a colour and a name; the rest are grey
_COLOURS = ("C0", "C1", "C2", "C3", "C4", "C5", "C6", "C8", "C9")
_GREY = "0.6"
_NEGLIGIBLE = 0.002  # the share of the time below which a group would only stretch the roofline


def new_figure(width: float, height: float) -> Figure:
    """Return a figure that shows in Jupyter, and that pyplot holds no reference to."""
    pyplot = require("matplotlib.pyplot", "plotting", "plot")
    figure: Figure = pyplot.figure(figsize=(width, height), layout="constrained")
    pyplot.close(figure)
    return figure


def literal(text: str) -> str:
    """Return text that matplotlib does not read as mathematics."""
    return printable(text).replace("$", r"\$")


def plot_simulation(result: Simulation, kind: str | None) -> Figure:
    if kind is not None:
        expect_one_of("kind", kind, tuple(_PANELS))
    kinds = list(_PANELS) if kind is None else [kind]
    heights = [_PANELS[name][1] for name in kinds]
    figure = new_figure(10, sum(heights) + 0.4)
    colours = _colours(result)
    panels = figure.subplots(len(kinds), squeeze=False, height_ratios=heights)[:, 0]
    for name, axes in zip(kinds, panels, strict=True):
        _PANELS[name][0](axes, result, colours)
        axes.spines[["top", "right"]].set_visible(False)
    if kind != "scratchpad":
        _add_legend(figure, result, colours)
    return figure


def _colours(result: Simulation) -> dict[int, str]:
    by_cost = sorted(range(len(result.layers)), key=lambda index: -result.layers[index].cycles)
    return dict(zip(sorted(by_cost[:_MOST_NAMED]), _COLOURS, strict=False))


def _add_legend(figure: Figure, result: Simulation, colours: dict[int, str]) -> None:
    from matplotlib.patches import Patch

    entries = [(literal(label(result.layers[index])), colour) for index, colour in colours.items()]
    if others := len(result.layers) - len(colours):
        entries.append((f"{others} more layers", _GREY))
    handles = [Patch(color=colour) for _, colour in entries]
    names = [name for name, _ in entries]
    figure.legend(handles, names, loc="outside right upper", frameon=False, fontsize="small")


def _time_axis(axes: Axes, result: Simulation) -> float:
    """Label the axis, and return the milliseconds in a cycle."""
    axes.set(xlabel="estimated time (ms)", xlim=(0, 1e3 * result.seconds or 1))
    return 1e3 / result.target.clock_hz


def _timeline(axes: Axes, result: Simulation, colours: dict[int, str]) -> None:
    """Draw, for each group, the share of its time that each layer keeps each engine busy."""
    tick = _time_axis(axes, result)
    engines = list(result.engine_cycles)[::-1]
    groups = result._timing["groups"]
    busy: dict[tuple[int, str], dict[int, int]] = {}
    for engine, layer, _, _, cycles in result._timing["events"]:
        shares = busy.setdefault((result.layers[layer].group, engine), {})
        shares[layer] = shares.get(layer, 0) + cycles
    for (group, engine), shares in busy.items():
        begin, end, _ = groups[group]
        if end > begin:
            heights = 0.85 * np.array([*shares.values()]) / max(end - begin, sum(shares.values()))
            axes.bar(
                begin * tick,
                heights,
                (end - begin) * tick,
                engines.index(engine) + heights.cumsum() - heights,
                align="edge",
                color=[colours.get(layer, _GREY) for layer in shares],
            )
    for lane in range(len(engines)):
        axes.axhspan(lane, lane + 0.85, color="0.95", zorder=0)
    axes.set_yticks(np.arange(len(engines)) + 0.425, engines)
    axes.set_title("Engines: a full lane is always busy", loc="left")


def _scratchpad(axes: Axes, result: Simulation, _: dict[int, str]) -> None:
    tick = _time_axis(axes, result)
    begin, end, used = np.array(result._timing["groups"]).reshape(-1, 3).T
    capacity = result.target.scratchpad_bytes / 1024
    axes.bar(begin * tick, used / 1024, (end - begin) * tick, align="edge", color="0.45", ec="w")
    axes.axhline(capacity, color="black", linestyle="--", linewidth=1)
    axes.set(ylabel="KiB", ylim=(0, 1.08 * max(capacity, result.scratchpad_peak / 1024)))
    axes.set_title(f"Scratchpad in use, of {capacity:,.0f} KiB", loc="left")


def _roofline(axes: Axes, result: Simulation, colours: dict[int, str]) -> None:
    """Draw a point for each group, since layers in a group share its transfers and its time."""
    target = result.target
    peak = target.array_inputs * target.array_outputs * target.array_pixels * target.clock_hz / 1e9
    bandwidth = target.dram_bytes_per_second / 1e9
    members: dict[int, list[int]] = {}
    for index, layer in enumerate(result.layers):
        members.setdefault(layer.group, []).append(index)
    intensities = [peak / bandwidth]
    for group, indices in members.items():
        begin, end, _ = result._timing["groups"][group]
        macs = sum(result.layers[index].macs for index in indices)
        moved = sum(result.layers[index].dram_bytes for index in indices)
        if macs and moved and end - begin > _NEGLIGIBLE * result.cycles:
            costliest = max(indices, key=lambda index: result.layers[index].cycles)
            speed = macs / (end - begin) * target.clock_hz / 1e9
            area = 20 + 500 * (end - begin) / result.cycles
            colour = colours.get(costliest, _GREY)
            axes.scatter(macs / moved, speed, area, colour, alpha=0.8, zorder=3)
            intensities.append(macs / moved)
    roof = np.array([min(intensities) / 3, peak / bandwidth, max(intensities) * 3])
    axes.plot(roof, np.minimum(peak, roof * bandwidth), color="black", linewidth=1)
    axes.set(xscale="log", yscale="log", xlabel="MACs per byte of DRAM traffic", ylabel="GMAC/s")
    axes.margins(0, 0.12)
    title = f"Roofline ({bandwidth:.3g} GB/s, {peak:.0f} GMAC/s): a point is a group, sized by time"
    axes.set_title(title, loc="left")


_PANELS: dict[str, tuple[Callable[[Axes, Simulation, dict[int, str]], None], float]] = {
    "timeline": (_timeline, 3.0),
    "scratchpad": (_scratchpad, 2.0),
    "roofline": (_roofline, 3.2),
}
