"""Propose the next discs to label from a set of logs, and optionally display them in RViz.

ros2 launch ugvseg dial.launch.py logs:=monday_bag,tuesday_bag project:=labelling discs:=4 rviz:=true
"""

from launch.actions import Shutdown
from launch_ros.actions import Node

from launch import Action, LaunchDescription
from ugvseg.ros.launching import (
    LaunchArguments,
    build_launch_description,
    convert_to_parameters,
    create_rviz_node,
    list_parameter_files,
    parse_path,
)

ARGUMENTS = (
    ("logs", "", "Comma-separated bags or KITTI directories"),
    ("project", "", "The project directory; each launch adds one round to the project"),
    ("discs", "", "The budget, in discs"),
    ("hours", "", "The budget in hours of labelling, instead of discs"),
    ("params_file", "", "Parameters of dial_node, which override config/dial.yaml"),
    ("rviz", "false", "true displays the discs in RViz"),
    ("fixed_frame", "map", "RViz's fixed frame"),
)


def create_nodes(arguments: LaunchArguments) -> list[Action]:
    parameters = convert_to_parameters(arguments, project=str, discs=int, hours=float)
    if arguments["logs"]:
        parameters["logs"] = [str(parse_path(log)) for log in arguments["logs"].split(",")]
    dial_node = Node(
        package="ugvseg",
        executable="dial_node",
        name="dial_node",
        parameters=[*list_parameter_files(arguments, "dial.yaml"), parameters],
        output="screen",
        on_exit=Shutdown(),
    )
    return [dial_node, create_rviz_node(arguments, "dial.rviz")]


def generate_launch_description() -> LaunchDescription:
    return build_launch_description(ARGUMENTS, create_nodes)
