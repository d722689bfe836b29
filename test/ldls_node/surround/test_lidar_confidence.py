import numpy as np
from scipy.special import expit

from ldls_node.result import Source
from ldls_node.surround.voxels import calibrate_lidar_confidence


def test_only_the_lidar_networks_confidence_is_recalibrated():
    sources = np.uint8([Source.LIDAR] * 4 + [Source.CAMERA, Source.MEMORY])
    confidence = np.float32([0, expit(0), expit(2), 1, 0.6, 0.6])
    calibrate_lidar_confidence(sources, confidence)
    np.testing.assert_allclose(confidence, [0, expit(-1), expit(3), 1, 0.6, 0.6], rtol=1e-5)
