"""Frames with known labels, and a model that classifies pixels by their colour."""

from dataclasses import replace

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ldls_node.constants import DEFAULT
from ugvseg.camera import Camera
from ugvseg.classes import ClassTable
from ugvseg.frame import Frame, PointClasses, Scan, View
from ugvseg.geometry.projection import project_to_image
from ugvseg.networks.card import Card, write_card
from ugvseg.networks.model import CARD_FILE, load_model
from ugvseg.sim import Drive

CAMERA_FROM_LIDAR = np.array([[0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0], [0, 0, 0, 1]], float)
CAMERA = Camera(320, 160, 160, 160, 159.5, 79.5)
HAZARD_CLASSES = ClassTable.model_validate(
    [
        {"name": "road", "colour": (255, 0, 0), "drivable": True},
        {"name": "water", "colour": (0, 255, 0), "ground": True},
        {"name": "mud", "colour": (0, 0, 255)},
    ]
)


def create_colour_model(model_directory, classes=None):
    """An ONNX model that assigns each 2x2 block of pixels to the class with the nearest colour."""
    classes = classes or load_model().classes
    colours = classes.colours[1:].astype(np.float32) / 255
    weights = {"weight": 80 * colours[:, :, None, None], "bias": -40 * (colours**2).sum(1)}
    graph = helper.make_graph(
        [
            helper.make_node("AveragePool", ["image"], ["blocks"], kernel_shape=[2, 2], strides=[2, 2]),
            helper.make_node("Conv", ["blocks", "weight", "bias"], ["logits"], kernel_shape=[1, 1]),
        ],
        "colours",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["n", 3, "h", "w"])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["n", len(classes), "rows", "columns"])],
        [numpy_helper.from_array(value, name) for name, value in weights.items()],
    )
    card = Card(name="colours", classes=classes, mean=(0, 0, 0), std=(1, 1, 1), size_multiple=2)
    write_card(card, model_directory / CARD_FILE)
    network = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(network, model_directory / card.network)
    return load_model(model_directory)


def create_street_frame(classes, seed=0, noise=25.0, **drive_options):
    """A simulated frame for `create_colour_model`. Each pixel is its true class's colour plus Gaussian noise."""
    drive = Drive(1, seed, **drive_options)
    rng = np.random.default_rng(seed)
    frame = drive.frame(0)
    views = []
    for camera_index, view in enumerate(frame.views):
        rgb = classes.colours[classes.map_ids_to_labels(drive.render_mask(0, camera_index), drive.ids_by_name)]
        noisy_rgb = (rgb + rng.normal(0, noise, rgb.shape)).clip(0, 255).astype(np.uint8)
        views.append(replace(view, rgb=noisy_rgb))
    return replace(frame, views=tuple(views))


def create_uniform_image_frame(xyz, colour):
    """A frame with a forward camera at the LiDAR's origin, whose image is uniformly `colour`."""
    rgb = np.full((CAMERA.height, CAMERA.width, 3), colour, np.uint8)
    return Frame(Scan(np.ascontiguousarray(xyz, np.float32)), (View(rgb, CAMERA, CAMERA_FROM_LIDAR),))


def create_labelled_frame(xyz, labels, classes):
    """A frame with external labels and no camera."""
    ids_by_name = {name: (label,) for label, name in enumerate(classes.names) if label}
    scan = Scan(np.ascontiguousarray(xyz, np.float32))
    external_labels = PointClasses(np.uint32(labels), ids_by_name)
    return Frame(scan, inflow=external_labels)


def sample_road_points(rng, slope=0.0, height_m=1.0):
    """Points 0.1 m apart on a road ahead of the LiDAR, with 5 mm of noise."""
    x, y = np.mgrid[3:12:0.1, -2.5:2.5:0.1].reshape(2, -1)
    return np.c_[x, y, slope * x - height_m] + rng.normal(0, 0.005, (len(x), 3))


def create_hazard_frame(label, point_count, probability=0.99):
    """A flat road with a round patch of `label`, for the colour model of HAZARD_CLASSES, and the patch's mask.

    `probability` is that of `label` in the patch's pixels, at the default temperature.
    """
    x, y = np.mgrid[2.1:5:0.1, -1.5:1.5:0.1].reshape(2, -1)
    xyz = np.c_[x, y, np.full(len(x), -1)] + np.random.default_rng(0).normal(0, 0.003, (len(x), 3))
    is_hazard = np.zeros(len(x), bool)
    is_hazard[np.argsort(np.hypot(x - 2.7, y), kind="stable")[:point_count]] = True

    # A grey pixel gives all classes the same logit, and a grey level adds 80 / 255 to its class's.
    camera = Camera(320, 256, 400, 400, 159.5, 59.5)
    rgb = np.full((camera.height, camera.width, 3), 128, np.uint8)
    rgb[..., 0] += 30
    hazard_colour = np.full(3, 128)
    hazard_colour[label - 1] += round(DEFAULT.temperature * np.log(2 * probability / (1 - probability)) * 255 / 80)
    frame = Frame(Scan(xyz.astype(np.float32)), (View(rgb, camera, CAMERA_FROM_LIDAR),))
    uv = project_to_image(frame.scan.xyz[is_hazard], frame.views[0]).uv
    for column, row in (uv + 0.5).astype(int) // 2 * 2:
        rgb[row - 2 : row + 4, column - 2 : column + 4] = hazard_colour
    return frame, is_hazard


def add_reflections(xyz):
    """A copy in which 20% of the ground returns from 5 to 7 m ahead have 1.6 times their range, as a puddle causes."""
    is_in_puddle = (abs(xyz[:, 0] - 6) < 1) & (abs(xyz[:, 1]) < 1) & (xyz[:, 2] < 0)
    is_reflected = is_in_puddle & (np.random.default_rng(0).random(len(xyz)) < 0.2)
    return np.where(is_reflected[:, None], np.float32(1.6) * xyz, xyz)
