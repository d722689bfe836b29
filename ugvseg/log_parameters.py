"""The options of a LOG as a record of ROS parameters, generated from `LogOptions`."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, create_model

from ugvseg.files import Record, expand_user_path
from ugvseg.log_options import OPTION_DECLARATIONS, LogOptions, parse_log_options


def _wrap_string_in_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


_Strings = Annotated[tuple[Annotated[str, Field(min_length=1)], ...], BeforeValidator(_wrap_string_in_list)]


class LogParameters(Record):
    """The base of the generated record. A ROS parameter cannot be None, so an empty value selects the default."""

    def to_log_options(self) -> LogOptions:
        values = {}
        for name, declaration in OPTION_DECLARATIONS.items():
            value = getattr(self, declaration.parameter_name or name, None)
            values[name] = expand_user_path(value) if value and declaration.value_type is Path else value
        return parse_log_options(values)


def create_log_parameters_type(exclude: Collection[str] = ()) -> type[LogParameters]:
    """Create a record with one field per option, except the `LogOptions` fields in `exclude`."""
    definitions: dict[str, Any] = {}
    for name, declaration in OPTION_DECLARATIONS.items():
        if name in exclude:
            continue
        default = getattr(LogOptions(), name)
        annotation: object = declaration.value_type
        if declaration.repeatable:
            annotation = _Strings
            default = ()
        elif default is None:
            annotation = str
            default = ""
        description = declaration.description.removesuffix(".")
        definitions[declaration.parameter_name or name] = (annotation, Field(default, description=description))
    return create_model("LogParameters", __base__=LogParameters, **definitions)
