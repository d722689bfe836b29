"""The configuration with which `segment`, `evaluate` and `bench` label a log."""

from dataclasses import dataclass, replace
from pathlib import Path

from ldls_node.constants import Constants
from ldls_node.pipeline import FrameSettings, Segmenter
from ldls_node.result import Segmentation, StageTimes
from ldls_node.settings import Settings
from ugvseg.frame import Frame
from ugvseg.log_options import LogOptions
from ugvseg.logs import Log, open_log
from ugvseg.networks.model import load_model


@dataclass(frozen=True)
class LabellingMethod:
    settings: Settings
    constants: Constants
    lookup: bool
    """Use pixel lookup instead of diffusion."""
    surround: bool
    model_directory: Path | None
    device: str

    def open_log(self, path: Path, options: LogOptions) -> Log:
        return open_log(path, replace(options, surround=self.surround))

    def create_segmenter(self) -> Segmenter:
        return Segmenter(load_model(self.model_directory), self.device, self.constants, self.surround)

    def label_frame(self, segmenter: Segmenter, frame: Frame) -> Segmentation:
        """Compute only the labels."""
        return (
            segmenter.look_up_labels(frame, self.settings) if self.lookup else segmenter.segment(frame, self.settings)
        )

    def time_frame(self, segmenter: Segmenter, frame: Frame) -> StageTimes:
        """Time the labels and the obstacles, as the node computes them. Pixel lookup has no terrain stage."""
        if self.lookup:
            return segmenter.look_up_labels(frame, self.settings).times
        return segmenter.process_frame(frame, FrameSettings(self.settings, self.surround)).raise_on_error().times
