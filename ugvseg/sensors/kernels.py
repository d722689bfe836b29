"""The per-point loops of cloud decoding and encoding. Unsigned indices avoid Numba's check for negative ones."""

import numpy as np
from numba import njit, uint64
from numpy.typing import NDArray

from ugvseg.geometry.projection import is_return

Words = NDArray[np.uint32]


@njit(cache=True, nogil=True)
def gather_floats(
    words: NDArray[np.float32],
    stride: int,
    offsets: tuple[int, int, int, int],
    xyz: NDArray[np.float32],
    intensity: NDArray[np.float32],
) -> None:
    """Copy the four words at `offsets` from every `stride` words. Each cache line is read once, not four times."""
    x, y, z, w = uint64(offsets[0]), uint64(offsets[1]), uint64(offsets[2]), uint64(offsets[3])
    for point in range(uint64(len(xyz))):
        start = point * uint64(stride)
        xyz[point, 0], xyz[point, 1], xyz[point, 2] = words[start + x], words[start + y], words[start + z]
        intensity[point] = words[start + w]


@njit(cache=True, nogil=True)
def append_to_four_words(words: Words, stride: int, new_columns: tuple[Words, ...], output: Words) -> None:
    """`append_words` for the most common layout, four aligned words per point. Unrolling makes it twice as fast."""
    rows = output.reshape(-1, 4 + len(new_columns))
    for point in range(uint64(len(rows))):
        start = point * uint64(stride)
        rows[point, 0], rows[point, 1] = words[start], words[start + uint64(1)]
        rows[point, 2], rows[point, 3] = words[start + uint64(2)], words[start + uint64(3)]
        rows[point, 4], rows[point, 5] = new_columns[0][point], new_columns[1][point]
        if len(new_columns) > 2:
            rows[point, 6] = new_columns[-1][point]


@njit(cache=True, nogil=True)
def append_words(
    data: NDArray[np.uint8],
    width: int,
    point_step: int,
    row_step: int,
    prefix_bytes: int,
    new_columns: tuple[Words, ...],
    output: Words,
) -> None:
    """Write each point's first `prefix_bytes`, padded to whole words, followed by its word of each of `new_columns`.

    It copies whole words at any alignment, because x86-64 and Arm64 both load unaligned words at full speed.
    """
    word_count = uint64(prefix_bytes // 4)
    remainder_bytes = uint64(prefix_bytes % 4)
    output_stride = uint64(len(output) // len(new_columns[0]))
    for alignment in range(4):
        if alignment and not (point_step % 4 or row_step % 4):
            break
        words = data[alignment : alignment + (len(data) - alignment) // 4 * 4].view(np.uint32)
        for row in range(len(new_columns[0]) // width):
            for column in range(width):
                start = uint64(row * row_step + column * point_step)
                if start & uint64(3) != alignment:
                    continue
                point = uint64(row * width + column)
                source = start >> uint64(2)
                target = point * output_stride
                for word in range(word_count):
                    output[target + word] = words[source + word]
                output[target + word_count] = 0
                for byte in range(remainder_bytes):
                    output[target + word_count] |= data[start + uint64(4) * word_count + byte] << (uint64(8) * byte)
                for index in range(len(new_columns)):
                    output[target + output_stride - uint64(len(new_columns) - index)] = new_columns[index][point]


@njit(cache=True, nogil=True)
def find_time_range(xyz: NDArray[np.float32], times: NDArray[np.float64]) -> tuple[float, float]:
    """The minimum and maximum time of the returns. Drivers leave arbitrary values in the time of a no-return."""
    min_time, max_time = np.inf, -np.inf
    for point in range(len(xyz)):
        time = times[point]
        if min_time <= time <= max_time:
            continue
        if np.isfinite(time) and is_return(xyz[point, 0], xyz[point, 1], xyz[point, 2]):
            min_time = min(min_time, time)
            max_time = max(max_time, time)
    return min_time, max_time


@njit(cache=True, nogil=True, fastmath={"contract"})
def transform_points(
    xyz: NDArray[np.float32], times: NDArray[np.float64], min_time: float, max_time: float, poses: NDArray[np.float32]
) -> None:
    """Transform each return, in place, by the pose at its time. `poses` is (K, 12): 3x4s evenly spaced in time.

    They are milliseconds apart, so linear interpolation of the matrices is accurate, and needs no trigonometry.
    """
    knots_per_unit = (len(poses) - 1) / (max_time - min_time)
    for point in range(len(xyz)):
        x, y, z = xyz[point, 0], xyz[point, 1], xyz[point, 2]
        if not (min_time <= times[point] <= max_time and is_return(x, y, z)):
            continue
        position = (times[point] - min_time) * knots_per_unit
        knot = min(int(position), len(poses) - 2)
        before = poses[uint64(knot)]
        after = poses[uint64(knot + 1)]
        fraction = np.float32(position - knot)
        for axis in range(3):
            row = 4 * axis
            value_before = before[row] * x + before[row + 1] * y + before[row + 2] * z + before[row + 3]
            value_after = after[row] * x + after[row + 1] * y + after[row + 2] * z + after[row + 3]
            xyz[point, axis] = value_before + fraction * (value_after - value_before)


def compile_kernels() -> None:
    """Compile or load every kernel now, so that no scan waits for compilation."""
    data = np.frombuffer(bytes(16), np.uint8)
    column = np.zeros(1, np.uint32)
    xyz = np.zeros((1, 3), np.float32)
    gather_floats(data.view(np.float32), 4, (0, 1, 2, 3), xyz, np.zeros(1, np.float32))
    for new_columns in ((column, column), (column, column, column)):
        append_to_four_words(data.view(np.uint32), 4, new_columns, np.zeros(4 + len(new_columns), np.uint32))
        append_words(data, 1, 16, 16, 16, new_columns, np.zeros(4 + len(new_columns), np.uint32))
    find_time_range(xyz, np.zeros(1))
    transform_points(xyz, np.zeros(1), 0.0, 1.0, np.zeros((2, 12), np.float32))
