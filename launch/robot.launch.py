"""Label a robot's scans within a latency target: starts ldls_node, scheduler_node and optionally RViz.

ros2 launch ugvseg robot.launch.py points:=/ouster/points image:=/front/image_raw target_latency_ms:=50
"""

from pathlib import Path

from launch.conditions import IfCondition
from launch_ros.actions import Node

from launch import Action, LaunchDescription
from ugvseg.ros.launching import (
    LaunchArguments,
    build_launch_description,
    convert_to_parameters,
    create_rviz_node,
    list_parameter_files,
)

ARGUMENTS = (
    ("points", "points", "The LiDAR's PointCloud2 topic"),
    ("image", "image", "The camera's Image or CompressedImage topic, or none; list several cameras in params_file"),
    ("camera_info", "", "The camera's CameraInfo topic; empty selects camera_info in the image's namespace"),
    ("tf", "/tf", "The transform topic; the static transform topic is this name with the suffix _static"),
    ("namespace", "", "The namespace of the nodes"),
    ("params_file", "", "Parameters of ldls_node, which override config/ldls.yaml"),
    ("model", "", "A model directory; empty selects the starter model"),
    ("device", "", "auto, cpu or cuda"),
    ("surround", "", "true also labels outside the cameras' view, and needs no camera"),
    ("scheduler", "true", "false starts no scheduler_node, so the settings are constant"),
    ("scheduler_params_file", "", "Parameters of scheduler_node, such as tasks, which override config/scheduler.yaml"),
    ("curve", "", "A curve file from `ugvseg profile`; empty selects the bundled curve"),
    ("surround_curve", "", "A second curve file, from `ugvseg profile --surround`"),
    ("target_latency_ms", "", "The latency target; empty uses the parameter files"),
    ("task", "", "The task whose accuracy the scheduler maximizes; empty uses the parameter files"),
    ("use_sim_time", "", "true uses the time on /clock"),
    ("rviz", "false", "true displays the results in RViz"),
    ("fixed_frame", "base_link", "RViz's fixed frame"),
)


def create_nodes(arguments: LaunchArguments) -> list[Action]:
    remappings = [(topic, arguments[topic]) for topic in ("points", "image", "camera_info") if arguments[topic]]
    remappings += [("/tf", arguments["tf"]), ("/tf_static", arguments["tf"] + "_static")]
    common_options = {"namespace": arguments["namespace"], "remappings": remappings, "output": "screen"}
    clock_parameters = convert_to_parameters(arguments, use_sim_time=bool)

    def create_node(name: str, files: list[Path], parameters: dict[str, object], **options: object) -> Node:
        return Node(
            package="ugvseg",
            executable=name,
            name=name,
            parameters=[*files, parameters | clock_parameters],
            **common_options,
            **options,
        )

    ldls_files = list_parameter_files(arguments, "ldls.yaml")
    ldls_parameters = convert_to_parameters(arguments, model=str, device=str, surround=bool)
    if arguments["image"] == "none":
        ldls_parameters["cameras"] = ""
    scheduler_files = list_parameter_files(arguments, "scheduler.yaml", "scheduler_params_file")
    scheduler_parameters = convert_to_parameters(
        arguments, curve=str, surround_curve=str, target_latency_ms=float, task=str
    )
    return [
        create_node("ldls_node", ldls_files, ldls_parameters),
        create_node(
            "scheduler_node", scheduler_files, scheduler_parameters, condition=IfCondition(arguments["scheduler"])
        ),
        create_rviz_node(arguments, "ugvseg.rviz", parameters=[clock_parameters], **common_options),
    ]


def generate_launch_description() -> LaunchDescription:
    return build_launch_description(ARGUMENTS, create_nodes)
