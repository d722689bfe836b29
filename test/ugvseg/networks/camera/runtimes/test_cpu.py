import dataclasses
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from scipy.special import log_softmax
from support.models import (
    CLASSES,
    IMAGES,
    RandomGraph,
    add_int8_calibration,
    build_conv_graph,
    build_mixed_operator_graph,
    compute_relative_error,
)

from ugvseg.errors import UgvsegError
from ugvseg.logs import open_log
from ugvseg.networks.camera.rewriting.cpu_graph import build_cpu_graph
from ugvseg.networks.camera.rewriting.float_graph import build_float_graph
from ugvseg.networks.camera.runtimes.cpu import CpuNetwork
from ugvseg.networks.model import load_model
from ugvseg.networks.sessions import open_session, simplify_graph


def compute_reference_logits(model, image):
    """Run the unmodified ONNX file with ONNX's reference evaluator."""
    pixels = image if model.card.channel_order == "rgb" else image[..., ::-1]
    batch = ((pixels / 255 - model.card.mean) / model.card.std).astype(np.float32).transpose(2, 0, 1)[None]
    return ReferenceEvaluator(str(model.network_path)).run(None, {"image": batch})[0][0].transpose(1, 2, 0)


def run_network(model, precision="int8", images=IMAGES):
    return CpuNetwork(model, precision).compute_logits(images, 1)


@pytest.mark.parametrize(
    "card_fields", [{}, {"channel_order": "bgr", "std": (0.1, 0.3, 0.5)}, {"mean": (0, 0, 0)}, {"size_multiple": 2}]
)
def test_both_precisions_apply_the_preprocessing_of_the_card(tmp_path, card_fields):
    model = add_int8_calibration(build_conv_graph().save_model(tmp_path, **card_fields))
    expected = compute_reference_logits(model, IMAGES[0])
    np.testing.assert_allclose(run_network(model, "float", IMAGES[:1])[0], expected, atol=1e-4)
    assert 1e-4 < compute_relative_error(run_network(model, "int8", IMAGES[:1])[0], expected) < 0.04


@pytest.mark.parametrize("opset", [11, 13, 18, 21])
def test_a_graph_of_integer_and_float_operators_matches_float(tmp_path, opset):
    graph = build_mixed_operator_graph() if opset > 11 else build_conv_graph()
    model = add_int8_calibration(graph.save_model(tmp_path, opset=opset))
    assert compute_relative_error(run_network(model), run_network(model, "float")) < 0.05


@pytest.mark.parametrize(
    ("op_type", "input_count", "attributes"),
    [
        ("Relu", 1, {}),
        ("Add", 2, {}),
        ("MaxPool", 1, {"kernel_shape": [3, 3], "strides": [2, 2]}),
        ("AveragePool", 1, {"kernel_shape": [2, 2], "strides": [2, 2]}),
        ("GlobalAveragePool", 1, {}),
        ("ReduceMean", 1, {"axes": [2, 3]}),
    ],
)
def test_an_integer_operator_is_accurate_to_the_quantization_step(tmp_path, op_type, input_count, attributes):
    """In a deeper graph, accumulated rounding noise would mask a 10% error in one scale or bias."""
    graph = RandomGraph()
    bias = np.array([4, -4, 2, 1], np.float32)
    inputs = [graph.add_node("Conv", "image", graph.generate_weights(4, 3, 1, 1), bias) for _ in range(input_count)]
    output = graph.add_node(op_type, *inputs, **attributes)
    graph.add_node("Conv", output, np.eye(4, dtype=np.float32)[..., None, None])
    model = add_int8_calibration(graph.save_model(tmp_path))
    error = np.subtract(run_network(model), run_network(model, "float"))
    quantization_step = max(np.ptp(model.calibration.ranges[name]) for name in (*inputs, output)) / 255
    assert np.abs(error).mean() < 0.5 * quantization_step


def test_a_calibration_that_excludes_every_layer_equals_float(tmp_path):
    model = add_int8_calibration(build_mixed_operator_graph().save_model(tmp_path))
    calibration = model.calibration.model_copy(update={"float_layers": tuple(model.calibration.ranges)})
    logits = run_network(dataclasses.replace(model, calibration=calibration))
    np.testing.assert_allclose(logits, run_network(model, "float"), atol=1e-4)


def test_the_largest_sums_do_not_saturate(tmp_path):
    graph = RandomGraph()
    rng = np.random.default_rng(0)
    features = "image"
    for shape in [(64, 3, 3, 3), (16, 64, 3, 3), (len(CLASSES), 16, 1, 1)]:
        weight = (rng.random(shape) < 0.7) * rng.uniform(0.5, 1, shape)
        features = graph.add_node("Conv", features, (weight / weight.sum((1, 2, 3), keepdims=True)).astype(np.float32))
    white_images = [np.full((32, 32, 3), 255, np.uint8)]
    model = add_int8_calibration(graph.save_model(tmp_path, mean=(0, 0, 0), std=(1, 1, 1)), white_images)
    np.testing.assert_allclose(run_network(model, images=white_images)[0], 1, atol=0.01)


def test_a_batch_of_mixed_sizes_matches_single_image_inference(tmp_path):
    network = CpuNetwork(add_int8_calibration(build_mixed_operator_graph().save_model(tmp_path)))
    images = [IMAGES[0], IMAGES[1][:30, ::-1], IMAGES[2], IMAGES[3][:1, :1]]
    for image, logits in zip(images, network.compute_logits(images, 1), strict=True):
        assert logits.flags.c_contiguous
        np.testing.assert_allclose(logits, network.compute_logits([image], 1)[0], atol=1e-5)
    assert network.compute_logits([], 1) == []


@pytest.mark.parametrize("batch_size", [1, 2])
def test_a_fixed_input_shape_overrides_image_ratio(tmp_path, batch_size):
    fixed = CpuNetwork(
        add_int8_calibration(build_conv_graph().save_model(tmp_path / "fixed", shape=(batch_size, 3, 64, 96)))
    )
    dynamic = CpuNetwork(build_conv_graph().save_model(tmp_path / "dynamic"))
    assert dynamic.precision == "float"
    assert compute_relative_error(fixed.compute_logits(IMAGES[:3], 0.08), dynamic.compute_logits(IMAGES[:3], 1)) < 0.03


def test_probabilities_are_converted_to_logits(tmp_path):
    graph = build_conv_graph()
    expected = log_softmax(run_network(graph.save_model(tmp_path / "logits")), -1).clip(np.log(1e-4), None)
    graph.add_node("Softmax", graph.nodes[-1].output[0], axis=1)
    model = graph.save_model(tmp_path / "probabilities", output_kind="probabilities")
    np.testing.assert_allclose(run_network(model), expected, atol=1e-4)


@pytest.mark.parametrize(("dtype", "external"), [(np.float16, False), (np.float32, True)])
def test_fp16_weights_and_external_weights_load(tmp_path, dtype, external):
    model = add_int8_calibration(build_conv_graph(dtype).save_model(tmp_path / "variant", external=external))
    expected = run_network(build_conv_graph().save_model(tmp_path / "reference"))
    assert compute_relative_error(run_network(model, "float"), expected) < 0.001
    # The lower bound shows that the layers were quantized.
    assert 0.005 < compute_relative_error(run_network(model), expected) < 0.03


def test_the_error_for_an_unsupported_input_size_names_size_multiple(tmp_path):
    with pytest.raises(UgvsegError, match=r"fails on a 33x33 image.*size_multiple"):
        run_network(build_mixed_operator_graph().save_model(tmp_path, size_multiple=1), images=[IMAGES[0][:33, :33]])


def test_the_starter_runs_in_integers_and_nhwc_throughout():
    model = load_model()
    proto = build_cpu_graph(build_float_graph(model), model.card, model.calibration)
    simplified = onnx.load_from_string(simplify_graph(proto.SerializeToString()))
    op_types = {node.op_type for node in simplified.graph.node}
    assert "QLinearConv" in op_types
    assert not op_types & {"Conv", "Add", "Relu", "Cast", "Transpose"}


def test_interpolation_adds_no_bias(tmp_path):
    graph = RandomGraph()
    features = graph.add_conv("image", 3, 4, kernel_size=1)
    upsampled = graph.add_node("Resize", features, "", np.array([1, 1, 2, 2], np.float32), mode="linear")
    graph.add_node("Conv", upsampled, np.eye(4, dtype=np.float32)[..., None, None])
    model = add_int8_calibration(graph.save_model(tmp_path))
    error = np.subtract(run_network(model), run_network(model, "float"))
    quantization_step = np.ptp(model.calibration.ranges[upsampled]) / 255
    assert abs(error.mean()) < 0.1 * quantization_step


def test_int8_preserves_the_labels_of_the_starter_on_real_images(data):
    with open_log(data / "kitti_raw") as log:
        images = [frame.views[0].rgb for frame in log.frames(0, 2)]
    network = CpuNetwork(load_model())
    logits = network.compute_logits(images, 1)
    float_labels = np.argmax(run_network(load_model(), "float", images), -1)
    assert np.mean(np.argmax(logits, -1) == float_labels) > 0.96
    np.testing.assert_array_equal(logits, network.compute_logits(images, 1))


def test_a_corrupt_cache_entry_is_rebuilt(tmp_path, cache_directory):
    model = add_int8_calibration(build_conv_graph().save_model(tmp_path / "model"))
    expected = run_network(model)
    (path,) = cache_directory.iterdir()
    original = path.read_bytes()
    for corrupted in (b"", original[:-9], original[:-900] + bytes(100) + original[-800:]):
        path.write_bytes(corrupted)
        np.testing.assert_array_equal(run_network(model), expected)
        assert path.read_bytes() == original


def test_an_unwritable_cache_causes_only_a_warning(tmp_path, monkeypatch, caplog):
    model = build_conv_graph().save_model(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(model.network_path))
    assert run_network(model)[0].shape == (16, 24, 4)
    assert "XDG_CACHE_HOME" in caplog.text


def test_idle_threads_do_not_spin(tmp_path):
    session = open_session(build_conv_graph().save_model(tmp_path).network_path.read_bytes())
    assert session.get_session_options().get_session_config_entry("session.intra_op.allow_spinning") == "0"


def test_a_cached_start_imports_no_onnx_starts_no_telemetry_and_respects_the_affinity(tmp_path):
    model = build_conv_graph().save_model(tmp_path / "model")
    CpuNetwork(model)
    home = tmp_path / "home"
    home.mkdir()
    initial_paths = set(tmp_path.rglob("*"))
    script = """if True:
        import os, pathlib, sys
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        import numpy
        from ugvseg.networks.camera.runtimes.cpu import CpuNetwork
        from ugvseg.networks.model import load_model
        CpuNetwork(load_model(pathlib.Path(sys.argv[1]))).compute_logits([numpy.zeros((64, 64, 3), "uint8")], 1)
        print(sorted({"onnx", "torch"} & set(sys.modules)), len(os.listdir("/proc/self/task")))
    """
    # A CI environment variable also disables onnxruntime's telemetry, so the subprocess inherits only these two.
    environment = {name: os.environ[name] for name in ("XDG_CACHE_HOME", "LD_LIBRARY_PATH") if name in os.environ}
    environment |= {"HOME": str(home), "TMPDIR": str(home), "PYTHONPATH": os.pathsep.join(sys.path)}
    output = subprocess.check_output([sys.executable, "-c", script, model.directory], env=environment, text=True)
    # Telemetry would start a second thread, and write a device id and an event queue.
    assert output.strip() == "[] 1"
    assert set(tmp_path.rglob("*")) == initial_paths
