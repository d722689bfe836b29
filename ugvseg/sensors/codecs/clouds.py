"""Cloud decoders. Each converts its messages to PointCloud2, the only layout that later stages read and publish."""

from collections.abc import Sequence

from ugvseg.sensors.codecs.stream import StreamDecoder
from ugvseg.sensors.messages import RosMessage


class PointCloud2Decoder(StreamDecoder[RosMessage]):
    """Passes each message through. `FrameDecoder` reads its points later, unless the scan is dropped."""

    @staticmethod
    def accepts_message(message: RosMessage) -> bool:
        return hasattr(message, "point_step")

    def decode_message(self, message: RosMessage) -> Sequence[RosMessage]:
        return (message,)


CLOUD_DECODERS: list[type[StreamDecoder[RosMessage]]] = [PointCloud2Decoder]
"""In order of priority."""
