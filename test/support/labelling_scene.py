"""A small synthetic log for labelling tests: flat ground, a wall, and a pedestrian who crosses the scene."""

from datetime import datetime, timezone

import numpy as np

from dial_node.maps import find_scans_in_range
from dial_node.project.directory import lock_project
from dial_node.project.records import Disc, LogRecord, Round, ScanRange
from dial_node.project.schemas import SCAN_TABLE_DTYPE, RequestV1
from ugvseg.frame import Frame, PointClasses, Scan
from ugvseg.logs import LogOptions, open_log, write_kitti

ROAD_ID = 40
BUILDING_ID = 50
PERSON_ID = 30
IDS_BY_NAME = {"road": (ROAD_ID,), "building": (BUILDING_ID,), "person": (PERSON_ID,)}
DEFAULT_X_POSITIONS = (0, 1, 2, 3, 3, 3, 3, 3, 3, 4, 5, 6)
"""The x coordinate of each scan, in metres. The robot is stationary from scan 3 to scan 8."""
MAP_NAME = "scene"


def _create_grid(x_values, y_values, z_values):
    return np.stack(np.meshgrid(x_values, y_values, z_values, indexing="ij"), -1).reshape(-1, 3)


def generate_scene_frames(x_positions=DEFAULT_X_POSITIONS, origin=(0, 0, 0), start_time_s=1):
    """Each scan has the scene's points, a NaN and a zero, in random order. The pedestrian moves 0.5 m in y per scan."""
    ground = _create_grid(np.arange(-4.9, 11, 0.6), np.arange(-4.9, 5, 0.6), [0.05])
    wall = _create_grid([1.1, 2.1], [2.5], [1.05, 2])
    invalid_points = [[np.nan] * 3, [0] * 3]
    for index, x in enumerate(x_positions):
        pedestrian = _create_grid([4.5], [0.5 * index - 2.95], [0.55, 0.85, 1.25])
        yaw = 0.1 * x
        pose = np.eye(4)
        pose[:2, :2] = [[np.cos(yaw), -np.sin(yaw)], [np.sin(yaw), np.cos(yaw)]]
        pose[:3, 3] = (x, 0, 1.5)
        valid_points = (np.vstack([ground, wall, pedestrian]) - pose[:3, 3]) @ pose[:3, :3]
        xyz = np.vstack([valid_points, invalid_points]).astype(np.float32)
        point_counts = [len(ground), len(wall), len(pedestrian), len(invalid_points)]
        ids = np.repeat([ROAD_ID, BUILDING_ID, PERSON_ID, 0], point_counts).astype(np.uint32)
        order = np.random.default_rng(index).permutation(len(ids))
        pose[:3, 3] += origin
        scan = Scan(xyz[order], start_time_s * 10**9 + index * 10**8, intensity=ids[order] * np.float32(5))
        yield Frame(scan, (), f"{index:06d}", pose, PointClasses(ids[order], IDS_BY_NAME))


def write_scene_log(path, write_log=write_kitti, **frame_options):
    write_log(path, generate_scene_frames(**frame_options))
    return path


def add_round(project_directory, log_paths, scan_index=3, radius_m=4.0, shape="disc", cameras=()):
    """Store a round with one disc, centred on a scan of the first log, without scoring. All logs are in one map."""
    records = []
    scan_tables = {}
    for path in log_paths:
        record, scan_table = _read_log(path, LogOptions(cameras=cameras))
        records.append(record)
        scan_tables[record.id] = scan_table
    log_id = records[0].id
    centre = tuple(scan_tables[log_id]["map_from_lidar"][scan_index, :3, 3].tolist())
    if shape == "scan":
        radius_m = 0
        scan_ranges = (ScanRange(log_id=log_id, start=scan_index, stop=scan_index + 1),)
    else:
        scan_ranges = find_scans_in_range(scan_tables, centre, radius_m, shape)
    with lock_project(project_directory, create=True) as project:
        disc = Disc(
            name=f"r{project.next_round_number}d1",
            shape=shape,
            map=MAP_NAME,
            centre=centre,
            radius_m=radius_m,
            log_id=log_id,
            scan_index=scan_index,
            scan_name=f"{scan_index:06d}",
            information=1,
            scan_ranges=scan_ranges,
        )
        new_round = Round(
            number=project.next_round_number,
            created=datetime.now(timezone.utc),
            request=RequestV1(logs=log_paths, project=project_directory.resolve(), discs=1),
            value=1,
            bound=1,
            logs=records,
            discs=(disc,),
        )
        project.add_round(new_round, scan_tables, lambda path: path.write_text("map"))
    return project_directory


def _read_log(path, options):
    """Return the log's record and scan table. Its id is derived from the first stamp."""
    with open_log(path, options) as log:
        rows = [
            (frame.name, frame.scan.stamp_ns, frame.map_from_lidar, len(frame.scan.xyz), 100, 1)
            for frame in log.frames()
        ]
        scan_table = np.array(rows, SCAN_TABLE_DTYPE)
        log_id = f"{scan_table['stamp_ns'][0]:012x}"[-12:]
        record = LogRecord(
            id=log_id,
            recording_id=log_id,
            path=path.resolve(),
            options=log.options,
            scan_count=len(log),
            map=MAP_NAME,
            map_frame="map",
        )
    return record, scan_table
