"""The parameters of `dial_node`. These definitions yield their declaration, validation and documentation."""

from typing import Any

from pydantic import Field

from dial_node.request import Request
from ugvseg.files import Record
from ugvseg.log_parameters import create_log_parameters_type
from ugvseg.ros.parameter_groups import ParameterGroup


class DisplayParameters(Record):
    """What the node publishes for RViz."""

    show_map: str = Field("", description="The name of the map to publish; empty selects the best disc's map")


REQUEST_GROUP = ParameterGroup(Request)
# `poses` belongs to the request, where it is a pattern that gives each log its own file.
LOG_GROUP = ParameterGroup(create_log_parameters_type(exclude={"poses"}))
DISPLAY_GROUP = ParameterGroup(DisplayParameters)
PARAMETER_GROUPS: tuple[ParameterGroup[Any], ...] = (REQUEST_GROUP, LOG_GROUP, DISPLAY_GROUP)
