"""Frozen dataclasses of numbers with closed ranges. `ugvseg --help` imports this, so it must not import pydantic."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cache
from typing import Any, TypeVar

from ugvseg.errors import UgvsegError

BoundedT = TypeVar("BoundedT", bound="BoundedValues")


def define_field(default: float, low: float, high: float, description: str) -> Any:
    """Define a `BoundedValues` field with the closed range from `low` to `high`. Annotate it as `int` or `float`."""
    return field(default=default, metadata={"low": low, "high": high, "description": description})


@dataclass(frozen=True)
class BoundedField:
    """The definition of one field of a `BoundedValues`."""

    name: str
    is_integer: bool
    default: float
    low: float
    high: float
    description: str

    def parse_value(self, value: Any) -> float:
        """Convert a number or its text to the field's type. Raise `UgvsegError` if it is out of range."""
        try:
            number = math.nan if isinstance(value, bool) else float(value)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        is_in_range = self.low <= number <= self.high
        has_valid_type = number.is_integer() or not self.is_integer
        if not (is_in_range and has_valid_type):
            type_name = "an integer" if self.is_integer else "a number"
            raise UgvsegError(f"{self.name} must be {type_name} from {self.low:g} to {self.high:g}, not {value!r}")
        return int(number) if self.is_integer else number


@dataclass(frozen=True)
class BoundedValues:
    """Base class whose constructor validates every field against its range and converts it to its type."""

    def __post_init__(self) -> None:
        for definition in self.describe_fields():
            object.__setattr__(self, definition.name, definition.parse_value(getattr(self, definition.name)))

    @classmethod
    @cache  # The profiler constructs thousands of settings.
    def describe_fields(cls) -> tuple[BoundedField, ...]:
        return tuple(
            BoundedField(entry.name, entry.type is int, getattr(cls, entry.name), **entry.metadata)
            for entry in fields(cls)
        )

    def replace_values(self: BoundedT, changes: Mapping[str, object]) -> BoundedT:
        """Return a copy with `changes`, whose values may be numbers or text."""
        names = [definition.name for definition in self.describe_fields()]
        unknown_names = [name for name in changes if name not in names]
        if unknown_names:
            raise UgvsegError(f"there is no setting {unknown_names[0]!r}; choose from {', '.join(names)}")
        return replace(self, **changes)
