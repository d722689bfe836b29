"""Recorded drives: ROS 2 and ROS 1 bags, KITTI raw drives and (Semantic)KITTI sequences."""

from ugvseg.log_options import LogOptions
from ugvseg.logs.factory import open_log
from ugvseg.logs.kitti_writing import write_kitti
from ugvseg.logs.log import Log, sample_frames
from ugvseg.logs.writing import LabelledBag, write_bag, write_messages
from ugvseg.sensors.messages import Message

__all__ = [
    "LabelledBag",
    "Log",
    "LogOptions",
    "Message",
    "open_log",
    "sample_frames",
    "write_bag",
    "write_kitti",
    "write_messages",
]
