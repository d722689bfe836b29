"""Selection of the frames to adapt to. Their number is bounded, so the run time is independent of the logs' size."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from ugvseg.errors import UgvsegError
from ugvseg.frame import Frame, View
from ugvseg.geometry.ground import find_up_direction
from ugvseg.logs.log import Log, sample_frames
from ugvseg.networks.camera.focal_scale import compute_scaled_size
from ugvseg.networks.camera.images import resize_image
from ugvseg.networks.card import Card
from ugvseg.progress import Progress, ignore_progress

logger = logging.getLogger(__name__)

HOLDOUT_PERIOD = 8
"""One frame in this many is held out."""
OVERSAMPLING_FACTOR = 4
"""If fewer than half of the sampled frames have a usable image, this many times as many are sampled."""


@dataclass(frozen=True)
class SiteFrames:
    """Frames without ground truth or external labels, whose images have the size at which the network sees them."""

    training: Sequence[Frame]
    held_out: Sequence[Frame]
    """Empty if there is only one frame."""

    @property
    def evaluation(self) -> Sequence[Frame]:
        return self.held_out or self.training

    @property
    def training_image_count(self) -> int:
        return sum(len(frame.views) for frame in self.training)


def select_site_frames(
    logs: Sequence[Log], card: Card, max_image_count: int, progress: Progress = ignore_progress
) -> SiteFrames:
    """Sample up to `max_image_count` images, evenly over the logs' duration first and over their cameras second."""
    scan_count = sum(map(len, logs))
    frame_count = min(max_image_count, scan_count)
    max_view_count = max_image_count // max(1, frame_count)
    frames = list(_read_usable_frames(logs, frame_count, max_view_count, card, progress))
    if 2 * len(frames) < frame_count < scan_count:
        oversampled_count = min(OVERSAMPLING_FACTOR * frame_count, scan_count)
        frames = _subsample_frames(
            [*_read_usable_frames(logs, oversampled_count, max_view_count, card, progress)] or frames, frame_count
        )
    if not frames:
        raise UgvsegError(
            f"{', '.join(str(log.path) for log in logs)}: none of the sampled scans has a usable camera image, and the "
            "teacher labels only images; they are missing, too dark, too bright or not synchronized with the scans. "
            "Run `ugvseg check` on the log to find which"
        )
    if len(frames) == 1:
        logger.warning("Only one frame has a usable image, so none is held out: the report shows the training frame")
        return SiteFrames(frames, ())
    held_out_indices = range(min(HOLDOUT_PERIOD, len(frames)) // 2, len(frames), HOLDOUT_PERIOD)
    training_frames = [frame for index, frame in enumerate(frames) if index not in held_out_indices]
    return SiteFrames(training_frames, [frames[index] for index in held_out_indices])


def prepare_frame(frame: Frame, views: Sequence[View], card: Card) -> Frame:
    """Return the frame without any labels, and with only `views`, downscaled to the card's focal length."""
    return replace(remove_views(frame), views=tuple(_downscale_view(view, card) for view in views))


def remove_views(frame: Frame) -> Frame:
    """Return the scan alone. It retains the up direction, which is otherwise derived from the cameras."""
    return Frame(replace(frame.scan, up=tuple(find_up_direction(frame).tolist())), name=frame.name)


def _read_usable_frames(
    logs: Sequence[Log], frame_count: int, max_view_count: int, card: Card, progress: Progress
) -> Iterator[Frame]:
    rng = np.random.default_rng(0)
    camera_use_counts: dict[str, int] = {}
    frames = sample_frames(logs, frame_count)
    for _, frame in zip(progress(range(frame_count), "Reading frames"), frames, strict=False):
        if not frame.views:
            continue
        # Ties are broken randomly: a fixed rotation could give every held-out frame the same camera.
        ranked_views = sorted(frame.views, key=lambda view: camera_use_counts.get(view.name, 0) + rng.random())
        views = ranked_views[:max_view_count]
        for view in views:
            camera_use_counts[view.name] = camera_use_counts.get(view.name, 0) + 1
        yield prepare_frame(frame, views, card)


def _subsample_frames(frames: Sequence[Frame], max_count: int) -> list[Frame]:
    indices = np.linspace(0, len(frames) - 1, min(max_count, len(frames))).round().astype(int)
    return [frames[index] for index in indices]


def _downscale_view(view: View, card: Card) -> View:
    """Resize the image to the card's focal length, as inference does, and adjust the intrinsics to match."""
    camera = view.camera
    width, height = compute_scaled_size(camera, card)
    if (width, height) == (camera.width, camera.height):
        return view
    scale_x = width / camera.width
    scale_y = height / camera.height
    scaled_camera = replace(
        camera,
        width=width,
        height=height,
        fx=scale_x * camera.fx,
        fy=scale_y * camera.fy,
        cx=scale_x * (camera.cx + 0.5) - 0.5,
        cy=scale_y * (camera.cy + 0.5) - 0.5,
    )
    body_mask = view.body_mask
    if body_mask is not None:
        body_mask = cv2.resize(body_mask.astype(np.float32), (width, height), interpolation=cv2.INTER_AREA) > 0
    return replace(view, rgb=resize_image(view.rgb, (height, width)), camera=scaled_camera, body_mask=body_mask)
