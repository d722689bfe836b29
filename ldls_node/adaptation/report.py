"""The HTML report of an adaptation."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ldls_node.adaptation.agreement import NetworkOutcome
from ldls_node.adaptation.teacher_labels import LabelledFrame
from ugvseg.classes import ClassTable
from ugvseg.inspection.report import Block, Image, Legend, Row, Section, Table, write_report
from ugvseg.inspection.visualization import draw_overlay, draw_top_view
from ugvseg.metrics import MIN_CLASS_POINTS
from ugvseg.networks.camera.images import resize_image

REPORT_FILE = "report.html"
AGREEMENT_NOTICE = (
    "These figures are agreement with the teacher network, not accuracy. No ground truth was used, and the adapted "
    "model learns the teacher's errors too."
)
TRAINING_FRAME_NOTICE = "No frame could be held out, so they are from the training frame, and overstate the gain."
MAX_FRAME_COUNT = 4
MAX_VIEW_COUNT = 2
MAX_IMAGE_WIDTH_PX = 800


def write_adaptation_report(
    path: Path,
    summary: Sequence[str],
    classes: ClassTable,
    frames: Sequence[LabelledFrame],
    camera: NetworkOutcome,
    lidar: NetworkOutcome,
    *,
    is_held_out: bool,
) -> None:
    """`frames` are those on which both outcomes were measured."""
    frame_kind = "Held-out" if is_held_out else "Training"
    sections = [
        Section("Summary", summary),
        Section("Camera network", _describe_outcome(camera)),
        Section("LiDAR network", _describe_outcome(lidar)),
    ]
    for index in np.linspace(0, len(frames) - 1, min(MAX_FRAME_COUNT, len(frames))).round().astype(int).tolist():
        rows = _draw_frame(frames[index], index, camera, lidar, classes)
        sections.append(
            Section(f"{frame_kind} frame {frames[index].frame.name}", [*rows, Legend.from_classes(classes)])
        )
    notice = AGREEMENT_NOTICE if is_held_out else f"{AGREEMENT_NOTICE} {TRAINING_FRAME_NOTICE}"
    write_report(path, "Model adaptation", sections, notice)


def _describe_outcome(outcome: NetworkOutcome) -> list[Block]:
    summary = f"The network is {outcome.format_summary()}."
    if not (outcome.before and outcome.after):
        return [summary]
    rows = [
        (name, f"{point_count:,}", f"{outcome.before.iou[name]:.1f}", f"{outcome.after.iou[name]:.1f}")
        for name, point_count in outcome.before.point_counts.items()
    ]
    return [
        summary,
        Table(("class", "teacher's points", "IoU before", "IoU after"), rows),
        f"Only points in a camera's view are compared. The mIoU omits classes with under {MIN_CLASS_POINTS} points.",
    ]


def _draw_frame(
    labelled: LabelledFrame, frame_index: int, camera: NetworkOutcome, lidar: NetworkOutcome, classes: ClassTable
) -> list[Row]:
    xyz = labelled.frame.scan.xyz
    rows = []
    for view in labelled.frame.views[:MAX_VIEW_COUNT]:
        panels = {**_get_panel_labels(camera, frame_index), "teacher (model-labelled)": labelled.labels}
        scale = min(1.0, MAX_IMAGE_WIDTH_PX / view.camera.width)
        size = max(1, round(scale * view.camera.height)), round(scale * view.camera.width)
        images = [
            Image(resize_image(draw_overlay(view, xyz, classes.colours[labels]), size), f"{view.name}: {caption}")
            for caption, labels in panels.items()
        ]
        rows.append(Row(images))
    top_views = [
        Image(draw_top_view(xyz, classes.colours[labels]), f"LiDAR network alone: {caption}")
        for caption, labels in _get_panel_labels(lidar, frame_index).items()
    ]
    return [*rows, Row(top_views)] if top_views else rows


def _get_panel_labels(outcome: NetworkOutcome, frame_index: int) -> dict[str, NDArray[np.uint32]]:
    """Return the frame's labels by caption."""
    if not (outcome.before and outcome.after):
        return {}
    after_caption = "after (rejected)" if outcome.unchanged_reason else "after"
    return {"before": outcome.before.labels[frame_index], after_caption: outcome.after.labels[frame_index]}
