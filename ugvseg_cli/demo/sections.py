"""The sections of the demo's report."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from dial_node.propose import propose_round
from dial_node.report import draw_map
from dial_node.request import Request
from ldls_node.batch.comparison import Comparison
from ldls_node.batch.evaluation import SMALL_CLASS_NOTE, format_class_iou
from scheduler_node.plots import plot_load_step
from ugvseg.camera import Camera
from ugvseg.classes import UNLABELLED
from ugvseg.frame import View
from ugvseg.inspection.report import Code, Image, Legend, Plot, Row, Section, Table
from ugvseg.inspection.visualization import draw_overlay, draw_top_view

ERROR_COLOUR = np.array((255, 30, 30), np.uint8)
SOURCE_COLOURS = {"camera": (86, 180, 233), "LiDAR network": (230, 159, 0), "label cache": (0, 158, 115)}
"""In the order of the `Source` values, starting at 1."""
DISC_COUNT = 2
DISC_RADIUS_M = 20.0
TOP_VIEW_RANGE_M = 30


def create_labels_section(comparison: Comparison) -> Section:
    frame = comparison.example_frame
    text = (
        "ICNet segments the camera image, and its classes are diffused through a graph of the LiDAR points. "
        f"This is frame {frame.name}."
    )
    colours = comparison.classes.colours[comparison.max_settings.example.labels]
    image = Image(
        draw_overlay(upscale_view(frame.views[0]), frame.scan.xyz, colours), "The labelled points on the camera image"
    )
    return Section("Labels", [text, image, Legend.from_classes(comparison.classes)])


def upscale_view(view: View) -> View:
    """Upscale a view by 2. The simulated image is so small that the drawn points would cover it."""
    original = view.camera
    camera = Camera(
        width=2 * original.width,
        height=2 * original.height,
        fx=2 * original.fx,
        fy=2 * original.fy,
        cx=2 * original.cx + 0.5,
        cy=2 * original.cy + 0.5,
    )
    rgb = cv2.resize(view.rgb, (camera.width, camera.height), interpolation=cv2.INTER_CUBIC)
    return replace(view, rgb=np.asarray(rgb, np.uint8), camera=camera)


def create_surround_section(comparison: Comparison) -> Section:
    def create_top_view(colours: NDArray[np.uint8], caption: str) -> Image:
        return Image(draw_top_view(comparison.example_frame.scan.xyz, colours, TOP_VIEW_RANGE_M), caption)

    text = (
        "Points outside every camera's view remain unlabelled, which never means free space. With --surround, a small "
        "LiDAR network labels them, together with a cache of the camera's labels from the preceding frames."
    )
    outside = comparison.surround.evaluation.outside
    if outside:
        text += (
            f" Outside the view, {outside.labelled_percent:.0f}% of the points get a label, at {outside.miou:.1f} mIoU."
        )
    class_colours = comparison.classes.colours
    source_colours = np.array([class_colours[UNLABELLED], *SOURCE_COLOURS.values()], np.uint8)
    default_result = comparison.max_settings.example
    surround_result = comparison.surround.example
    images = [
        create_top_view(class_colours[default_result.labels], "Default labels from above, with a ring every 10 m"),
        create_top_view(class_colours[surround_result.labels], "With --surround"),
        create_top_view(source_colours[surround_result.source], "The source of each label; see the legend below"),
        create_top_view(class_colours[comparison.example_truth], "Ground truth"),
    ]
    return Section("Surround labels", [text, Row(images[:2]), Row(images[2:]), Legend(SOURCE_COLOURS)])


def create_accuracy_section(comparison: Comparison) -> Section:
    frame = comparison.example_frame
    error_images = []
    for method in (comparison.lookup, comparison.max_settings):
        is_wrong = (method.example.labels != comparison.example_truth) & (method.example.labels != UNLABELLED)
        rgb = draw_overlay(frame.views[0], frame.scan.xyz[is_wrong], np.tile(ERROR_COLOUR, (is_wrong.sum(), 1)))
        error_images.append(Image(rgb, f"{method.name}: {is_wrong.sum():,} misclassified points, in red"))
    explanation = (
        "Pixel lookup assigns each point the class of its pixel, so background points near an object's boundary get "
        "the object's label. Diffusion also uses the labels of each point's neighbours in 3D."
    )
    evaluations = [method.evaluation for method in comparison.methods]
    table_caption = (
        f"IoU in per cent, over the points in view of all {evaluations[0].frames} frames. {SMALL_CLASS_NOTE}"
    )
    rows = [
        (name, f"{point_count:,}", *(format_class_iou(evaluation, name) for evaluation in evaluations))
        for name, point_count in evaluations[0].class_points.items()
        if point_count
    ]
    rows.append(("Mean", "", *(f"{evaluation.miou:.1f}" for evaluation in evaluations)))
    table = Table(("Class", "Points", *(method.name for method in comparison.methods)), rows)
    return Section("Pixel lookup and diffusion", [explanation, Row(error_images), table_caption, table])


def create_latency_section(comparison: Comparison, device_description: str) -> Section:
    stages = [stage for stage in comparison.lookup.latency.stages_ms if stage != "terrain"]  # No obstacles are timed.
    rows = []
    for method in comparison.methods:
        columns = [*(method.latency.stages_ms[stage] for stage in stages), method.latency.latency_ms]
        rows.append((method.name, *(f"{times.p50:.1f}" for times in columns)))
    text = (
        f"Median milliseconds to label a frame, measured in this run on {device_description}. Five settings trade "
        "latency for accuracy, between the minimum and the maximum settings. Sensors with a higher resolution than "
        "the simulated ones take longer."
    )
    return Section("Latency", [text, Table(("Method", *stages, "total"), rows)])


def create_scheduler_section() -> Section:
    text = (
        "The scheduler selects the most accurate settings that meet a latency target. When other processes slow the "
        "computer, it selects faster settings, and it restores the original ones when the load ends."
    )
    caption = "The real controller on ugvseg's default curve, with simulated frame latencies."
    return Section("Meeting a latency target", [text, Plot(plot_load_step(), caption)])


def create_dial_section(log_path: Path) -> Section:
    with tempfile.TemporaryDirectory() as directory:
        request = {"logs": log_path, "project": Path(directory, "dial"), "discs": DISC_COUNT, "radius_m": DISC_RADIUS_M}
        proposal = propose_round(Request.model_validate(request))
    text = (
        f"DiAL maps the model's uncertainty, and proposes the {DISC_COUNT} discs of {DISC_RADIUS_M:g} m radius "
        f"to label first. The selection is provably within {proposal.round.gap:.2%} of the optimum."
    )
    caption = "The drive from above. Darker cells have more mutual information; white cells contain no points."
    return Section("Selecting data to label", [text, Plot(draw_map(proposal.maps[0], proposal.round), caption)])


def create_commands_section(commands: Sequence[str]) -> Section:
    text = "The drive is saved as a log that the other commands accept:"
    return Section("Next steps", [text, Code("\n".join(commands))])
