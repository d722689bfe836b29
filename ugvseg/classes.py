"""Class tables. Label 0 is `unlabelled`; the class at index i of a table has label i + 1."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, Field, RootModel, model_validator

from ugvseg.files import Record

UNLABELLED = 0
UNLABELLED_COLOUR = (60, 60, 60)
MAX_CLASSES = 255
Byte = Annotated[int, Field(ge=0, le=255)]
_SENTINEL_ID = 1 << 62
"""Greater than every dataset id, so that a binary search always returns a valid index."""


class SemanticClass(Record):
    """One output channel of a network. `ugvseg.schemas` defines its stored form."""

    name: str = Field(min_length=1)
    colour: tuple[Byte, Byte, Byte]
    drivable: bool = False
    """True for a ground surface on which the robot may drive."""
    has_points: bool = True
    """False for a class that no LiDAR point can have, such as sky."""
    ground: bool = False
    """True for a ground surface on which the robot may not drive, such as deep mud. `drivable` implies ground."""


class ClassTable(RootModel[tuple[SemanticClass, ...]]):
    """A model's classes, in the order of its output channels."""

    model_config = ConfigDict(frozen=True)

    @model_validator(mode="after")
    def _validate_classes(self) -> "ClassTable":
        if not 1 <= len(self) <= MAX_CLASSES:
            raise ValueError(f"expected 1 to {MAX_CLASSES} classes, got {len(self)}")
        names = [name.casefold() for name in self.names]
        duplicates = sorted({name for name in names if names.count(name) > 1})
        if duplicates:
            raise ValueError(f"class names must be unique and not 'unlabelled': {', '.join(duplicates)}")
        if not any(entry.has_points for entry in self):
            raise ValueError("`has_points` must be true for at least one class")
        return self

    def __iter__(self) -> Iterator[SemanticClass]:  # type: ignore[override]
        return iter(self.root)

    def __len__(self) -> int:
        return len(self.root)

    @property
    def names(self) -> tuple[str, ...]:
        """The class names, indexed by label."""
        return ("unlabelled", *(entry.name for entry in self))

    @property
    def colours(self) -> NDArray[np.uint8]:
        """The (classes + 1, 3) RGB colours, indexed by label."""
        return np.array([UNLABELLED_COLOUR, *(entry.colour for entry in self)], np.uint8)

    @property
    def drivable(self) -> NDArray[np.bool_]:
        """The mask of drivable classes, indexed by label. `unlabelled` is never drivable."""
        return np.array([False, *(entry.drivable for entry in self)])

    @property
    def flat_hazards(self) -> NDArray[np.bool_]:
        """By label, the ground classes that are not drivable, such as water."""
        return self.on_ground & ~self.drivable

    @property
    def on_ground(self) -> NDArray[np.bool_]:
        """The mask of ground surfaces, drivable or not, indexed by label."""
        return np.array([False, *(entry.drivable or entry.ground for entry in self)])

    def map_ids_to_labels(
        self, ids: NDArray[np.integer], ids_by_name: Mapping[str, Sequence[int]]
    ) -> NDArray[np.uint32]:
        """Map a dataset's class ids to this table's labels, by class name. Other ids map to `UNLABELLED`."""
        labels_by_id = {
            int(class_id): self.get_label(name) for name, class_ids in ids_by_name.items() for class_id in class_ids
        }
        sorted_ids, labels = np.array([*sorted(labels_by_id.items()), (_SENTINEL_ID, UNLABELLED)]).T
        indices = np.searchsorted(sorted_ids, ids)
        return np.where(sorted_ids[indices] == ids, labels[indices], UNLABELLED).astype(np.uint32)

    def get_label(self, name: str) -> int:
        """Return the label of the class `name`, ignoring case, or `UNLABELLED` if there is no such class."""
        casefolded_names = [class_name.casefold() for class_name in self.names]
        key = name.strip().casefold()
        return casefolded_names.index(key) if key in casefolded_names else UNLABELLED
