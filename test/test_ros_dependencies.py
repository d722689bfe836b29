"""package.xml against the ROS packages that the source imports, starts or loads as plugins."""

import ast
import re
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from ruamel.yaml import YAML

from ugvseg.logs import write_bag
from ugvseg.sim import Drive

ROOT = Path(__file__).parents[1]
OWN_PACKAGES = {"ugvseg", "ugvseg_cli", "ldls_node", "scheduler_node", "dial_node"}
SOURCE_FILES = [path for directory in (*OWN_PACKAGES, "launch") for path in (ROOT / directory).rglob("*.py")]
PIP_OR_SYSTEM_MODULES = {
    *("backports", "compression", "cuda", "cv2", "distributed", "highspy", "jinja2", "llvmlite", "lz4", "matplotlib"),
    *("mcap", "numba", "numpy", "onnx", "onnxruntime", "platformdirs", "pycuda", "pydantic", "rich", "rosbags"),
    *("huggingface_hub", "PIL", "ruamel", "safetensors", "scipy", "torch", "typer"),
}
"""Every other imported module outside the standard library must be in package.xml."""
DOCUMENTED_COMMAND_PACKAGES = {"ros2launch", "ros2run"}
RECORDED_BAG_PACKAGES = {"rosbag2_compression_zstd"}
"""For bags that `ros2 bag record` compressed. ros2bag does not depend on it."""
PACKAGE_BY_STORAGE = {"mcap": "rosbag2_storage_mcap", "sqlite3": "rosbag2_storage_default_plugins"}
"""Humble has no rosbag2_storage_sqlite3."""


def find_imported_packages(node):
    match node:
        case ast.Import(names=aliases):
            return {alias.name.partition(".")[0] for alias in aliases}
        case ast.ImportFrom(module=str(module), level=0):
            return {module.partition(".")[0]}
        case ast.Constant(value=str(text)):
            return set(re.findall(r"^(\w+)/msg/\w+$", text))
    return set()


def find_started_packages(node):
    match node:
        case ast.keyword(arg="package", value=ast.Constant(value=str(package))):
            return {package}
        case ast.List(elts=[ast.Constant(value="ros2"), ast.Constant(value=str(command)), *_]):
            return {f"ros2{command}"}
    return set()


def find_source_packages():
    packages = set()
    for path in SOURCE_FILES:
        for node in ast.walk(ast.parse(path.read_text())):
            packages |= find_imported_packages(node) | find_started_packages(node)
    return packages - OWN_PACKAGES - PIP_OR_SYSTEM_MODULES - sys.stdlib_module_names


def find_rviz_plugin_packages():
    layouts = "".join(path.read_text() for path in (ROOT / "config").glob("*.rviz"))
    return set(re.findall(r"Class: (\w+)/", layouts))


def read_exec_dependencies():
    return {element.text for element in ElementTree.parse(ROOT / "package.xml").iter("exec_depend")}


def test_exec_dependencies_equal_the_packages_in_use():
    expected = find_source_packages() | find_rviz_plugin_packages() | set(PACKAGE_BY_STORAGE.values())
    expected |= DOCUMENTED_COMMAND_PACKAGES | RECORDED_BAG_PACKAGES
    assert read_exec_dependencies() == expected, "update package.xml, or PIP_OR_SYSTEM_MODULES if not ROS"


@pytest.mark.parametrize("sqlite", [False, True])
def test_written_bags_have_a_declared_plugin_and_the_humble_qos_encoding(tmp_path, sqlite):
    frame = Drive(1, beams=16, columns=256, width=160, height=64).frame(0)
    write_bag(tmp_path / "bag", [frame], sqlite=sqlite)
    yaml = YAML(typ="safe")
    metadata = yaml.load(tmp_path / "bag" / "metadata.yaml")["rosbag2_bagfile_information"]
    assert PACKAGE_BY_STORAGE[metadata["storage_identifier"]] in read_exec_dependencies()

    # Version 9 stores a sequence of policy names, where Humble's own bags have a YAML string of integers.
    assert metadata["version"] == 8
    topics = [entry["topic_metadata"] for entry in metadata["topics_with_message_count"]]
    qos_by_topic = {topic["name"]: topic["offered_qos_profiles"] for topic in topics}
    assert qos_by_topic["/points"] == ""
    (static_qos,) = yaml.load(qos_by_topic["/tf_static"])
    assert (static_qos["reliability"], static_qos["durability"]) == (1, 1)
