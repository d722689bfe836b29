"""The base of versioned file schemas, and the stored form of a class table, which several files contain.

A schema describes a released file format, so it does not change when a run-time class does. To store a new field,
add it with a default that keeps the meaning of existing files. Any other change needs a new version.
"""

from collections.abc import Sequence
from typing import Annotated, get_args

from pydantic import AfterValidator, Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from ugvseg import __version__
from ugvseg.classes import Byte, ClassTable, SemanticClass
from ugvseg.files import Record


class VersionedSchema(Record):
    """The top level of a stored file. A subclass declares `version: Literal[N] = N`."""

    @model_validator(mode="before")
    @classmethod
    def _reject_newer_version(cls, values: object) -> object:
        """Run before field validation, which would report the keys of a newer version as misspelt."""
        version = values.get("version") if isinstance(values, dict) else None
        supported_version = max(get_args(cls.model_fields["version"].annotation))
        if isinstance(version, int) and version > supported_version:
            raise ValueError(
                f"the file has format version {version}, but ugvseg {__version__} supports up to "
                f"version {supported_version}; upgrade ugvseg"
            )
        return values


class SemanticClassV1(Record):
    name: str = Field(min_length=1)
    colour: tuple[Byte, Byte, Byte]
    drivable: bool = False
    has_points: bool = True
    ground: bool = False

    @model_serializer(mode="wrap")
    def _omit_default_ground(self, serialize: SerializerFunctionWrapHandler) -> dict[str, object]:
        """Write `ground` only if it is true, so that releases without the key can read the file."""
        return {key: value for key, value in serialize(self).items() if key != "ground" or value}


def decode_classes(stored_classes: Sequence[SemanticClassV1]) -> ClassTable:
    return ClassTable(
        tuple(
            SemanticClass(
                name=stored.name,
                colour=stored.colour,
                drivable=stored.drivable,
                has_points=stored.has_points,
                ground=stored.ground,
            )
            for stored in stored_classes
        )
    )


def encode_classes(classes: ClassTable) -> tuple[SemanticClassV1, ...]:
    return tuple(
        SemanticClassV1(
            name=entry.name,
            colour=entry.colour,
            drivable=entry.drivable,
            has_points=entry.has_points,
            ground=entry.ground,
        )
        for entry in classes
    )


def _validate_class_table(stored_classes: tuple[SemanticClassV1, ...]) -> tuple[SemanticClassV1, ...]:
    """Apply the constraints of `ClassTable` during parsing, so that an error names the file and the key."""
    decode_classes(stored_classes)
    return stored_classes


ClassTableV1 = Annotated[tuple[SemanticClassV1, ...], AfterValidator(_validate_class_table)]
