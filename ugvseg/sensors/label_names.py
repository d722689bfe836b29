"""The class names of the ids in a label file or a cloud's label field."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

from pydantic import Field, RootModel, StringConstraints

from ugvseg.files import read_yaml

IdsByName = Mapping[str, Sequence[int]]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]

SEMANTIC_KITTI: IdsByName = {
    "road": (40, 44, 60),
    "sidewalk": (48,),
    "terrain": (72,),
    "vegetation": (70, 71),
    "building": (50,),
    "fence": (51,),
    "pole": (80,),
    "sign": (81,),
    "vehicle": (10, 13, 16, 18, 20, 252, 256, 257, 258, 259),
    "person": (30, 254),
    "cyclist": (11, 15, 31, 32, 253, 255),
}


class NamesById(RootModel[dict[Annotated[int, Field(ge=0, lt=1 << 32)], Name]]):
    """The content of a `classes.json`. Several ids may have the same name."""

    @classmethod
    def from_ids_by_name(cls, ids_by_name: IdsByName) -> "NamesById":
        return cls({int(class_id): name for name, ids in ids_by_name.items() for class_id in ids})

    @property
    def ids_by_name(self) -> IdsByName:
        ids_by_name: dict[str, list[int]] = {}
        for class_id, name in self.root.items():
            ids_by_name.setdefault(name, []).append(class_id)
        return {name: tuple(ids) for name, ids in ids_by_name.items()}


def read_label_names(path: Path) -> IdsByName:
    """Read a JSON or YAML file of `id: name`. The word `semantickitti` selects that dataset's ids."""
    return SEMANTIC_KITTI if str(path) == "semantickitti" else read_yaml(NamesById, path).ids_by_name
