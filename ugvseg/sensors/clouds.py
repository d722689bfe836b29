"""Reads the points of a PointCloud2, and builds a copy of it with label fields."""

import array
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ugvseg.errors import UgvsegError
from ugvseg.frame import PointClasses, Scan
from ugvseg.sensors import kernels
from ugvseg.sensors.config import LabelField
from ugvseg.sensors.messages import RosMessage, get_stamp_ns, normalize_frame_id

MAX_POINT_COUNT = 10_000_000
MAX_POINT_STEP = 65_536
DATATYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 8: "f8", 9: "i8", 10: "u8", 11: "b1"}
"""The NumPy type code of each PointField datatype."""
UINT32 = 6
FLOAT32 = 7
INTENSITY_FIELDS = ("intensity", "reflectivity", "remission", "i")


class PointField(NamedTuple):
    """The values of a sensor_msgs/PointField."""

    name: str
    offset: int
    datatype: int
    count: int  # type: ignore[assignment]


class Cloud:
    """A PointCloud2 whose sizes have been validated. `is_dense` is often wrong, so it is ignored."""

    def __init__(self, message: RosMessage) -> None:
        self.data = np.frombuffer(message.data, np.uint8)
        self.data.flags.writeable = False  # One compiled kernel then accepts both rclpy's arrays and a bag's bytes.
        self.fields = {
            field.name: PointField(field.name, field.offset, field.datatype, field.count) for field in message.fields
        }
        self.height = message.height
        self.width = message.width
        self.point_step = message.point_step
        self.byte_order = ">" if message.is_bigendian else "<"
        self.size: int = self.height * self.width
        if self.size > MAX_POINT_COUNT or self.point_step > MAX_POINT_STEP:
            raise UgvsegError(
                f"the cloud has {self.width}x{self.height} points of {self.point_step} bytes; the limits are "
                f"{MAX_POINT_COUNT:,} points and {MAX_POINT_STEP:,} bytes"
            )
        row_bytes = self.width * self.point_step
        # Many drivers leave row_step zero or stale. It is ignored if the data size equals that of unpadded rows.
        is_unpadded = self.height <= 1 or len(self.data) == row_bytes * self.height
        self.row_step: int = row_bytes if is_unpadded else message.row_step
        required_bytes = self.row_step * (self.height - 1) + row_bytes
        is_consistent = self.point_step > 0 and self.row_step >= row_bytes and len(self.data) >= required_bytes
        if self.size and not is_consistent:
            raise UgvsegError(
                f"the cloud has {len(self.data):,} bytes, which does not fit {self.width}x{self.height} points with "
                f"point_step {self.point_step} and row_step {message.row_step}"
            )

    @property
    def words(self) -> NDArray[np.uint32] | None:
        """The data as 32-bit words; None if the cloud is empty, has row padding, or has an unaligned `point_step`."""
        is_packed = self.size and self.point_step % 4 == 0 and self.row_step == self.width * self.point_step
        return self.data[: self.size * self.point_step].view(np.uint32) if is_packed else None

    def find_field(self, names: Sequence[str]) -> str | None:
        """The first of `names` that is a field of the cloud."""
        return next((name for name in names if name in self.fields), None)

    def get_column(self, name: str) -> NDArray[Any]:
        """A (height, width) view of one field."""
        if not self.size:
            return np.empty((0, 0), np.float32)
        if name not in self.fields:
            raise UgvsegError(f"the cloud has no field {name!r}; found {', '.join(self.fields)[:200] or 'none'}")
        _, offset, datatype, _ = self.fields[name]
        if datatype not in DATATYPES:
            raise UgvsegError(f"the cloud's field {name!r} has the unknown datatype {datatype}")
        dtype = np.dtype(self.byte_order + DATATYPES[datatype])
        if offset + dtype.itemsize > self.point_step:
            raise UgvsegError(f"the cloud's field {name!r}, at offset {offset}, overruns point_step {self.point_step}")
        return np.ndarray((self.height, self.width), dtype, self.data, offset, (self.row_step, self.point_step))


def decode_cloud(message: RosMessage) -> Scan:
    """Read every point in order. No-returns are included, so that indices match the message's."""
    cloud = Cloud(message)
    intensity_field = cloud.find_field(INTENSITY_FIELDS)
    names = ("x", "y", "z", intensity_field or "z")
    columns = [cloud.get_column(name) for name in names]
    xyz = np.empty((cloud.size, 3), np.float32)
    intensity = np.empty(cloud.size, np.float32)
    words = cloud.words
    is_float32 = all(column.dtype == np.float32 for column in columns)
    # An empty cloud may have no fields, so the offsets are read lazily.
    are_aligned = (cloud.fields[name].offset % 4 == 0 for name in names)
    if words is not None and is_float32 and all(are_aligned):
        x, y, z, w = (cloud.fields[name].offset // 4 for name in names)
        kernels.gather_floats(words.view(np.float32), cloud.point_step // 4, (x, y, z, w), xyz, intensity)
    else:
        with np.errstate(all="ignore"):
            for target, column in zip((*xyz.T, intensity), columns, strict=True):
                target.reshape(column.shape)[:] = column
    frame_id = normalize_frame_id(message.header.frame_id)
    return Scan(xyz, get_stamp_ns(message), frame_id, intensity if intensity_field else None)


def decode_classes(message: RosMessage, field: LabelField) -> PointClasses:
    """Read a label field of any numeric type. Values that are not ids, such as -1 or NaN, become the largest uint32."""
    values = Cloud(message).get_column(field.name)
    with np.errstate(all="ignore"):
        ids = values.astype(np.uint32)
        if values.dtype.kind != "u" or values.itemsize > 4:
            ids[ids != values] = np.iinfo(np.uint32).max
    return PointClasses(ids.ravel(), field.ids_by_name)


@dataclass(frozen=True)
class LabelledCloud:
    """A PointCloud2 without its header, which is the input's."""

    height: int
    width: int
    fields: tuple[PointField, ...]
    is_bigendian: bool
    point_step: int
    row_step: int
    data: "array.array[int]"
    """Of type code "B", which rclpy accepts without a copy."""
    is_dense: bool = False


def build_labelled_cloud(
    message: RosMessage,
    labels: NDArray[np.uint32],
    confidence: NDArray[np.float32],
    source: NDArray[np.uint8] | None = None,
    allocate: Callable[[LabelledCloud], memoryview | bytearray] | None = None,
) -> LabelledCloud:
    """Copy the input's points, and add the aligned fields `label`, `confidence` and optionally `source`.

    They replace any input fields with those names. Other fields retain their offsets; padding after them, and after
    each row, is removed. `allocate` receives the layout and returns the output buffer of `height * row_step` bytes,
    which need not be zeroed; the result's `data` is then empty.
    """
    cloud = Cloud(message)
    new_columns = {"label": np.asarray(labels, np.uint32), "confidence": np.asarray(confidence, np.float32)}
    if source is not None:
        # Alignment needs four bytes in any case, and some readers mishandle padding.
        new_columns["source"] = source.astype(np.uint32)
    if any(len(column) != cloud.size for column in new_columns.values()):
        raise ValueError(f"{len(labels)} labels and {len(confidence)} confidences for {cloud.size} points")
    fields, prefix_bytes = _select_input_fields(cloud, excluded_names=new_columns)
    point_step = (prefix_bytes + 3) // 4 * 4
    for name, column in new_columns.items():
        fields.append(PointField(name, point_step, FLOAT32 if column.dtype == np.float32 else UINT32, 1))
        point_step += 4
    is_bigendian = bool(message.is_bigendian)
    row_step = point_step * cloud.width
    layout = LabelledCloud(
        cloud.height, cloud.width, tuple(fields), is_bigendian, point_step, row_step, array.array("B")
    )
    data = allocate(layout) if allocate else array.array("B", [0]) * (cloud.size * point_step)
    if cloud.size:
        output = np.frombuffer(data, np.uint32, cloud.size * point_step // 4)
        _write_points(cloud, prefix_bytes, new_columns.values(), output)
    return replace(layout, data=data) if isinstance(data, array.array) else layout


def _select_input_fields(cloud: Cloud, excluded_names: Collection[str]) -> tuple[list[PointField], int]:
    """The valid fields to copy, and the number of bytes of each point that they span."""
    fields = []
    prefix_bytes = 0
    for field in cloud.fields.values():
        if field.name in excluded_names or field.datatype not in DATATYPES:
            continue
        count = max(field.count, 1)  # Some drivers write 0 for a scalar, and readers then skip the field.
        end_offset = field.offset + int(DATATYPES[field.datatype][1]) * count
        if end_offset <= cloud.point_step:
            fields.append(field._replace(count=count))
            prefix_bytes = max(prefix_bytes, end_offset)
    return fields, prefix_bytes


def _write_points(
    cloud: Cloud, prefix_bytes: int, new_columns: Collection[NDArray[Any]], output: NDArray[np.uint32]
) -> None:
    # Numba needs a homogeneous tuple, and writability and contiguity are part of an array's type.
    columns = tuple(np.require(column, requirements=("C", "W")).view(np.uint32) for column in new_columns)
    if cloud.byte_order == ">":
        columns = tuple(column.byteswap() for column in columns)
    words = cloud.words
    if prefix_bytes == 16 and words is not None:
        kernels.append_to_four_words(words, cloud.point_step // 4, columns, output)
    else:
        kernels.append_words(cloud.data, cloud.width, cloud.point_step, cloud.row_step, prefix_bytes, columns, output)
