"""Operation counts and accuracy of the CUDA kernels, from running them on the host emulator. It needs no GPU.

Bytes are the distinct 32-byte sectors that each launch reads and writes. That is the memory traffic if a cache serves
every repeated access within a launch and none between launches. The times derived from the counts are estimates.
"""

import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from gpu_checks.measurements import read_frames, resample_frame
from gpu_checks.steps import SEQUENCES
from support import datasets, reference_diffusion
from support.cuda_host.driver import TRAFFIC_COUNTING_FLAGS, HostGpu
from support.cuda_host.network import create_segmenter

from ldls_node.constants import DEFAULT, PUBLISHED
from ldls_node.pipeline import FrameSettings, Segmenter
from ldls_node.settings import MAX_SETTINGS, MIN_SETTINGS, Settings
from ugvseg.frame import Frame
from ugvseg.metrics import compute_confusion_matrix, compute_mean_iou
from ugvseg.networks.camera.rewriting.float_graph import build_float_graph
from ugvseg.networks.camera.sizes import compute_input_size
from ugvseg.networks.model import Model, load_model


class GpuSpecification(NamedTuple):
    multiprocessor_count: int
    bandwidth_gb_s: float
    clock_ghz: float
    int8_per_clock: int = 2048
    """Multiply-adds per multiprocessor."""
    host_bandwidth_gb_s: float = 6.0
    """The rate at which one core copies to and from the page-locked buffers."""


GPUS = {
    "Orin Nano": GpuSpecification(8, 68, 0.625),
    "Orin NX": GpuSpecification(8, 102, 0.918),
    "AGX Orin": GpuSpecification(16, 205, 1.3),
    "H100": GpuSpecification(132, 3000, 1.7, 4096, 12.0),
}
# These five values are assumptions, not measurements.
BANDWIDTH_EFFICIENCY = 0.7
TENSOR_CORE_EFFICIENCY = 0.25
LAUNCH_US = 4.0
CLOCKS_PER_WARP_OPERATION = 2.5
COPY_OVERHEAD_FACTOR = 1.5

KERNELS_BY_STAGE = {
    "projection": ("clear_frame", "project_points", "select_points", "gather_sorted_points"),
    "ground": (
        *("clear_ground", "level_points", "find_reflection_thresholds"),
        *("find_lowest_points", "find_pits", "find_apexes"),
    ),
    "sort": ("sort_tiles", "merge_runs"),
    "search": ("count_subset_a", "split_points", "compute_boxes", "find_neighbours"),
    "resize": ("prepare_image",),
    "unary scores": ("clear_class_totals", "gather_unary_scores", "apply_priors"),
    "edges": ("fit_normals", "build_edges"),
    "diffusion": ("diffuse_scores",),
    "labels": ("read_labels",),
    "parameters": ("store_parameters",),
}


def count_network_operations(model: Model, frame: Frame) -> tuple[int, float]:
    """The number of convolutions, and their total multiply-adds."""
    proto = build_float_graph(model)
    input_shape = 1, 3, *compute_input_size(*frame.views[0].rgb.shape[:2], 1.0, model.card.size_multiple)
    for dimension, size in zip(proto.graph.input[0].type.tensor_type.shape.dim, input_shape, strict=True):
        dimension.dim_value = size
    del proto.graph.value_info[:]
    proto.graph.output[0].type.tensor_type.ClearField("shape")
    graph = onnx.shape_inference.infer_shapes(proto, data_prop=True).graph
    shapes = {constant.name: constant.dims for constant in graph.initializer}
    for value in (*graph.value_info, *graph.output):
        shapes.setdefault(value.name, [dimension.dim_value for dimension in value.type.tensor_type.shape.dim])
    convolutions = [node for node in graph.node if node.op_type == "Conv"]
    multiply_adds = [np.prod(shapes[node.input[1]]) * np.prod(shapes[node.output[0]][2:]) for node in convolutions]
    assert all(multiply_adds), "a shape could not be inferred"
    return len(convolutions), float(sum(multiply_adds))


def estimate_stage_times(model: Model, frame: Frame) -> None:
    gpu = HostGpu(compiler_flags=TRAFFIC_COUNTING_FLAGS)
    with create_segmenter(gpu.open_device(), model) as segmenter:
        segmenter.segment(frame, MIN_SETTINGS)
        gpu.launches.clear()
        gpu.copies.clear()
        gpu.graph_launch_count = 0
        in_view_count = np.count_nonzero(segmenter.segment(frame).labels)
    unlisted_kernels = {launch.kernel for launch in gpu.launches}.difference(*KERNELS_BY_STAGE.values())
    assert not unlisted_kernels, f"add {unlisted_kernels} to KERNELS_BY_STAGE"
    convolution_count, multiply_adds = count_network_operations(model, frame)
    print(f"{len(frame.scan.xyz):,} points, {in_view_count:,} in view")
    print(f"{gpu.graph_launch_count} graph launches; copies {gpu.copies}")
    print(f"network: {convolution_count} convolutions, {multiply_adds / 1e9:.1f} G multiply-adds")
    print("stage: launches, MB; lower bound and estimate in ms on", ", ".join(GPUS))
    specification_table = np.array(list(GPUS.values()))
    specifications = GpuSpecification(*specification_table.T)  # Each field is an array over GPUS.
    clocks_per_ms = specifications.multiprocessor_count * specifications.clock_ghz * 1e6
    estimates_ms = []

    def add_stage(stage: str, launch_count: int, byte_count: int, bound_ms: np.ndarray, busy_ms: np.ndarray) -> None:
        estimate_ms = busy_ms + launch_count * LAUNCH_US / 1000
        estimates_ms.append(estimate_ms)
        print(f"  {stage}: {launch_count}, {byte_count / 1e6:.1f}; {bound_ms.round(3)}, {estimate_ms.round(2)}")

    for stage, kernels in KERNELS_BY_STAGE.items():
        launches = [launch for launch in gpu.launches if launch.kernel in kernels]
        byte_count = sum(launch.bytes_read + launch.bytes_written for launch in launches)
        memory_ms = byte_count / specifications.bandwidth_gb_s / 1e6
        warp_ms = sum(launch.warp_operations for launch in launches) / clocks_per_ms
        busy_ms = memory_ms / BANDWIDTH_EFFICIENCY + warp_ms * CLOCKS_PER_WARP_OPERATION
        add_stage(stage, len(launches), byte_count, np.maximum(memory_ms, warp_ms), busy_ms)
    network_ms = multiply_adds / (specifications.int8_per_clock * clocks_per_ms)
    add_stage("network", 2 * convolution_count, 0, network_ms, network_ms / TENSOR_CORE_EFFICIENCY)
    copied_bytes = sum(size for _, size in gpu.copies)
    copy_ms = copied_bytes / specifications.host_bandwidth_gb_s / 1e6
    add_stage("copies", 2, copied_bytes, copy_ms, COPY_OVERHEAD_FACTOR * copy_ms)
    print("the sum, without stream overlap or Python overhead:", sum(estimates_ms).round(1))


def count_search_operations(
    model: Model, frame: Frame, point_counts: tuple[int, ...] = (2000, 20_000, 260_000)
) -> None:
    print("the search's warp operations per point in view")
    gpu = HostGpu()
    settings = replace(MAX_SETTINGS, image_ratio=0.08, max_iterations=10)
    with create_segmenter(gpu.open_device(), model) as segmenter:
        in_view = segmenter.look_up_labels(frame, MIN_SETTINGS).labels != 0
        for point_count in point_counts:
            for distribution, resampled_frame in resample_frame(frame, in_view, point_count).items():
                gpu.launches.clear()
                labelled_count = np.count_nonzero(segmenter.segment(resampled_frame, settings).labels)
                launches = [launch for launch in gpu.launches if launch.kernel in KERNELS_BY_STAGE["search"]]
                operation_count = sum(launch.warp_operations for launch in launches)
                print(f"  {point_count:7,} {distribution:20} {operation_count / labelled_count:4.0f}", flush=True)


def segment_with_reference(segmenter: Segmenter, frame: Frame, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    """The kernels' labels, and the reference implementation's labels from the same logits."""
    labels = segmenter.segment(frame, settings).labels
    logits = segmenter.network.get_last_logits(frame, settings.image_ratio)
    reference_labels, _ = reference_diffusion.segment_frame(
        frame, logits, segmenter.classes, settings, segmenter.constants
    )
    return labels, reference_labels


def measure_reference_agreement(model: Model, frames: list[Frame]) -> None:
    settings_by_frame = [MAX_SETTINGS, Settings(0.5, 0.6, 10, 4, 40), Settings(0.33, 0.4, 3, 8, 100), MIN_SETTINGS]
    for name, constants in (("published", PUBLISHED), ("default", DEFAULT)):
        percentages = []
        with create_segmenter(HostGpu().open_device(), model, constants) as segmenter:
            for frame, settings in zip(frames, settings_by_frame, strict=True):
                actual, expected = segment_with_reference(segmenter, frame, settings)
                is_labelled = (actual | expected) != 0
                is_equal = actual == expected
                percentages.append(100 * np.mean(is_equal[is_labelled]))
        print(f"agreement with the reference, {name}: {np.round(percentages, 3)} %")


def measure_accuracy(model: Model, frames: list[Frame]) -> None:
    """The CPU's network input differs by at most one grey level, because OpenCV's resize rounds differently."""
    confusion_matrices = [0, 0, 0]
    classes = model.classes
    with create_segmenter(HostGpu().open_device(), model) as segmenter, Segmenter(model, "cpu") as cpu:
        for frame in frames:
            truth = classes.map_ids_to_labels(frame.truth.ids, frame.truth.ids_by_name)
            predictions = [*segment_with_reference(segmenter, frame, MAX_SETTINGS), cpu.segment(frame).labels]
            for i, labels in enumerate(predictions):
                confusion_matrices[i] += compute_confusion_matrix(truth[labels != 0], labels[labels != 0], classes)
    mious = (compute_mean_iou(matrix, classes) for matrix in confusion_matrices)
    print("mIoU on 05 and 07: kernels {:.2f}, reference from the same logits {:.2f}, CPU {:.2f}".format(*mious))


def measure_surround_agreement(model: Model, frames: list[Frame]) -> None:
    """Without a camera, both devices have the same unary scores. The second frame also uses the label cache."""
    frame_settings = FrameSettings(Settings(1.0, 0.6, 10, 4, 20), surround=True)
    with create_segmenter(HostGpu().open_device(), model) as cuda, Segmenter(model, "cpu", surround=True) as cpu:
        for frame in frames:
            lidar_frame = replace(frame, views=())
            actual = cuda.process_frame(lidar_frame, frame_settings).raise_on_error().segmentation.labels
            expected = cpu.process_frame(lidar_frame, frame_settings).raise_on_error().segmentation.labels
            print(f"surround: {np.mean(actual == expected):.2%} of {np.count_nonzero(expected):,} labels match the CPU")


def main() -> None:
    model = load_model()
    frames = read_frames("kitti_raw")
    estimate_stage_times(model, frames[0])
    nuscenes_frame = datasets.load_nuscenes_frame(Path(os.environ["UGVSEG_DATA"]))
    measure_reference_agreement(model, [*frames[:2], nuscenes_frame, frames[2]])
    measure_accuracy(model, read_frames(*SEQUENCES))
    count_search_operations(model, frames[0])
    measure_surround_agreement(model, frames[:2])


if __name__ == "__main__":
    main()
