"""Sources of unary scores that the host computes from a frame. Both backends add them to the cameras' scores.

To add a source, write a function with the signature of `score_external_labels` and list it in `HOST_SOURCES`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ugvseg.classes import ClassTable
from ugvseg.errors import UgvsegError
from ugvseg.frame import Frame


@dataclass(frozen=True)
class ScoreTable:
    """Unary scores by table lookup, so that the points of one voxel or one class need only one row."""

    point_rows: NDArray[np.int32]
    """(N,), each point's row of `scores`, or -1 for none."""
    scores: NDArray[np.float32]
    """(rows, classes), in the order of the model's classes. An unoccluded camera pixel's scores sum to 1."""
    is_observation: bool = True
    """False for scores inferred from geometry or earlier frames, which neither confirm nor contradict a hazard."""

    def check_shape(self, point_count: int, class_count: int) -> None:
        """Raise if a kernel would read out of bounds."""
        if self.point_rows.shape != (point_count,):
            raise UgvsegError(f"unary scores cover {self.point_rows.shape} points, but the scan has {point_count}")
        if self.scores.shape[1:] != (class_count,):
            raise UgvsegError(f"unary scores have shape {self.scores.shape}, but the model has {class_count} classes")
        max_row = self.point_rows.max(initial=-1)
        if max_row >= len(self.scores):
            raise UgvsegError(f"unary scores refer to row {max_row}, but their table has {len(self.scores)} rows")


def score_external_labels(frame: Frame, classes: ClassTable) -> ScoreTable | None:
    """One-hot scores for the labels in `frame.inflow` that name a class which a point can have."""
    if frame.inflow is None:
        return None
    class_names = [entry.name for entry in classes if entry.has_points]
    point_labels = set(map(classes.get_label, class_names))
    ids_by_name = {
        name: ids for name, ids in frame.inflow.ids_by_name.items() if classes.get_label(name) in point_labels
    }
    if not ids_by_name:
        raise UgvsegError(
            f"none of the cloud's label names ({', '.join(frame.inflow.ids_by_name)}) is a class of the model "
            f"({', '.join(class_names)}); rename them in the file of label names"
        )
    labels = classes.map_ids_to_labels(frame.inflow.ids, ids_by_name)
    return ScoreTable(labels.astype(np.int32) - 1, np.eye(len(classes), dtype=np.float32))


HOST_SOURCES = (score_external_labels,)


def compute_score_tables(
    frame: Frame, classes: ClassTable, extra_tables: Sequence[ScoreTable] = ()
) -> list[ScoreTable]:
    """Each source's table, in the kernels' memory layout, with zero scores for the classes that no point can have."""
    class_has_points = np.array([entry.has_points for entry in classes])
    tables = []
    for table in (*(source(frame, classes) for source in HOST_SOURCES), *extra_tables):
        if table is None:
            continue
        table.check_shape(len(frame.scan.xyz), len(classes))
        point_rows = np.ascontiguousarray(table.point_rows, np.int32)
        scores = np.ascontiguousarray(table.scores * class_has_points, np.float32)
        tables.append(ScoreTable(point_rows, scores, table.is_observation))
    return tables
