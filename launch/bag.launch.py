"""Play a ROS 2 bag to the nodes, using the bag's clock. Accepts every argument of robot.launch.py too.

ros2 launch ugvseg bag.launch.py bag:=drive points:=/ouster/points image:=/front/image_raw rviz:=true
"""

import math
from contextlib import suppress

from launch.actions import ExecuteProcess, IncludeLaunchDescription, Shutdown
from launch.launch_description_sources import PythonLaunchDescriptionSource

from launch import Action, LaunchDescription
from ugvseg.ros.launching import PACKAGE_DIRECTORY, LaunchArguments, build_launch_description, require_path

ARGUMENTS = (
    ("bag", None, "A ROS 2 bag; `ugvseg convert` creates one from any log"),
    ("rate", "1.0", "The playback rate"),
    ("loop", "false", "true repeats the bag indefinitely"),
    ("delay_s", "5.0", "The delay before playback, during which the nodes start"),
)


def parse_delay_s(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise ValueError(f"delay_s must be a number of seconds, 0 or more, not {text!r}")


def create_player(arguments: LaunchArguments) -> list[Action]:
    if arguments["loop"].lower() not in ("true", "false"):
        raise ValueError(f"loop must be true or false, not {arguments['loop']!r}")
    options = ["--clock", "--rate", arguments["rate"]]
    if parse_delay_s(arguments["delay_s"]) > 0:  # `ros2 bag play` rejects --delay 0.
        options += ["--delay", arguments["delay_s"]]
    if arguments["loop"].lower() == "true":
        options.append("--loop")
    command = ["ros2", "bag", "play", str(require_path(arguments, "bag")), *options]
    return [ExecuteProcess(cmd=command, output="screen", on_exit=Shutdown())]


def generate_launch_description() -> LaunchDescription:
    robot_source = PythonLaunchDescriptionSource(str(PACKAGE_DIRECTORY / "launch/robot.launch.py"))
    include_robot = IncludeLaunchDescription(robot_source, launch_arguments=[("use_sim_time", "true")])
    return build_launch_description(ARGUMENTS, create_player, include_robot)
