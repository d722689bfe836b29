"""`classes.yaml`: the user's custom classes. The user edits this file too, so updates preserve its comments."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from PIL import ImageColor
from pydantic import Field, StringConstraints, field_validator
from ruamel.yaml import YAML

from dial_node.project.directory import Project
from ugvseg.classes import Byte
from ugvseg.files import Record, read_yaml, validate_record, write_atomically
from ugvseg.schemas import VersionedSchema

_CLASSES_FILE = "classes.yaml"


class CustomClassV1(Record):
    """A new class, or an override of the model's class with the same name."""

    name: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]
    colour: tuple[Byte, Byte, Byte] | None = None
    drivable: bool | None = None
    ground: bool | None = None
    """If omitted, a new class is a ground class when most of its labelled points are on the ground."""

    @field_validator("colour", mode="before")
    @classmethod
    def _parse_colour(cls, value: object) -> object:
        return ImageColor.getrgb(value)[:3] if isinstance(value, str) else value

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if not name.isprintable() or "  " in name:
            raise ValueError("a name in labels.xml cannot contain control characters or double spaces")
        if is_unlabelled(name):
            raise ValueError("this name is reserved for points with no class")
        return name


class CustomClassesV1(VersionedSchema):
    """`classes.yaml`."""

    version: Literal[1] = 1
    classes: tuple[CustomClassV1, ...] = Field(default=(), max_length=200)

    @field_validator("classes", mode="before")
    @classmethod
    def _accept_null(cls, value: object) -> object:
        return () if value is None else value


def is_unlabelled(class_name: str) -> bool:
    return class_name.casefold() in ("unlabelled", "unlabeled")


def read_custom_classes(project: Project) -> tuple[CustomClassV1, ...]:
    path = project.directory / _CLASSES_FILE
    return read_yaml(CustomClassesV1, path).classes if path.exists() else ()


def update_custom_classes(project: Project, new_entries: Sequence[Mapping[str, object]]) -> None:
    """Append each entry, or merge it into the stored entry with the same name. The caller must hold the lock.

    An entry has the keys of `CustomClassV1` and is stored unparsed, so that a colour name stays a name.
    """
    path = project.directory / _CLASSES_FILE
    stored_classes = read_custom_classes(project)
    yaml = YAML()
    document: Any = yaml.load(path.read_bytes()) if path.exists() else {"version": 1}
    entries = document.get("classes") or []
    document["classes"] = entries
    entries_by_name = {stored.name.casefold(): entry for stored, entry in zip(stored_classes, entries, strict=True)}
    for new_entry in new_entries:
        name = str(new_entry["name"]).casefold()
        if name not in entries_by_name:
            entries_by_name[name] = {}
            entries.append(entries_by_name[name])
        if "ground" in new_entry:
            entries_by_name[name].pop("drivable", None)
        entries_by_name[name].update(new_entry)
    validate_record(CustomClassesV1, document, path)
    with write_atomically(path) as temporary_path:
        yaml.dump(document, temporary_path)
