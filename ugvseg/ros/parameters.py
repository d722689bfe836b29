"""Declaration of parameter groups on a node. Every parameter is dynamically typed, so `1` is valid for `1.0`."""

from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, Generic

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor, SetParametersResult
from rclpy.node import Node
from rclpy.parameter import Parameter

from ugvseg.errors import UgvsegError
from ugvseg.ros.parameter_groups import ParameterDescription, ParameterGroup, RecordT, describe_parameters


def declare_read_only_group(node: Node, group: ParameterGroup[RecordT]) -> RecordT:
    """Validate the group's start-up values, declare them and return them."""
    assert not group.is_dynamic, "a dynamic group needs a DynamicParameterStore"
    record = group.parse_values(get_overrides(node))
    _declare_group(node, group, record)
    return record


class DynamicParameterStore(Generic[RecordT]):
    """Declares a dynamic group. A request to set its parameters is validated completely, then applied atomically.

    `values` is immutable and is replaced in one assignment, so a thread that reads it once gets all of a request or
    none of it. Humble has no post-set callback, so the request is applied in the on-set callback. A node must
    therefore have only one store: the callback of a second could reject a request that the first has applied.

    `derive_changes` maps the current values and the requested changes to the changes to apply, at start-up too.
    `validate_change` checks the new values against the node's state, after start-up only.
    Either rejects the request by raising `UgvsegError`. `on_change` is called once the values have been replaced.
    """

    def __init__(
        self,
        node: Node,
        group: ParameterGroup[RecordT],
        *,
        derive_changes: Callable[[RecordT, Mapping[str, object]], Mapping[str, object]] = lambda _, changes: changes,
        validate_change: Callable[[RecordT], object] = lambda _: None,
        on_change: Callable[[RecordT], object] = lambda _: None,
    ) -> None:
        assert group.is_dynamic, "a read-only group needs declare_read_only_group"
        self._node = node
        self._group = group
        self._derive_changes = derive_changes
        self._validate_change = validate_change
        self._on_change = on_change
        defaults = group.parse_values({})
        self.values = self._merge_changes(defaults, group.select_values(get_overrides(node)))
        _declare_group(node, group, self.values)
        node.add_on_set_parameters_callback(self._on_set_parameters)

    def _merge_changes(self, current_values: RecordT, changes: Mapping[str, object]) -> RecordT:
        derived_changes = self._derive_changes(current_values, changes)
        return self._group.parse_values({**self._group.serialize_values(current_values), **derived_changes})

    def _on_set_parameters(self, parameters: Sequence[Parameter]) -> SetParametersResult:
        changes = self._group.select_values({parameter.name: parameter.value for parameter in parameters})
        if not changes:
            return SetParametersResult(successful=True)
        try:
            new_values = self._merge_changes(self.values, changes)
            self._validate_change(new_values)
        except UgvsegError as error:
            return SetParametersResult(successful=False, reason=str(error))
        expected_node_values = self._group.serialize_values(self.values) | changes
        self.values = new_values
        self._on_change(new_values)
        # rclpy stores only the requested values, and parameters cannot be set inside this callback.
        if self._node.executor and self._group.serialize_values(new_values) != expected_node_values:
            self._node.executor.create_task(self._write_back_values)
        return SetParametersResult(successful=True)

    def _write_back_values(self) -> None:
        """Store derived and converted values in the node, so that `ros2 param get` returns the values in effect."""
        outdated_parameters = [
            Parameter(name, value=value)
            for name, value in self._group.serialize_values(self.values).items()
            if self._node.get_parameter(name).value != value
        ]
        if outdated_parameters:
            self._node.set_parameters_atomically(outdated_parameters)


def describe_unknown_overrides(node: Node) -> list[str]:
    """Return a message for each start-up value that has no declared parameter. ROS ignores such values silently."""
    declared_names = list(node.get_parameters_by_prefix(""))
    messages = []
    for name in get_overrides(node):
        if name in declared_names:
            continue
        similar_names = get_close_matches(name, declared_names, n=1)
        suggestion = f"; did you mean {similar_names[0]!r}?" if similar_names else ""
        messages.append(f"there is no parameter {name!r}{suggestion}")
    return messages


def get_overrides(node: Node) -> dict[str, Any]:
    """Return the start-up values from the command line and parameter files. rclpy has no public accessor for them."""
    return {name: parameter.value for name, parameter in node._parameter_overrides.items()}


def _declare_group(node: Node, group: ParameterGroup[RecordT], record: RecordT) -> None:
    values = group.serialize_values(record)
    for parameter in describe_parameters([group]):
        node.declare_parameter(
            parameter.name, values[parameter.name], _build_descriptor(parameter), ignore_override=True
        )


def _build_descriptor(parameter: ParameterDescription) -> ParameterDescriptor:
    descriptor = ParameterDescriptor(
        description=parameter.description, read_only=not parameter.is_dynamic, dynamic_typing=True
    )
    interval = parameter.value_range.closed_interval
    if interval is None:
        descriptor.additional_constraints = parameter.constraints
    elif parameter.type_name == "integer":
        descriptor.integer_range = [IntegerRange(from_value=int(interval[0]), to_value=int(interval[1]), step=1)]
    else:
        descriptor.floating_point_range = [
            FloatingPointRange(from_value=float(interval[0]), to_value=float(interval[1]))
        ]
    return descriptor
