"""Publishing a frame's results. A message is serialized only if its topic has subscribers."""

from dataclasses import replace
from typing import Protocol

from ldls_node.pipeline import FrameSettings, Segmenter
from ldls_node.result import FrameResult, Segmentation
from ldls_node.streaming import messages
from ldls_node.timing import FrameTiming
from ugvseg.sensors.decoding import DecodedFrame

POINTS = "~/points"
TIMING = "~/timing"
OBSTACLES = "~/obstacles"
COLOURED = "~/coloured"
OVERLAY = "~/overlay"
MASK = "~/semantic/mask"
CONFIDENCE = "~/semantic/confidence"
MASK_POINTS = "~/semantic/points"
SEMANTIC_TOPICS = (MASK, CONFIDENCE, MASK_POINTS)


class MessageSink(Protocol):
    """The destination of serialized messages."""

    def has_subscribers(self, topic: str) -> bool: ...

    def publish_message(self, topic: str, message: bytes) -> None: ...

    def get_time_ns(self) -> int:
        """The current time on the clock of the messages' stamps."""


class FrameOutputs:
    def __init__(self, segmenter: Segmenter, sink: MessageSink) -> None:
        self._segmenter = segmenter
        self._sink = sink

    def skip_unsubscribed_stages(self, frame_settings: FrameSettings) -> FrameSettings:
        needs_semantic_obstacles = frame_settings.surround and self._has_semantic_subscribers()
        return replace(frame_settings, obstacles=self._sink.has_subscribers(OBSTACLES) or needs_semantic_obstacles)

    def publish_results(self, decoded: DecodedFrame, result: FrameResult) -> None:
        """The outputs used for navigation, which count towards the latency."""
        header = decoded.cloud.header
        xyz = decoded.frame.scan.xyz
        labels = result.segmentation.labels
        if self._sink.has_subscribers(POINTS):
            self._sink.publish_message(POINTS, messages.serialize_labelled_cloud(decoded.cloud, result.segmentation))
        if result.obstacles is not None and self._sink.has_subscribers(OBSTACLES):
            message = messages.serialize_obstacles(header, xyz[result.obstacles], labels[result.obstacles])
            self._sink.publish_message(OBSTACLES, message)
        if self._has_semantic_subscribers():
            self._publish_semantic_layer(decoded, result)

    def publish_timing(self, decoded: DecodedFrame, timing: FrameTiming) -> None:
        if self._sink.has_subscribers(TIMING):
            hardware = self._segmenter.description
            message = messages.serialize_timing(decoded.cloud.header, timing, hardware, self._segmenter.fingerprints)
            self._sink.publish_message(TIMING, message)

    def publish_visualizations(self, decoded: DecodedFrame, segmentation: Segmentation) -> None:
        header = decoded.cloud.header
        frame = decoded.frame
        classes = self._segmenter.classes
        if self._sink.has_subscribers(COLOURED):
            colours = classes.colours[segmentation.labels]
            self._sink.publish_message(COLOURED, messages.serialize_coloured_cloud(header, frame.scan.xyz, colours))
        if self._sink.has_subscribers(OVERLAY) and frame.views:
            self._sink.publish_message(OVERLAY, messages.serialize_overlay(header, frame, segmentation, classes))

    def _has_semantic_subscribers(self) -> bool:
        return any(map(self._sink.has_subscribers, SEMANTIC_TOPICS))

    def _publish_semantic_layer(self, decoded: DecodedFrame, result: FrameResult) -> None:
        segmentation = result.segmentation
        if segmentation.source is not None:
            # With surround, an obstacle with a drivable label is omitted, or the costmap would treat it as drivable.
            if result.obstacles is None:
                return  # The subscriber appeared during this frame.
            is_omitted = result.obstacles & self._segmenter.drivable_labels[segmentation.labels]
            segmentation = replace(segmentation, labels=segmentation.labels * ~is_omitted)
        layer_messages = messages.serialize_semantic_messages(
            decoded.cloud.header, decoded.frame.scan.xyz, segmentation
        )
        for topic, message in zip(SEMANTIC_TOPICS, layer_messages, strict=True):
            self._sink.publish_message(topic, message)
