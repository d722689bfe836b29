"""Typed definitions of ROS parameters: their validation and documentation. This module does not import rclpy.

Each node lists its groups in `PARAMETER_GROUPS` of its `parameters` module. `ugvseg.ros.parameters` declares them.
"""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Generic, TypeVar

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from ugvseg.bounded import BoundedField, BoundedValues
from ugvseg.files import validate_record

RecordT = TypeVar("RecordT", bound=BaseModel)

NAME_PLACEHOLDER = "NAME"
"""In a group's prefix, the placeholder for a name that the user chooses, such as a camera's."""
_ROS_TYPE_NAMES = {"boolean": "bool", "integer": "integer", "number": "double", "string": "string"}


@dataclass(frozen=True)
class ValueRange:
    """The limits of a number. None is unlimited."""

    minimum: float | None = None
    maximum: float | None = None
    excludes_minimum: bool = False
    excludes_maximum: bool = False

    @property
    def closed_interval(self) -> tuple[float, float] | None:
        """Both limits, if both exist and are inclusive. A ROS descriptor can express no other range."""
        if self.minimum is None or self.maximum is None or self.excludes_minimum or self.excludes_maximum:
            return None
        return self.minimum, self.maximum

    def __str__(self) -> str:
        if self.closed_interval:
            return f"{self.minimum:.10g} to {self.maximum:.10g}"
        limits = []
        if self.minimum is not None:
            limits.append(f"{'>' if self.excludes_minimum else '>='} {self.minimum:.10g}")
        if self.maximum is not None:
            limits.append(f"{'<' if self.excludes_maximum else '<='} {self.maximum:.10g}")
        return " and ".join(limits)


@dataclass(frozen=True)
class ParameterDescription:
    """One parameter, for its ROS descriptor and for the reference."""

    name: str
    type_name: str
    """In ROS's terms, such as `double`, `string array` or `bool or string`."""
    default: object
    """A JSON value. None if the parameter is required, or is unset by default."""
    description: str
    is_dynamic: bool
    """False if the parameter is read-only once the node has started."""
    is_required: bool = False
    value_range: ValueRange = ValueRange()
    choices: tuple[str, ...] = ()
    """The valid values of an enumeration."""

    @property
    def constraints(self) -> str:
        """The choices or the range as text; empty if there are none."""
        return ", ".join(self.choices) or str(self.value_range)


@dataclass(frozen=True)
class ParameterGroup(Generic[RecordT]):
    """The fields of `record_type` as parameters, which are validated together.

    A field whose default is a `BoundedValues` is flattened: each of its own fields is a parameter.
    """

    record_type: type[RecordT]
    prefix: str = ""
    is_dynamic: bool = False

    def substitute_name(self, name: str) -> "ParameterGroup[RecordT]":
        """Return the group with `name` substituted for `NAME_PLACEHOLDER` in its prefix."""
        return replace(self, prefix=self.prefix.replace(NAME_PLACEHOLDER, name))

    def select_values(self, values: Mapping[str, object]) -> dict[str, object]:
        """Return the entries of `values`, which are keyed by parameter name, that belong to this group."""
        field_names = [name for name in self.record_type.model_fields if name not in self._bounded_defaults]
        field_names += [name for default in self._bounded_defaults.values() for name in asdict(default)]
        parameter_names = [self.prefix + name for name in field_names]
        return {name: values[name] for name in parameter_names if name in values}

    def parse_values(self, values: Mapping[str, object]) -> RecordT:
        """Validate this group's entries of `values`, and use defaults for missing ones. Raise `UgvsegError`."""
        group_values = self.select_values(values)
        field_values = {name.removeprefix(self.prefix): value for name, value in group_values.items()}
        for field_name, default in self._bounded_defaults.items():
            changes = {name: field_values.pop(name) for name in asdict(default) if name in field_values}
            field_values[field_name] = default.replace_values(changes)
        source = f"parameters {self.prefix}*" if self.prefix else "parameters"
        return validate_record(self.record_type, field_values, source)

    def serialize_values(self, record: RecordT) -> dict[str, object]:
        """Return the record's JSON values by parameter name. This is the inverse of `parse_values`."""
        field_values = record.model_dump(mode="json", exclude=set(self._bounded_defaults))
        for field_name in self._bounded_defaults:
            field_values |= asdict(getattr(record, field_name))
        return {self.prefix + name: value for name, value in field_values.items()}

    @property
    def _bounded_defaults(self) -> dict[str, BoundedValues]:
        model_fields = self.record_type.model_fields
        return {name: info.default for name, info in model_fields.items() if isinstance(info.default, BoundedValues)}


def describe_parameters(groups: Iterable[ParameterGroup[Any]]) -> list[ParameterDescription]:
    """Describe every parameter of `groups`, in the order of definition."""
    descriptions = []
    for group in groups:
        record_schema = group.record_type.model_json_schema(by_alias=False)
        for name, info in group.record_type.model_fields.items():
            if isinstance(info.default, BoundedValues):
                descriptions += [_describe_bounded_field(group, entry) for entry in info.default.describe_fields()]
            else:
                descriptions.append(_describe_record_field(group, name, info, record_schema))
    return descriptions


def _describe_bounded_field(group: ParameterGroup[Any], definition: BoundedField) -> ParameterDescription:
    return ParameterDescription(
        name=group.prefix + definition.name,
        type_name="integer" if definition.is_integer else "double",
        default=definition.default,
        description=definition.description,
        is_dynamic=group.is_dynamic,
        value_range=ValueRange(definition.low, definition.high),
    )


def _describe_record_field(
    group: ParameterGroup[Any], name: str, info: FieldInfo, record_schema: Mapping[str, Any]
) -> ParameterDescription:
    field_schema = record_schema["properties"][name]
    alternatives = [_resolve_reference(schema, record_schema) for schema in field_schema.get("anyOf", [field_schema])]
    alternatives = [schema for schema in alternatives if schema["type"] != "null"]
    return ParameterDescription(
        name=group.prefix + name,
        type_name=" or ".join(_get_type_name(schema) for schema in alternatives),
        default=field_schema.get("default"),
        description=info.description or "",
        is_dynamic=group.is_dynamic,
        is_required=info.is_required(),
        value_range=_get_value_range(alternatives[0]),
        choices=_list_choices(alternatives),
    )


def _resolve_reference(schema: Mapping[str, Any], record_schema: Mapping[str, Any]) -> Mapping[str, Any]:
    """The JSON schema of an `Enum` field is a reference into the record's definitions."""
    if "$ref" not in schema:
        return schema
    definition: Mapping[str, Any] = record_schema["$defs"][schema["$ref"].removeprefix("#/$defs/")]
    return definition


def _get_type_name(schema: Mapping[str, Any]) -> str:
    if schema["type"] == "array":
        return f"{_get_type_name(schema['items'])} array"
    return _ROS_TYPE_NAMES[schema["type"]]


def _get_value_range(schema: Mapping[str, Any]) -> ValueRange:
    return ValueRange(
        minimum=schema.get("minimum", schema.get("exclusiveMinimum")),
        maximum=schema.get("maximum", schema.get("exclusiveMaximum")),
        excludes_minimum="exclusiveMinimum" in schema,
        excludes_maximum="exclusiveMaximum" in schema,
    )


def _list_choices(alternatives: list[Mapping[str, Any]]) -> tuple[str, ...]:
    if not any("enum" in schema or "const" in schema for schema in alternatives):
        return ()
    choices: list[str] = []
    for schema in alternatives:
        if schema["type"] == "boolean":
            choices += ["true", "false"]
        elif "const" in schema:
            choices.append(str(schema["const"]))
        else:
            choices += map(str, schema.get("enum", ()))
    return tuple(choices)
