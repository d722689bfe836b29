"""Training data of every type as pairs of image and mask files, so that memory use is independent of its size."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from itertools import zip_longest
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ugvseg.classes import ClassTable
from ugvseg.errors import UgvsegError
from ugvseg.frame import Frame, View
from ugvseg.geometry.projection import compute_depth_ratio, project_to_image
from ugvseg.logs import open_log
from ugvseg.sensors.images import read_image
from ugvseg.sim import Drive
from ugvseg.training.recipe import SourceSpec
from ugvseg.training.samples import Sample, Source

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg")
FIRST_SIMULATED_SEED = 1000
"""The demo and the tests use lower seeds, so their streets are in no training set."""
MIN_UNOCCLUDED_DEPTH_RATIO = 0.85
"""Above this depth ratio a point is unoccluded, so it has the same class as its pixel."""
LABEL_RADIUS_RAD = 0.003
"""The angular radius of a projected point in a mask: about half the spacing of the beams."""
RARE_ID_FREQUENCY = 0.5
"""An id that occurs in a smaller fraction of a source's images makes those images more likely to be drawn."""
MIN_ID_FREQUENCY = 0.03
"""Limits the repeat factor to about 4."""


@dataclass(frozen=True)
class _SampleFiles:
    image_path: Path
    mask_path: Path | None
    focal_length_px: float | None


def open_source(
    spec: SourceSpec, classes: ClassTable, scratch_directory: Path, target_focal_length_px: float | None = None
) -> Source:
    """Validate the source's files. Samples from logs and the simulator are first written to `scratch_directory`.

    Samples with a focal length are scaled to `target_focal_length_px`, unless `spec` has a `scale` other than 1.
    """
    allowed = _build_allowed_classes(spec.ids, classes)
    sample_probabilities = None
    if spec.images:
        files = _list_sample_files(spec)
        if not spec.unlabelled:
            id_presence = _scan_masks(files, allowed, has_id_mapping=spec.ids is not None)
            sample_probabilities = compute_sample_probabilities(id_presence & (allowed.sum(1) == 1))
    elif spec.simulated:
        files = _write_samples(_simulate_samples(spec.simulated, classes), scratch_directory)
    elif spec.unlabelled:
        files = _write_samples(_read_unlabelled_samples(spec.logs), scratch_directory)
    else:
        files = _write_samples(_project_logs(spec.logs, classes), scratch_directory)
    return Source(
        samples=[partial(_read_sample, entry) for entry in files],
        allowed=allowed,
        weight=spec.weight,
        scale=spec.scale,
        has_dense_masks=not (spec.logs or spec.unlabelled),
        target_focal_length_px=target_focal_length_px if spec.scale == 1 else None,
        teacher_weight=spec.teacher.weight if spec.teacher else 0.0,
        sample_probabilities=sample_probabilities,
    )


def create_sparse_source(
    samples: Iterable[Sample],
    classes: ClassTable,
    scratch_directory: Path,
    weight: float = 1.0,
    target_focal_length_px: float | None = None,
) -> Source:
    """Create a source with sparse masks from `generate_projected_samples`, which are written to `scratch_directory`."""
    readers = [partial(_read_sample, entry) for entry in _write_samples(samples, scratch_directory)]
    allowed = _build_allowed_classes(None, classes)
    return Source(readers, allowed, weight, 1.0, has_dense_masks=False, target_focal_length_px=target_focal_length_px)


def compute_sample_probabilities(id_presence: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Repeat factor sampling (Gupta et al. 2019) for a (samples, ids) matrix: images with a rare id are drawn more."""
    frequencies = np.maximum(id_presence.mean(0), MIN_ID_FREQUENCY)
    repeat_factors = np.maximum(1, (id_presence * np.sqrt(RARE_ID_FREQUENCY / frequencies)).max(1))
    return np.asarray(repeat_factors / repeat_factors.sum())


def generate_projected_samples(frame: Frame, labels: NDArray[np.integer]) -> Iterator[Sample]:
    """Yield a sample for each of the frame's images that contains a labelled point."""
    if not labels.any():
        return
    for view in frame.views:
        mask = project_labels(frame.scan.xyz, labels, view)
        if mask.any():
            yield Sample(view.rgb, mask, view.camera.fx)


def project_labels(xyz: NDArray[np.float32], labels: NDArray[np.integer], view: View) -> NDArray[np.uint8]:
    """Return a mask with each unoccluded point's label within LABEL_RADIUS_RAD of its pixel, and 0 elsewhere."""
    projection = project_to_image(xyz, view)
    is_unoccluded = compute_depth_ratio(projection, view) > MIN_UNOCCLUDED_DEPTH_RATIO
    columns, rows = np.rint(projection.uv[is_unoccluded]).astype(int).T
    is_background = np.ones(view.rgb.shape[:2], np.uint8)
    is_background[rows, columns] = 0
    distance_px, voronoi = cv2.distanceTransformWithLabels(
        is_background, cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    voronoi_cells = np.asarray(voronoi, np.int32)
    cell_labels = np.zeros(voronoi_cells.max() + 1, np.uint8)
    cell_labels[voronoi_cells[rows, columns]] = labels[projection.index[is_unoccluded]]
    radius_px = max(1.0, LABEL_RADIUS_RAD * view.camera.fx)
    return np.where(distance_px <= radius_px, cell_labels[voronoi_cells], 0).astype(np.uint8)


def _project_logs(paths: Sequence[Path], classes: ClassTable) -> Iterator[Sample]:
    for path in paths:
        has_samples = False
        with open_log(path) as log:
            for frame in log.frames():
                if frame.truth is None:
                    continue
                labels = classes.map_ids_to_labels(frame.truth.ids, frame.truth.ids_by_name)
                for sample in generate_projected_samples(frame, labels):
                    has_samples = True
                    yield sample
        if not has_samples:
            raise UgvsegError(f"{path} has no point in a camera's view that is labelled with one of the classes")


def _simulate_samples(count: int, classes: ClassTable) -> Iterator[Sample]:
    for seed in range(FIRST_SIMULATED_SEED, FIRST_SIMULATED_SEED + count):
        rng = np.random.default_rng(seed)
        mount_height_m = rng.uniform(0.6, 2.2)
        slope = rng.normal(0, 0.05)
        start_m = rng.uniform(0, 5000)
        drive = Drive(1, seed, beams=1, columns=1, mount_height_m=mount_height_m, slope=slope, start_m=start_m)
        labels = classes.map_ids_to_labels(drive.render_mask(0), drive.ids_by_name)
        view = drive.frame(0).views[0]
        yield Sample(view.rgb, labels.astype(np.uint8), view.camera.fx)


def _read_unlabelled_samples(paths: Sequence[Path]) -> Iterator[Sample]:
    for path in paths:
        has_image = False
        with open_log(path) as log:
            for view in (view for frame in log.frames() for view in frame.views):
                has_image = True
                yield Sample(view.rgb, np.zeros(view.rgb.shape[:2], np.uint8), view.camera.fx)
        if not has_image:
            raise UgvsegError(f"{path} has no camera image for the teacher to label")


def _write_samples(samples: Iterable[Sample], directory: Path) -> list[_SampleFiles]:
    directory.mkdir(parents=True, exist_ok=True)
    files = []
    for index, sample in enumerate(samples):
        image_path, mask_path = directory / f"{index}.png", directory / f"{index}.mask.png"
        Image.fromarray(sample.rgb).save(image_path, compress_level=1)
        Image.fromarray(sample.ids).save(mask_path, compress_level=1)
        files.append(_SampleFiles(image_path, mask_path, sample.focal_length_px))
    _read_sample.cache_clear()
    return files


def _list_sample_files(spec: SourceSpec) -> list[_SampleFiles]:
    for directory in (*spec.images, *spec.masks):
        if not directory.is_dir():
            raise UgvsegError(f"there is no directory {directory}")
    files = []
    for image_directory, mask_directory in zip_longest(spec.images, spec.masks):
        image_paths = _list_images(image_directory, spec)
        mask_paths = [mask_directory / f"{path.stem}.png" if mask_directory else None for path in image_paths]
        if missing_paths := [path for path in mask_paths if path and not path.is_file()]:
            raise UgvsegError(
                f"{len(missing_paths)} images in {image_directory} have no mask; "
                f"the first missing file is {missing_paths[0]}"
            )
        files += [_SampleFiles(*paths, spec.focal_length_px) for paths in zip(image_paths, mask_paths, strict=True)]
    return files


def _list_images(directory: Path, spec: SourceSpec) -> list[Path]:
    paths = sorted(path for path in directory.glob("[!.]*") if path.suffix.lower() in IMAGE_SUFFIXES)
    if not paths:
        raise UgvsegError(f"{directory} contains no PNG or JPEG images")
    included_paths = [path for path in paths if _matches_any(path.stem, spec.include or ("*",))]
    selected_paths = [path for path in included_paths if not _matches_any(path.stem, spec.exclude)]
    if not selected_paths:
        raise UgvsegError(
            f"`include` and `exclude` select none of the {len(paths)} images in {directory}; "
            f"they are matched against stems such as {paths[0].stem!r}"
        )
    return selected_paths


def _matches_any(stem: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(stem, pattern) for pattern in patterns)


def _build_allowed_classes(ids_by_name: Mapping[str, Sequence[int]] | None, classes: ClassTable) -> NDArray[np.bool_]:
    """Return `Source.allowed`. Without `ids_by_name`, the mask ids are the labels of `classes`."""
    if not ids_by_name:
        return np.eye(256, len(classes), -1, np.bool_)
    allowed = np.zeros((256, len(classes)), np.bool_)
    class_names = classes.names[1:]
    for name, ids in ids_by_name.items():
        if name not in class_names:
            raise UgvsegError(f"`ids` names {name!r}, which is not one of the classes: {', '.join(class_names)}")
        allowed[list(ids), class_names.index(name)] = True
    return allowed


def _scan_masks(files: Sequence[_SampleFiles], allowed: NDArray[np.bool_], has_id_mapping: bool) -> NDArray[np.bool_]:
    """Return the (samples, 256) presence of each id. Masks in another data set's ids fail here, before training."""
    class_count = allowed.shape[1]
    id_presence = np.zeros((len(files), len(allowed)), np.bool_)
    for entry, is_present in zip(files, id_presence, strict=True):
        is_present[_read_sample(entry).ids] = True
        invalid_ids = [value for value in np.flatnonzero(is_present) if class_count < value < 255]
        if invalid_ids and not has_id_mapping:
            raise UgvsegError(
                f"{entry.mask_path} contains id {invalid_ids[0]}, but labels range from 1 to {class_count}; "
                "map the ids in a recipe"
            )
    if not allowed[id_presence.any(0)].any():
        raise UgvsegError(f"no pixel has a class in the masks, such as {files[0].mask_path}; check their ids")
    return id_presence


@lru_cache(maxsize=128)  # About 1 GB of full HD images.
def _read_sample(files: _SampleFiles) -> Sample:
    rgb = read_image(files.image_path)
    if files.mask_path is None:
        return Sample(rgb, np.zeros(rgb.shape[:2], np.uint8), files.focal_length_px)
    try:
        with Image.open(files.mask_path) as mask:  # Unlike OpenCV, Pillow returns a palette image's indices.
            ids = np.asarray(mask)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise UgvsegError(f"cannot read the mask {files.mask_path}: {error}; save it again as a PNG") from error
    if ids.shape != rgb.shape[:2] or ids.max() > 255:
        raise UgvsegError(
            f"{files.mask_path} must contain one id from 0 to 255 for each pixel of {files.image_path.name}, "
            f"{rgb.shape[:2]}; it has shape {ids.shape} and ids up to {ids.max()}"
        )
    return Sample(rgb, ids.astype(np.uint8), files.focal_length_px)
