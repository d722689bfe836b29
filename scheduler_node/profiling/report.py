"""The HTML report of a profile."""

from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ldls_node.settings import SCHEDULED_SETTING_NAMES
from scheduler_node.curve import MEASURE_NAMES, SETTING_NAMES, Curve, Point
from scheduler_node.profiling.search import ROUND_COUNT, PredictionCheck, SearchResult
from scheduler_node.profiling.search_space import COARSE_AXES
from ugvseg.inspection.report import Plot, Section, Table, write_report

CURVE_CAPTION = "Top: the median frame latency, with a line to the 95th percentile. Bottom: each point's settings."
SINGLE_SETTING_CAPTION = (
    "Each line lowers one setting from the maximum settings. Its latencies are estimates. "
    "num_knn_post has no effect while lidar_ratio is 1."
)
EFFECTS_CAPTION = "Means over the grid of the other four settings. The grid's latencies are estimates."
PREDICTIONS_CAPTION = "Each prediction was computed before its settings were measured."


def write_profile_report(path: Path, curve: Curve, result: SearchResult) -> None:
    sections = [
        Section("Conditions", [_describe_accuracy(curve), _build_conditions_table(curve, result)]),
        Section("The curve", [Plot(_plot_curve(curve), CURVE_CAPTION)]),
        Section(
            "Comparison with varying one setting", [Plot(_plot_single_settings(curve, result), SINGLE_SETTING_CAPTION)]
        ),
        Section("The effect of each setting", [Plot(_plot_effects(result), EFFECTS_CAPTION)]),
        Section("Predicted against observed", [Plot(_plot_predictions(result), PREDICTIONS_CAPTION)]),
        Section("Points", [_build_points_table(curve.points), "IoU by class:", _build_class_table(curve)]),
    ]
    write_report(path, "Latency-accuracy curve", sections)


def _describe_accuracy(curve: Curve) -> str:
    text = f"Accuracy is {MEASURE_NAMES[curve.accuracy_measure]}, in per cent."
    if curve.accuracy_measure == "agreement":
        text += " It is the mean IoU with the labels at those settings, and does not show whether they are correct."
    if curve.surround:
        text += " These are surround labels, so every return is scored."
    return text


def _build_conditions_table(curve: Curve, result: SearchResult) -> Table:
    rows = [("Machine", str(curve.hardware)), ("Device", str(curve.device))]
    if curve.model and curve.input_sizes:
        sizes = curve.input_sizes
        rows += [
            ("Model", f"{curve.model.name} ({curve.model.fingerprints.model})"),
            ("Frames", f"{sizes.frame_count}, of {sizes.point_count:,} points with {sizes.points_in_view:,} labelled"),
            ("Images", ", ".join(f"{width} x {height}" for width, height in sizes.image_sizes) or "none"),
        ]
    return Table(("", ""), [*rows, ("Settings scored", f"{result.scored_count:,}")])


def _plot_curve(curve: Curve) -> Figure:
    figure = Figure((9, 8), layout="constrained")
    height_ratios = [4] + [1] * len(SCHEDULED_SETTING_NAMES)
    accuracy_axes, *setting_axes = figure.subplots(len(height_ratios), sharex=True, height_ratios=height_ratios)
    latency_ms = [point.latency_ms for point in curve.points]
    p95_ms = [point.latency_p95_ms for point in curve.points]
    _draw_curve(accuracy_axes, curve)
    accuracy_axes.hlines([point.accuracy for point in curve.points], latency_ms, p95_ms, color="0.7", linewidth=1)
    for axes, name, grid_values in zip(setting_axes, SCHEDULED_SETTING_NAMES, COARSE_AXES, strict=True):
        axes.plot(latency_ms, [getattr(point.settings, name) for point in curve.points], ".-", drawstyle="steps-post")
        axes.set_ylim(0, 1.1 * grid_values[-1])
        axes.set_ylabel(name, rotation=0, ha="right", va="center")
    setting_axes[-1].set_xlabel("latency (ms)")
    return figure


def _plot_single_settings(curve: Curve, result: SearchResult) -> Figure:
    figure = Figure((9, 4.5), layout="constrained")
    axes = figure.subplots()
    _draw_curve(axes, curve)
    for name in SCHEDULED_SETTING_NAMES:
        grid_index = tuple(slice(None) if axis_name == name else -1 for axis_name in SCHEDULED_SETTING_NAMES)
        axes.plot(result.grid_latency_ms[grid_index], result.grid_accuracy[grid_index], "o--", markersize=4, label=name)
    axes.set_xlabel("latency (ms)")
    axes.legend()
    return figure


def _draw_curve(axes: Axes, curve: Curve) -> None:
    latency_ms = [point.latency_ms for point in curve.points]
    accuracy = [point.accuracy for point in curve.points]
    axes.plot(latency_ms, accuracy, "k.-", drawstyle="steps-post", label="the curve")
    axes.set_ylabel("accuracy (%)")
    axes.grid(alpha=0.3)


def _plot_effects(result: SearchResult) -> Figure:
    figure = Figure((10, 4.5), layout="constrained")
    panels = figure.subplots(2, len(SCHEDULED_SETTING_NAMES), sharex="col", sharey="row")
    grids = {"latency (ms)": result.grid_latency_ms, "accuracy (%)": result.grid_accuracy}
    for row, (label, grid) in zip(panels, grids.items(), strict=True):
        row[0].set_ylabel(label)
        for dimension, axes in enumerate(row):
            marginal_means = np.moveaxis(grid, dimension, 0).reshape(grid.shape[dimension], -1).mean(axis=1)
            axes.plot(COARSE_AXES[dimension], marginal_means, ".-")
            axes.grid(alpha=0.3)
    for axes, name in zip(panels[1], SCHEDULED_SETTING_NAMES, strict=True):
        axes.set_xlabel(name)
    return figure


def _plot_predictions(result: SearchResult) -> Figure:
    figure = Figure((9, 4.5), layout="constrained")
    latency_axes, accuracy_axes = figure.subplots(1, 2)
    _draw_predictions(latency_axes, result.latency_checks, "latency", "ms")
    _draw_predictions(accuracy_axes, result.accuracy_checks, "accuracy", "%")
    return figure


def _draw_predictions(axes: Axes, checks: Sequence[PredictionCheck], quantity: str, unit: str) -> None:
    axes.set(xlabel=f"predicted {quantity} ({unit})", ylabel=f"observed {quantity} ({unit})")
    if not checks:
        axes.set_title("no refinement round fitted in --minutes")
        return
    for round_number in sorted({check.round_number for check in checks}):
        pairs = [(check.predicted, check.observed) for check in checks if check.round_number == round_number]
        predicted, observed = np.array(pairs).T
        label = f"round {round_number}" if round_number <= ROUND_COUNT else "final pass"
        axes.plot(predicted, observed, ".", label=f"{label}: mean error {np.abs(predicted - observed).mean():.2f}")
    axes.axline((checks[0].observed, checks[0].observed), slope=1, color="0.6", linewidth=1)
    axes.legend()


def _build_points_table(points: Sequence[Point]) -> Table:
    rows = [
        (f"{point.latency_ms:.1f}", f"{point.latency_p95_ms:.1f}", f"{point.accuracy:.1f}", *astuple(point.settings))
        for point in points
    ]
    return Table(("p50 (ms)", "p95 (ms)", "accuracy", *SETTING_NAMES), rows)


def _build_class_table(curve: Curve) -> Table:
    points = sorted(curve.all_points, key=lambda point: point.latency_ms)
    rows = []
    for point in points:
        suffix = " (tasks only)" if point in curve.class_points else ""
        rows.append((f"{point.latency_ms:.1f}{suffix}", *(f"{iou:.1f}" for iou in point.class_accuracy.values())))
    return Table(("p50 (ms)", *points[0].class_accuracy), rows)
