"""The parameters of `scheduler_node`. These definitions yield their declaration, validation and documentation."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from scheduler_node.control.objective import DEFAULT_TARGET_MS, MAX_TARGET_MS, MIN_TARGET_MS, Objective, parse_pin
from ugvseg.errors import UgvsegError
from ugvseg.files import Record
from ugvseg.ros.parameter_groups import NAME_PLACEHOLDER, ParameterGroup

DEFAULT_FLOOR_SENTINEL = -1.0
"""The value of `min_accuracy` that selects the default floor, since a ROS parameter cannot be None."""


class NodeParameters(Record):
    """The curves and the controlled node."""

    curve: str = Field("", description="A curve file from `ugvseg profile`; empty selects the bundled curve")
    surround_curve: str = Field("", description="A second curve file, from `ugvseg profile --surround`")
    ldls_node: str = Field(
        "ldls_node", pattern=r"^(/?[A-Za-z_]\w*)(/[A-Za-z_]\w*)*$", description="The name of the controlled node"
    )


class Task(Record):
    """A named objective, which the parameter `task` selects."""

    target_latency_ms: float = Field(strict=True, description="Becomes the latency target when this task is selected")
    classes: tuple[str, ...] = Field(
        default=(), description="The classes whose accuracy is maximized; empty for all classes"
    )


class DynamicParameters(Record):
    """The parameters that can change at run time."""

    target_latency_ms: float = Field(
        DEFAULT_TARGET_MS, ge=MIN_TARGET_MS, le=MAX_TARGET_MS, strict=True, description="The latency target of a frame"
    )
    task: str = Field("", description="The name of one of `tasks`; empty weights all classes equally")
    min_accuracy: float = Field(
        DEFAULT_FLOOR_SENTINEL,
        strict=True,
        description="The accuracy floor, in the curve's unit; -1 selects the default floor, and 0 disables it",
    )
    pin: str = Field("", description="Settings to hold constant, such as 'image_ratio=0.5 num_knn=10'")

    def build_objective(self, tasks: Mapping[str, Task]) -> Objective:
        min_accuracy = None if self.min_accuracy == DEFAULT_FLOOR_SENTINEL else self.min_accuracy
        return Objective(self.target_latency_ms, tasks[self.task].classes, min_accuracy, parse_pin(self.pin))


DYNAMIC_GROUP = ParameterGroup(DynamicParameters, is_dynamic=True)
NODE_GROUP = ParameterGroup(NodeParameters)
TASK_GROUP = ParameterGroup(Task, prefix=f"tasks.{NAME_PLACEHOLDER}.")
PARAMETER_GROUPS: tuple[ParameterGroup[Any], ...] = (DYNAMIC_GROUP, NODE_GROUP, TASK_GROUP)


def parse_task_names(overrides: Mapping[str, object]) -> list[str]:
    """Return each NAME of the start-up values `tasks.NAME.*`."""
    return sorted({name.split(".")[1] for name in overrides if name.startswith("tasks.")})


def add_task_target(
    tasks: Mapping[str, Task], current: DynamicParameters, changes: Mapping[str, object]
) -> Mapping[str, object]:
    """If `changes` selects another task and sets no target_latency_ms, add that task's target."""
    task_name = changes.get("task", current.task)
    if task_name == current.task or not isinstance(task_name, str):  # The group's validation rejects other types.
        return changes
    if task_name not in tasks:
        raise UgvsegError(f"there is no task {task_name!r}; `tasks` has {', '.join(map(repr, tasks))}")
    return {"target_latency_ms": tasks[task_name].target_latency_ms, **changes}
