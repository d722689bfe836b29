"""The diagnostic values and sensor faults of one frame, for `/diagnostics`."""

import numpy as np

from ldls_node.result import Segmentation, Source
from ldls_node.streaming.health import HealthMonitor
from ldls_node.timing import FrameTiming
from ugvseg.ros.status import WARN
from ugvseg.sensors.decoding import DecodedFrame, SynchronizedScan


def report_frame(
    health: HealthMonitor,
    synchronized_scan: SynchronizedScan,
    decoded: DecodedFrame,
    segmentation: Segmentation,
    timing: FrameTiming,
) -> None:
    frame = decoded.frame
    point_count = len(segmentation.labels)
    counts_by_key = _count_points_by_key(segmentation, timing)
    max_gap_ms = max(synchronized_scan.gaps_ms.values(), key=abs, default=None)
    health.record_frame(
        timing,
        **{key: round(count / max(point_count, 1), 3) for key, count in counts_by_key.items()},
        stamp_gap_ms="none" if max_gap_ms is None else round(max_gap_ms, 1),
        surround=timing.surround,
        pose_frame="none" if frame.map_from_lidar is None else decoded.map_frame,
    )

    for problem in decoded.problems:
        health.report_fault(f"{problem.camera} {problem.fault}", WARN, str(problem))
    was_segmented = timing.stages.total_ms > 0
    has_cameras = bool(synchronized_scan.image_matches)
    if not point_count:
        health.report_fault("empty scan", WARN, "a scan had no points")
    elif frame.views and was_segmented and not counts_by_key["share_in_view"]:
        health.report_fault(
            "out of view", WARN, "no point of the scan is in view; `ugvseg check` shows the calibration"
        )
    elif not (frame.views or frame.inflow or timing.surround):
        health.report_fault(
            "no image", WARN, "with no usable image nothing is labelled; the parameter `surround` needs none"
        )
    elif has_cameras and timing.surround and not frame.views:
        health.report_fault(
            "no image", WARN, 'labelling from the LiDAR alone; for a robot with no camera, set `cameras: ""`'
        )


def _count_points_by_key(segmentation: Segmentation, timing: FrameTiming) -> dict[str, int]:
    """Count the points of each label source, under the diagnostic key that reports their fraction."""
    if segmentation.source is None:
        return {"share_in_view": timing.points_in_view}

    def count_points(source: Source) -> int:
        return int(np.count_nonzero(segmentation.source == source.value))

    return {
        "share_in_view": count_points(Source.CAMERA) + count_points(Source.EXTERNAL),
        "share_from_lidar": count_points(Source.LIDAR),
        "share_from_memory": count_points(Source.MEMORY),
    }
