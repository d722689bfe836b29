import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from ugvseg.networks.camera.images import compute_supersampling_factor, resize_image


@pytest.mark.parametrize(
    ("size", "sample_count"), [((128, 256), 1), ((96, 160), 1), ((64, 64), 2), ((32, 96), 2), ((8, 16), 8)]
)
def test_resizing_follows_the_documented_formula(size, sample_count):
    image = np.random.default_rng(0).integers(0, 256, (125, 250, 3), np.uint8)
    assert compute_supersampling_factor(image.shape[:2], size) == sample_count
    coordinates = [
        (np.arange(sample_count * target) + 0.5) * source / (sample_count * target) - 0.5
        for source, target in zip(image.shape[:2], size, strict=True)
    ]
    grid = np.meshgrid(*coordinates, indexing="ij")
    samples = map_coordinates(image[..., 1].astype(float), grid, order=1, mode="nearest")
    expected = samples.reshape(size[0], sample_count, size[1], sample_count).mean((1, 3))
    # Each halving rounds to 8 bits.
    assert np.abs(resize_image(image, size)[..., 1] - expected).max() < 1.5


def test_every_column_contributes_at_the_smallest_size():
    for column in range(600, 640):
        image = np.zeros((375, 1242, 3), np.uint8)
        image[:, column] = 255
        assert resize_image(image, (32, 96)).max() > 5
