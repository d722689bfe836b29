import numpy as np
import pytest
from support.labelling_scene import add_round, write_scene_log

from dial_node.labelling import exporting
from dial_node.labelling.exporting import export_discs
from ldls_node.result import Segmentation, StageTimes


class TerrainSegmenter:
    """A stub that labels every point as terrain, so that every initial label is known."""

    def __init__(self, model, *_, **__):
        self.model = model
        self.is_closed = False

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.is_closed = True

    def forget(self):
        pass

    def segment(self, frame):
        point_count = len(frame.scan.xyz)
        labels = np.full(point_count, self.model.classes.get_label("terrain"), np.uint32)
        return Segmentation(labels, np.ones(point_count), StageTimes())


@pytest.fixture
def stub_segmenters(monkeypatch):
    """Make `export_discs` use `TerrainSegmenter`. The value is the list of instances that it has created."""
    instances = []

    def create_segmenter(*arguments, **options):
        instances.append(TerrainSegmenter(*arguments, **options))
        return instances[-1]

    monkeypatch.setattr(exporting, "Segmenter", create_segmenter)
    return instances


@pytest.fixture
def project_directory(tmp_path, stub_segmenters):
    return add_round(tmp_path / "project", [write_scene_log(tmp_path / "log")])


@pytest.fixture
def export_directory(project_directory):
    return export_discs(project_directory)[0].directory
