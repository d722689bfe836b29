"""Regenerate the README's image from the demo's drive: the camera's view, and the whole scan from above."""

from pathlib import Path

import numpy as np

from ldls_node.pipeline import Segmenter
from ugvseg.inspection.visualization import draw_overlay, draw_top_view, write_image
from ugvseg.networks.model import load_model
from ugvseg_cli.demo.runner import DRIVE
from ugvseg_cli.demo.sections import upscale_view

FRAMES = range(55, 70)
"""The last frame is drawn. The others fill the label cache."""

with Segmenter(load_model(), surround=True) as segmenter:
    for frame in map(DRIVE.frame, FRAMES):
        colours = segmenter.classes.colours[segmenter.segment(frame).labels]
camera_image = draw_overlay(upscale_view(frame.views[0]), frame.scan.xyz, colours)
top_image = draw_top_view(frame.scan.xyz, colours, range_m=22, size_px=len(camera_image))
write_image(Path(__file__).parents[1] / "docs" / "street.jpg", np.hstack([camera_image, top_image]))
