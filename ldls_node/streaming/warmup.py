"""Compiling and loading the code that decodes and serializes messages, before the first real scan arrives."""

from ldls_node.pipeline import FrameSettings, Segmenter
from ldls_node.settings import MIN_SETTINGS
from ldls_node.streaming.outputs import FrameOutputs
from ldls_node.timing import FrameTiming
from ldls_node.warmup import create_synthetic_frames
from ugvseg.frame import Frame
from ugvseg.logs.encoding import encode_frames
from ugvseg.sensors import kernels
from ugvseg.sensors import messages as ros
from ugvseg.sensors.assembler import FrameAssembler
from ugvseg.sensors.config import CameraConfig, SensorConfig
from ugvseg.sensors.decoding import DecodedFrame


class _NullSink:
    def has_subscribers(self, topic: str) -> bool:
        return True

    def publish_message(self, topic: str, message: bytes) -> None:
        pass

    def get_time_ns(self) -> int:
        return 0


def warm_up_messages(segmenter: Segmenter) -> None:
    kernels.compile_kernels()
    frame = create_synthetic_frames(with_camera=True)[0]
    decoded = _encode_and_decode(Frame(frame.scan, frame.views))
    outputs = FrameOutputs(segmenter, _NullSink())
    scan_only_frame = Frame(decoded.frame.scan)
    for surround in (False, True) if segmenter.model.lidar else (False,):
        result = segmenter.process_frame(scan_only_frame, FrameSettings(MIN_SETTINGS, surround)).raise_on_error()
        outputs.publish_results(decoded, result)
    outputs.publish_timing(decoded, FrameTiming(MIN_SETTINGS, result.times, 0, 0, 0, 0, 0))
    outputs.publish_visualizations(decoded, result.segmentation)
    segmenter.forget()


def _encode_and_decode(frame: Frame) -> DecodedFrame:
    (view,) = frame.views
    messages = {message.type: ros.deserialize_message(message.data, message.type) for message in encode_frames([frame])}
    assembler = FrameAssembler(SensorConfig((CameraConfig(view.name),)))
    assembler.add_transforms(messages[ros.TF], static=True)
    assembler.add_camera_info(view.name, messages[ros.CAMERA_INFO])
    assembler.add_image(view.name, messages[ros.IMAGE], 0)
    assembler.add_cloud(messages[ros.CLOUD], 0)
    return assembler.decode_frame(assembler.pop_all_scans()[0])
