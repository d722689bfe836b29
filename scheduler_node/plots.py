"""Timelines of replayed or simulated frames under load."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from scheduler_node.control.simulation import simulate_load_step


def plot_timeline(
    target_ms: float, latency_ms: Sequence[float | None], panels: Mapping[str, Sequence[float | None]]
) -> Figure:
    """Plot each frame's latency (None if it was dropped) above one small panel for each series in `panels`."""
    figure = Figure((9, 3.2 + 0.7 * len(panels)), layout="constrained")
    latency_axes, *panel_axes = figure.subplots(1 + len(panels), sharex=True, height_ratios=[4] + [1] * len(panels))
    latencies_ms = np.array(latency_ms, float)
    late_indices = np.flatnonzero(latencies_ms > target_ms)
    dropped_indices = np.flatnonzero(np.isnan(latencies_ms))
    latency_axes.plot(latencies_ms, linewidth=0.8)
    latency_axes.axhline(target_ms, color="k", linestyle="--", linewidth=1, label=f"target, {target_ms:g} ms")
    latency_axes.plot(late_indices, latencies_ms[late_indices], "r.", label=f"{len(late_indices)} late")
    latency_axes.plot(
        dropped_indices,
        np.zeros(len(dropped_indices)),
        "rx",
        clip_on=False,
        in_layout=False,
        label=f"{len(dropped_indices)} dropped",
    )
    latency_axes.set_ylim(bottom=0)
    latency_axes.set_ylabel("latency (ms)")
    figure.legend(loc="outside upper right", ncols=3)
    for axes, (name, values) in zip(panel_axes, panels.items(), strict=True):
        axes.plot(np.array(values, float), drawstyle="steps-mid", linewidth=1)
        axes.set_ylabel(name, rotation=0, ha="right", va="center")
    panel_axes[-1].set_xlabel("frame")
    return figure


def plot_load_step() -> Figure:
    """Plot the controller's response to a simulated load step."""
    target_ms, frames = simulate_load_step()
    panels = {
        "slowdown": [float(np.mean(frame.load.slowdown)) for frame in frames],
        "accuracy": [frame.point.accuracy for frame in frames],
        "image_ratio": [frame.point.settings.image_ratio for frame in frames],
    }
    return plot_timeline(target_ms, [frame.latency_ms for frame in frames], panels)
