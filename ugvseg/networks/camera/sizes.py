"""The discrete set of input sizes of a camera network."""

IMAGE_RATIOS = (0.08, 0.15, 0.25, 0.33, 0.4, 0.5, 0.6, 0.7, 0.85, 1.0)
"""Every device rounds `image_ratio` to one of these, so that all input sizes can be built and warmed up in advance."""


def compute_input_size(
    height: int, width: int, image_ratio: float, size_multiple: int, focal_scale: float = 1.0
) -> tuple[int, int]:
    """Return the (height, width) to which the whole image is resized. The aspect ratio may change."""
    ratio = focal_scale * min(IMAGE_RATIOS, key=lambda candidate: abs(candidate - image_ratio))
    return _round_to_multiple(height * ratio, size_multiple), _round_to_multiple(width * ratio, size_multiple)


def _round_to_multiple(length: float, multiple: int) -> int:
    return multiple * max(1, round(length / multiple))
