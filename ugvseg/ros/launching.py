"""Functions common to the launch files. `ros2 launch` imports this module, so it depends only on ROS."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from ament_index_python.packages import get_package_share_directory
from launch.action import Action
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch.conditions import IfCondition
from launch.launch_context import LaunchContext
from launch.launch_description import LaunchDescription
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

LaunchArguments = Mapping[str, str]
"""The values of the launch arguments, by name."""
PACKAGE_DIRECTORY = Path(get_package_share_directory("ugvseg"))


def build_launch_description(
    argument_definitions: Iterable[tuple[str, str | None, str]],
    create_actions: Callable[[LaunchArguments], list[Action]],
    *extra_actions: Action,
) -> LaunchDescription:
    """Declare each `(name, default, description)` as a launch argument, and pass the values to `create_actions`."""

    def create_context_actions(context: LaunchContext) -> list[Action]:
        return create_actions(context.launch_configurations)

    declarations = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, default, description in argument_definitions
    ]
    return LaunchDescription([*declarations, OpaqueFunction(function=create_context_actions), *extra_actions])


def parse_path(text: str) -> Path:
    return Path(os.path.expanduser(text.strip())).absolute()  # noqa: PTH111  # Path.expanduser raises on "~data".


def require_path(arguments: LaunchArguments, name: str, is_valid: Callable[[Path], bool] = Path.exists) -> Path:
    """Return the argument `name` as a path, or raise. Launch itself only warns about a missing parameter file."""
    path = parse_path(arguments[name])
    if not is_valid(path):
        raise FileNotFoundError(f"{name}: there is no such file as {path}")
    return path


def list_parameter_files(arguments: LaunchArguments, default_file_name: str, name: str = "params_file") -> list[Path]:
    """Return the default file in config/ and then, if the argument `name` is set, the file that overrides it."""
    paths = [PACKAGE_DIRECTORY / "config" / default_file_name]
    if arguments[name]:
        paths.append(require_path(arguments, name, Path.is_file))
    return paths


def convert_to_parameters(arguments: LaunchArguments, **value_types: type) -> dict[str, object]:
    """Convert the named arguments to parameters. An empty one is omitted, so that it overrides no parameter file."""
    return {
        name: ParameterValue(LaunchConfiguration(name), value_type=value_type)
        for name, value_type in value_types.items()
        if arguments[name]
    }


def create_rviz_node(arguments: LaunchArguments, layout_file_name: str, **node_options: object) -> Node:
    return Node(
        package="rviz2",
        executable="rviz2",
        arguments=["-d", str(PACKAGE_DIRECTORY / "config" / layout_file_name), "-f", arguments["fixed_frame"]],
        condition=IfCondition(arguments["rviz"]),
        **node_options,
    )
