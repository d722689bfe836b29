"""The starter model's mIoU in float and INT8, on CamVid's test pixels and SemanticKITTI's validation points."""

import os
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from ldls_node.pipeline import Segmenter
from ugvseg.classes import UNLABELLED
from ugvseg.logs import open_log
from ugvseg.metrics import compute_confusion_matrix, compute_mean_iou
from ugvseg.networks.camera.images import normalise_images, resize_image
from ugvseg.networks.camera.rewriting.float_graph import build_float_graph
from ugvseg.networks.camera.rewriting.gpu_graph import build_gpu_graph
from ugvseg.networks.camera.runtimes.cpu import CpuNetwork
from ugvseg.networks.model import Model, load_model
from ugvseg.networks.sessions import open_session

DATA_DIRECTORY = Path(os.environ["UGVSEG_DATA"])
CAMVID_CLASSES = (
    "sky",
    "building",
    "pole",
    "road",
    "sidewalk",
    "vegetation",
    "sign",
    "fence",
    "vehicle",
    "person",
    "cyclist",
)
CAMVID_IDS_BY_NAME = {name: [class_id] for class_id, name in enumerate(CAMVID_CLASSES)}


def evaluate_camvid(model: Model) -> dict[str, float]:
    """Return the mIoU by runtime."""
    classes = model.classes
    int8_network = CpuNetwork(model)
    float_network = CpuNetwork(model, "float")
    gpu_proto = build_gpu_graph(build_float_graph(model), model.calibration)
    gpu_simulation = open_session(gpu_proto.SerializeToString(), simulate_int8=True)
    # CamVid has one class for vegetation and terrain.
    merged_names = ["vegetation" if entry.name == "terrain" else entry.name for entry in classes]
    labels_by_channel = np.array([classes.get_label(name) for name in merged_names])
    confusion_matrices = defaultdict(int)
    for path in sorted((DATA_DIRECTORY / "camvid/test").iterdir()):
        image = cv2.cvtColor(cv2.imread(str(path)), cv2.COLOR_BGR2RGB)
        mask = cv2.imread(str(DATA_DIRECTORY / "camvid/testannot" / f"{path.stem}.png"), cv2.IMREAD_GRAYSCALE)
        true_labels = classes.map_ids_to_labels(mask, CAMVID_IDS_BY_NAME)
        input_size = int8_network.input_shape.get_input_size(*mask.shape, 1)
        batch = normalise_images([resize_image(image, input_size)], model.card)
        simulated_logits = gpu_simulation.run(None, {model.card.input: batch})[0]
        logits_by_runtime = {
            "float": float_network.compute_logits([image], 1)[0],
            "INT8": int8_network.compute_logits([image], 1)[0],
            "TensorRT's INT8, simulated": simulated_logits[0].transpose(1, 2, 0),
        }
        for runtime, logits in logits_by_runtime.items():
            labels = labels_by_channel[cv2.resize(logits, mask.shape[::-1]).argmax(2)]
            confusion_matrices[runtime] += compute_confusion_matrix(true_labels.ravel(), labels.ravel(), classes)
    return {runtime: compute_mean_iou(matrix, classes) for runtime, matrix in confusion_matrices.items()}


def evaluate_semantickitti(model: Model) -> float:
    confusion_matrix = 0
    with Segmenter(model, "cpu") as segmenter:
        for sequence in ("05", "07"):
            with open_log(DATA_DIRECTORY / "semantickitti/sequences" / sequence) as log:
                for frame in log.frames():
                    labels = segmenter.segment(frame).labels
                    true_labels = model.classes.map_ids_to_labels(frame.truth.ids, frame.truth.ids_by_name)
                    is_labelled = labels != UNLABELLED
                    confusion_matrix += compute_confusion_matrix(
                        true_labels[is_labelled], labels[is_labelled], model.classes
                    )
    return compute_mean_iou(confusion_matrix, model.classes)


def main() -> None:
    model = load_model()
    miou_by_runtime = evaluate_camvid(model)
    camvid_results = ", ".join(f"{runtime} {miou:.2f}" for runtime, miou in miou_by_runtime.items())
    print(f"CamVid test: {camvid_results}", flush=True)
    float_miou = evaluate_semantickitti(replace(model, calibration=None))
    int8_miou = evaluate_semantickitti(model)
    print(f"SemanticKITTI 05 and 07: float {float_miou:.2f}, INT8 {int8_miou:.2f}")


if __name__ == "__main__":
    main()
