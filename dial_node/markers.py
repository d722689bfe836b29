"""RViz messages for a map: its uncertainty, discs, vetoes and trajectories."""

import array

import numpy as np
from geometry_msgs.msg import Point
from numpy.typing import NDArray
from sensor_msgs.msg import PointCloud2, PointField
from std_msgs.msg import ColorRGBA, Header
from visualization_msgs.msg import Marker, MarkerArray

from dial_node.maps import Map
from dial_node.project.records import Disc, Round
from dial_node.scoring.chunk import get_scan_positions

MAX_CLOUD_POINTS = 250_000
MAX_TRAJECTORY_POINTS = 2000
MAX_FLOAT32_COORDINATE_M = 100_000
"""RViz renders in float32, whose resolution beyond this coordinate is about a centimetre or worse."""
LINE_WIDTH_M = 0.5
TEXT_HEIGHT_M = 4.0
COLOURS_BY_NAMESPACE = {
    "new": (0.1, 0.5, 1.0),
    "earlier": (0.6, 0.6, 0.6),
    "veto": (0.7, 0.2, 0.8),
    "trajectory": (1.0, 1.0, 1.0),
}
_ANGLES_RAD = np.linspace(0, 2 * np.pi, 65)
UNIT_OUTLINES = {
    "disc": np.column_stack([np.cos(_ANGLES_RAD), np.sin(_ANGLES_RAD), np.zeros_like(_ANGLES_RAD)]),
    "square": np.array([(-1.0, -1, 0), (1, -1, 0), (1, 1, 0), (-1, 1, 0), (-1, -1, 0)]),
}


def select_display_frame(site_map: Map) -> tuple[str, NDArray[np.float64]]:
    """Return a frame_id and its origin in the map. It is the map's frame unless the coordinates are too large."""
    median_position_m = _compute_median_position(site_map)
    if abs(median_position_m).max() < MAX_FLOAT32_COORDINATE_M:
        return site_map.frame, np.zeros(3)
    return f"{site_map.frame}_dial", np.round(median_position_m, -3)


def build_uncertainty_cloud(site_map: Map, header: Header, origin_m: NDArray[np.float64]) -> PointCloud2:
    """Build a cloud with a point at each column's lowest voxel, whose intensity is the column's information."""
    columns = site_map.columns
    step = len(columns.z) // MAX_CLOUD_POINTS + 1
    xyz = np.column_stack([columns.xy[::step], columns.z[::step]]) - origin_m
    points = np.column_stack([xyz, columns.information[::step]]).astype("<f4")
    fields = [
        PointField(name=name, offset=4 * index, datatype=PointField.FLOAT32, count=1)
        for index, name in enumerate(("x", "y", "z", "intensity"))
    ]
    return PointCloud2(
        header=header,
        height=1,
        width=len(points),
        fields=fields,
        point_step=16,
        row_step=16 * len(points),
        data=array.array("B", points.tobytes()),
        is_dense=True,
    )


def build_markers(site_map: Map, new_round: Round, header: Header, origin_m: NDArray[np.float64]) -> MarkerArray:
    """Build the outlines, names and trajectories. The first marker deletes the markers of any earlier run."""
    markers = [Marker(header=header, action=Marker.DELETEALL)]

    def append_marker(marker_type: int, namespace: str, position_m: NDArray[np.float64]) -> Marker:
        red, green, blue = COLOURS_BY_NAMESPACE[namespace]
        marker = Marker(header=header, ns=namespace, id=len(markers), type=marker_type)
        marker.color = ColorRGBA(r=red, g=green, b=blue, a=1.0)
        marker.pose.position = _build_point(position_m - origin_m)
        markers.append(marker)
        return marker

    def append_line(namespace: str, position_m: NDArray[np.float64], offsets_m: NDArray[np.float64]) -> None:
        marker = append_marker(Marker.LINE_STRIP, namespace, position_m)
        marker.scale.x = LINE_WIDTH_M
        marker.points = [_build_point(offset_m) for offset_m in offsets_m]

    def append_disc(namespace: str, disc: Disc) -> None:
        centre_m = np.array(disc.centre)
        if disc.shape in UNIT_OUTLINES:
            append_line(namespace, centre_m, disc.radius_m * UNIT_OUTLINES[disc.shape])
        marker = append_marker(Marker.TEXT_VIEW_FACING, namespace, centre_m)
        marker.scale.z = TEXT_HEIGHT_M
        marker.text = disc.name

    for disc in site_map.earlier_discs:
        append_disc("earlier", disc)
    for disc in new_round.discs:
        if disc.map == site_map.name:
            append_disc("new", disc)
    height_m = _compute_median_position(site_map)[2]
    for veto in site_map.vetoes:
        append_line("veto", np.array([*veto.centre, height_m]), max(veto.radius_m, 1) * UNIT_OUTLINES["disc"])
    for scans in site_map.scans.values():
        positions_m = get_scan_positions(scans)
        trajectory_m = positions_m[np.isfinite(positions_m).all(axis=1)]
        if len(trajectory_m) > 1:
            step = len(trajectory_m) // MAX_TRAJECTORY_POINTS + 1
            append_line("trajectory", origin_m, trajectory_m[::step] - origin_m)
    return MarkerArray(markers=markers)


def _compute_median_position(site_map: Map) -> NDArray[np.float64]:
    positions_by_log = [get_scan_positions(scans) for scans in site_map.scans.values()]
    positions_m = np.concatenate(positions_by_log)
    median_position_m: NDArray[np.float64] = np.nanmedian(positions_m, axis=0)
    return median_position_m


def _build_point(xyz: NDArray[np.float64]) -> Point:
    x, y, z = map(float, xyz)
    return Point(x=x, y=y, z=z)
