"""Copy-paste augmentation (Ghiasi et al. 2021) for rare classes, and synthetic puddles."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ugvseg.classes import ClassTable
from ugvseg.errors import UgvsegError
from ugvseg.training.crops import MASK_STRIDE, Crop, Window, compute_soft_targets
from ugvseg.training.photometric import generate_smooth_noise
from ugvseg.training.samples import Sample, Source

MIN_INSTANCE_PIXELS = 300
MAX_INSTANCE_SIDE_PX = 320
MAX_INSTANCES_PER_SOURCE = 1000
"""Per class. With MAX_INSTANCE_SIDE_PX, this limits the memory."""
MAX_PASTE_UPSCALE = 2.0
OBJECT_SIZE_RANGE_PX = (36, 190)
"""The longer side of a pasted object. At a focal length of 720 px, it spans a person from 35 m to 6.5 m."""
SURFACE_SIZE_RANGE_PX = (90, 400)
"""The longer side of a pasted ground class."""
WATER_CLASS = "water"
SKY_COLOUR = np.array([0.88, 1.0, 1.1])
MUD_COLOUR = np.array([1.12, 1.0, 0.78])
"""The RGB gains of the sky and of silty water, relative to their brightness."""


@dataclass(frozen=True)
class Instance:
    """A connected component of one class, cropped to its bounding box."""

    rgb: NDArray[np.uint8]
    mask: NDArray[np.uint8]
    """255 inside the instance, and 0 outside."""


@dataclass(frozen=True)
class InstanceBank:
    class_index: int
    probability: float
    """Of pasting this class into a crop."""
    instances_by_source: Sequence[Sequence[Instance]]


@dataclass(frozen=True)
class Paster:
    classes: ClassTable
    banks: Sequence[InstanceBank]
    puddle_probability: float = 0.0

    def augment_crop(self, crop: Crop, sample: Sample, window: Window, rng: np.random.Generator) -> None:
        """Add instances to the drivable ground of `crop`, which is `window` of `sample`."""
        is_ground = crop.find_pixels(self.classes.drivable[1:])
        if not is_ground.any():
            return
        one_hot = np.eye(len(self.classes), dtype=np.bool_)
        if rng.random() < self.puddle_probability:
            mask = _render_puddle(crop, is_ground, _reflect_scene(sample, window, rng), rng)
            crop.set_targets(mask, one_hot[self.classes.get_label(WATER_CLASS) - 1])
        for bank in self.banks:
            if rng.random() >= bank.probability:
                continue
            is_surface = bool(self.classes.on_ground[bank.class_index + 1])
            for _ in range(1 if is_surface else rng.integers(1, 3)):
                mask = _paste_instance(crop, _sample_instance(bank, rng), is_ground, is_surface, rng)
                crop.set_targets(mask, one_hot[bank.class_index])


def build_paster(
    sources: Sequence[Source], classes: ClassTable, probabilities: Mapping[str, float], puddle_probability: float = 0.0
) -> Paster:
    """Collect the instances of the classes named in `probabilities` from the dense masks of `sources`."""
    for name in [*probabilities, *([WATER_CLASS] if puddle_probability else [])]:
        if not classes.get_label(name):
            raise UgvsegError(f"cannot paste {name!r}, which is not one of the classes: {', '.join(classes.names[1:])}")
    class_indices = [classes.get_label(name) - 1 for name in probabilities]
    collections = [
        _collect_instances(source, class_indices) for source in sources if source.has_dense_masks and class_indices
    ]
    banks = []
    for class_index, (name, probability) in zip(class_indices, probabilities.items(), strict=True):
        instances_by_source = [collection[class_index] for collection in collections if collection[class_index]]
        if not instances_by_source:
            raise UgvsegError(
                f"cannot paste {name!r}: no mask has a region of it with at least {MIN_INSTANCE_PIXELS} pixels; "
                "remove it from `paste`"
            )
        banks.append(InstanceBank(class_index, probability, instances_by_source))
    banks.sort(key=lambda bank: not classes.on_ground[bank.class_index + 1])  # Objects occlude surfaces.
    return Paster(classes, banks, puddle_probability)


def _collect_instances(source: Source, class_indices: Sequence[int]) -> dict[int, list[Instance]]:
    instances: dict[int, list[Instance]] = {class_index: [] for class_index in class_indices}
    for read_sample in source.samples:
        sample = read_sample()
        for class_index, collected in instances.items():
            if len(collected) < MAX_INSTANCES_PER_SOURCE:
                collected.extend(_extract_instances(source, sample, class_index))
    return instances


def _extract_instances(source: Source, sample: Sample, class_index: int) -> Iterator[Instance]:
    is_candidate = np.asarray(cv2.LUT(sample.ids, source.allowed[:, class_index].astype(np.uint8)), np.uint8)
    if np.count_nonzero(is_candidate) < MIN_INSTANCE_PIXELS:
        return
    _, components, statistics, _ = cv2.connectedComponentsWithStats(is_candidate)
    for index, (left, top, width, height, area) in enumerate(statistics.tolist()):
        if index == 0 or area < MIN_INSTANCE_PIXELS:
            continue
        if _estimate_class_fraction(source, sample, components == index, class_index) < 0.7:
            continue
        box = np.s_[top : top + height, left : left + width]
        instance = Instance(sample.rgb[box], (components[box] == index) * np.uint8(255))
        yield _resize_instance(instance, min(1.0, MAX_INSTANCE_SIDE_PX / max(width, height)))


def _estimate_class_fraction(source: Source, sample: Sample, mask: NDArray[np.bool_], class_index: int) -> float:
    """Return the fraction of `mask` that has the class. Without a teacher, an ambiguous id does not count."""
    rows, columns = (indices[::16] for indices in np.nonzero(mask))
    allowed = source.allowed[sample.ids[rows, columns]]
    if (grid := sample.teacher_probabilities) is None:
        return float(np.mean(allowed.sum(1) == 1))
    probabilities = grid[rows * grid.shape[0] // mask.shape[0], columns * grid.shape[1] // mask.shape[1]]
    return float(np.mean(compute_soft_targets(allowed, probabilities, 0.0).argmax(1) == class_index))


def _resize_instance(instance: Instance, scale: float) -> Instance:
    size = [max(1, round(scale * side)) for side in instance.mask.shape[::-1]]
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    rgb, mask = (cv2.resize(image, size, interpolation=interpolation) for image in (instance.rgb, instance.mask))
    return Instance(np.asarray(rgb, np.uint8), np.asarray(mask, np.uint8))


def _sample_instance(bank: InstanceBank, rng: np.random.Generator) -> Instance:
    """Sources are weighted by the square root of their instance count, because a video repeats its instances."""
    weights = np.sqrt([len(instances) for instances in bank.instances_by_source])
    instances = bank.instances_by_source[rng.choice(len(weights), p=weights / weights.sum())]
    return instances[int(rng.integers(len(instances)))]


def _sample_ground_point(is_ground: NDArray[np.bool_], rng: np.random.Generator) -> tuple[int, int]:
    row, column = divmod(int(rng.choice(np.flatnonzero(is_ground))), is_ground.shape[1])
    return MASK_STRIDE * column, MASK_STRIDE * row


def _upsample_mask(mask: NDArray[np.bool_]) -> NDArray[np.float32]:
    return np.asarray(cv2.resize(mask.astype(np.float32), None, fx=MASK_STRIDE, fy=MASK_STRIDE), np.float32)


def _blend_pixels(crop: Crop, rgb: NDArray[np.number], alpha: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Composite `rgb` over the crop, and return the mask of the pixels where it dominates."""
    is_covered = alpha > 0
    weight = alpha[is_covered][:, None]
    crop.rgb[is_covered] = np.clip(weight * rgb[is_covered] + (1 - weight) * crop.rgb[is_covered], 0, 255)
    return alpha > 0.5


def _paste_instance(
    crop: Crop, instance: Instance, is_ground: NDArray[np.bool_], is_surface: bool, rng: np.random.Generator
) -> NDArray[np.bool_]:
    """An object stands on a ground pixel. A surface is centred on one, and clipped to the ground."""
    side_px = math.exp(rng.uniform(*np.log(SURFACE_SIZE_RANGE_PX if is_surface else OBJECT_SIZE_RANGE_PX)))
    instance = _resize_instance(instance, min(side_px / max(instance.mask.shape), MAX_PASTE_UPSCALE))
    height, width = instance.mask.shape
    x, y = _sample_ground_point(is_ground, rng)
    direction = rng.choice([-1, 1])
    top = y - height // 2 if is_surface else max(y - height, -height // 4)
    matrix = np.array([[direction, 0, x - direction * (width // 2)], [0, 1, top]], np.float64)
    size = crop.rgb.shape[1], crop.rgb.shape[0]
    rgb = cv2.warpAffine(instance.rgb, matrix, size, flags=cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
    mask = cv2.warpAffine(instance.mask, matrix, size, flags=cv2.INTER_NEAREST)
    alpha = np.asarray(cv2.GaussianBlur(mask, (3, 3), 0.7), np.float32) / 255
    if is_surface:
        alpha *= _upsample_mask(is_ground)
    return _blend_pixels(crop, cv2.convertScaleAbs(rgb, alpha=math.exp(rng.normal(0, 0.2))), alpha)


def _reflect_scene(sample: Sample, window: Window, rng: np.random.Generator) -> NDArray[np.uint8]:
    """Return the window's view of the image mirrored about a horizon, as a level water surface reflects it."""
    height = len(sample.rgb)
    horizon_row = rng.uniform(0.25, 0.55) * height
    rows_below_horizon = (np.arange(height) - horizon_row) * rng.uniform(0.4, 1.0)
    mirrored_rows = np.abs(horizon_row - rows_below_horizon).astype(np.intp).clip(0, height - 1)
    reflection = window.warp_image(sample.rgb[mirrored_rows], cv2.INTER_LINEAR)
    ripple_size = int(rng.integers(1, 6)), int(rng.integers(2, 16))
    return np.asarray(cv2.blur(reflection, ripple_size), np.uint8)


def _render_puddle(
    crop: Crop, is_ground: NDArray[np.bool_], reflection: NDArray[np.uint8], rng: np.random.Generator
) -> NDArray[np.bool_]:
    """Render a waterlogged area: an irregular, foreshortened ellipse of water, often broken by ridges of wet ground.

    The returned mask includes the ridges, because a robot cannot drive on them either.
    """
    height, width = crop.rgb.shape[:2]
    x, y = _sample_ground_point(is_ground, rng)
    radius_x = math.exp(rng.uniform(*np.log(SURFACE_SIZE_RANGE_PX))) * 0.6
    radius_y = radius_x * rng.uniform(0.2, 0.65)
    rows, columns = np.arange(height, dtype=np.float32)[:, None], np.arange(width, dtype=np.float32)
    depth = 1 - np.hypot((columns - x) / radius_x, (rows - y) / radius_y)
    depth += 0.2 * generate_smooth_noise((9, 6), (width, height), rng)
    depth += 0.06 * generate_smooth_noise((50, 30), (width, height), rng)
    ground_alpha = _upsample_mask(is_ground)
    _blend_pixels(crop, crop.rgb * np.float32(rng.uniform(0.45, 1.0)), np.clip(4 * depth + 1, 0, 1) * ground_alpha)

    area_alpha = np.clip(30 * depth, 0, 1) * ground_alpha
    submersion = np.clip(5 * (rng.uniform(0, 2) - _generate_relief((width, height), rng)), 0, 1)
    _blend_pixels(crop, _shade_water(reflection, rng), area_alpha * submersion)
    return np.asarray(area_alpha > 0.5)


def _generate_relief(size: tuple[int, int], rng: np.random.Generator) -> NDArray[np.float32]:
    """Return a height map with a standard deviation near 1: ruts in a random direction, and clods."""
    ruts = generate_smooth_noise((int(rng.integers(3, 14)), int(rng.integers(8, 20))), size, rng)
    shear = np.array([[1, rng.uniform(-1.5, 1.5), 0], [0, 1, 0]])
    sheared_ruts = np.asarray(cv2.warpAffine(ruts, shear, size, borderMode=cv2.BORDER_REFLECT), np.float32)
    return sheared_ruts + np.float32(rng.uniform(0.15, 0.6)) * generate_smooth_noise((100, 100), size, rng)


def _shade_water(reflection: NDArray[np.uint8], rng: np.random.Generator) -> NDArray[np.float32]:
    """Mix the reflected scene, the reflected sky above the image's edge, and silt. Then add ripples."""
    sky = rng.uniform(140, 250) * SKY_COLOUR ** rng.uniform(0, 2)
    silt = rng.uniform(50, 170) * MUD_COLOUR ** rng.uniform(0, 1.6)
    scene_weight, sky_weight, silt_weight = rng.dirichlet([1.5, 1.2, 1.3])
    water = reflection * np.float32(scene_weight) + (sky_weight * sky + silt_weight * silt).astype(np.float32)
    ripples = generate_smooth_noise((60, 20), (reflection.shape[1], reflection.shape[0]), rng)
    return np.asarray(water * (1 + rng.uniform(0, 0.06) * ripples[..., None]), np.float32)
