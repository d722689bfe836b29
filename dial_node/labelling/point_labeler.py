"""The directory format of jbehley/point_labeler, as its source code reads and writes it."""

import math
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from dial_node.project.annotation_records import MOVING_OFFSET
from ugvseg.classes import UNLABELLED, Byte, ClassTable, SemanticClass
from ugvseg.errors import UgvsegError
from ugvseg.files import Record, validate_record, write_atomically
from ugvseg.frame import Frame, View
from ugvseg.sensors.geometry import Matrix

CLASSES_FILE = "labels.xml"
LABELS_DIRECTORY = "labels"
MAX_POINTS = 150_000
"""The capacity of point_labeler's buffer for one scan."""
MAX_SCANS = 500
"""point_labeler's default, which needs 2.4 GB of GPU memory."""
MAX_CLASS_ID = 0xFFFF
"""The lower 16 bits of a stored label are the class id, and the upper 16 bits are the instance id."""
MOSAIC_COLUMNS = 3
INSTRUCTIONS = """\
Disc {name}, for https://github.com/jbehley/point_labeler

1. Start point_labeler with this directory as the working directory, so that it reads labels.xml and settings.cfg:
       cd {name} && /path/to/point_labeler/bin/labeler
   Do not use point_labeler's default labels.xml, which has different ids. Then open this directory.
2. The initial labels are a model's predictions. Correct them, and erase the labels of points that match no class.
   Select "moving" for objects that moved during the recording.
3. To add a class, copy a <label> in labels.xml, and set a new name and an unused id below 1024.
   Remove <moving>, or set it to an unused id too. Then restart point_labeler.
4. Save, and return this directory at any stage. Only labels/, labels.xml and manifest.json are required.
5. When you have checked ALL of the disc, create an empty file named FINISHED in this directory.
   Until then, only the labels that you changed are treated as ground truth.
"""


class ClassEntry(Record):
    """A `<label>` element of labels.xml. The field names are its child elements."""

    id: int = Field(ge=0, le=MAX_CLASS_ID)
    name: str = Field(min_length=1, max_length=100)
    color: tuple[Byte, Byte, Byte]
    moving: int | None = Field(default=None, ge=1, le=MAX_CLASS_ID)


class DirectoryWriter:
    """Writes a point_labeler directory, one scan at a time."""

    def __init__(self, directory: Path, *, images: bool) -> None:
        self._directory = directory
        self._writes_images = images
        self._poses: list[Matrix] = []
        self._max_range_m = 0.0
        for name in ("velodyne", LABELS_DIRECTORY):
            (directory / name).mkdir(parents=True)

    def write_scan(self, frame: Frame, pose: Matrix, point_mask: NDArray[np.bool_], labels: NDArray[np.integer]) -> str:
        """Write the points in `point_mask`, with one element of `labels` each. Return the stem of their files."""
        stem = f"{len(self._poses):06d}"
        xyz = frame.scan.xyz.compress(point_mask, axis=0)
        points = np.zeros((len(labels), 4), "<f4")
        points[:, :3] = xyz
        if frame.scan.intensity is not None:
            points[:, 3] = _normalize_intensity(frame.scan.intensity[point_mask])
        points.tofile(self._directory / "velodyne" / f"{stem}.bin")
        labels.astype("<u4").tofile(self._directory / LABELS_DIRECTORY / f"{stem}.label")
        if self._writes_images and frame.views:
            (self._directory / "image_2").mkdir(exist_ok=True)
            _, jpeg = cv2.imencode(".jpg", _build_mosaic(frame.views))
            jpeg.tofile(self._directory / "image_2" / f"{stem}.jpg")
        self._poses.append(pose)
        squared_ranges = np.einsum("ij,ij->i", xyz, xyz)
        scan_range_m = math.sqrt(squared_ranges.max())
        self._max_range_m = max(self._max_range_m, scan_range_m)
        return stem

    def write_metadata(self, classes: ClassTable, radius_m: float) -> None:
        """Call after the last scan. `radius_m` is 0 for a single-scan export, which is sized by its maximum range.

        The tile size makes the tile at the origin, which point_labeler opens first, contain every point.
        """
        directory = self._directory
        np.savetxt(directory / "poses.txt", [pose[:3].ravel() for pose in self._poses], "%.9g")
        # With an identity calibration, point_labeler interprets poses.txt as the LiDAR's poses.
        (directory / "calib.txt").write_text("Tr: 1 0 0 0 0 1 0 0 0 0 1 0\n")
        extent_m = radius_m or self._max_range_m
        tile_size_m = 2 * math.ceil(extent_m + 0.5)
        (directory / "settings.cfg").write_text(
            f"tile size: {tile_size_m}\n"
            f"max scans: {len(self._poses) + 1}\n"  # point_labeler warns if its buffers are exactly full.
            "min range: 0\n"
            f"max range: {math.ceil(self._max_range_m + 0.5)}\n"
            "add car points: true\n"
        )
        (directory / "README.txt").write_text(INSTRUCTIONS.format(name=directory.name), "utf-8")
        _write_classes(directory, classes)


def append_missing_classes(directory: Path, classes: ClassTable) -> None:
    """Add the classes that the directory's labels.xml lacks, with unused ids. Do nothing if there is no such file."""
    path = directory / CLASSES_FILE
    if not path.exists():
        return
    root = _parse_xml(path.read_bytes(), path)
    entries = _parse_entries(root, path)
    listed_names = {entry.name.casefold() for entry in entries}
    used_ids = {class_id for entry in entries for class_id in (entry.id, entry.moving)}
    unused_ids = (
        class_id for class_id in range(1, MOVING_OFFSET) if not used_ids & {class_id, class_id + MOVING_OFFSET}
    )
    missing_classes = [
        semantic_class
        for semantic_class in classes
        if semantic_class.has_points and semantic_class.name.casefold() not in listed_names
    ]
    if missing_classes:
        for semantic_class, class_id in zip(missing_classes, unused_ids, strict=False):
            _append_class(root, class_id, semantic_class)
        _write_xml(root, path)


def parse_classes(content: bytes, source: object) -> list[ClassEntry]:
    """Parse a labels.xml. `source` names it in error messages."""
    return _parse_entries(_parse_xml(content, source), source)


def _normalize_intensity(intensity: NDArray[np.float32]) -> NDArray[np.float32]:
    """point_labeler displays values in [0, 1], whereas sensors report up to 255 or 65,535."""
    values = np.nan_to_num(intensity, posinf=0, neginf=0)
    if values.max() > 1:
        values /= max(float(np.percentile(values, 99)), 1)
    return np.asarray(values.clip(0, 1))


def _build_mosaic(views: Sequence[View]) -> NDArray[np.uint8]:
    """Tile the views into one BGR image, because point_labeler displays one image per scan."""
    tile_height = max(view.rgb.shape[0] for view in views)
    tile_width = max(view.rgb.shape[1] for view in views)
    row_count = math.ceil(len(views) / MOSAIC_COLUMNS)
    column_count = min(len(views), MOSAIC_COLUMNS)
    mosaic = np.zeros((row_count * tile_height, column_count * tile_width, 3), np.uint8)
    for index, view in enumerate(views):
        row, column = divmod(index, column_count)
        height, width = view.rgb.shape[:2]
        tile = mosaic[row * tile_height :, column * tile_width :]
        tile[:height, :width] = cv2.cvtColor(view.rgb, cv2.COLOR_RGB2BGR)
    return mosaic


def _write_classes(directory: Path, classes: ClassTable) -> None:
    """Write a labels.xml whose ids equal the labels of `classes`."""
    root = ElementTree.Element("config")
    _append_entry(root, ClassEntry(id=UNLABELLED, name=classes.names[UNLABELLED], color=(0, 0, 0)), "void")
    for label, semantic_class in enumerate(classes, 1):
        if semantic_class.has_points:
            _append_class(root, label, semantic_class)
    _write_xml(root, directory / CLASSES_FILE)


def _parse_xml(content: bytes, source: object) -> ElementTree.Element:
    try:
        parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
        return ElementTree.fromstring(content, parser)
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise UgvsegError(f"{source} is not valid XML: {error}") from error


def _parse_entries(root: ElementTree.Element, source: object) -> list[ClassEntry]:
    entries = []
    for number, element in enumerate(root.findall("label"), 1):
        texts = {tag: _get_child_text(element, tag) for tag in ClassEntry.model_fields}
        values: dict[str, object] = {tag: text for tag, text in texts.items() if text}
        values["color"] = texts["color"].split()
        entries.append(validate_record(ClassEntry, values, f"{source}, <label> number {number}"))
    return entries


def _get_child_text(element: ElementTree.Element, tag: str) -> str:
    """Return the text of the child `tag` with its whitespace collapsed, or "" if there is no such child."""
    words = element.findtext(tag, "").split()
    return " ".join(words)


def _append_class(root: ElementTree.Element, class_id: int, semantic_class: SemanticClass) -> None:
    is_ground = semantic_class.drivable or semantic_class.ground
    moving_id = None if is_ground else class_id + MOVING_OFFSET
    entry = ClassEntry(id=class_id, name=semantic_class.name, color=semantic_class.colour, moving=moving_id)
    _append_entry(root, entry, "ground" if is_ground else "things")


def _append_entry(root: ElementTree.Element, entry: ClassEntry, category: str) -> None:
    element = ElementTree.SubElement(root, "label")
    colour_text = " ".join(map(str, entry.color))
    values = entry.model_dump(exclude_none=True) | {"color": colour_text, "root": category}
    for tag, value in values.items():
        ElementTree.SubElement(element, tag).text = str(value)


def _write_xml(root: ElementTree.Element, path: Path) -> None:
    ElementTree.indent(root)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(ElementTree.tostring(root, "utf-8") + b"\n")
