"""Image decoders: every supported encoding, and its conversion to RGB.

An interleaved pixel format is one entry of `ENCODINGS`. Any other encoding, such as a video codec, is a
`StreamDecoder` subclass listed in `IMAGE_DECODERS`.
"""

import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import JpegImagePlugin, PngImagePlugin

from ugvseg.errors import UgvsegError
from ugvseg.sensors.codecs.stream import StreamDecoder
from ugvseg.sensors.messages import RosMessage, get_stamp_ns

MAX_PIXEL_COUNT = 64_000_000
MAX_SIDE_PIXELS = 32_000
MAX_JPEG_PIXELS_PER_BYTE = 1024
"""Each 8x8 block takes at least one bit, so a valid JPEG has at most 512 pixels per byte."""


@dataclass(frozen=True)
class DecodedImage:
    """The output of an image decoder. Only images that are matched to a scan are converted to RGB."""

    message: RosMessage
    """The message from which the image was decoded."""
    stamp_ns: int
    frame_id: str
    size_bytes: int
    """The memory that this object retains, which limits the length of the camera's queue."""
    convert_to_rgb: Callable[[], NDArray[np.uint8]]
    """Returns a contiguous (height, width, 3) array, or raises `UgvsegError`. It may be called any number of times,
    on any thread, so it must not read the decoder's mutable state."""


class PixelFormat(NamedTuple):
    channel_count: int
    bytes_per_channel: int
    conversion_code: int | None
    """OpenCV's conversion to RGB; None if the pixels are already RGB."""


_CHANNEL_LAYOUTS = {
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    "mono": (1, cv2.COLOR_GRAY2RGB),
    # ROS names a Bayer pattern from its first row; OpenCV from the second pixel of its second row.
    "bayer_rggb": (1, cv2.COLOR_BayerBG2RGB),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2RGB),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2RGB),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2RGB),
}
ENCODINGS: dict[str, PixelFormat] = {
    **{
        f"{layout}{bit_count}": PixelFormat(channel_count, bit_count // 8, conversion_code)
        for layout, (channel_count, conversion_code) in _CHANNEL_LAYOUTS.items()
        for bit_count in (8, 16)
    },
    **dict.fromkeys(("uyvy", "yuv422"), PixelFormat(2, 1, cv2.COLOR_YUV2RGB_UYVY)),
    **dict.fromkeys(("yuyv", "yuy2", "yuv422_yuy2"), PixelFormat(2, 1, cv2.COLOR_YUV2RGB_YUY2)),
}
"""By the lower-case `encoding` of a sensor_msgs/Image."""


class StatelessImageDecoder(StreamDecoder[DecodedImage]):
    """Raw, JPEG and PNG images. Each message is independent, so all of its decoding is deferred."""

    @staticmethod
    def accepts_message(message: RosMessage) -> bool:
        return hasattr(message, "encoding") or hasattr(message, "format")

    def decode_message(self, message: RosMessage) -> Sequence[DecodedImage]:
        convert_to_rgb = partial(decode_image, message)
        return (
            DecodedImage(message, get_stamp_ns(message), message.header.frame_id, len(message.data), convert_to_rgb),
        )


IMAGE_DECODERS: list[type[StreamDecoder[DecodedImage]]] = [StatelessImageDecoder]
"""In order of priority. `StatelessImageDecoder` must be last: it accepts any format, and reports unsupported ones."""


def decode_image(message: RosMessage) -> NDArray[np.uint8]:
    """Convert an Image or a CompressedImage to contiguous RGB. The result may be a view of the message's data."""
    data = np.frombuffer(message.data, np.uint8)
    if hasattr(message, "format"):
        return decompress_image(data, message.format)
    return _convert_raw_image(data, message)


def decompress_image(data: NDArray[np.uint8], image_format: str = "") -> NDArray[np.uint8]:
    """Decode a JPEG or PNG. `image_format` is a CompressedImage's, such as `jpeg` or `bayer_rggb8; png compressed`."""
    source_encoding = image_format.partition(";")[0].strip().lower()
    if "compresseddepth" in image_format.lower() or re.fullmatch(r"(16uc|32fc)1", source_encoding):
        raise UgvsegError(f"the image format {image_format[:60]!r} is depth; choose a colour or grey image topic")
    # The signature identifies the codec more reliably than the format string.
    is_png = data[:4].tobytes() == b"\x89PNG"
    is_jpeg = data[:2].tobytes() == b"\xff\xd8"
    if not (is_png or is_jpeg):
        format_detail = f" (its format is {image_format[:60]!r})" if image_format else ""
        raise UgvsegError(f"the image is neither JPEG nor PNG{format_detail}")
    pixels = _decompress_pixels(data, is_png=is_png)
    if pixels.ndim == 2:
        pixel_format = ENCODINGS.get(source_encoding)
        if pixel_format and pixel_format.channel_count == 1:
            return _convert_pixels(pixels, pixel_format.conversion_code)
        return _convert_pixels(pixels, cv2.COLOR_GRAY2RGB)
    # In this case the publisher passed RGB to an encoder that assumes BGR, so decoding yields RGB.
    is_rgb = "compressed rgb" in image_format.lower()
    return _convert_pixels(pixels, None if is_rgb else cv2.COLOR_BGR2RGB)


def _convert_raw_image(data: NDArray[np.uint8], message: RosMessage) -> NDArray[np.uint8]:
    encoding = message.encoding.lower()
    if encoding not in ENCODINGS:
        raise UgvsegError(
            f"the image encoding {message.encoding[:40]!r} is not supported; publish rgb8, bgr8, rgba8, bgra8, mono8, "
            "mono16, Bayer, UYVY or YUY2"
        )
    channel_count, bytes_per_channel, conversion_code = ENCODINGS[encoding]
    width, height = message.width, message.height
    step = message.step
    _validate_size(width, height)
    pixel_bytes = channel_count * bytes_per_channel
    row_bytes = width * pixel_bytes
    required_bytes = step * (height - 1) + row_bytes
    if step < row_bytes:
        raise UgvsegError(f"the image's step is {step} bytes, but {width} pixels of {encoding} take {row_bytes}")
    if len(data) < required_bytes:
        raise UgvsegError(
            f"the image has {len(data):,} bytes, but {height} rows of step {step} take {required_bytes:,}"
        )
    if channel_count == 2 and width % 2:
        raise UgvsegError(f"a {encoding} image must have an even width, not {width}")
    byte_order = ">" if message.is_bigendian else "<"
    dtype = f"{byte_order}u{bytes_per_channel}"
    pixels = np.ndarray((height, width, channel_count), dtype, data, strides=(step, pixel_bytes, bytes_per_channel))
    return _convert_pixels(pixels, conversion_code)


def _decompress_pixels(data: NDArray[np.uint8], *, is_png: bool) -> NDArray[np.generic]:
    """OpenCV allocates whatever size the header declares, so Pillow reads the header first."""
    error_text = f"the {'PNG' if is_png else 'JPEG'} image of {len(data):,} bytes is corrupt"
    header_reader = PngImagePlugin.PngImageFile if is_png else JpegImagePlugin.JpegImageFile
    try:
        width, height = header_reader(io.BytesIO(data.data)).size
    except Exception as error:
        raise UgvsegError(f"{error_text}: {error}") from error
    _validate_size(width, height)
    if not is_png and width * height > MAX_JPEG_PIXELS_PER_BYTE * len(data):
        raise UgvsegError(f"{error_text}: its header declares {width}x{height} pixels")
    pixels = cv2.imdecode(data, cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION)
    if pixels is None:
        raise UgvsegError(error_text)
    return pixels


def _validate_size(width: int, height: int) -> None:
    if min(width, height) < 2 or max(width, height) > MAX_SIDE_PIXELS or width * height > MAX_PIXEL_COUNT:
        raise UgvsegError(
            f"the image is {width}x{height}; it must be from 2x2 to {MAX_PIXEL_COUNT // 10**6} megapixels"
        )


def _convert_pixels(pixels: NDArray[np.generic], conversion_code: int | None) -> NDArray[np.uint8]:
    if pixels.itemsize == 2:
        # Sensors of 10, 12 or 14 bits often use only the low bits, so a fixed shift by 8 would give a black image.
        words = pixels.astype(np.uint16, copy=False)
        bit_count = max(10, int(words.max()).bit_length())
        pixels = words >> (bit_count + bit_count % 2 - 8)
    pixels_uint8 = np.ascontiguousarray(pixels, np.uint8)
    if conversion_code is None:
        return pixels_uint8
    return np.asarray(cv2.cvtColor(pixels_uint8, conversion_code), np.uint8)
