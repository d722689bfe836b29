"""Loads the single RELLIS-3D and nuScenes frames, whose formats `open_log` does not support."""

import json

import numpy as np
from ruamel.yaml import YAML
from scipy.spatial.transform import Rotation

from ugvseg.camera import Camera
from ugvseg.frame import Frame, PointClasses, Scan, View
from ugvseg.sensors.images import read_image

RELLIS_IDS = {
    "road": (10, 23),
    "terrain": (1, 3, 31, 33),
    "vegetation": (4, 19),
    "building": (12,),
    "fence": (18, 27),
    "pole": (5,),
    "vehicle": (8,),
    "person": (17,),
}


def load_rellis_frame(data_directory):
    directory = data_directory / "rellis3d"
    rgb = read_image(next(directory.glob("pylon_camera_node/*.jpg")))
    (extrinsics,) = YAML(typ="safe").load(directory / "transforms.yaml").values()
    lidar_from_camera = np.eye(4)
    lidar_from_camera[:3, :3] = Rotation.from_quat([extrinsics["q"][axis] for axis in "xyzw"]).as_matrix()
    lidar_from_camera[:3, 3] = [extrinsics["t"][axis] for axis in "xyz"]
    camera = Camera(rgb.shape[1], rgb.shape[0], *np.loadtxt(directory / "camera_info.txt"))
    scan_path = next(directory.glob("*/*.bin"))
    points = np.fromfile(scan_path, np.float32).reshape(-1, 4)
    scan = Scan(points[:, :3].copy())
    label_path = next(directory.glob("*/*.label"))
    truth = PointClasses(np.fromfile(label_path, np.uint32) & 0xFFFF, RELLIS_IDS)
    return Frame(scan, (View(rgb, camera, np.linalg.inv(lidar_from_camera)),), truth=truth)


def load_nuscenes_frame(data_directory):
    directory = data_directory / "nuscenes"
    views = []
    for name, entry in json.loads((directory / "calibration.json").read_text())["cameras"].items():
        rgb = read_image(directory / f"{name}.jpg")
        (fx, _, cx), (_, fy, cy), _ = entry["K"]
        camera = Camera(rgb.shape[1], rgb.shape[0], fx, fy, cx, cy)
        views.append(View(rgb, camera, np.array(entry["camera_from_lidar"]), name=name))
    points = np.fromfile(directory / "LIDAR_TOP.bin", np.float32).reshape(-1, 5)
    scan = Scan(points[:, :3].copy())
    return Frame(scan, tuple(views))
