"""Set-valued point labels: the starter's classes, followed by the sets of classes that a data set does not separate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ugvseg.frame import Scan
from ugvseg.training.recipe import read_recipe

RECIPE = read_recipe(Path(__file__).parents[2] / "config/starter_recipe.yaml")
CLASSES = RECIPE.classes
LABEL_SETS = {
    "any ground": ("road", "sidewalk", "terrain"),
    "roadside": ("sidewalk", "terrain"),
    "greenery": ("vegetation", "terrain"),
    "man-made": ("building", "fence", "pole", "sign", "object"),
    "structure": ("building", "fence", "object"),
    "barrier": ("fence", "object"),
    "trunk": ("vegetation",),
    "large vehicle": ("vehicle",),
}
"""A label with one class is a rare subclass. Examples are balanced by label, so it is sampled more often."""
LABEL_NAMES = (*CLASSES.names, *LABEL_SETS)
SUBCLASS_IDS = {"trunk": (71,), "large vehicle": (13, 18, 20, 257, 258, 259), "object": (99,)}
"""SemanticKITTI's ids, which the simulator shares."""
ALLOWED_CLASSES = np.array([[entry.name in LABEL_SETS.get(name, (name,)) for entry in CLASSES] for name in LABEL_NAMES])
"""(labels, classes): the classes that each label may denote."""


@dataclass(frozen=True)
class LabelledScan:
    """A scan with z up and no invalid returns."""

    xyz: np.ndarray
    intensity: np.ndarray
    labels: np.ndarray
    """Indices into LABEL_NAMES."""

    def select_points(self, selection: np.ndarray) -> "LabelledScan":
        return LabelledScan(self.xyz[selection], self.intensity[selection], self.labels[selection])

    def to_scan(self) -> Scan:
        return Scan(np.ascontiguousarray(self.xyz, np.float32), intensity=self.intensity.astype(np.float32))


def get_label(name: str) -> int:
    return LABEL_NAMES.index(name)


def match_labels(labels: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Return the mask of the `labels` that have one of `names`."""
    return np.isin(LABEL_NAMES, names)[labels]


def map_ids_to_labels(ids: np.ndarray, ids_by_name: Mapping[str, Sequence[int]]) -> np.ndarray:
    """An id that is listed under several names gets the last."""
    labels_by_id = np.zeros(1 << 16, np.uint8)
    for name, class_ids in ids_by_name.items():
        labels_by_id[list(class_ids)] = get_label(name)
    return labels_by_id[ids]
