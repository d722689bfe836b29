"""A project's class table: the model's classes, those in `classes.yaml`, and those that labellers added and used."""

import colorsys
import zlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from dial_node.project.annotation_store import Export, lock_annotations, read_exports
from dial_node.project.class_store import CustomClassV1, read_custom_classes, update_custom_classes
from dial_node.project.directory import Project
from ugvseg.classes import ClassTable, SemanticClass
from ugvseg.errors import UgvsegError
from ugvseg.files import validate_record
from ugvseg.networks.model import Model

_CLASS_SYNTAX = "NAME[,COLOUR][,drivable|ground]"


def build_class_table(project: Project, model: Model) -> ClassTable:
    """The model's classes retain their labels, and the other classes are appended."""
    exports = read_exports(project)
    classes_by_name = {entry.name.casefold(): entry for entry in model.classes}
    for entry in _list_reviewed_classes(exports):
        current = classes_by_name.setdefault(entry.name.casefold(), entry)
        if current.drivable and not entry.drivable:
            # A later model may define a drivable class with the name of one that was labelled as not drivable.
            classes_by_name[entry.name.casefold()] = current.model_copy(update={"drivable": False, "ground": True})

    resolved_count = count_resolved_classes(project, model)
    for name in _find_ground_class_names(exports):
        is_resolved = 0 < model.classes.get_label(name) <= resolved_count
        if name in classes_by_name and not is_resolved:
            classes_by_name[name] = classes_by_name[name].model_copy(update={"ground": True})

    for custom_class in read_custom_classes(project):
        name = custom_class.name.casefold()
        if name not in classes_by_name:
            classes_by_name[name] = SemanticClass(name=custom_class.name, colour=_generate_colour(custom_class.name))
        classes_by_name[name] = _apply_overrides(classes_by_name[name], custom_class)
    return validate_record(ClassTable, list(classes_by_name.values()), f"the classes of {project.directory}")


def count_resolved_classes(project: Project, model: Model) -> int:
    """Return the number of the model's leading classes whose `ground` flag is known.

    A class from `classes.yaml` can be added to a model before any point has its label. Its flag is then unresolved.
    """
    custom_labels = (model.classes.get_label(custom_class.name) for custom_class in read_custom_classes(project))
    on_ground = model.classes.on_ground
    non_ground_indices = [label - 1 for label in custom_labels if label and not on_ground[label]]
    return min(non_ground_indices, default=len(model.classes))


def add_classes(project_directory: Path, definitions: Sequence[str]) -> None:
    """Add each NAME[,COLOUR][,drivable|ground] to `classes.yaml`."""
    entries = [_parse_class_definition(definition) for definition in definitions]
    with lock_annotations(project_directory) as project:
        update_custom_classes(project, entries)


def _list_reviewed_classes(exports: Sequence[Export]) -> list[SemanticClass]:
    """Return the classes with a changed or confirmed point, once per export."""
    records = [export.latest_import for export in exports if export.latest_import]
    return [
        entry
        for record in records
        for entry in record.classes
        if entry.name in record.label_counts.reviewed_class_names
    ]


def _find_ground_class_names(exports: Sequence[Export]) -> list[str]:
    """Return the case-folded names of the classes with a majority of their labelled points on the ground."""
    ground_votes = Counter[str]()
    for export in exports:
        if summary := export.read_propagation_summary():
            ground_votes.update({name.casefold(): votes for name, votes in summary.ground_votes.items()})
    return [name for name, votes in ground_votes.items() if votes > 0]


def _apply_overrides(entry: SemanticClass, custom_class: CustomClassV1) -> SemanticClass:
    """`ground: true` without `drivable` means non-drivable ground, even if the class was drivable."""
    drivable = custom_class.drivable
    if drivable is None and custom_class.ground:
        drivable = False
    overrides = {"colour": custom_class.colour, "drivable": drivable, "ground": custom_class.ground}
    return entry.model_copy(update={field: value for field, value in overrides.items() if value is not None})


def _parse_class_definition(definition: str) -> dict[str, object]:
    name, *attributes = (part.strip() for part in definition.split(","))
    flags = {attribute.casefold(): True for attribute in attributes if attribute.casefold() in ("drivable", "ground")}
    colours = [attribute for attribute in attributes if attribute.casefold() not in flags]
    if len(colours) > 1:
        raise UgvsegError(f"expected a class as {_CLASS_SYNTAX}, such as mud,#8b5a2b,drivable; got {definition!r}")
    entry: dict[str, object] = {"name": name}
    if colours:
        entry["colour"] = colours[0]
    entry.update(flags)
    validate_record(CustomClassV1, entry, f"the class {definition!r} (expected {_CLASS_SYNTAX})")
    return entry


def _generate_colour(class_name: str) -> tuple[int, int, int]:
    red, green, blue = colorsys.hsv_to_rgb(zlib.crc32(class_name.encode()) / 2**32, 0.8, 230)
    return round(red), round(green), round(blue)
