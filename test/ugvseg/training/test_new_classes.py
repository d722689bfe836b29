import numpy as np
import pytest
import yaml
from support.models import IMAGES, add_int8_calibration, build_conv_graph

from ugvseg.classes import ClassTable, SemanticClass
from ugvseg.networks.camera.runtimes.cpu import CpuNetwork
from ugvseg.networks.card import Dropout
from ugvseg.networks.lidar.descriptors import describe_scan
from ugvseg.networks.lidar.runtime import LidarRuntime
from ugvseg.networks.model import CARD_FILE, INT8_CALIBRATION_FILE, load_model
from ugvseg.sim import Drive

pytest.importorskip("torch")

from ugvseg.networks.lidar.network import load_lidar_network
from ugvseg.training.new_classes import (
    SUPPRESSION_MARGIN,
    find_suppressed_rows,
    write_camera_with_classes,
    write_lidar_with_classes,
)


def add_class(model, output_directory, name="mud"):
    classes = ClassTable((*model.classes, SemanticClass(name=name, colour=(1, 2, 3))))
    write_camera_with_classes(model, classes, output_directory)
    write_lidar_with_classes(model, classes, output_directory)
    return load_model(output_directory)


def predict_pixel_classes(model):
    return CpuNetwork(model).compute_logits(IMAGES[:1], 1.0)[0].argmax(2)


def test_suppressed_class_changes_no_label_of_either_network(tmp_path):
    original = load_model()
    extended = add_class(original, tmp_path)
    assert extended.classes.names == (*original.classes.names, "mud")
    assert extended.calibration.ranges == original.calibration.ranges
    assert np.array_equal(predict_pixel_classes(extended), predict_pixel_classes(original))

    scan = Drive(1, beams=16, columns=256, cameras=0).frame(0).scan
    descriptors = describe_scan(scan, (0, 0, 1)).descriptors
    expected = LidarRuntime(original).compute_logits(descriptors).argmax(1)
    assert np.array_equal(LidarRuntime(extended).compute_logits(descriptors).argmax(1), expected)
    suppressed_rows = find_suppressed_rows(load_lidar_network(extended, extended.classes).classifier)
    suppressed_names = {extended.classes.names[row + 1] for row in suppressed_rows}
    assert suppressed_names - {"sky", "trail", "water"} == {"mud"}
    assert np.flatnonzero(LidarRuntime(extended).is_suppressed).tolist() == suppressed_rows


@pytest.mark.parametrize("variant", ["logits", "probabilities", "fp16", "int8", "opset 11", "external data"])
def test_classes_can_be_added_twice_to_a_third_party_onnx_network(tmp_path, variant):
    graph = build_conv_graph(np.float16 if variant == "fp16" else np.float32)
    card_fields = {}
    if variant == "probabilities":
        graph.add_node("Softmax", graph.nodes[-1].output[0], axis=1)
        card_fields["output_kind"] = variant
    opset = 11 if variant == "opset 11" else 17
    original = graph.save_model(tmp_path / "original", opset=opset, external=variant == "external data", **card_fields)
    if variant == "int8":
        original = add_int8_calibration(original)
    extended = add_class(add_class(original, tmp_path / "once"), tmp_path / "twice", "trail")
    assert len(extended.classes) == len(original.classes) + 2
    assert np.array_equal(predict_pixel_classes(extended), predict_pixel_classes(original))


@pytest.mark.parametrize("file_name", [CARD_FILE, INT8_CALIBRATION_FILE])
def test_rewritten_files_state_their_format_version(tmp_path, file_name):
    add_class(add_int8_calibration(build_conv_graph().save_model(tmp_path / "original")), tmp_path / "extended")
    assert yaml.safe_load((tmp_path / "extended" / file_name).read_text())["version"] == 1


def test_third_party_dropout_head_gains_a_suppressed_row(tmp_path):
    graph = build_conv_graph()
    features, weight, bias = graph.nodes[-1].input
    original = graph.save_model(
        tmp_path / "original", dropout=Dropout(rate=0.1, features=features, weight=weight, bias=bias)
    )
    original_head = original.read_dropout_head()
    extended_head = add_class(original, tmp_path / "extended").read_dropout_head()
    assert np.array_equal(extended_head.weight, original_head.weight[[0, 1, 2, 3, 0]])
    assert extended_head.bias == pytest.approx([*original_head.bias, original_head.bias[0] - SUPPRESSION_MARGIN])
