"""Comparison of the GPU with the CPU on a simulated drive: the kernels alone, and together with the network's engines.

The names of the checks and of the settings are values in the released JSON of `ugvseg selftest`.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from ldls_node.backends.cuda import kernel_validation
from ldls_node.pipeline import Segmenter
from ldls_node.result import Segmentation, StageTimes
from ldls_node.settings import MAX_SETTINGS, MIN_SETTINGS, Settings
from ugvseg.classes import ClassTable
from ugvseg.frame import Frame, PointClasses
from ugvseg.networks.model import Model
from ugvseg.sim import Drive

logger = logging.getLogger(__name__)

SETTINGS_BY_NAME = {"heaviest": MAX_SETTINGS, "middle": Settings(0.5, 0.6, 10, 4, 40), "lightest": MIN_SETTINGS}
MIN_KERNEL_AGREEMENT = 0.999
MIN_NETWORK_AGREEMENT = 0.8
"""The devices round differently. At the smallest image size, a difference of one grey level changes 3% of labels."""
MIN_SURROUND_AGREEMENT = 0.995
LABEL_NOISE_FRACTION = 0.3
RANGE_BAND_WIDTH_M = 4


@dataclass(frozen=True)
class AgreementCheck:
    name: str
    agreement: float
    """The fraction of the labelled points whose results are equal."""
    min_agreement: float

    @property
    def passed(self) -> bool:
        return self.agreement >= self.min_agreement


@dataclass(frozen=True)
class Timing:
    device: str
    settings_name: str
    stage_times: StageTimes
    """The times of the frame with the median total."""


@dataclass(frozen=True)
class SelfTestResult:
    device_descriptions: list[str]
    checks: list[AgreementCheck]
    timings: list[Timing]

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    def to_json(self) -> dict[str, object]:
        checks = [
            {"name": check.name, "agreement": check.agreement, "needed": check.min_agreement} for check in self.checks
        ]
        timings = [
            {"device": timing.device, "setting": timing.settings_name, "stages": asdict(timing.stage_times)}
            for timing in self.timings
        ]
        return {"passed": self.passed, "devices": self.device_descriptions, "checks": checks, "timings": timings}


def run_self_test(model: Model, drive: Drive, repeat_count: int) -> SelfTestResult:
    """Raises `UgvsegError` if no GPU can be opened."""
    with Segmenter(model, "cuda") as cuda, Segmenter(model, "cpu") as cpu:
        logger.info("checking %s against %s", cuda.description, cpu.description)
        frames = list(drive.frames())
        agreement = kernel_validation.validate_kernels(model)
        checks = [AgreementCheck("kernels on known logits", agreement, kernel_validation.MIN_AGREEMENT)]
        checks += _compare_devices(cuda, cpu, frames)
        logger.info("timing both devices")
        timings = [
            Timing(segmenter.device, name, measure_median_times(segmenter, frames, settings, repeat_count))
            for segmenter in (cuda, cpu)
            for name, settings in SETTINGS_BY_NAME.items()
        ]
        device_descriptions = [cuda.description, cpu.description]
    if model.lidar:
        with Segmenter(model, "cuda", surround=True) as cuda, Segmenter(model, "cpu", surround=True) as cpu:
            checks += _compare_surround_labels(cuda, cpu, frames)
            for segmenter in (cuda, cpu):
                stage_times = measure_median_times(segmenter, frames, SETTINGS_BY_NAME["middle"], repeat_count)
                timings.append(Timing(segmenter.device, "surround", stage_times))
    return SelfTestResult(device_descriptions, checks, timings)


def measure_median_times(
    segmenter: Segmenter, frames: Sequence[Frame], settings: Settings, repeat_count: int
) -> StageTimes:
    """The stage times of the median frame, after one warm-up pass over `frames`."""
    for frame in frames:
        segmenter.segment(frame, settings)
    times = [segmenter.segment(frame, settings).times for frame in list(frames) * repeat_count]
    times.sort(key=lambda stage_times: stage_times.total_ms)
    return times[len(times) // 2]


def _compare_devices(cuda: Segmenter, cpu: Segmenter, frames: Sequence[Frame]) -> Iterator[AgreementCheck]:
    noisy_frames = [_replace_views_with_noisy_labels(frame, cpu.classes, seed) for seed, frame in enumerate(frames)]
    for name, settings in SETTINGS_BY_NAME.items():
        # Without a camera no network runs, so the two devices must agree almost exactly.
        agreement = _measure_agreement(cuda, cpu, noisy_frames, settings)
        yield AgreementCheck(f"kernels on speckled labels, {name}", agreement, MIN_KERNEL_AGREEMENT)
        agreement = _measure_agreement(cuda, cpu, frames, settings)
        yield AgreementCheck(f"whole frames, {name}", agreement, MIN_NETWORK_AGREEMENT)
    lookup_results = [(cuda.look_up_labels(frame), cpu.look_up_labels(frame)) for frame in frames]
    agreement = _compute_agreement(lookup_results)
    yield AgreementCheck("pixel lookup", agreement, MIN_NETWORK_AGREEMENT)
    first_run = [cuda.segment(frame).confidence for frame in frames]
    second_run = [cuda.segment(frame).confidence for frame in frames]
    is_identical = [np.array_equal(*confidences) for confidences in zip(first_run, second_run, strict=True)]
    yield AgreementCheck("the same frames again, to the bit", float(np.mean(is_identical)), 1.0)


def _compare_surround_labels(cuda: Segmenter, cpu: Segmenter, frames: Sequence[Frame]) -> Iterator[AgreementCheck]:
    """The LiDAR network runs on the host for both devices, so only their label caches can differ."""
    cases = (
        ("no camera", [replace(frame, views=()) for frame in frames], MIN_SURROUND_AGREEMENT),
        ("whole frames", frames, MIN_NETWORK_AGREEMENT),
    )
    for name, case_frames, min_agreement in cases:
        cuda.forget()
        cpu.forget()
        agreement = _measure_agreement(cuda, cpu, case_frames, SETTINGS_BY_NAME["middle"])
        yield AgreementCheck(f"surround, {name}", agreement, min_agreement)


def _replace_views_with_noisy_labels(frame: Frame, classes: ClassTable, seed: int) -> Frame:
    """The external labels cycle through `classes` by range, except that LABEL_NOISE_FRACTION of them are random."""
    rng = np.random.default_rng(seed)
    names = [entry.name for entry in classes if entry.has_points]
    ranges_m = np.linalg.norm(frame.scan.xyz, axis=1)
    band_ids = ranges_m.astype(np.uint32) // RANGE_BAND_WIDTH_M % len(names)
    is_noise = rng.random(len(band_ids)) < LABEL_NOISE_FRACTION
    random_ids = rng.integers(0, len(names), len(band_ids))
    ids = np.where(is_noise, random_ids, band_ids).astype(np.uint32)
    ids_by_name = {name: (class_id,) for class_id, name in enumerate(names)}
    return replace(frame, views=(), inflow=PointClasses(ids, ids_by_name))


def _measure_agreement(cuda: Segmenter, cpu: Segmenter, frames: Sequence[Frame], settings: Settings) -> float:
    result_pairs = [(cuda.segment(frame, settings), cpu.segment(frame, settings)) for frame in frames]
    return _compute_agreement(result_pairs)


def _compute_agreement(result_pairs: Sequence[tuple[Segmentation, Segmentation]]) -> float:
    """The fraction of equal labels among the points that either device labelled."""
    cuda_labels = np.concatenate([cuda_result.labels for cuda_result, _ in result_pairs])
    cpu_labels = np.concatenate([cpu_result.labels for _, cpu_result in result_pairs])
    is_labelled = (cuda_labels != 0) | (cpu_labels != 0)
    return float((cuda_labels == cpu_labels)[is_labelled].mean())
