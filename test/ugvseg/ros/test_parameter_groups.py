"""Validation and documentation of parameter groups, without ROS."""

import subprocess
import sys
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Literal

import pytest
from pydantic import Field

from ugvseg.bounded import BoundedValues, define_field
from ugvseg.errors import UgvsegError
from ugvseg.files import Record
from ugvseg.ros.parameter_groups import ParameterGroup, describe_parameters


class Colour(str, Enum):
    red = "red"
    green = "green"


@dataclass(frozen=True)
class Limits(BoundedValues):
    retry_count: int = define_field(3, 1, 9, "Retries")


class Example(Record):
    path: Path = Field(description="Input file")
    limits: Limits = Limits()
    radius_m: float = Field(2.0, gt=0, le=10_000)
    disc_count: int | None = Field(None, ge=1)
    colour: Colour = Colour.red
    rectified: bool | Literal["auto"] = "auto"
    topics: tuple[str, ...] = ("image",)


GROUP = ParameterGroup(Example, prefix="items.NAME.")


def test_descriptions_give_type_default_and_constraints():
    descriptions = describe_parameters([GROUP])
    assert [(entry.name, entry.type_name, entry.default, entry.constraints) for entry in descriptions] == [
        ("items.NAME.path", "string", None, ""),
        ("items.NAME.retry_count", "integer", 3, "1 to 9"),
        ("items.NAME.radius_m", "double", 2.0, "> 0 and <= 10000"),
        ("items.NAME.disc_count", "integer", None, ">= 1"),
        ("items.NAME.colour", "string", "red", "red, green"),
        ("items.NAME.rectified", "bool or string", "auto", "true, false, auto"),
        ("items.NAME.topics", "string array", ["image"], ""),
    ]
    assert [entry.description for entry in descriptions[:2]] == ["Input file", "Retries"]
    assert [entry.name for entry in descriptions if entry.is_required] == ["items.NAME.path"]
    assert not any(entry.is_dynamic for entry in descriptions)


def test_only_prefixed_values_are_parsed_and_serialization_is_the_inverse():
    group = GROUP.substitute_name("front")
    record = group.parse_values({"items.front.path": "a.txt", "items.front.retry_count": "5", "radius_m": 7})
    assert record == Example(path=Path("a.txt"), limits=Limits(5))
    assert group.parse_values(group.serialize_values(record)) == record


def test_an_invalid_value_is_reported_with_its_prefix():
    with pytest.raises(UgvsegError, match=r"items\.front\.\*: radius_m: .*-1"):
        GROUP.substitute_name("front").parse_values({"items.front.path": "a.txt", "items.front.radius_m": -1})


def test_every_node_has_unique_documented_parameters_without_rclpy():
    script = """
import importlib, sys
sys.modules["rclpy"] = None
from ugvseg.ros.parameter_groups import describe_parameters
for node in ("ldls_node", "scheduler_node", "dial_node"):
    groups = importlib.import_module(f"{node}.parameters").PARAMETER_GROUPS
    descriptions = describe_parameters(groups)
    assert len({entry.name for entry in descriptions}) == len(descriptions), node
    assert all(entry.description for entry in descriptions), node
    assert sum(group.is_dynamic for group in groups) <= 1, node
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[3])
