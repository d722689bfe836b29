import struct
import zlib
from dataclasses import replace

import cv2
import numpy as np
import pytest
from support.sensors import create_image

from ugvseg.errors import UgvsegError
from ugvseg.logs import open_log
from ugvseg.sensors import messages as ros
from ugvseg.sensors.codecs.images import decode_image
from ugvseg.sensors.images import BodyMask, is_black_or_saturated

COLOUR = (200, 120, 40)
RGB = np.full((16, 24, 3), COLOUR, np.uint8)
BAYER_PATTERNS = ("rggb", "bggr", "gbrg", "grbg")


def create_bayer_mosaic(pattern):
    """ROS's names list the top left 2x2 pixels row by row."""
    values = [COLOUR["rgb".index(channel)] for channel in pattern]
    block = np.array(values, np.uint8).reshape(2, 2)
    return np.tile(block, (8, 12))


def create_yuv_pixels(channel_order):
    r, g, b = COLOUR  # BT.601, studio range.
    components = {
        "y": 16 + 0.257 * r + 0.504 * g + 0.098 * b,
        "u": 128 - 0.148 * r - 0.291 * g + 0.439 * b,
        "v": 128 + 0.439 * r - 0.368 * g - 0.071 * b,
    }
    pixel_pair = [round(components[channel]) for channel in channel_order]
    return np.tile(np.array(pixel_pair, np.uint8), (16, 12))


def create_raw_image(encoding, pixels, padding=0):
    unpadded_rows = np.frombuffer(pixels.tobytes(), np.uint8).reshape(16, -1)
    rows = np.pad(unpadded_rows, ((0, 0), (0, padding)))
    shape = {"height": 16, "width": 24, "step": rows.shape[1], "is_bigendian": pixels.dtype.byteorder == ">"}
    return replace(create_image(), encoding=encoding, data=rows.ravel(), **shape)


def create_compressed_image(image_format, suffix, pixels):
    return ros.build_message(
        ros.COMPRESSED_IMAGE, create_image().header, image_format, cv2.imencode(suffix, pixels)[1].ravel()
    )


PIXELS_BY_ENCODING = {
    "rgb8": RGB,
    "bgr8": RGB[..., ::-1],
    "rgba8": np.dstack([RGB, RGB[..., 0]]),
    "bgra8": np.dstack([RGB[..., ::-1], RGB[..., 0]]),
    "bgr16": RGB[..., ::-1].astype(">u2") * np.uint16(257),
    "yuv422": create_yuv_pixels("uyvy"),
    "uyvy": create_yuv_pixels("uyvy"),
    "yuv422_yuy2": create_yuv_pixels("yuyv"),
    "yuyv": create_yuv_pixels("yuyv"),
    **{f"bayer_{pattern}8": create_bayer_mosaic(pattern) for pattern in BAYER_PATTERNS},
    **{
        f"bayer_{pattern}16": (create_bayer_mosaic(pattern).astype("u2") << 8).astype(">u2")
        for pattern in BAYER_PATTERNS
    },
}


@pytest.mark.parametrize("padding", [0, 5])
@pytest.mark.parametrize("encoding", PIXELS_BY_ENCODING)
def test_every_encoding_gives_the_same_colours(encoding, padding):
    rgb = decode_image(create_raw_image(encoding, PIXELS_BY_ENCODING[encoding], padding))
    np.testing.assert_allclose(rgb, RGB, atol=2)
    assert rgb.flags.c_contiguous


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_grey_images_of_any_depth(bits):
    grey = np.linspace(0, 255, 16 * 24).reshape(16, 24).astype(np.uint8)
    if bits == 8:
        message = create_raw_image("mono8", grey)
    else:
        message = create_raw_image("mono16", grey.astype("u2") << (bits - 8))
    np.testing.assert_array_equal(decode_image(message), np.dstack([grey] * 3))


@pytest.mark.parametrize(("codec", "suffix"), [("jpeg", ".jpg"), ("png", ".png")])
def test_compressed_images_give_the_same_colours(codec, suffix):
    cases = {codec: RGB[..., ::-1], f"rgb8; {codec} compressed bgr8": RGB[..., ::-1]}
    cases |= {f"rgb8; {codec} compressed rgb8": RGB, f"bayer_rggb8; {codec} compressed bgr8": RGB[..., ::-1]}
    cases |= {f"bayer_{pattern}8; {codec} compressed ": create_bayer_mosaic(pattern) for pattern in BAYER_PATTERNS}
    for image_format, pixels in cases.items():
        rgb = decode_image(create_compressed_image(image_format, suffix, np.ascontiguousarray(pixels)))
        np.testing.assert_allclose(rgb, RGB, atol=6, err_msg=image_format)


@pytest.mark.parametrize(
    ("message", "text"),
    [
        (replace(create_raw_image("rgb8", RGB), step=24), "step is 24 bytes, but 24 pixels of rgb8 take 72"),
        (replace(create_raw_image("rgb8", RGB), height=17), "1,152 bytes, but 17 rows of step 72 take 1,224"),
        (create_raw_image("32FC1", RGB), "'32FC1' is not supported"),
        (replace(create_raw_image("rgb8", RGB), width=2**31), "megapixels"),
        (create_compressed_image("16UC1; compressedDepth png", ".png", RGB), "is depth"),
        (create_compressed_image("bmp", ".bmp", RGB), "neither JPEG nor PNG .its format is 'bmp'"),
    ],
)
def test_the_error_for_an_invalid_image_gives_its_encoding_or_size(message, text):
    with pytest.raises(UgvsegError, match=text):
        decode_image(message)


def test_noise_and_a_lamp_do_not_make_a_dark_image_usable_but_an_illuminated_road_does():
    dark_image = np.random.default_rng(0).integers(0, 20, (200, 300, 3), np.uint8)
    dark_image[:20, :30] = 255
    assert is_black_or_saturated(dark_image)
    dark_image[150:, 100:200] = 60
    assert not is_black_or_saturated(dark_image)


def test_an_oversized_header_is_rejected_before_allocation():
    message = create_compressed_image("png", ".png", RGB)
    data = bytearray(message.data)
    data[16:24] = struct.pack(">II", 30_000, 30_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(UgvsegError, match="30000x30000"):
        decode_image(replace(message, data=data))


def test_a_body_mask_may_have_another_resolution_but_not_another_aspect_ratio(tmp_path):
    mask_pixels = np.zeros((8, 12), np.uint8)
    mask_pixels[6:] = 255
    cv2.imwrite(str(tmp_path / "mask.png"), mask_pixels)
    mask = BodyMask(tmp_path / "mask.png")
    assert (
        mask.resize_mask(24, 16).all(axis=1).tolist()
        == mask.resize_mask(24, 16).any(axis=1).tolist()
        == [0] * 12 + [1] * 4
    )
    with pytest.raises(UgvsegError, match="is 12x8, but the image is 24x24"):
        mask.resize_mask(24, 24)


def test_format_strings_from_a_real_robot(data):
    with open_log(data / "bags" / "spot_compressed.bag") as log:
        images = {
            message.topic.split("/")[3]: ros.deserialize_message(message.data, message.type)
            for message in log.read_messages()
            if "camera" in message.topic
        }
    assert decode_image(images["hand_mono"]).shape == (171, 224, 3)
    np.testing.assert_array_equal(
        decode_image(images["hand_color"]), cv2.imdecode(images["hand_color"].data, 1)[..., ::-1]
    )
